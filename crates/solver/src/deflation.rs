//! A few leading pairs of a matrix in which some directions dwarf the rest, such as one with a price column.
//!
//! An eigensolver's error is a share of the first value. So the dominant directions are reflected out of
//! the matrix, and what remains is solved at its own scale.

use std::borrow::Cow;

use faer::Mat;

use crate::covariance::Covariance;
use crate::dense::add_scaled;
use crate::error::SolveError;
use crate::reflections::Reflections;
use crate::spectrum::Pairs;
use crate::tail::Tail;

/// Values above this share of the first are as exact as is promised.
pub(crate) const DOMINANT: f64 = 1e-5;
/// Enough to reach the least variance that is promised.
const MOST_ROUNDS: usize = 4;

/// An eigensolver, which finds so many leading pairs.
pub(crate) type Leading<'a> = dyn Fn(&Covariance, usize) -> Result<Pairs, SolveError> + 'a;

/// Finds again those of the `approximate` pairs that are not dominant.
pub(crate) fn solve(
    covariance: &Covariance,
    approximate: Pairs,
    leading: &Leading<'_>,
) -> Result<Pairs, SolveError> {
    refine(Cow::Borrowed(covariance), approximate, leading, MOST_ROUNDS)
}

fn refine(
    covariance: Cow<'_, Covariance>,
    mut pairs: Pairs,
    leading: &Leading<'_>,
    rounds: usize,
) -> Result<Pairs, SolveError> {
    let order = covariance.order();
    let count = pairs.values.len();
    let rank_limit = covariance.rank_limit;
    let taken = pairs.values.partition_point(|&value| value > DOMINANT * pairs.values[0]);
    if rounds == 0 || taken == 0 || taken >= count.min(rank_limit) {
        return Ok(pairs);
    }
    // A dominant vector's residual couples it to the rest, which moves their values by its square over the gap.
    let mut residuals = covariance.times(pairs.vectors.subcols(0, taken));
    let mut coupling = 0.0;
    for (index, value) in pairs.values[..taken].iter().enumerate() {
        add_scaled(residuals.col_as_slice_mut(index), -value, pairs.vectors.col_as_slice(index));
        coupling += 2.0 * residuals.col(index).squared_norm_l2() / value;
    }
    let reflections = Reflections::new(pairs.vectors.subcols(0, taken));
    let rest = covariance.into_owned().without_pivots(&reflections);
    let square = rest.unit * rest.unit;
    let varying = rest.varying.clone();
    let approximate = leading(&rest, count - taken)?;
    let inner = refine(Cow::Owned(rest), approximate, leading, rounds - 1)?;

    let mut vectors = Mat::zeros(order, count - taken);
    for (place, &row) in varying.iter().enumerate() {
        vectors.row_mut(row).copy_from(inner.vectors.row(place));
    }
    pairs.vectors.subcols_mut(taken, count - taken).copy_from(reflections.times(vectors));
    pairs.values.splice(taken.., inner.values.iter().map(|value| value * square));
    let rank = pairs.rank.max(inner.rank.map(|rank| taken + rank));
    Ok(Pairs {
        error: inner.error * square + coupling,
        relative_error: inner.relative_error.max(pairs.relative_error)
            + pairs.error / pairs.values[taken - 1],
        residual: pairs.residual + inner.residual * square,
        rank,
        rank_is_whole: pairs.rank_is_whole || rank == Some(rank_limit),
        tail: Tail { sum: inner.tail.sum * square, ..inner.tail },
        ..pairs
    })
}
