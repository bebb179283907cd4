//! Multiplying only a part of the block.
//!
//! Late in an iteration most pairs have converged, and the residuals of the others lie along a few directions of
//! the next block. Multiplying just those gains nearly as much as multiplying all. The rest wait in the block, so
//! every residual stays known, and so does every bound.

use faer::Mat;

use super::basis::{Krylov, VECTORS_TOGETHER};
use super::estimate::{EARLY_STEPS, Estimate, Goal};
use crate::dense::product;
use crate::eigen;
use crate::error::SolveError;
use crate::tall::combine_in_place;

/// Only the whole block lowers the ceiling, so that must first leave this share of the gap below the kept values.
const LEAST_GAP: f64 = 0.3;
/// A direction can wait while it holds under this share of the worst one's error, which is about what a product leaves.
const NEGLIGIBLE_SHARE: f64 = 0.01;

impl Krylov {
    /// Turns the next block so that the directions that keep `estimate` from `goal` come first, and leaves the
    /// others out of the next product.
    pub fn narrow(&mut self, estimate: Estimate, goal: &Goal) -> Result<(), SolveError> {
        let (block, order, bounds) = (self.size.block, self.order(), &estimate.bounds);
        let count = estimate.count(goal, self.size.most_pairs());
        if self.whole_steps < EARLY_STEPS || count == 0 || estimate.set_aside > 0 {
            return Ok(());
        }
        let least_kept = bounds.ritz[count - 1];
        if least_kept - bounds.ceiling <= LEAST_GAP * (least_kept - estimate.smallest()).max(0.0) {
            return Ok(());
        }
        // A pair that is not kept matters only as far as it may rise above one that is.
        let weight = |pair: usize| {
            let value = bounds.ritz[pair].max(least_kept);
            let error = (bounds.rise(pair) - (value - bounds.ritz[pair])) / value;
            if error > 0.0 { error.sqrt() / bounds.residual(pair) } else { 0.0 }
        };
        let weights = Vec::from_iter((0..block).map(weight));
        let weighted = Mat::from_fn(block, block, |row, pair| bounds.residuals[(row, pair)] * weights[pair]);
        let (errors, directions) = eigen::decompose(product(weighted.as_ref(), weighted.transpose()))?;
        let negligible = (NEGLIGIBLE_SHARE * errors[0]).max(goal.tolerance / 4.0);
        let needed = errors.partition_point(|&error| error > negligible).next_multiple_of(VECTORS_TOGETHER);
        // If no direction is to blame, something else is, and the whole block goes on.
        if (1..block).contains(&needed) {
            combine_in_place(self.columns_mut(order + block).subcols_mut(order, block), directions.as_ref());
            self.coupling = product(directions.transpose(), self.coupling.as_ref());
            self.next_count = needed;
        }
        Ok(())
    }
}
