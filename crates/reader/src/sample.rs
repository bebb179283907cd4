//! Seeded samples of rows.

use std::ops::Range;

use eigenstream_block::Place;

/// Which rows a scan keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
pub fn priority(seed: u64, file: usize, place: Place) -> u64 {
    let (Place::Row(number) | Place::Line(number)) = place;
    mix(mix(mix(seed) ^ file as u64) ^ number)
}

impl Sample {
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
            let (before, slack) =
                (share(total - rows, run), share(total - rows, run + 1) - share(total - rows, run));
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
