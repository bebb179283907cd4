//! One pass of some data through a model, which keeps sums and a sample in place of an output.

use std::marker::PhantomData;

use eigenstream_block::Block;
use eigenstream_moments::{GapScorer, Missing};
use eigenstream_reader::{Batch, Carry, Sample, ScanOptions};
use rayon::ThreadPool;

use crate::budget::{Budget, FoldBytes, MemoryDemand, PassLayout, scoring_sizes};
use crate::dataset::Dataset;
use crate::error::Result;
use crate::exec::Runner;
use crate::model::Model;
use crate::pass::{Cut, Fold, Reading};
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

/// What such a pass holds.
pub(crate) struct PassBytes {
    pub shared: u64,
    /// What a worker needs for each row of its block.
    pub row: u64,
    pub state: u64,
}

impl<'a> ModelPass<'a> {
    pub fn new(
        model: &Model,
        data: &'a Dataset,
        runtime: &'a Runtime,
        carry: Carry,
        sample: Option<Sample>,
    ) -> Result<Self> {
        data.require_rows()?;
        let options = ScanOptions {
            carry,
            carry_keys: true,
            facts: model.row_pipeline().covariates().into(),
            is_of_a_new_sample: true,
            keep_empty_rows: model.missing() != Missing::Error,
            sample,
            ..data.scan_options(runtime)
        };
        let pipeline = data.with_own_markers(&model.preprocessing.pipeline);
        let preparer = Preparer::new(&pipeline, &model.features, model.missing_in_steps(), Given::Needed)?
            .rounding_if(model.scores_bear_rounding());
        let of_meaning = data.check_meaning(model.meaning(), model.row_pipeline())?;
        let scan = PreparedScan::new(&data.source, preparer, options)?;
        let width = model.n_features();
        let overlap = Overlap::of(&scan, model.features(), data.options.allow_absent)?;
        let note =
            overlap.filter(|(overlap, _)| overlap.matched < width).map(|(_, note)| note).or(of_meaning);
        let of_model = (250 + 16 * model.n_components() as u64) * width as u64;
        let (shared, each) = GapScorer::bytes_for(width, model.unrotated().n_components());
        let of_model = of_model
            + u64::from(model.missing().estimates_gaps()) * (shared + each * runtime.threads() as u64);
        let budget = Budget::new(runtime, scan.stored.resident_bytes() + of_model);
        Ok(Self { scan, pool: runtime.pool()?, runtime, budget, width, note })
    }

    /// Runs the fold that these functions make: one to `add` a batch to a state, and one to `merge` a later state.
    pub fn run<W: Default, S: Default + Send>(
        &self,
        bytes: PassBytes,
        add: impl Fn(&mut W, &mut S, &Batch<'_>) -> Result<()> + Sync,
        merge: impl Fn(&mut S, S) + Sync,
    ) -> Result<S> {
        let sizes = scoring_sizes(self.width, self.scan.listed_per_row(), self.runtime);
        let worker = bytes.row * sizes.max_block_rows as u64 + (2 << 20);
        let bytes = FoldBytes { shared: bytes.shared, worker, state: bytes.state, ..FoldBytes::default() };
        let cut = Cut::new(sizes, bytes.state, Reading::Whole);
        let demand =
            MemoryDemand::of_fold(bytes, cut.totals(), self.scan.footprint(sizes)?, self.runtime.threads());
        let layout = PassLayout::new(sizes, &demand, &self.budget);
        self.budget.require("this job", layout.bytes)?;
        let Self { runtime, pool, scan, .. } = self;
        let runner = Runner { runtime, pool, scan, layout, stage: Stage::Pass(1), shard: None };
        runner.over_files(&Functions { add, merge, cut, bytes, types: PhantomData })
    }
}

struct Functions<A, M, W, S> {
    add: A,
    merge: M,
    cut: Cut,
    bytes: FoldBytes,
    types: PhantomData<fn() -> (W, S)>,
}

impl<A, M, W: Default, S: Default + Send> Fold for Functions<A, M, W, S>
where
    A: Fn(&mut W, &mut S, &Batch<'_>) -> Result<()> + Sync,
    M: Fn(&mut S, S) + Sync,
{
    type State = S;
    type Worker = W;

    fn start(&self) -> S {
        S::default()
    }

    fn add(&self, worker: &mut W, state: &mut S, block: &Block<'_>) -> Result<()> {
        self.add_batch(worker, state, &Batch { block: *block, carried: Vec::new() })
    }

    fn add_batch(&self, worker: &mut W, state: &mut S, batch: &Batch<'_>) -> Result<()> {
        (self.add)(worker, state, batch)
    }

    fn merge(&self, earlier: &mut S, later: S) -> Result<()> {
        (self.merge)(earlier, later);
        Ok(())
    }

    fn footprint(&self) -> FoldBytes {
        self.bytes
    }

    fn cut(&self) -> Cut {
        self.cut.clone()
    }
}
