//! The one definition of a statistic that serves a whole table, each group, the cache and a cluster.

use std::ops::RangeInclusive;
use std::sync::Arc;

use eigenstream_block::{Block, NumberType, SparseRows, Values};
use eigenstream_moments::{CompactRows, Omitted, screen};
use eigenstream_reader::{Batch, Sizes};

use crate::budget::{FoldBytes, fan_in, tiny_sizes};
use crate::error::{Error, Result};
use crate::preprocess::Recipe;
use crate::profile::InputProfile;
use crate::runtime::Runtime;

/// A partition with this many cells is a few milliseconds of simple work.
const USUAL_CELLS: f64 = 2e6;

/// Enough rows to outweigh merging sums of each column, and few enough to keep the digits of those.
const SUMMED_ROWS: u64 = 4096;
/// Very long rows make such a task of fewer.
const SUMMED_CELLS: u64 = 32 << 20;

/// A computation over blocks whose results merge. It knows nothing of threads, files, groups or the cache.
///
/// Each task starts a state, adds its blocks in order and flushes. The states are then merged in the order of
/// their rows. Only the first five methods are required.
pub(crate) trait Fold: Sync {
    /// What is known of some consecutive rows.
    type State: Send;
    /// The buffers that a thread keeps from task to task. One worker may serve several folds of the same type.
    type Worker: Default;

    /// The state of no rows.
    fn start(&self) -> Self::State;

