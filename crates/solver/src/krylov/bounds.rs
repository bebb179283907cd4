//! Upper bounds on an iteration's values.
//!
//! They are Kato and Temple's, from each Ritz pair's residual and a ceiling on the values that the basis
//! has not caught.

use faer::{Mat, MatRef};

use super::basis::Krylov;

/// The leading Ritz pairs, one for each vector of the block, and what bounds them.
#[derive(Debug)]
pub(crate) struct Bounds {
    pub ritz: Vec<f64>,
    /// Each pair's residual, as a column of its coordinates in the next block.
    pub residuals: Mat<f64>,
    /// No value above this can have stayed hidden.
    pub ceiling: f64,
}

impl Bounds {
    /// The length of one pair's residual.
    pub fn residual(&self, pair: usize) -> f64 {
        self.residuals.col(pair).norm_l2()
    }

    /// How far one pair's value can still rise: to the larger eigenvalue of its 2 x 2 with the ceiling.
    pub fn rise(&self, pair: usize) -> f64 {
        let half_gap = (self.ritz[pair] - self.ceiling) / 2.0;
        let residual = self.residual(pair);
        let reach = half_gap.hypot(residual);
        if half_gap > 0.0 { residual.powi(2) / (reach + half_gap) } else { reach - half_gap }
    }

    /// The bounds, descending, each as a Ritz value and its rise.
    pub fn descending(&self) -> Vec<(f64, f64)> {
        let mut bounds = Vec::from_iter((0..self.ritz.len()).map(|pair| (self.ritz[pair], self.rise(pair))));
        bounds.sort_by(|a, b| (b.0 + b.1).total_cmp(&(a.0 + a.1)));
        bounds
    }
}

impl Krylov {
    /// For these `ritz` values and their `residuals`. `last` is the block's least value, and `uncaught` is at least
    /// the sum of all values beyond it.
    pub(super) fn bounds(
        &self,
        ritz: &[f64],
        residuals: MatRef<'_, f64>,
        last: f64,
        uncaught: f64,
    ) -> Bounds {
        let residuals = residuals.subcols(0, self.size.block).to_owned();
        let largest = residuals.col_iter().map(|residual| residual.norm_l2()).fold(0.0, f64::max);
        let ceiling = self.ceiling(last.max(0.0), uncaught, largest);
        Bounds { ritz: ritz[..self.size.block].to_vec(), residuals, ceiling }
    }

    /// A random start has some weight on every eigenvector, diluted by all the others. The products of the whole
    /// block multiply that weight by a Chebyshev polynomial, and even as it was it would show in the largest `residual`.
    fn ceiling(&self, last: f64, uncaught: f64, residual: f64) -> f64 {
        if self.order() == self.size.width {
            return 0.0;
        }
        let dilution = |others: f64| (4.0 * others / self.size.block as f64).sqrt();
        let growth = |others: f64, degree: usize| (dilution(others).asinh() / degree as f64).sinh().powi(2);
        let width = self.size.width as f64;
        let degree = 2 * self.whole_steps - 1;
        // For the price of one degree, each other value counts by its size, and most are far below the last.
        let least_growth = growth(width, degree).min(growth(uncaught / last, degree - 1));
        last + (least_growth * last).min(dilution(width) * residual)
    }
}
