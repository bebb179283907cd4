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
        let block = self.size.block;
        let order = self.order();
        let bounds = &estimate.bounds;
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::choose::Keep;
    use crate::dense::seeded_vector;
    use crate::krylov::{BasisSize, Convergence};
    use crate::rank::Noise;

    const WIDTH: usize = 3000;

    /// Iterates on a diagonal matrix, checks the kept values and their errors, and returns the size of each product.
    /// The start has no hint of the `hidden` entries.
    fn products(values: &[f64], size: BasisSize, count: usize, hidden: &[usize]) -> Vec<usize> {
        let hint = |index: usize, vector: &mut [f64]| {
            for (j, drawn) in seeded_vector(WIDTH, 1000 + index).into_iter().enumerate() {
                vector[j] = if hidden.contains(&j) { 0.0 } else { drawn * values[j].sqrt() };
            }
        };
        let noise = Noise::new(vec![1e-30; WIDTH], 1 << 20);
        let goal = Goal { keep: Keep::Count(count), tolerance: 1e-7, depth: 1e-16, noise, rank_limit: WIDTH };
        let mut krylov = Krylov::new(size, hint).unwrap();
        let mut sizes = Vec::new();
        while sizes.len() < 200 {
            let vectors = krylov.next_block().to_owned();
            sizes.push(vectors.ncols());
            krylov.absorb(|row, vector| values[row] * vectors[(row, vector)], f64::EPSILON, &[]).unwrap();
            let estimate = krylov.estimate(values.iter().sum(), 1e-14, &[]).unwrap();
            if krylov.convergence(&estimate, &goal) != Convergence::Done {
                krylov.narrow(estimate, &goal).unwrap();
                continue;
            }
            let spectrum = krylov.spectrum(&estimate, &goal, 1.0);
            for (j, (found, allowed)) in spectrum.variances.iter().zip(&spectrum.relative_errors).enumerate()
            {
                let error = (found / values[j] - 1.0).abs();
                assert!(error <= *allowed && *allowed <= goal.tolerance, "value {j}: {error} {allowed}");
            }
            return sizes;
        }
        panic!("it did not converge: {sizes:?}");
    }

    fn falling(exponent: f64) -> Vec<f64> {
        (1..=WIDTH).map(|place| (place as f64).powf(-exponent)).collect()
    }

    #[test]
    fn late_products_are_narrow_in_a_basis_of_any_capacity() {
        for (exponent, count) in [(1.0, 20), (0.7, 45), (0.3, 10)] {
            for size in BasisSize::options(WIDTH, count).filter(|size| size.block > VECTORS_TOGETHER) {
                let sizes = products(&falling(exponent), size, count, &[]);
                assert!(sizes.iter().any(|&taken| taken < size.block), "{exponent} {size:?}: {sizes:?}");
            }
        }
    }

    #[test]
    fn a_value_with_more_copies_than_a_narrow_product_has_vectors_is_found_each_time() {
        let mut values = falling(0.8);
        let repeated = values[10];
        values[10..48].fill(repeated);
        products(&values, BasisSize::options(WIDTH, 50).next().unwrap(), 50, &[]);
    }

    #[test]
    fn the_last_kept_direction_is_found_though_the_first_rows_lack_it() {
        for (exponent, count) in [(1.5, 5), (1.0, 20), (0.5, 24)] {
            let size = BasisSize::options(WIDTH, count).next().unwrap();
            products(&falling(exponent), size, count, &[count - 2, count - 1]);
        }
    }
}
