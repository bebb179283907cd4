//! What a state knows of its own conditioning. `exactness` keeps it up to date.

use crate::elimination::Elimination;
use crate::factor::Factor;
use crate::lower_bound::is_covered;
use crate::slices::add_to;

#[derive(Clone, Debug, Default)]
pub(crate) struct Conditioning {
    /// The scatter is at least the diagonal matrix of these packed squares. It is empty if nothing is known.
    pub lower_bound: Vec<f64>,
    /// All the rows, where the lower bound does not cover them.
    pub factor: Option<Factor>,
    /// What holds those rows in the factor's place, for as long as new ones are like them. The factor is then empty.
    pub elimination: Option<Box<Elimination>>,
    /// The sums are ill conditioned, and are not decomposed again before they have this many rows.
    pub retry_at: u64,
    /// This many first rows were small whole numbers, though the range has since been widened for the next ones.
    pub whole_rows: u64,
}

impl Conditioning {
    /// Whether columns with these squares are summed exactly enough.
    pub fn covers(&self, squares: impl Iterator<Item = f64>) -> bool {
        is_covered(squares, &self.lower_bound)
    }

    pub fn drop_factor(&mut self) {
        self.factor = None;
        self.elimination = None;
    }

    /// Follows the multiplication of each packed column by its factor.
    pub fn scale(&mut self, factors: &[f64]) {
        for (lower_bound, factor) in self.lower_bound.iter_mut().zip(factors) {
            *lower_bound = *lower_bound * factor * factor;
        }
        if let Some(factor) = &mut self.factor {
            factor.scale(factors);
        }
    }

    /// Adds the lower bound of other rows.
    pub fn add_lower_bound(&mut self, other: &Self) {
        self.lower_bound.resize(self.lower_bound.len().max(other.lower_bound.len()), 0.0);
        add_to(&mut self.lower_bound, &other.lower_bound);
    }
}
