//! One pass of some data through a model, which keeps sums and a sample in place of an output.

use eigenstream_moments::Missing;
use eigenstream_reader::{Batch, Carry, Partition, Sample, ScanOptions, Sizes};
use rayon::ThreadPool;

use crate::budget::{Budget, MemoryDemand, tiny_sizes};
use crate::dataset::Dataset;
use crate::driver::{Pass, TaskContext, group};
use crate::error::Result;
use crate::model::Model;
use crate::options::Pca;
use crate::preprocess::{Given, Overlap, PreparedScan, Preparer};
use crate::runtime::{Runtime, Stage};

const BLOCK_BYTES: usize = 2 << 20;

const PARTITION_CELLS: usize = 2 << 20;

/// One pass of a model's features.
pub(crate) struct ModelPass<'a> {
    pub scan: PreparedScan<'a>,
    pub pool: ThreadPool,
    pub runtime: &'a Runtime,
    pub budget: Budget,
    pub width: usize,
    /// Says which features the rows lack, if they lack any.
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
        let preparer = Preparer::new(&pipeline, model.features(), model.missing(), Given::Needed)?;
        let (scan, width) = (PreparedScan::new(&data.source, preparer, options)?, model.n_features());
        let overlap = Overlap::of(&scan, model.features(), data.options.allow_absent || !is_new)?;
        let note = overlap.filter(|(overlap, _)| overlap.matched < width).map(|(_, note)| note);
        let budget = Budget::new(
            runtime,
            scan.stored.resident_bytes() + 250 * width as u64 + 2 * size_of_val(model.components()) as u64,
        );
        Ok(Self { scan, pool: runtime.pool()?, runtime, budget, width, note })
    }

    /// Each task folds its batches into a result of its own, and `consume` takes those in order. The
    /// bytes are those of the job, of a worker for each row of its block, and of a result.
    pub fn run<W: Default, R: Default + Send>(
        &self,
        [shared, worker_row, result]: [u64; 3],
        fold: impl Fn(&mut W, &mut R, usize, &Batch<'_>) -> Result<()> + Sync,
        mut consume: impl FnMut(R),
    ) -> Result<()> {
        let rows = (BLOCK_BYTES / (8 * self.width) / 8 * 8).clamp(8, 1024);
        let cells = self.scan.stored.listed_per_row().map_or(self.width, |listed| listed as usize + 1);
        let sizes = tiny_sizes(self.runtime).unwrap_or(Sizes {
            step_rows: 8,
            max_block_rows: rows,
            partition_rows: (PARTITION_CELLS / cells).max(rows) as u64,
        });
        let (reader, worker) =
            (self.scan.footprint(sizes)?, worker_row * sizes.max_block_rows as u64 + (2 << 20));
        let demand =
            MemoryDemand { shared, worker, ..MemoryDemand::new(reader, result, self.runtime.threads()) };
        let layout = demand.best_layout(&self.budget);
        self.budget.require("this job", demand.bytes(layout))?;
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
