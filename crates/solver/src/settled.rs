//! The leading pairs that a first pass has found exactly, so that a second need only find the rest.
//!
//! The first pass's errors leak a little of each settled direction into the others. That changes their
//! variances only in the second order, by the squared error over the gap.

use rayon::prelude::*;

use crate::covariance::Covariance;
use crate::dense::{COLUMNS_PER_TASK, along};
use crate::eigen::BACKWARD_ERROR;
use crate::request::{Accuracy, Request, Solver};
use crate::spectrum::Spectrum;
use crate::tail::Tail;

/// The squared error between two directions, as a share of the product of their uncertainties. Those are
/// five times their usual errors, so this has a margin of three.
const COUPLING: f64 = 1.0 / 8.0;

#[derive(Clone, Debug)]
pub(crate) struct Settled {
    /// How many pairs are settled.
    pub count: usize,
    /// The first pass's variances and relative errors, in all directions.
    variances: Vec<f64>,
    errors: Vec<f64>,
    /// The error of each column's products, as a share of the first variance.
    uncertainty: Vec<f64>,
    leak: Leak,
}

/// The variance that leaks into a direction, as a share of the first.
#[derive(Clone, Copy, Debug)]
struct Leak {
    /// What the errors of the products leak, for each unit of the direction's own uncertainty.
    of_products: f64,
    of_solver: f64,
}

impl Leak {
    fn into_direction(self, uncertainty: f64) -> f64 {
        self.of_products * uncertainty + self.of_solver
    }
}

impl Settled {
    /// The most pairs that can stay as they are in `all`, which has every direction of `covariance`. It
    /// is nothing unless they are at least half.
    pub fn new(
        covariance: &Covariance,
        all: &Spectrum,
        Accuracy { tolerance, depth }: Accuracy,
    ) -> Option<Self> {
        let width = covariance.width;
        let first = all.variances[0];
        if first == 0.0 || covariance.jitter.iter().any(|&jitter| jitter > 0.0) {
            return None;
        }
        let shares: Vec<f64> = all.variances.iter().map(|variance| variance / first).collect();
        let in_first = covariance.unit / first * covariance.unit;
        let uncertainty: Vec<f64> = covariance
            .for_all_columns(&covariance.uncertainty)
            .iter()
            .map(|error| error * in_first)
            .collect();
        let error_bounds: Vec<f64> =
            all.components.chunks_exact(width).map(|vector| along(vector, &uncertainty)).collect();
        let suspect = (0..width).find(|&j| shares[j] == 0.0 || all.relative_errors[j] > tolerance)?;
        let leaks: Vec<Leak> = (0..suspect)
            .take_while(|&j| shares[j] >= 4.0 * shares[suspect])
            .scan(0.0, |sum, j| {
                *sum += error_bounds[j] / shares[j];
                let gap = if all.solver == Solver::Svd { 0.25 } else { shares[j] };
                Some(Leak { of_products: COUPLING * *sum, of_solver: (BACKWARD_ERROR / 4.0).powi(2) / gap })
            })
            .collect();
        // A variance of 0 may really be any that is promised. Failing that, it is enough to tell it from those.
        let most_that_leak = |into_zero: f64| {
            let allowance = |j: usize| if shares[j] > 0.0 { tolerance * shares[j] } else { into_zero } / 4.0;
            let count = leaks.partition_point(|leak| {
                (suspect..width).all(|j| leak.into_direction(error_bounds[j]) <= allowance(j))
            });
            (2 * count >= width).then_some(count)
        };
        let count = most_that_leak(tolerance * depth).or_else(|| most_that_leak(depth))?;
        Some(Self {
            count,
            variances: all.variances.clone(),
            errors: all.relative_errors.clone(),
            uncertainty,
            leak: leaks[count - 1],
        })
    }

    /// The spectrum that `request` keeps of these pairs, whose `vectors` lie one after another, and of all the `rest`.
    pub fn join(&self, vectors: &[f64], rest: &Spectrum, samples: f64, request: &Request<'_>) -> Spectrum {
        let width = self.variances.len();
        let first = self.variances[0];
        let Accuracy { tolerance, depth } = request.accuracy;
        let mut pairs: Vec<(f64, f64, &[f64])> = (0..self.count)
            .map(|j| (self.variances[j], self.errors[j], &vectors[j * width..][..width]))
            .collect();
        for (j, component) in rest.components.chunks_exact(width).enumerate() {
            let (variance, error) = (rest.variances[j], rest.relative_errors[j]);
            let leak = first * self.leak.into_direction(along(component, &self.uncertainty));
            pairs.push(match variance {
                _ if variance <= leak => (0.0, if variance > 0.0 { 0.0 } else { error }, component),
                // Without a gap, the first pass's own error is the bound.
                _ if 2.0 * variance > self.variances[self.count - 1] => {
                    (variance, error + self.errors[self.count + j], component)
                }
                _ => (variance, error + 2.0 * leak / variance, component),
            });
        }
        pairs.sort_by(|a, b| b.0.total_cmp(&a.0));
        let real: Vec<f64> = pairs.iter().map(|pair| pair.0).take_while(|&variance| variance > 0.0).collect();
        let total_variance = self.variances[..self.count].iter().sum::<f64>() + rest.total_variance;
        let kept = &pairs[..request.keep.count(&real, total_variance, width, samples)];
        let mut components = vec![0.0; kept.len() * width];
        let pieces = components.par_chunks_mut(width).zip(kept).with_min_len(COLUMNS_PER_TASK);
        pieces.for_each(|(component, pair)| component.copy_from_slice(pair.2));
        Spectrum {
            variances: kept.iter().map(|pair| pair.0).collect(),
            relative_errors: kept.iter().map(|pair| pair.1.min(1.0)).collect(),
            components,
            total_variance,
            tail: Tail::of(real.iter().skip(kept.len()).copied()).join(rest.tail),
            rank: real.len(),
            rank_is_whole: true,
            solver: rest.solver,
            accurate: kept
                .iter()
                .all(|&(variance, error, _)| variance <= depth * first || error <= 2.0 * tolerance),
        }
    }
}
