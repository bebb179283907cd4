//! The symmetric eigendecomposition, and the rank by inertia.

use faer::{Mat, MatRef};

use crate::covariance::Covariance;
use crate::dense::product;
use crate::error::SolveError;
use crate::inertia;
use crate::spectrum::Pairs;
use crate::tail::Tail;
use crate::tridiagonal::Tridiagonal;

/// The error of any eigenvalue, as a share of the first.
pub(crate) const BACKWARD_ERROR: f64 = 8.0 * f64::EPSILON;

pub(crate) fn finds_only_leading(order: usize, count: usize) -> bool {
    order > 64 && count <= order / 3
}

/// The `wanted` leading pairs, or else all of them.
pub(crate) fn solve(covariance: &Covariance, wanted: Option<usize>) -> Result<Pairs, SolveError> {
    let matrix = covariance.lower(&covariance.deviations);
    let of_columns = largest_threshold(covariance);
    let threshold = |first: f64| of_columns + covariance.crowding() * BACKWARD_ERROR * first;
    let mut tail = Tail::default();
    let (values, vectors, clear) = match wanted {
        Some(count) if count < covariance.order() => {
            let reduced = Tridiagonal::reduce(matrix);
            let values = reduced.leading_values(count);
            tail = reduced.tail(&values);
            let vectors = reduced.vectors(&values);
            let clear = reduced.count_above(threshold(values[0]));
            (values, vectors, clear)
        }
        _ => {
            let (values, vectors) = decompose(matrix)?;
            let clear = values.partition_point(|&value| value > threshold(values[0]));
            (values, vectors, clear)
        }
    };
    let rank = match clear >= covariance.rank_limit {
        true => covariance.rank_limit,
        false => rank_by_projection(covariance, &values, vectors.as_ref(), clear)
            .unwrap_or_else(|| rank(covariance)),
    };
    Ok(Pairs { error: BACKWARD_ERROR * values[0], rank: Some(rank), values, vectors, tail, ..Pairs::none() })
}

/// All pairs of a lower triangle, descending.
pub(crate) fn decompose(matrix: Mat<f64>) -> Result<(Vec<f64>, Mat<f64>), SolveError> {
    Tridiagonal::reduce(matrix).all_pairs()
}

/// A variance above this is real, whichever columns it lies in.
pub(crate) fn largest_threshold(covariance: &Covariance) -> f64 {
    let uncertainty = covariance.uncertainty.iter().copied().fold(0.0, f64::max);
    covariance.noise.greatest_threshold() + covariance.crowding() * uncertainty
}

/// For each column, the variance that the data's rounding and our own could explain.
fn thresholds(covariance: &Covariance) -> impl Iterator<Item = f64> {
    let noise = &covariance.noise;
    let crowding = covariance.crowding();
    let columns = noise.variances().iter().zip(&covariance.uncertainty);
    columns.map(move |(variance, error)| variance.max(noise.least_threshold()) + crowding * error)
}

/// The same count as [`rank`], where all pairs are known and just a few follow the `clear` ones. Only those
/// need a check, unless the solver's error leaks more into them than some column's rounding threshold.
fn rank_by_projection(
    covariance: &Covariance,
    values: &[f64],
    vectors: MatRef<'_, f64>,
    clear: usize,
) -> Option<usize> {
    let order = covariance.order();
    let thresholds = thresholds(covariance).collect::<Vec<f64>>();
    if values.len() < order || 4 * (order - clear) > order {
        return None;
    }
    let leak = (BACKWARD_ERROR * values[0]).powi(2) / values[clear - 1];
    if thresholds.iter().any(|&threshold| threshold < 1e3 * leak) {
        return None;
    }
    let unclear = vectors.subcols(clear, order - clear);
    let images = covariance.times(unclear);
    let excess =
        Mat::from_fn(order, unclear.ncols(), |row, j| images[(row, j)] - thresholds[row] * unclear[(row, j)]);
    let mut projected = product(unclear.transpose(), excess.as_ref());
    projected /= projected.norm_max().max(f64::MIN_POSITIVE);
    Some((clear + Tridiagonal::reduce(projected).count_above(0.0)).min(covariance.rank_limit))
}

/// The number of directions whose variance exceeds their rounding threshold. By Sylvester's law that is the
/// count of eigenvalues above 1 once each column is divided by its threshold, whatever its units.
pub(crate) fn rank(covariance: &Covariance) -> usize {
    let factors: Vec<f64> = covariance
        .deviations
        .iter()
        .zip(thresholds(covariance))
        .map(|(deviation, threshold)| deviation / threshold.sqrt())
        .collect();
    let matrix = covariance.lower(&factors);
    let level = 1.0 + BACKWARD_ERROR * inertia::rough_norm(&matrix);
    inertia::count_above(matrix, level).min(covariance.rank_limit)
}
