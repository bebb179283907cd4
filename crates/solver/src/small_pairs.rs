//! Finding again, at their own scale, those of all pairs that lie far below the first.
//!
//! An eigensolver's error is a share of the first value, but it mixes the small directions almost only with one another.
//! So the matrix is projected on them, and that projection is solved. The SVD would take several times as long.

use crate::covariance::Covariance;
use crate::deflation::DOMINANT;
use crate::dense::product;
use crate::eigen::{self, BACKWARD_ERROR};
use crate::error::SolveError;
use crate::spectrum::Pairs;

/// With fewer columns, the SVD costs little.
const LEAST_ORDER: usize = 256;

/// Whether they are worth finding so. The projection of columns in very different units would lose the small ones.
pub(crate) fn suit(covariance: &Covariance) -> bool {
    covariance.order() >= LEAST_ORDER && !covariance.is_graded()
}

/// Improves the small ones among all `pairs` of a `covariance`.
pub(crate) fn refine(covariance: &Covariance, mut pairs: Pairs) -> Result<Pairs, SolveError> {
    let large = pairs.values.partition_point(|&value| value > DOMINANT * pairs.values[0]);
    let small = pairs.vectors.get(.., large..);
    if small.ncols() == 0 {
        return Ok(pairs);
    }
    let mut projected = product(small.transpose(), covariance.times(small).as_ref());
    let unit = projected.norm_max().max(f64::MIN_POSITIVE);
    projected /= unit;
    let (values, axes) = eigen::decompose(projected)?;
    let turned = product(small, axes.as_ref());
    pairs.vectors.get_mut(.., large..).copy_from(turned);
    pairs.values.splice(large.., values.iter().map(|value| value * unit));

    // Near the large values the old error still holds, as a small share. Below, it counts by its square over the gap.
    let share = pairs.error / (DOMINANT * pairs.values[0]);
    let error = BACKWARD_ERROR * values[0].abs() * unit + 2.0 * share * pairs.error;
    Ok(Pairs { error, relative_error: pairs.relative_error + share, ..pairs })
}
