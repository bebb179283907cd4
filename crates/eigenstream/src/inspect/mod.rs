//! Passes that hold a model against data, and keep sums and a sample in place of an output.

mod evaluate;
mod neighbours;
mod points;

use eigenstream_moments::Missing;
use eigenstream_reader::{Batch, Carry, Partition, Sample, ScanOptions, Sizes};
use rayon::ThreadPool;

pub use self::evaluate::{Evaluation, EvaluationOptions, Quality};
pub use self::neighbours::Metric;
pub(crate) use self::points::{Point, Points};
use crate::dataset::Dataset;
use crate::driver::{Hand, Pass, group};
use crate::error::Result;
use crate::model::Model;
use crate::plan::{Budget, Demand, tiny_sizes};
use crate::preprocess::PreparedScan;
use crate::runtime::{Runtime, Stage};

const BLOCK_BYTES: usize = 2 << 20;
const PARTITION_CELLS: usize = 2 << 20;

/// One pass of a model's features.
struct Survey<'a> {
    scan: PreparedScan<'a>,
    pool: ThreadPool,
    runtime: &'a Runtime,
    budget: Budget,
    width: usize,
}

impl<'a> Survey<'a> {
    fn new(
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
            keep_empty_rows: model.missing() != Missing::Error,

            sample,
            ..data.scan_options(runtime)
        };
        let pipeline = data.with_own_markers(&model.preprocessing.pipeline);
        let (scan, width) =
            (PreparedScan::new(&data.source, model.features(), &pipeline, options)?, model.n_features());
        let budget = Budget::new(
            runtime,
            scan.stored.resident_bytes() + 250 * width as u64 + 2 * size_of_val(model.components()) as u64,
        );
        Ok(Self { scan, pool: runtime.pool()?, runtime, budget, width })
    }

    /// Each task folds its batches into a result of its own, and `consume` takes those in order. The
    /// bytes are those of the job, of a worker for each row of its block, and of a result.
    fn run<W: Default, R: Default + Send>(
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
        let demand = Demand {
            shared,
            reader,
            worker,
            result,
            results_per_task: 1,
            most_readers: self.runtime.threads(),
        };
        let staffing = demand.staff(&self.budget);
        self.budget.require("this job", demand.bytes(staffing))?;
        let work = |worker: &mut W, partitions: Vec<Partition<'_>>, hand: &mut Hand<'_, R>| {
            let mut result = R::default();
            for partition in partitions {
                let file = partition.file();
                hand.read(partition, |batch, _| fold(worker, &mut result, file, &batch))?;
            }
            hand.send(result)
        };
        let tasks = group(self.scan.partitions(sizes), sizes.partition_rows / 2);
        Pass::new(self.runtime, &self.pool, &self.scan, staffing, Stage::Pass(1)).run(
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

/// The items with the lowest keys, whatever order they come in.
pub(crate) struct Lowest<T> {
    items: Vec<(u64, T)>,
    /// An item with a higher key is known not to be among them.
    bar: u64,
}

impl<T> Default for Lowest<T> {
    fn default() -> Self {
        Self { items: Vec::new(), bar: u64::MAX }
    }
}

impl<T> Lowest<T> {
    /// Holds up to twice `count` items. `item` is called only if it may be kept.
    pub fn offer(&mut self, count: usize, key: u64, item: impl FnOnce() -> T) {
        if key <= self.bar {
            self.items.push((key, item()));
            if self.items.len() >= count.saturating_mul(2) {
                self.cut(count);
            }
        }
    }

    fn cut(&mut self, count: usize) {
        self.items.sort_by_key(|(key, _)| *key);
        self.items.truncate(count);
        self.bar = self.items.get(count - 1).map_or(self.bar, |(key, _)| *key);
    }

    pub fn merge(&mut self, count: usize, other: Self) {
        other.items.into_iter().for_each(|(key, item)| self.offer(count, key, || item));
    }

    /// In the order of their keys.
    pub fn into_sorted(mut self, count: usize) -> Vec<(u64, T)> {
        self.cut(count);
        self.items
    }
}
