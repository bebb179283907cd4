//! From a solver's raw pairs to a checked spectrum: errors, rank, the count and the signs.

use faer::{Mat, MatRef};

use crate::covariance::Covariance;
use crate::dense::{add_scaled, dot, product};
use crate::error::SolveError;
use crate::request::{Accuracy, Solver};
use crate::tail::Tail;

/// LAPACK's own tests accept residuals and overlaps up to this many times `order * epsilon`.
const CHECK_RATIO: f64 = 50.0;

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
    /// along each vector is from its value.
    pub fn verify(&self, covariance: &Covariance) -> Result<Vec<f64>, SolveError> {
        let limit = CHECK_RATIO * covariance.order() as f64 * f64::EPSILON;
        let check = |check, error: f64, limit: f64| {
            if error <= limit { Ok(()) } else { Err(SolveError::CheckFailed { check, ratio: error / limit }) }
        };
        let (mut images, mut misfits) = (covariance.times(self.vectors.as_ref()), Vec::new());
        for (index, value) in self.values.iter().enumerate() {
            let image = images.col_as_slice_mut(index);
            add_scaled(image, -value, self.vectors.col_as_slice(index));
            check("residual", dot(image, image).sqrt(), limit * self.values[0] + self.residual)?;
            misfits.push(dot(image, self.vectors.col_as_slice(index)).abs());
        }
        drop(images);
        let mut overlaps = product(self.vectors.transpose(), self.vectors.as_ref());
        for index in 0..self.values.len() {
            let overlaps = overlaps.col_as_slice_mut(index);
            overlaps[index] -= 1.0;
            check("orthogonality", dot(overlaps, overlaps).sqrt(), limit)?;
        }
        Ok(misfits)
    }
}

impl Spectrum {
    /// The components, as columns.
    pub(crate) fn vectors(&self) -> MatRef<'_, f64> {
        let count = self.variances.len();
        MatRef::from_column_major_slice(&self.components, self.components.len() / count, count)
    }

    /// Makes each component's largest loading positive; the first, among those that tie to rounding.
    pub(crate) fn fix_signs(&mut self, accuracy: Accuracy) {
        let width = self.components.len() / self.variances.len();
        for component in self.components.chunks_mut(width) {
            let tie = component.iter().fold(0.0, |largest, loading| loading.abs().max(largest))
                * (1.0 - accuracy.tolerance);
            let sign =
                component.iter().find(|loading| loading.abs() >= tie).map_or(1.0, |loading| loading.signum());
            // Adding 0 turns -0 into 0.
            for loading in component.iter_mut() {
                *loading = *loading * sign + 0.0;
            }
        }
    }
}
