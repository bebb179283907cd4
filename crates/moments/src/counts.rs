//! How many rows were summed, and how much they weigh.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub rows: u64,
    pub dropped: u64,
    /// Rows of weight 0, which count as read and add nothing.
    pub weightless: u64,
    /// Rows whose products were rounded to float32.
    pub single: u64,
    /// Those among them whose values were first rounded to 16 bits.
    pub short: u64,
    /// Rows with a feature that is not a float32 or a narrower float.
    pub precise: u64,
    pub weight: f64,
    /// `weight - sum(w^2) / weight`, kept in a form that never subtracts.
    pub freedom: f64,
    pub row_gaps: RowGaps,
}

/// How the gaps are spread over the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowGaps {
    /// The rows that have no value at all, whether they were kept or not.
    pub empty: u64,
    /// The fewest values in a kept row that has a gap.
    pub fewest_values: Option<u64>,
}

impl RowGaps {
    /// For rows of this `width`, which each lack one of the `counts` of cells.
    pub fn of(counts: &[u32], width: usize) -> Self {
        let most = counts.iter().max().filter(|&&most| most > 0);
        Self {
            empty: counts.iter().filter(|&&count| count as usize == width).count() as u64,
            fewest_values: most.map(|&most| width as u64 - u64::from(most)),
        }
    }

    pub(crate) fn of_block(block: &eigenstream_block::Block<'_>) -> Self {
        Self::of(&block.count_gaps(), block.width())
    }

    /// Adds those of `other` rows.
    pub fn add(&mut self, other: Self) {
        self.empty += other.empty;
        self.fewest_values = self.fewest_values.into_iter().chain(other.fewest_values).min();
    }
}

impl Counts {
    /// Rows of weight 1.
    pub fn unweighted(rows: usize) -> Self {
        Self { rows: rows as u64, weight: rows as f64, freedom: rows as f64 - 1.0, ..Self::default() }
    }

    pub fn weighted(weights: &[f64]) -> Self {
        let mut counts = Self::default();
        for &weight in weights.iter() {
            counts.add(&Self { rows: 1, weight, ..Self::default() });
        }
        counts
    }

    /// The rows of a screened block.
    pub fn of(block: &eigenstream_block::Block<'_>, rows: std::ops::Range<usize>) -> Self {
        let precise = if block.all_types(eigenstream_block::NumberType::is_narrow_float) {
            0
        } else {
            rows.len() as u64
        };
        let counts = match block.weights() {
            Some(weights) => Self::weighted(&rows.map(|row| weights.get(row)).collect::<Vec<_>>()),
            None => Self::unweighted(rows.len()),
        };
        Self { precise, ..counts }
    }

    pub fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.dropped += other.dropped;
        self.weightless += other.weightless;
        self.single += other.single;
        self.short += other.short;
        self.precise += other.precise;
        self.row_gaps.add(other.row_gaps);
        let weight = self.weight + other.weight;
        if weight > 0.0 {
            let ours = self.weight / weight;
            let theirs = other.weight / weight;
            self.freedom = self.freedom * ours + other.freedom * theirs + 2.0 * self.weight * theirs;
        }
        self.weight = weight;
    }
}

/// What a row's weight means, which decides the divisor of a variance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WeightKind {
    /// How many times the row occurred, as `fweights` of `numpy.cov`. Unweighted rows count once.
    Counts,
    /// How much the row matters, as `aweights`.
    Importance,
}
