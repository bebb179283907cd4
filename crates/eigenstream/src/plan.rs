//! Planning: shape, budget and threads in; block sizes, readers and peak memory out.

use eigenstream_moments::Accumulator;
use eigenstream_reader::{Footprint, Sizes};

use crate::error::{Error, Result};
use crate::runtime::Runtime;

/// The program's own code and data, and the allocator's slack.
const PROCESS_BYTES: u64 = 24 << 20;
/// A thread's stack and its allocator arena.
const THREAD_BYTES: u64 = 256 << 10;
/// The values in a partition: about a hundredth of a second of work on narrow data.
const PARTITION_CELLS: usize = 4 << 20;

/// How a job will run. It is fixed before the first row is read.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// The route: `covariance`, `gram` or `krylov` for a fit, and `projection` for a transform or an inverse.
    pub method: &'static str,
    /// The number of rows, where the files state it.
    pub rows: Option<u64>,
    /// The number of values in a row of the input.
    pub features: usize,
    /// The precision of the products: `float64`, `float32` or `integer`.
    pub arithmetic: &'static str,
    /// The instructions that the kernels use.
    pub instruction_set: &'static str,
    /// The rows that are packed at a time.
    pub block_rows: usize,
    /// The workers.
    pub threads: usize,
    /// How many of them have a partition open. The others share the readers' products.
    pub readers: usize,
    /// Whether the input and the budget allow a second pass, should accuracy call for one.
    pub second_pass_possible: bool,
    /// The most resident memory that the job can take, a second pass included.
    pub peak_bytes: u64,
    /// The bound on it.
    pub budget_bytes: u64,
}

/// How a pass uses its threads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Staffing {
    pub readers: usize,
    /// The tasks that have been started and not yet consumed.
    pub window: usize,
    /// The results that one task may have waiting.
    pub queue: usize,
    /// What each reader may use beyond its least.
    pub spare: u64,
}

/// What a pass holds, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// Once.
    pub shared: u64,
    pub reader: Footprint,
    /// For each reader, beside its decoding.
    pub worker: u64,
    /// For each result that is waiting or being made.
    pub result: u64,
    /// The results that a task makes, which is as many as it is useful to queue.
    pub results_per_task: usize,
    pub most_readers: usize,
}

/// The memory that a job may use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub bytes: u64,
    /// What is resident whatever the stage.
    pub base: u64,
}

impl Budget {
    pub fn new(runtime: &Runtime, resident: u64) -> Self {
        Self {
            bytes: runtime.budget(),
            base: PROCESS_BYTES + THREAD_BYTES * runtime.threads() as u64 + resident,
        }
    }

    /// The peak of a stage that holds `bytes`, with room for the allocator's waste.
    pub fn peak(&self, bytes: u64) -> u64 {
        self.base.saturating_add(bytes).saturating_add(bytes / 12)
    }

    pub fn holds(&self, bytes: u64) -> bool {
        self.peak(bytes) <= self.bytes
    }

    pub fn require(&self, job: impl Into<String>, bytes: u64) -> Result<()> {
        if self.holds(bytes) {
            Ok(())
        } else {
            Err(Error::Memory { job: job.into(), needed: self.peak(bytes), budget: self.bytes })
        }
    }
}

impl Demand {
    pub fn bytes(&self, staffing: Staffing) -> u64 {
        let Staffing { readers, window, queue, spare } = staffing;
        // A task of several results makes one while the others wait.
        let results = if self.results_per_task > 1 { queue + 1 } else { 1 };
        self.shared
            + self.reader.once
            + readers as u64 * (self.reader.least + spare + self.worker)
            + (window * results) as u64 * self.result
            + (window as u64 + 2) * self.reader.queued
    }

    /// The staffing that needs the least memory.
    pub fn least(&self) -> Staffing {
        Staffing { readers: 1, window: 1, queue: 1, spare: 0 }
    }

    /// The fastest staffing within `budget`, or else the least.
    pub fn staff(&self, budget: &Budget) -> Staffing {
        let fits = |staffing: &Staffing| budget.holds(self.bytes(*staffing));
        let ample = self.reader.ample - self.reader.least;
        // A reader with a small part of its pages decodes each so often that it gains nothing.
        let with_readers = |readers| Staffing { readers, window: readers, queue: 1, spare: ample / 8 };
        let mut best = (1..=self.most_readers).rev().map(with_readers).find(fits).unwrap_or(self.least());
        let mut improve = |steps: usize, step: &dyn Fn(Staffing, usize) -> Staffing| {
            best = (1..=steps).rev().map(|index| step(best, index)).find(fits).unwrap_or(best);
            best
        };
        let readers =
            improve(64, &|staffing, index| Staffing { spare: ample * index as u64 / 64, ..staffing }).readers;
        improve(self.results_per_task, &|staffing, queue| Staffing { queue, ..staffing });
        // Tasks ahead keep the readers busy while the oldest finishes.
        let ahead = if self.result * self.results_per_task as u64 > 16 << 20 { 1 } else { readers.max(2) };
        improve(ahead, &|staffing, ahead| Staffing { window: readers + ahead, ..staffing })
    }
}

/// The block and partition sizes of a fit. They depend on the width alone, so that the bits do too.
pub(crate) fn fit_sizes(width: usize, runtime: &Runtime) -> Sizes {
    let step_rows = Accumulator::rows_per_step(width);
    // A partition's state costs as much to merge as a few hundred rows do to multiply.
    let partition_rows = (PARTITION_CELLS / width).max(16 * width) as u64;
    tiny_sizes(runtime).unwrap_or(Sizes { step_rows, max_block_rows: step_rows << 12, partition_rows })
}

pub(crate) fn tiny_sizes(runtime: &Runtime) -> Option<Sizes> {
    runtime.block_rows.map(|rows| Sizes {
        step_rows: rows,
        max_block_rows: rows,
        partition_rows: 3 * rows as u64,
    })
}
