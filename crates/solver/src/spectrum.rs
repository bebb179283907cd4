//! From a solver's raw pairs to a checked spectrum: errors, rank, the count and the signs.

use faer::{Mat, MatRef};
use rayon::prelude::*;

use crate::covariance::Covariance;
use crate::dense::{COLUMNS_PER_TASK, dot, product};
use crate::error::SolveError;
use crate::request::{Accuracy, Solver};
use crate::tail::Tail;

/// LAPACK's own tests accept residuals and overlaps up to this many times `order * epsilon`.
pub(crate) const CHECK_RATIO: f64 = 50.0;
/// A variance with no more relative error than this stands far above those that are lost in rounding.
const CLEAR: f64 = 1e-3;
/// The random sums that many pairs are checked in.
pub(crate) const PROBES: usize = 16;

/// The kept components of a covariance matrix.
#[derive(Clone, Debug)]
pub struct Spectrum {
    /// Descending; 0 beyond the rank.
    pub variances: Vec<f64>,
    /// The estimated relative error of each variance. It is 1 for a variance too small to resolve.
    pub relative_errors: Vec<f64>,
    /// One unit vector after another.
    pub components: Vec<f64>,
    /// The sum of all variances, kept or not.
    pub total_variance: f64,
    /// The variances that are not kept, with the rounding that was set to 0.
    pub tail: Tail,
    /// The number of directions that are more than rounding.
    pub rank: usize,
    /// Whether all of them were counted. An iteration counts just those that it met.
    pub rank_is_whole: bool,
    /// The solver that ran.
    pub solver: Solver,
    /// Whether every kept variance is as accurate as was asked.
    pub accurate: bool,
}

/// What a solver found, in the covariance's own columns and scale.
pub(crate) struct Pairs {
    pub values: Vec<f64>,
    pub vectors: Mat<f64>,
    /// The solver's error in any value.
    pub error: f64,
    /// The solver's error as a share of each value. No second pass would lessen it.
    pub relative_error: f64,
    /// Variance that the solver set aside as rounding, and that any value may lack.
    pub hidden: f64,
    /// The residual that is expected beyond rounding.
    pub residual: f64,
    /// Where the pairs alone can't tell.
    pub rank: Option<usize>,
    pub rank_is_whole: bool,
    /// The values that were not asked for.
    pub tail: Tail,
}

impl Pairs {
    pub fn none() -> Self {
        Self {
            values: Vec::new(),
            vectors: Mat::new(),
            error: 0.0,
            relative_error: 0.0,
            hidden: 0.0,
            residual: 0.0,
            rank: None,
            rank_is_whole: true,
            tail: Tail::default(),
        }
    }

    /// Checks that these are orthonormal eigenvectors, where a NaN fails. Returns how far the variance
    /// along each vector is from its value, or 0 where the check alone shows that to be little.
    pub fn verify(&self, covariance: &Covariance) -> Result<Vec<f64>, SolveError> {
        let count = self.values.len();
        let limit = CHECK_RATIO * covariance.order() as f64 * f64::EPSILON;
        let check = |check, errors: &Mat<f64>, limit: f64| match errors
            .col_iter()
            .map(|column| column.norm_l2())
            .find(|error| error.is_nan() || *error > limit)
        {
            Some(error) => Err(SolveError::CheckFailed { check, ratio: error / limit }),
            None => Ok(()),
        };
        // Checking many pairs one by one costs as much as finding them. So the large ones are checked in
        // random sums, where any one's error shows undiminished.
        let largest_residual = limit * self.values.first().unwrap_or(&0.0) + self.residual;
        let large = self.values.partition_point(|&value| value > 1e4 * largest_residual);
        // An iteration's residuals are near their limit, so their sums would pass it.
        let (summed, probes) = if large > 4 * PROBES && self.residual <= limit * self.values[0] / 100.0 {
            (large, PROBES)
        } else {
            (0, 0)
        };
        let mut random = fastrand::Rng::with_seed(0);
        let mixture =
            Mat::from_fn(count, probes + count - summed, |pair, column| match column.checked_sub(probes) {
                None if pair < summed => {
                    if random.bool() {
                        1.0
                    } else {
                        -1.0
                    }
                }
                Some(single) if pair == summed + single => 1.0,
                _ => 0.0,
            });
        let mixed = |weight: &dyn Fn(usize) -> f64| {
            let sums = Mat::from_fn(summed, probes, |pair, probe| mixture[(pair, probe)] * weight(pair));
            let sums = product(self.vectors.subcols(0, summed), sums.as_ref());
            Mat::from_fn(sums.nrows(), mixture.ncols(), |row, column| match column.checked_sub(probes) {
                None => sums[(row, column)],
                Some(single) => self.vectors[(row, summed + single)] * weight(summed + single),
            })
        };
        let vectors = mixed(&|_| 1.0);
        let mut residuals = covariance.times(vectors.as_ref());
        residuals -= mixed(&|pair| self.values[pair]);
        let mut overlaps = product(self.vectors.transpose(), vectors.as_ref());
        overlaps -= &mixture;
        // A sum of many small errors gets some more room.
        for errors in [&mut residuals, &mut overlaps] {
            let mut sums = errors.subcols_mut(0, probes);
            sums /= (summed as f64).sqrt().min(4.0);
        }
        check("residual", &residuals, largest_residual)?;
        check("orthogonality", &overlaps, limit)?;
        let misfit = |column: usize| dot(residuals.col_as_slice(column), vectors.col_as_slice(column)).abs();
        Ok(std::iter::repeat_n(0.0, summed).chain((probes..mixture.ncols()).map(misfit)).collect())
    }
}

impl Spectrum {
    /// Whether the kept variances fall from well resolved ones straight to 0, as those of rows of a low rank do.
    pub fn ends_at_a_gap(&self) -> bool {
        let resolved = self.variances.partition_point(|&variance| variance > 0.0);
        resolved < self.variances.len() && self.relative_errors[..resolved].iter().all(|&error| error < CLEAR)
    }

    /// Keeps just the first `count` components.
    pub fn truncate(&mut self, count: usize) {
        self.components.truncate(count * (self.components.len() / self.variances.len()));
        self.relative_errors.truncate(count);
        self.tail = self.tail.join(Tail::of(self.variances.drain(count..)));
    }

    /// The components, as columns.
    pub(crate) fn vectors(&self) -> MatRef<'_, f64> {
        let count = self.variances.len();
        MatRef::from_column_major_slice(&self.components, self.components.len() / count, count)
    }

    /// Makes each component's largest loading positive; the first, among those that tie to rounding.
    pub(crate) fn fix_signs(&mut self, accuracy: Accuracy) {
        let width = self.components.len() / self.variances.len();
        self.components.par_chunks_mut(width).with_min_len(COLUMNS_PER_TASK).for_each(|component| {
            let tie = component.iter().fold(0.0, |largest, loading| loading.abs().max(largest))
                * (1.0 - accuracy.tolerance);
            let sign =
                component.iter().find(|loading| loading.abs() >= tie).map_or(1.0, |loading| loading.signum());
            // Adding 0 turns -0 into 0.
            for loading in component.iter_mut() {
                *loading = *loading * sign + 0.0;
            }
        });
    }
}
