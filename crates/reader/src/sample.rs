//! Seeded samples of rows.

use std::ops::Range;

use eigenstream_block::{Block, Location, Place};
use serde::{Deserialize, Serialize};

/// Which rows a scan keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sample {
    /// The rows are cut into equal stretches, and each gives one run of rows from a random place in it.
    /// What lies between the runs need not be read.
    Runs {
        /// The seed of the places where the runs start.
        seed: u64,
        /// The rows that there are.
        total: u64,
        /// The rows of all runs together.
        rows: u64,
        /// The number of runs.
        runs: u64,
    },
    /// The rows whose [`priority`] is at most a limit, for files whose rows can't be counted or skipped.
    UpTo {
        /// The seed of the priorities.
        seed: u64,
        /// The highest priority that is kept.
        priority: u64,
    },
}

/// SplitMix64's finaliser, which maps no two numbers to one.
fn mix(number: u64) -> u64 {
    let number = number.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let number = (number ^ number >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ number >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ number >> 31
}

/// A random number for a row. The rows with the lowest ones are a uniform sample.
pub fn priority(seed: u64, row: Location<'_>) -> u64 {
    let (Place::Row(number) | Place::Line(number)) = row.place;
    mix(mix(mix(seed) ^ row.file_number as u64) ^ number)
}

impl Sample {
    /// A sample by priority that keeps about `count` of so many `rows`.
    pub fn about(count: u64, rows: u64, seed: u64) -> Self {
        Self::UpTo { seed, priority: (count as f64 / rows as f64 * u64::MAX as f64) as u64 }
    }

    /// The rows of a `block` that it keeps. Runs need the block's rows to be consecutive, and the number of rows in
    /// the files `before` the block's own.
    pub fn rows_among(self, block: &Block<'_>, before: u64) -> Vec<usize> {
        match self {
            _ if block.rows() == 0 => Vec::new(),
            Self::UpTo { seed, priority: highest } => {
                (0..block.rows()).filter(|&row| priority(seed, block.locate(row)) <= highest).collect()
            }
            Self::Runs { .. } => {
                let (Place::Row(first) | Place::Line(first)) = block.origin().place(0);
                let first = before + first;
                let runs = self.runs_within(first..first + block.rows() as u64);
                runs.flatten().map(|row| (row - first) as usize).collect()
            }
        }
    }

    /// The number of rows, where it is known from the start.
    pub fn rows(&self) -> Option<u64> {
        if let Self::Runs { rows, .. } = self { Some(*rows) } else { None }
    }

    /// The parts of `range` that are kept, by the rows' numbers over all files.
    pub(crate) fn runs_within(self, range: Range<u64>) -> impl Iterator<Item = Range<u64>> + Send {
        let (seed, total, rows, runs) = match self {
            Self::Runs { seed, total, rows, runs } => (seed, total, rows, runs),
            Self::UpTo { .. } => (0, range.end, range.end, 1),
        };
        let share = move |whole: u64, run: u64| {
            (u128::from(whole) * u128::from(run) / u128::from(runs.max(1))) as u64
        };
        let run = move |run: u64| {
            let before = share(total - rows, run);
            let slack = share(total - rows, run + 1) - share(total - rows, run);
            let skipped = before + mix(mix(seed) ^ run) % (slack + 1);
            (share(rows, run) + skipped).max(range.start)..(share(rows, run + 1) + skipped)
        };
        let first = (u128::from(range.start) * u128::from(runs) / u128::from(total.max(1))) as u64;
        let end = range.end;
        (first.saturating_sub(1)..runs)
            .map(run)
            .take_while(move |run| run.start < end)
            .map(move |run| run.start..run.end.min(end))
            .filter(|run| !run.is_empty())
    }
}
