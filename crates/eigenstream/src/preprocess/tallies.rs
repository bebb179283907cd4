//! Simple counts and sums of each column, for each batch of rows.

use std::collections::BTreeMap;

use eigenstream_block::Calls;
use serde::{Deserialize, Serialize};

use crate::error::Result;

/// The sums of one column. They lie together, since a sparse cell adds to most of them.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ColumnTally {
    pub sum: f64,
    pub squares: f64,
    pub nonzero: f64,
    pub missing: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tally {
    pub rows: f64,
    pub columns: Vec<ColumnTally>,
}

/// The tally of each batch by its name. Rows without batches have one of an empty name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Tallies(pub BTreeMap<String, Tally>);

impl ColumnTally {
    /// That of genotypes, from how often each code of [`Calls`] occurs.
    pub fn of_codes(counts: [u32; 4]) -> Self {
        let mut tally = Self::default();
        tally.add_codes(counts);
        tally
    }

    pub fn add_codes(&mut self, counts: [u32; 4]) {
        Calls::VALUES.into_iter().zip(counts).for_each(|(value, rows)| self.add(value.into(), rows.into()));
    }

    /// Adds a `value` that stands in so many `rows`.
    #[inline]
    pub fn add(&mut self, value: f64, rows: f64) {
        if value.is_nan() {
            self.missing += rows;
        } else {
            self.sum += rows * value;
            self.squares += rows * value * value;
            self.nonzero += if value != 0.0 { rows } else { 0.0 };
        }
    }
}

impl Tally {
    pub fn new(width: usize) -> Self {
        Self { rows: 0.0, columns: vec![ColumnTally::default(); width] }
    }

    fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        for (ours, theirs) in self.columns.iter_mut().zip(&other.columns) {
            ours.sum += theirs.sum;
            ours.squares += theirs.squares;
            ours.nonzero += theirs.nonzero;
            ours.missing += theirs.missing;
        }
    }

    /// The mean and the variance of the values in a `column`. The variance is 0 where it is only rounding.
    pub fn moments(&self, column: usize) -> (f64, f64) {
        let ColumnTally { sum, squares, missing, .. } = self.columns[column];
        let rows = self.rows - missing;
        let mean = if rows > 0.0 { sum / rows } else { 0.0 };
        let scatter = squares - sum * mean;
        (mean, if rows > 1.0 && scatter > 1e-12 * squares { scatter / (rows - 1.0) } else { 0.0 })
    }
}

impl Tallies {
    pub fn merge(&mut self, later: Self) -> Result<()> {
        for (batch, tally) in later.0 {
            match self.0.get_mut(&batch) {
                Some(ours) => ours.merge(&tally),
                None => drop(self.0.insert(batch, tally)),
            }
        }
        Ok(())
    }

    /// The tally of all batches, which have this `width`.
    pub fn total(&self, width: usize) -> Tally {
        let mut total = Tally::new(width);
        self.0.values().for_each(|tally| total.merge(tally));
        total
    }

    /// Keeps just the columns at these `places`.
    pub fn keep(&mut self, places: &[usize]) {
        for tally in self.0.values_mut() {
            tally.columns = places.iter().map(|&place| tally.columns[place]).collect();
        }
    }
}

/// The place of the commonest allele among the `columns` of one variant. Tests and pruning judge the variant by that one.
pub(crate) fn commonest_allele(columns: &[ColumnTally]) -> usize {
    (0..columns.len()).rev().max_by(|&a, &b| columns[a].sum.total_cmp(&columns[b].sum)).unwrap_or(0)
}
