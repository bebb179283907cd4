//! One pass of some data through a model, which keeps sums and a sample in place of an output.

use eigenstream_moments::Missing;
use eigenstream_reader::{Batch, Carry, Partition, Sample, ScanOptions};
use rayon::ThreadPool;

use crate::budget::Budget;
use crate::dataset::Dataset;
use crate::driver::{Pass, TaskContext, group};
use crate::error::Result;
use crate::model::Model;
use crate::options::Pca;
use crate::plan::{ScoringPlanner, scoring_budget};
use crate::preprocess::{Given, Overlap, PreparedScan, Preparer};
use crate::runtime::{Runtime, Stage};

/// One pass of a model's features.
pub(crate) struct ModelPass<'a> {
    pub scan: PreparedScan<'a>,
    pub pool: ThreadPool,
    pub runtime: &'a Runtime,
    pub budget: Budget,
    pub width: usize,
    /// Says how the rows differ from those of the fit, if they do.
    pub note: Option<String>,
}

impl<'a> ModelPass<'a> {
    pub fn new(
        model: &Model,
        data: &'a Dataset,
        runtime: &'a Runtime,
        carry: Carry,
        sample: Option<Sample>,
    ) -> Result<Self> {
        Self::open(
            model,
            data,
            runtime,
            ScanOptions {
                carry,
                carry_keys: true,
                is_of_a_new_sample: true,
                sample,
                ..data.scan_options(runtime)
            },
        )
    }

    /// A pass that reads the rows as `pca` did when it fitted the `model`, with their weights.
    pub fn over_fitted_rows(
        model: &Model,
        pca: &'a Pca,
        data: &'a Dataset,
        sample: Option<Sample>,
    ) -> Result<Self> {
        let options = ScanOptions {
            weights: model.preprocessing.weights.as_ref().map(|weights| weights.column.clone()),
            allows_absent_features: pca.options.columns_from.is_some(),
            sample,
            ..data.scan_options(&pca.runtime)
        };
        Self::open(model, data, &pca.runtime, options)
    }

    fn open(model: &Model, data: &'a Dataset, runtime: &'a Runtime, options: ScanOptions) -> Result<Self> {
        data.require_rows()?;
        let options = ScanOptions { keep_empty_rows: model.missing() != Missing::Error, ..options };
        let pipeline = data.with_own_markers(&model.preprocessing.pipeline);
        let is_new = options.is_of_a_new_sample;
        let preparer = Preparer::new(&pipeline, model.features(), model.missing(), Given::Needed)?
            .rounding_if(model.scores_bear_rounding());
        let of_meaning =
            if is_new { data.check_meaning(model.meaning(), model.row_pipeline())? } else { None };
        let (scan, width) = (PreparedScan::new(&data.source, preparer, options)?, model.n_features());
        let overlap = Overlap::of(&scan, model.features(), data.options.allow_absent || !is_new)?;
        let note =
            overlap.filter(|(overlap, _)| overlap.matched < width).map(|(_, note)| note).or(of_meaning);
        let budget = scoring_budget(runtime, scan.stored.resident_bytes(), width, model.n_components());
        Ok(Self { scan, pool: runtime.pool()?, runtime, budget, width, note })
    }

    /// Each task folds its batches into a result of its own, and `consume` takes those in order. The
    /// bytes are those of the job, of a worker for each row of its block, and of a result.
    pub fn run<W: Default, R: Default + Send>(
        &self,
        bytes: [u64; 3],
        fold: impl Fn(&mut W, &mut R, usize, &Batch<'_>) -> Result<()> + Sync,
        mut consume: impl FnMut(R),
    ) -> Result<()> {
        let (&Self { runtime, budget, width, .. }, listed) = (self, self.scan.stored.listed_per_row());
        let planner =
            ScoringPlanner { runtime, budget, width, listed, footprint: &|sizes| self.scan.footprint(sizes) };
        let (sizes, layout) = planner.lay_out("this job", bytes)?;
        let work = |worker: &mut W, partitions: Vec<Partition<'_>>, context: &mut TaskContext<'_, R>| {
            let mut result = R::default();
            for partition in partitions {
                let file = partition.file();
                context.read(partition, |batch, _| fold(worker, &mut result, file, &batch))?;
            }
            context.send(result)
        };
        let tasks = group(self.scan.partitions(sizes), sizes.partition_rows / 2);
        Pass::new(self.runtime, &self.pool, &self.scan, layout, Stage::Pass(1)).run(
            tasks,
            W::default,
            work,
            |result| {
                consume(result);
                Ok(())
            },
        )
    }
}
