//! The second pass: a basis in which the covariance is nearly diagonal.
//!
//! Forming a covariance squares the condition number. Rows that are first rotated by approximate
//! eigenvectors have columns of very different sizes but little correlation, and the products of
//! those lose nothing.

use faer::{Mat, MatRef};

use crate::covariance::Covariance;
use crate::dense::{along, product};
use crate::error::SolveError;
use crate::rank::Noise;
use crate::{eigen, factor};

/// Beyond this ratio of deviations, the eigendecomposition mixes up the small columns.
const GRADED: f64 = 1e3;

/// An orthogonal matrix, and what is known of the rows that it rotates.
#[derive(Clone, Debug)]
pub struct Rotation {
    pub(crate) basis: Mat<f64>,
    /// The rounding of the original columns, where a deviation of `unit` counts as 1.
    noise: Noise,
    unit: f64,
    /// The deviation of the rounding errors that rotating adds to each new column.
    pub(crate) jitter: Vec<f64>,
}

impl Rotation {
    /// The approximate eigenvectors of `covariance`.
    pub fn new(covariance: &Covariance) -> Result<Self, SolveError> {
        let (width, order) = (covariance.width, covariance.order());
        let largest = covariance.deviations.iter().copied().fold(0.0, f64::max);
        let vectors = if covariance.deviations.iter().any(|deviation| deviation * GRADED < largest) {
            factor::solve(covariance, Some(order))?.vectors
        } else {
            eigen::decompose(covariance.lower(&covariance.deviations))?.1
        };

        let variances: Vec<f64> =
            covariance.deviations.iter().map(|deviation| deviation * deviation).collect();
        let error = covariance.unit * f64::EPSILON * (1.0 + covariance.crowding() / 4.0);
        let jitter = |j: usize| {
            if j < order { along(vectors.col_as_slice(j), &variances).sqrt() * error } else { 0.0 }
        };
        let mut noise = vec![0.0; width];
        for (&column, &variance) in covariance.varying.iter().zip(covariance.noise.variances()) {
            noise[column] = variance;
        }
        Ok(Self {
            basis: covariance.widen(vectors.as_ref()),
            noise: Noise::new(noise, covariance.rows),
            unit: covariance.unit,
            jitter: (0..width).map(jitter).collect(),
        })
    }

    /// The rounding of the original columns in the units of `rotated`, and some of its `vectors` in
    /// those columns.
    pub(crate) fn turn_back(&self, rotated: &Covariance, vectors: MatRef<'_, f64>) -> (Noise, Mat<f64>) {
        let used =
            Mat::from_fn(self.basis.nrows(), rotated.order(), |row, j| self.basis[(row, rotated.varying[j])]);
        (self.noise.in_units_of(rotated.unit / self.unit), product(used.as_ref(), vectors))
    }

    /// The weight of the original column `from` in the rotated column `to`.
    pub fn entry(&self, from: usize, to: usize) -> f64 {
        self.basis[(from, to)]
    }
}
