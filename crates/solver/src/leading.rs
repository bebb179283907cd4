//! A few leading pairs of a large covariance, by Krylov iteration in memory. It needs no second
//! matrix, and its time grows with the square of the width, where a reduction's grows with the cube.

use faer::{Mat, unzip, zip};

use crate::covariance::Covariance;
use crate::eigen::BACKWARD_ERROR;
use crate::error::SolveError;
use crate::krylov::{BasisSize, Estimate, Krylov};
use crate::request::Request;
use crate::spectrum::Pairs;
use crate::tall::orthonormalise_in_order;

/// Up to this width, the tridiagonal form takes about a second and also gives the whole rank.
const WIDEST_REDUCED: usize = 2048;
/// With a wider block, keeping the basis orthogonal takes several times as long as a product.
const CHEAP_BLOCK: usize = 128;
/// The range of a block's values that a filter can hold without losing the small ones.
const WIDEST_FILTERED: f64 = 1e5;
const HIGHEST_DEGREE: usize = 40;
const MAX_STEPS: usize = 600;

/// The iteration for `count` pairs, if that is the better way.
pub(crate) fn basis_size(width: usize, count: usize) -> Option<BasisSize> {
    BasisSize::options(width, count).next().filter(|_| width > WIDEST_REDUCED && count <= width / 16)
}

pub(crate) fn solve(
    covariance: &Covariance,
    count: usize,
    request: &Request<'_>,
) -> Result<Pairs, SolveError> {
    let order = covariance.order();
    let mut krylov =
        Krylov::new(BasisSize::options(order, count).next().expect("there are options"), |_, _| {})?;
    let threshold = crate::eigen::largest_threshold(covariance);
    for step in 1..=MAX_STEPS {
        if (request.cancelled)() {
            return Err(SolveError::Cancelled);
        }
        let images = covariance.times(krylov.next_block());
        krylov.absorb(|row, vector| images[(row, vector)], f64::EPSILON, &[])?;
        // Judging costs a good part of a step, so a long iteration does it less often.
        if step > 6 && step % 3 != 0 && krylov.size().block <= CHEAP_BLOCK {
            continue;
        }
        let estimate = krylov.ritz_estimate(covariance.trace - covariance.left_out)?;
        // While it is cheap, the vectors get the digits that the values already have.
        let is_wide = krylov.size().block > CHEAP_BLOCK;
        let is_cheap = step < 12 && !is_wide;
        let tolerance = request.accuracy.tolerance
            * if is_cheap {
                1e-9
            } else if step < 60 {
                1e-3
            } else {
                1e-1
            };
        let values = &estimate.values;
        let error = BACKWARD_ERROR * estimate.values[0];
        let blur = covariance.crowding() * error;
        let attainable = |j: usize| {
            if values[j] <= blur {
                blur
            } else if is_cheap {
                0.0
            } else {
                error
            }
        };
        if krylov.size().block < order
            && (0..count).any(|j| estimate.shortfalls[j] > (tolerance * values[j]).max(attainable(j)))
        {
            let last = values[krylov.size().block - 1];
            if is_wide && step % 2 == 0 && last * WIDEST_FILTERED > values[0] {
                let degree = (0..count).map(|j| estimate.products_needed(j, tolerance)).fold(0.0, f64::max);
                krylov =
                    filtered(covariance, krylov, &estimate, (degree as usize).min(HIGHEST_DEGREE), request)?;
            }
            continue;
        }
        let mut vectors = Mat::zeros(order, count);
        krylov.write_vectors(&estimate, vectors.as_mut());
        orthonormalise_in_order(vectors.as_mut(), None)?;
        let found = values[..count].partition_point(|&value| value > blur);
        let rank = values.partition_point(|&value| value > threshold + blur).min(covariance.rank_limit);
        let shortfall = |j: usize| (estimate.shortfalls[j] - error).max(0.0) / values[j];
        return Ok(Pairs {
            values: values[..count].to_vec(),
            vectors,
            error: 2.0 * error,
            relative_error: (0..found).map(shortfall).fold(0.0, f64::max),
            residual: 4.0
                * ((0..count).map(|pair| estimate.bounds.residual(pair)).fold(0.0, f64::max) + blur),
            rank: Some(rank),
            rank_is_whole: rank == covariance.rank_limit,
            tail: estimate.tail(count, covariance.rank_limit),
            ..Pairs::none()
        });
    }
    Err(SolveError::NoConvergence("eigen"))
}

/// An iteration that starts from the vectors of `estimate`, times a Chebyshev polynomial of this `degree`
/// that is small on all values below the block's. It gains as much as so many steps, with no basis to keep.
fn filtered(
    covariance: &Covariance,
    krylov: Krylov,
    estimate: &Estimate,
    degree: usize,
    request: &Request<'_>,
) -> Result<Krylov, SolveError> {
    let BasisSize { width, block, .. } = krylov.size();
    let last = estimate.values[krylov.size().block - 1];
    if degree < 2 {
        return Ok(krylov);
    }
    let mut current = Mat::zeros(width, block);
    let mut previous = Mat::zeros(width, block);
    krylov.write_vectors(estimate, current.as_mut());
    for step in 0..degree {
        if (request.cancelled)() {
            return Err(SolveError::Cancelled);
        }
        let mut next = covariance.times(current.as_ref());
        let factor = if step == 0 { 1.0 } else { 2.0 };
        zip!(&mut next, &current, &previous).for_each(|unzip!(next, current, previous)| {
            *next = factor * (2.0 / last * *next - current) - previous
        });
        previous = std::mem::replace(&mut current, next);
        orthonormalise_in_order(current.as_mut(), Some(previous.as_mut()))?;
    }
    krylov.restarted_from(current.as_ref(), degree)
}
