//! EM on the whole covariance matrix of standardized rows.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::{Mat, MatRef, Par};

use super::anderson::Anderson;
use crate::dense::{dot, product};
use crate::eigen;
use crate::error::SolveError;
use crate::parts::lower_places;

const DEPTH: usize = 5;
/// The least ridge keeps the matrix invertible where columns depend on one another exactly.
const RIDGES: [f64; 2] = [1e-9, 0.3];
/// An accelerated step leaves every direction at least this share of the variance that the plain step gives it.
const LEAST_SHARE: f64 = 0.1;

/// The mean and the covariance from round to round.
#[derive(Debug)]
pub struct GaussianIteration {
    width: usize,
    /// The covariance, and then the mean.
    parameters: Vec<f64>,
    ridge: f64,
    anderson: Anderson,
}

impl GaussianIteration {
    /// Starts from the lower triangle of some pairwise `correlations`, by columns, or else from independent columns.
    /// There are so many `rows`.
    pub fn new(width: usize, rows: u64, correlations: Option<&[f64]>) -> Result<Self, SolveError> {
        let mut start = Mat::identity(width, width);
        if let Some(correlations) = correlations {
            for (place, &correlation) in lower_places(width).zip(correlations) {
                start[place] = correlation;
            }
            // A negative eigenvalue shows how far the errors of the pairs can move any.
            let (values, vectors) = eigen::decompose(start)?;
            let least = -values[width - 1];
            let scaled =
                Mat::from_fn(width, width, |row, pair| vectors[(row, pair)] * values[pair].max(least));
            start = product(scaled.as_ref(), vectors.transpose());
        }
        let entries = start.col_iter().flat_map(|column| column.iter().copied());
        let parameters = entries.chain(std::iter::repeat_n(0.0, width)).collect();
        // With few rows for each column, the likelihood grows without bound as the matrix becomes singular.
        let ridge = (width as f64 / rows as f64).powi(4).clamp(RIDGES[0], RIDGES[1]);
        Ok(Self { width, parameters, ridge, anderson: Anderson::new(DEPTH) })
    }

    /// The most bytes that it takes for this `width`.
    pub fn bytes_for(width: usize) -> u64 {
        (8 * (Anderson::copies(DEPTH) + 4) * width * (width + 1)) as u64
    }

    /// The deviation that a slight ridge alone can leave in a direction without any variance.
    pub fn resolution(&self) -> f64 {
        (10.0 * self.ridge).min(1e-5).sqrt()
    }

    /// The mean of each column.
    pub fn mean(&self) -> &[f64] {
        &self.parameters[self.width * self.width..]
    }

    /// The inverse of the covariance, as `entry(row, column)`. The ridge is added first, as a small noise of each column.
    pub fn precision(&self) -> Result<impl Fn(usize, usize) -> f64 + use<>, SolveError> {
        let factor = self.factor(|place| self.parameters[place]).ok_or(SolveError::NoConvergence("em"))?;
        let mut inverse = Mat::identity(self.width, self.width);
        solve_lower_triangular_in_place(factor.as_ref(), inverse.as_mut(), Par::Seq);
        let precision = product(inverse.transpose(), inverse.as_ref());
        Ok(move |row: usize, column: usize| precision[(column, row)])
    }

    /// The Cholesky factor of the ridge plus the matrix with an `entry` at each place, if that is positive definite.
    fn factor(&self, entry: impl Fn(usize) -> f64) -> Option<Mat<f64>> {
        let width = self.width;
        let mut lower =
            Mat::from_fn(width, width, |a, b| entry(b * width + a) + if a == b { self.ridge } else { 0.0 });
        let mut scratch =
            MemBuffer::new(cholesky_in_place_scratch::<f64>(width, Par::Seq, Default::default()));
        let stack = MemStack::new(&mut scratch);
        cholesky_in_place(lower.as_mut(), Default::default(), Par::Seq, stack, Default::default()).ok()?;
        Some(lower)
    }

    /// By how much a `covariance` differs from its own in the variance along each of some `vectors`, which lie one
    /// after another.
    pub fn changes_along(&self, covariance: &[f64], vectors: &[f64]) -> Vec<f64> {
        let width = self.width;
        let change =
            Mat::from_fn(width, width, |a, b| covariance[b * width + a] - self.parameters[b * width + a]);
        let images =
            product(change.as_ref(), MatRef::from_column_major_slice(vectors, width, vectors.len() / width));
        vectors
            .chunks_exact(width)
            .enumerate()
            .map(|(index, vector)| dot(vector, images.col_as_slice(index)))
            .collect()
    }

    /// Goes on from the `mean` and the whole `covariance` that the last round expects of the rows.
    pub fn advance(&mut self, mean: &[f64], mut covariance: Vec<f64>) -> Result<(), SolveError> {
        covariance.extend_from_slice(mean);
        let image = covariance;
        let mut next = self.anderson.next(std::mem::take(&mut self.parameters), image.clone())?;
        for _ in 0..4 {
            if self.factor(|place| next[place] - LEAST_SHARE * image[place]).is_some() {
                self.parameters = next;
                return Ok(());
            }
            for (next, plain) in next.iter_mut().zip(&image) {
                *next = next.midpoint(*plain);
            }
        }
        self.parameters = image;
        Ok(())
    }
}
