//! How a thread holds rows to sort them into groups, and what memory that takes.

use eigenstream_moments::Accumulator as Engine;
use serde::Serialize;

use crate::budget::FoldBytes;

/// A block of about this size as float64 stays in the cache through its steps.
const BLOCK_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Holding {
    pub width: usize,
    pub is_sparse: bool,
    /// Whether the cells are held as float32, and else as float64.
    pub is_single_precision: bool,
    /// The rows are handed on once they take this much.
    pub bytes: u64,
}

impl Holding {
    /// How many bytes of rows a thread holds under a `budget`. It never follows the threads, since it changes the
    /// last digits.
    pub fn bytes_within(budget: u64) -> u64 {
        (budget / 48).clamp(1 << 20, 32 << 20)
    }

    /// The most rows to read at a time. Small blocks let the held rows be handed on soon after they pass their limit.
    pub fn read_rows(&self) -> usize {
        (BLOCK_BYTES / (8 * self.width)).max(1).next_multiple_of(8)
    }

    /// The most rows of one group that a fold gets at a time.
    pub fn block_rows(&self) -> usize {
        let step = if self.is_sparse { Engine::SPARSE_ROWS } else { Engine::rows_per_step(self.width) };
        self.read_rows().next_multiple_of(step)
    }

    /// The memory of sorting the rows.
    pub fn footprint(&self) -> FoldBytes {
        FoldBytes { worker: 3 * self.bytes, block_copies: 2, ..FoldBytes::default() }
    }

    /// The memory of `all` that a pass does so far, and of a fold that takes `each` for so many more `groups`.
    pub fn footprint_with(&self, all: FoldBytes, each: FoldBytes, groups: u64) -> FoldBytes {
        /// A group's key, and its place among the others.
        const ENTRY_BYTES: u64 = 800;
        let block = (8 * (self.block_rows() * self.width) as u64).min(2 * self.bytes);
        let worker = self.footprint().worker + each.worker + each.block_copies * block;
        FoldBytes {
            shared: all.shared + each.shared,
            worker: all.worker.max(worker),
            thread: all.thread.max(each.thread),
            state: all.state + groups * (each.state + ENTRY_BYTES),
            ..all
        }
    }
}
