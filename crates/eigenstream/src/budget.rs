//! Fitting a pass into the memory budget: how many threads read, and how much may wait between them.

use eigenstream_moments::Accumulator;
use eigenstream_reader::{Footprint, Sizes};

use crate::error::{Error, Result};
use crate::runtime::{NOMINAL_THREADS, Runtime};

/// The program's own code and data, and the allocator's slack.
const PROCESS_BYTES: u64 = 24 << 20;
/// A thread's stack and its allocator arena.
const THREAD_BYTES: u64 = 256 << 10;
/// The values in a partition: about a hundredth of a second of work where the features are few.
const PARTITION_CELLS: usize = 4 << 20;

/// Sparse rows are summed once so many of their cells have been gathered.
pub(crate) const GATHERED_CELLS: usize = 384 << 10;
/// Above this order, matrices are large enough that threads had better share a few.
pub(crate) const PRIVATE_ORDER: usize = 1024;
/// From this order on, one product is worth sharing between threads.
pub(crate) const SHARED_ORDER: usize = 512;

/// The memory that a fold takes, in bytes. A plan and the run both lay a pass out by this.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct FoldBytes {
    /// What all threads use together.
    pub shared: u64,
    /// The buffers of each thread that reads.
    pub worker: u64,
    /// How many copies of a block such a thread also holds, as float64.
    pub block_copies: u64,
    /// The buffers of each thread that reads or helps.
    pub thread: u64,
    /// One state.
    pub state: u64,
    /// Whether its states are large and idle threads can help with a block, so that a few readers are enough.
    pub has_helpers: bool,
}

/// How a pass uses its threads.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadLayout {
    /// The threads that have a partition open. The others share their products.
    pub readers: usize,
    /// The tasks that have been started and not yet consumed.
    pub window: usize,
    /// The results that one task may have waiting.
    pub queue: usize,
    /// What each reader may use beyond its least.
    pub spare: u64,
    /// Whether the threads that don't read may help those that do. That takes buffers of their own.
    pub allows_helpers: bool,
    /// Whether the memory that the threads free stays with the process, because the next pass will want it again.
    pub is_repeated: bool,
}

/// What a pass holds, in bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MemoryDemand {
    /// Bytes allocated once for the whole pass.
    pub shared: u64,
    /// What decoding takes.
    pub reader: Footprint,
    /// Bytes that each reader needs for its arithmetic.
    pub worker: u64,
    /// Bytes of each result that is waiting or being made.
    pub result: u64,
    /// The results that a task makes, which is as many as it is useful to queue.
    pub results_per_task: usize,
    pub most_readers: usize,
    /// Bytes of all the threads that may help, together.
    pub helpers: u64,
}

/// The memory that a job may use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    pub bytes: u64,
    /// What is resident whatever the stage.
    pub base: u64,
    /// The threads that the base includes.
    threads: usize,
}

impl Budget {
    pub fn new(runtime: &Runtime, resident: u64) -> Self {
        Self {
            bytes: runtime.budget(),
            base: PROCESS_BYTES + THREAD_BYTES * runtime.threads() as u64 + runtime.held() + resident,
            threads: runtime.threads(),
        }
    }

