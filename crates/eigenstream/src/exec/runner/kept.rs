//! The states of single files, which a cache may keep from run to run.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::pass::Fold;

/// Checkpoints are at least this far apart, and far enough to take a fiftieth of the time.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);

/// The state of some consecutive partitions.
#[derive(Serialize, Deserialize)]
pub(crate) struct Tally<S> {
    pub state: S,
    pub partitions: u64,
    pub rows: u64,
}

impl<S> Tally<S> {
    pub fn new(fold: &impl Fold<State = S>) -> Self {
        Self { state: fold.start(), partitions: 0, rows: 0 }
    }

    pub fn merge(&mut self, fold: &impl Fold<State = S>, later: Self) -> Result<()> {
        fold.merge(&mut self.state, later.state)?;
        self.partitions += later.partitions;
        self.rows += later.rows;
        Ok(())
    }

    /// Merges it into a `total`, or makes it the total. One without a partition is left out.
    pub fn add_to(self, fold: &impl Fold<State = S>, total: &mut Option<Self>) -> Result<()> {
        match total {
            _ if self.partitions == 0 => {}
            Some(total) => total.merge(fold, self)?,
            None => *total = Some(self),
        }
        Ok(())
    }
}

/// The state of a file's first partitions.
pub(crate) struct Entry<S> {
    pub file: usize,
    pub tally: Tally<S>,
    pub is_complete: bool,
}

pub(crate) trait KeptStates<S>: Sync {
    /// What an earlier run has left of this very version of the `file`.
    fn load(&self, file: usize) -> Option<Entry<S>>;

    fn store(&self, entry: &Entry<S>) -> Result<()>;
}

/// What a pass has taken from the cache.
#[derive(Default)]
pub(crate) struct Reused {
    /// The files of which no row was read.
    pub files: Vec<usize>,
    pub rows: u64,
}

/// Decides when the file that is being read is saved.
pub(super) struct Checkpoints<'a, F: Fold> {
    fold: &'a F,
    kept: Option<&'a dyn KeptStates<F::State>>,
    due: Instant,
}

impl<'a, F: Fold> Checkpoints<'a, F> {
    pub fn new(fold: &'a F, kept: Option<&'a dyn KeptStates<F::State>>) -> Self {
        Self { fold, kept, due: Instant::now() + CHECKPOINT_INTERVAL }
    }

    /// Saves an `entry` if that is due.
    pub fn offer(&mut self, entry: &Entry<F::State>) -> Result<()> {
        if Instant::now() < self.due { Ok(()) } else { self.save(entry) }
    }

    pub fn save(&mut self, entry: &Entry<F::State>) -> Result<()> {
        let Some(kept) = self.kept.filter(|_| self.fold.is_whole(&entry.tally.state)) else { return Ok(()) };
        let start = Instant::now();
        kept.store(entry)?;
        self.due = Instant::now() + CHECKPOINT_INTERVAL.max(50 * start.elapsed());
        Ok(())
    }
}