    fn add(&self, worker: &mut Self::Worker, state: &mut Self::State, block: &Block<'_>) -> Result<()>;

    /// Adds the state of the rows that follow the `earlier` ones.
    fn merge(&self, earlier: &mut Self::State, later: Self::State) -> Result<()>;

    /// The most memory that it takes.
    fn footprint(&self) -> FoldBytes;

    /// How its rows are cut into blocks and tasks.
    fn cut(&self) -> Cut;

    /// Adds any rows that the `worker` has held back.
    fn flush(&self, _worker: &mut Self::Worker, _state: &mut Self::State) -> Result<()> {
        Ok(())
    }

    /// Whether no further row can change the `state`, so that the pass may end.
    fn is_finished(&self, _state: &Self::State) -> bool {
        false
    }

    /// Whether a `state` holds all that was asked of its rows, so that the cache may keep it.
    fn is_whole(&self, _state: &Self::State) -> bool {
        true
    }

    /// Says whether other threads are idle, and so could take a share of the next block. The bits must stay the same.
    fn allow_helpers(&self, _worker: &mut Self::Worker, _are_idle: bool) {}

    /// Adds a block that comes with columns which are no features, such as the labels of a report.
    fn add_batch(&self, worker: &mut Self::Worker, state: &mut Self::State, batch: &Batch<'_>) -> Result<()> {
        self.add(worker, state, &batch.block)
    }

    /// Adds sparse `rows` of this `width` from a spill file. A fold that can use their compact form spares the decoding.
    fn add_compact(
        &self,
        worker: &mut Self::Worker,
        state: &mut Self::State,
        (rows, width): (CompactRows<'_>, usize),
        weights: Option<&[f64]>,
    ) -> Result<()> {
        let mut decoded = SparseRows::default();
        rows.decode(&mut decoded);
        self.add(worker, state, &decoded.block(width, NumberType::F64).with_weights(weights.map(Values::of)))
    }

    /// Counts the rows that were left out of a spill file.
    fn add_omitted(&self, _state: &mut Self::State, _omitted: &Omitted) {}
}

/// What a fold knows of its rows before it sees them.
#[derive(Clone, Debug)]
pub(crate) struct FoldInput {
    pub recipe: Arc<Recipe>,
    /// The epsilon of the type that each feature is stored in.
    pub epsilons: Arc<[f64]>,
    /// Whether the blocks may be copies in a finer type than that.
    pub is_widened: bool,
    pub profile: InputProfile,
    pub runtime: Runtime,
}

impl FoldInput {
    pub fn width(&self) -> usize {
        self.recipe.features.width()
    }

    /// Fails if a state that grows with `what` the rows bring has more `bytes` than were `planned`, and than the budget
    /// can spare for each of the states of a pass.
    pub fn require_state(&self, bytes: u64, planned: u64, what: &str) -> Result<()> {
        if bytes <= planned {
            return Ok(());
        }
        let needed = 2 * (self.runtime.threads() as u64 + 2) * bytes;
        let budget = self.runtime.budget();
        if needed <= budget {
            Ok(())
        } else {
            Err(Error::Memory { job: format!("summing {what} that have come so far"), needed, budget })
        }
    }

    /// Checks the cells and weights of a `block`, and calls `visit` with the rows that count, if there are any.
    pub fn screen(
        &self,
        block: &Block<'_>,
        omitted: &mut Omitted,
        visit: impl FnOnce(&Block<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut outcome = Ok(());
        screen(block, self.recipe.missing, self.recipe.weight_kind(), omitted, |kept| outcome = visit(kept))
            .map_err(|bad| self.recipe.blame(bad, block))?;
        outcome
    }
}

/// How the rows of a pass are cut. This decides the order of every sum, so it never depends on the threads.
#[derive(Clone, Debug)]
pub(crate) struct Cut {
    pub sizes: Sizes,
    /// The least rows of a task, in halves of a partition. Within this range, a long file still gives a few tasks.
    pub task_halves: RangeInclusive<u64>,
    /// The usual size of a state, which decides how many are merged at a time, and which files get their own.
    pub state_bytes: u64,
    pub reading: Reading,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reading {
    /// Each file that is larger than a state gets its own, which the cache can keep.
    ByFile,
    /// The rows count as one stretch, and come from the spill file if there is one.
    Whole,
    /// The same, for a fold that is finished after a few rows. One thread reads them.
    Preview,
}

impl Cut {
    /// The cut that suits a fold which does little with each cell.
    pub fn usual(input: &FoldInput, state_bytes: u64, reading: Reading) -> Self {
        let shape = input.profile.shape;
        let row_cells = shape.listed.unwrap_or(shape.width as f64).max(1.0);
        // A power of two stays the same when one more file changes the mean length of a row, and so does the cache.
        let partition_rows = ((USUAL_CELLS / row_cells) as u64).clamp(64, 1 << 16).next_power_of_two();
        let sizes = Sizes { step_rows: 8, max_block_rows: 1024, partition_rows };
        Self::new(tiny_sizes(&input.runtime).unwrap_or(sizes), state_bytes, reading)
    }

    /// The cut that suits a fold which keeps a few sums for each column.
    pub fn of_column_sums(input: &FoldInput, state_bytes: u64) -> Self {
        let shape = input.profile.shape;
        let partition_rows = match shape.listed {
            Some(_) => SUMMED_ROWS,
            None => (SUMMED_CELLS / shape.width as u64).clamp(64, SUMMED_ROWS),
        };
        let sizes = Sizes { step_rows: 8, max_block_rows: 1024, partition_rows };
        Self::new(tiny_sizes(&input.runtime).unwrap_or(sizes), state_bytes, Reading::ByFile)
    }

    pub fn new(sizes: Sizes, state_bytes: u64, reading: Reading) -> Self {
        Self { sizes, task_halves: 1..=1, state_bytes, reading }
    }

    /// The states that any pass holds besides those of its tasks: the total, and that of a branch of the tree.
    pub fn totals(&self) -> u64 {
        1 + u64::from(fan_in(self.state_bytes) > 1)
    }

    /// The least rows of a task in a file that has so many, if it says.
    pub fn task_rows(&self, file_rows: Option<u64>) -> u64 {
        let half = self.sizes.partition_rows / 2;
        (file_rows.unwrap_or(0) / 8).clamp(half * self.task_halves.start(), half * self.task_halves.end())
    }
}