    /// The same budget with a fixed number of threads, for a choice that changes a model's bits.
    pub fn nominal(&self) -> Self {
        let base = self.base - THREAD_BYTES * self.threads as u64 + THREAD_BYTES * NOMINAL_THREADS as u64;
        Self { base, threads: NOMINAL_THREADS, ..*self }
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

impl Runtime {
    /// Sets so many `bytes` of the memory aside, for something that stays in memory during the job. Every plan of the
    /// returned runtime draws on what is left. It fails, with a message about this `job`, if they don't fit.
    ///
    /// ```
    /// let runtime = eigenstream::Runtime::new().with_memory(256 << 20);
    /// let runtime = runtime.holding("keeping the earlier model", 150 << 20)?;
    /// assert!(runtime.holding("keeping another", 150 << 20).is_err());
    /// # Ok::<(), eigenstream::Error>(())
    /// ```
    pub fn holding(&self, job: &str, bytes: u64) -> Result<Self> {
        Budget::new(self, bytes).require(job, 0).map(|()| self.clone().with_more_held(bytes))
    }
}

impl MemoryDemand {
    /// A pass whose tasks each give one `result`, with `readers` threads at most.
    pub fn new(reader: Footprint, result: u64, readers: usize) -> Self {
        Self { shared: 0, reader, worker: 0, result, results_per_task: 1, most_readers: readers, helpers: 0 }
    }

    /// The pass of a fold that takes these `bytes`, with so many `totals` beside the states of its tasks.
    pub fn of_fold(bytes: FoldBytes, totals: u64, reader: Footprint, threads: usize) -> Self {
        let readers = if bytes.has_helpers { threads.div_ceil(4).max(threads.min(2)) } else { threads };
        Self {
            shared: bytes.shared + totals * bytes.state,
            helpers: (threads as u64 - 1) * bytes.thread,
            worker: bytes.worker + bytes.thread + bytes.block_copies * reader.widened_block,
            ..Self::new(reader, bytes.state, readers)
        }
    }

    /// The bytes that the pass holds under `layout`.
    pub fn bytes(&self, layout: ThreadLayout) -> u64 {
        let ThreadLayout { readers, window, queue, spare, allows_helpers, .. } = layout;
        // A task of several results makes one while the others wait.
        let results = if self.results_per_task > 1 { queue + 1 } else { 1 };
        self.shared
            + self.reader.once
            + if allows_helpers { self.helpers } else { 0 }
            + readers as u64 * (self.reader.least + spare + self.worker)
            + (window * results) as u64 * self.result
            + (window as u64 + 2) * self.reader.queued
    }

    /// The layout that needs the least memory.
    pub fn least(&self) -> ThreadLayout {
        ThreadLayout { readers: 1, window: 1, queue: 1, spare: 0, allows_helpers: false, is_repeated: false }
    }

    /// The fastest layout within `budget`, or else the least.
    pub fn best_layout(&self, budget: &Budget) -> ThreadLayout {
        let fits = |layout: &ThreadLayout| budget.holds(self.bytes(*layout));
        let ample = self.reader.ample - self.reader.least;
        // A reader with a small part of its pages decodes each so often that it gains nothing.
        let with_readers = |allows_helpers| {
            let layout = move |readers| ThreadLayout {
                readers,
                window: readers,
                queue: 1,
                spare: ample / 8,
                allows_helpers,
                is_repeated: false,
            };
            (1..=self.most_readers).rev().map(layout).find(fits)
        };
        let least = ThreadLayout { allows_helpers: self.helpers == 0, ..self.least() };
        let mut best = with_readers(true).or_else(|| with_readers(false)).unwrap_or(least);
        let mut improve = |steps: usize, step: &dyn Fn(ThreadLayout, usize) -> ThreadLayout| {
            best = (1..=steps).rev().map(|index| step(best, index)).find(fits).unwrap_or(best);
            best
        };
        let readers =
            improve(64, &|layout, index| ThreadLayout { spare: ample * index as u64 / 64, ..layout }).readers;
        improve(self.results_per_task, &|layout, queue| ThreadLayout { queue, ..layout });
        // Tasks ahead keep the readers busy while the oldest finishes.
        let ahead = if self.result * self.results_per_task as u64 > 16 << 20 { 1 } else { readers.max(2) };
        improve(ahead, &|layout, ahead| ThreadLayout { window: readers + ahead, ..layout })
    }
}

/// The block and partition sizes of a fit. They depend on the width alone, so that the bits do too.
pub(crate) fn fit_sizes(width: usize, runtime: &Runtime) -> Sizes {
    let step_rows = Accumulator::rows_per_step(width);
    let partition_rows = partition_rows(width, width);
    tiny_sizes(runtime).unwrap_or(Sizes { step_rows, max_block_rows: step_rows << 12, partition_rows })
}

/// The rows of a partition of this `width`, which is summed into a state of so many `outputs`.
pub(crate) fn partition_rows(width: usize, outputs: usize) -> u64 {
    // A state costs as much to make and to merge as a few hundred rows do to multiply.
    (PARTITION_CELLS / width).max((16 * outputs).min(9216)).max(4 * outputs) as u64
}

/// The sizes of a pass that scores rows of this `width`, which may be sparse with so many `listed` cells.
pub(crate) fn scoring_sizes(width: usize, listed: Option<f64>, runtime: &Runtime) -> Sizes {
    const BLOCK_BYTES: usize = 2 << 20;
    let rows = (BLOCK_BYTES / (8 * width) / 8 * 8).clamp(8, 1024);
    let cells = listed.map_or(width, |listed| listed as usize + 1);
    let partition_rows = (PARTITION_CELLS / 2 / cells).max(rows) as u64;
    tiny_sizes(runtime).unwrap_or(Sizes { step_rows: 8, max_block_rows: rows, partition_rows })
}

/// What one thread takes to gather and to sum sparse rows, of which there are so many with `listed` cells each.
pub(crate) fn gathering_bytes(listed: f64, rows: u64) -> u64 {
    let cells = (listed + 1.0) * rows.min(Accumulator::SPARSE_ROWS as u64) as f64;
    40 * cells.min(1.5 * GATHERED_CELLS as f64) as u64
}

pub(crate) fn tiny_sizes(runtime: &Runtime) -> Option<Sizes> {
    runtime.block_rows.map(|rows| Sizes {
        step_rows: rows,
        max_block_rows: rows,
        partition_rows: 3 * rows as u64,
    })
}

/// How many results of these `bytes` the workers merge before they hand them on. A branch holds one more
/// result, and tasks with a very large one take so long that merging them is no burden.
pub(crate) fn fan_in(bytes: u64) -> usize {
    if bytes <= 16 << 20 { 8 } else { 1 }
}

/// How one pass of a fit runs on this machine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PassLayout {
    pub sizes: Sizes,
    pub threads: ThreadLayout,
    /// The peak of the pass, and of the solve that follows it.
    pub bytes: u64,
    /// Whether the Gram route's slabs stay in memory once this pass has read them.
    pub keeps_slabs: bool,
}

impl PassLayout {
    /// The fastest layout of `demand` within `budget`, or else the smallest.
    pub fn new(sizes: Sizes, demand: &MemoryDemand, budget: &Budget) -> Self {
        let threads = demand.best_layout(budget);
        Self { sizes, threads, bytes: demand.bytes(threads), keeps_slabs: false }
    }

    /// The same, where a later stage takes `bytes`.
    pub fn followed_by(self, bytes: u64) -> Self {
        Self { bytes: self.bytes.max(bytes), ..self }
    }
}
