//! Solving a matrix of pairwise covariances. Its entries are of different rows, so it can have negative eigenvalues.

use crate::checked::CheckedPairs;
use crate::covariance::Covariance;
use crate::eigen;
use crate::error::SolveError;
use crate::request::{Request, Solver};
use crate::solve::solve;
use crate::spectrum::Spectrum;
use crate::tridiagonal::Tridiagonal;

/// An eigenvalue of the correlations is negative beyond their rounding from this share of their norm on.
const ROUNDING: f64 = 1e-13;

/// The directions in which such a matrix has less than no variance.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NegativeVariances {
    /// How many there are.
    pub count: usize,
    /// The sum of their variances.
    pub sum: f64,
}

/// As [`solve`], where any negative variance counts as beyond the rank. Only the eigendecomposition can find those.
pub fn solve_pairwise(
    covariance: &Covariance,
    request: &Request<'_>,
) -> Result<(Spectrum, NegativeVariances), SolveError> {
    let count = if covariance.in_range() { negative_count(covariance) } else { 0 };
    if count == 0 {
        return Ok((solve(covariance, request)?, NegativeVariances::default()));
    }
    let pairs = eigen::solve(covariance, None)?;
    let sum = covariance.variance(pairs.values.iter().rev().take(count).map(|value| value.min(0.0)).sum());
    let mut spectrum = CheckedPairs::new(covariance, None, pairs, Solver::Eigen, request)?.spectrum();
    spectrum.relative_errors[spectrum.rank.min(spectrum.variances.len())..].fill(0.0);
    Ok((spectrum, NegativeVariances { count, sum }))
}

/// By Sylvester's law the correlations have as many as the covariances, and they don't depend on the units.
fn negative_count(covariance: &Covariance) -> usize {
    let order = covariance.order();
    if order < 2 {
        return 0;
    }
    let reduced = Tridiagonal::reduce(covariance.lower(&vec![1.0; order]));
    order - reduced.count_above(-ROUNDING * reduced.norm())
}
