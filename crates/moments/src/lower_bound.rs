//! When sums of products are exact enough, judged by a lower bound on the scatter of all directions.

/// The least eigenvalue of the correlations for which sums are as exact as is promised.
pub(crate) const WELL_CONDITIONED: f64 = 1e-5;
/// The share of the columns' squares that the lower bound must reach. It leaves the squares room to double.
pub(crate) const LEAST_BOUND: f64 = WELL_CONDITIONED / 4.0;

/// Whether columns with these `squares` are summed exactly enough, if their scatter has this `lower_bound`.
pub(crate) fn is_covered(squares: impl Iterator<Item = f64>, lower_bound: &[f64]) -> bool {
    let lower_bound = lower_bound.iter().chain(std::iter::repeat(&0.0));
    squares
        .zip(lower_bound)
        .fold(true, |all, (square, &lower_bound)| all & (LEAST_BOUND * square <= lower_bound))
}
