//! The extra sums that let missing cells be filled with a mean that is not known yet.
//!
//! A missing cell is packed as 0, that is, filled with its column's shift. When the shift moves,
//! the observed cells move and the missing ones stay 0, and the products need sums over just the
//! rows with a gap to follow that. Moving every shift to the mean at the end gives the scatter of
//! the mean-filled data.

use crate::kernel::Panels;
use crate::screen::Hole;
use crate::simd::Real;
use crate::triangle::Triangle;

/// Sums over the rows in which one column is missing.
#[derive(Clone, Debug)]
pub(crate) struct Gap {
    /// For each column, the weighted sum of its packed values.
    pub sums: Vec<f64>,
    /// For each column, the weight of the rows in which it is missing as well.
    pub shared: Vec<f64>,
}

/// A [`Gap`] for each column that has missing cells.
#[derive(Clone, Debug)]
pub(crate) struct Gaps(pub Vec<Option<Box<Gap>>>);

impl Gaps {
    pub fn none(width: usize) -> Self {
        Self(vec![None; width])
    }

    fn entry(&mut self, column: usize) -> &mut Gap {
        let width = self.0.len();
        self.0[column]
            .get_or_insert_with(|| Box::new(Gap { sums: vec![0.0; width], shared: vec![0.0; width] }))
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Gap)> {
        self.0.iter().enumerate().filter_map(|(column, gap)| Some((column, gap.as_deref()?)))
    }

    /// Adds the rows with `holes`, as packed: already times the root of their weight.
    pub fn record<T: Real>(&mut self, panels: &Panels<T>, holes: &[Hole], weights: Option<&[f64]>) {
        let mut values = vec![0.0; self.0.len()];
        for in_row in holes.chunk_by(|a, b| a.row == b.row) {
            let weight = weights.map_or(1.0, |weights| weights[in_row[0].row]);
            let root = weight.sqrt();
            panels.copy_row(in_row[0].row, &mut values);
            for hole in in_row {
                let gap = self.entry(hole.column);
                for (sum, value) in gap.sums.iter_mut().zip(&values) {
                    *sum += root * value;
                }
                for other in in_row.iter() {
                    gap.shared[other.column] += weight;
                }
            }
        }
    }

    pub fn add(&mut self, other: &Self) {
        for (column, theirs) in other.iter() {
            let ours = self.entry(column);
            for (ours, theirs) in ours.sums.iter_mut().zip(&theirs.sums) {
                *ours += theirs;
            }
            for (ours, theirs) in ours.shared.iter_mut().zip(&theirs.shared) {
                *ours += theirs;
            }
        }
    }

    pub fn scale(&mut self, factors: &[f64]) {
        for gap in self.0.iter_mut().flatten() {
            for (sum, factor) in gap.sums.iter_mut().zip(factors) {
                *sum *= factor;
            }
        }
    }

    /// Follows a move of every shift by `moves`. `products` is moved elsewhere as if no cell were
    /// missing; this takes back the part of that which fell on missing cells.
    pub fn translate(&mut self, products: &mut Triangle, moves: &[f64]) {
        for (column, gap) in self.0.iter_mut().enumerate() {
            let Some(gap) = gap else { continue };
            let absent = gap.shared[column];
            for (other, (sum, shared)) in gap.sums.iter_mut().zip(&gap.shared).enumerate() {
                // An entry gets one term from each of its two columns.
                let terms = if other == column { 2.0 } else { 1.0 };
                products.add_at(
                    column,
                    other,
                    terms * moves[column] * (*sum - moves[other] * (absent - shared / 2.0)),
                );
                *sum -= moves[other] * (absent - shared);
            }
        }
    }
}
