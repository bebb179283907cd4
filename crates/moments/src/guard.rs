//! What a state knows of its own exactness. `guarding` keeps it up to date.

use crate::factor::Factor;
use crate::slices::add_to;

/// The least eigenvalue of the correlations for which sums are as exact as is promised.
pub(crate) const WELL_CONDITIONED: f64 = 1e-5;
/// The share of the columns' squares that the floor must reach. It leaves those room to double.
pub(crate) const LEAST_FLOOR: f64 = WELL_CONDITIONED / 4.0;

#[derive(Clone, Debug, Default)]
pub(crate) struct Guard {
    /// The scatter is at least the diagonal matrix of these packed squares. It is empty if nothing is known.
    pub floor: Vec<f64>,
    /// All the rows, where the floor does not cover them.
    pub factor: Option<Factor>,
    /// The sums are ill conditioned, and are not decomposed again before they have this many rows.
    pub retry_at: u64,
    /// This many first rows were small whole numbers, though the range has since been widened for the next ones.
    pub whole_rows: u64,
}

impl Guard {
    /// Whether columns with these squares are summed exactly enough.
    pub fn covers(&self, squares: impl Iterator<Item = f64>) -> bool {
        let floor = self.floor.iter().chain(std::iter::repeat(&0.0));
        squares.zip(floor).fold(true, |all, (square, &floor)| all & (LEAST_FLOOR * square <= floor))
    }

    /// Follows the multiplication of each packed column by its factor.
    pub fn scale(&mut self, factors: &[f64]) {
        for (floor, factor) in self.floor.iter_mut().zip(factors) {
            *floor = *floor * factor * factor;
        }
        if let Some(factor) = &mut self.factor {
            factor.scale(factors);
        }
    }

    /// Adds the floor of other rows.
    pub fn raise_floor(&mut self, other: &Self) {
        self.floor.resize(self.floor.len().max(other.floor.len()), 0.0);
        add_to(&mut self.floor, &other.floor);
    }
}
