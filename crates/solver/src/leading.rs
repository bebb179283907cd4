//! A few leading pairs of a large covariance, by Krylov iteration in memory. It needs no second
//! matrix, and its time grows with the square of the width, where a reduction's grows with the cube.

use faer::Mat;

use crate::covariance::Covariance;
use crate::eigen::BACKWARD_ERROR;
use crate::error::SolveError;
use crate::krylov::{BasisSize, Krylov};
use crate::request::Request;
use crate::spectrum::Pairs;
use crate::tall::orthonormalise_in_order;

/// Up to this width, the tridiagonal form takes about a second and also gives the whole rank.
const WIDEST_REDUCED: usize = 2048;
const CHEAP_BLOCK: usize = 128;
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
    let doubt = crate::eigen::largest_doubt(covariance);
    for step in 1..=MAX_STEPS {
        if (request.cancelled)() {
            return Err(SolveError::Cancelled);
        }
        let images = covariance.times(krylov.next_block());
        krylov.absorb(|row, vector| images[(row, vector)], f64::EPSILON, &[])?;
        // Judging costs a good part of a step, so a long iteration does it less often.
        if step > 6 && step % 3 != 0 {
            continue;
        }
        let estimate = krylov.ritz_estimate(covariance.trace - covariance.left_out)?;
        // While it is cheap, the vectors get the digits that the values already have.
        let is_cheap = step < 12 && krylov.size().block <= CHEAP_BLOCK;
        let tolerance = request.accuracy.tolerance
            * if is_cheap {
                1e-9
            } else if step < 60 {
                1e-3
            } else {
                1e-1
            };
        let (values, error) = (&estimate.values, BACKWARD_ERROR * estimate.values[0]);
        let blur = covariance.crowding() * error;
        let floor = |j: usize| {
            if values[j] <= blur {
                blur
            } else if is_cheap {
                0.0
            } else {
                error
            }
        };
        if krylov.size().block < order
            && (0..count).any(|j| estimate.shortfalls[j] > (tolerance * values[j]).max(floor(j)))
        {
            continue;
        }
        let mut vectors = Mat::zeros(order, count);
        krylov.write_vectors(&estimate, vectors.as_mut());
        orthonormalise_in_order(vectors.as_mut())?;
        let found = values[..count].partition_point(|&value| value > blur);
        let rank = values.partition_point(|&value| value > doubt + blur).min(covariance.rank_limit);
        let shortfall = |j: usize| (estimate.shortfalls[j] - error).max(0.0) / values[j];
        return Ok(Pairs {
            values: values[..count].to_vec(),
            vectors,
            error: 2.0 * error,
            relative_error: (0..found).map(shortfall).fold(0.0, f64::max),
            residual: 4.0 * (estimate.residuals[..count].iter().copied().fold(0.0, f64::max) + blur),
            rank: Some(rank),
            rank_is_whole: rank == covariance.rank_limit,
            tail: estimate.tail(count, covariance.rank_limit),
            ..Pairs::none()
        });
    }
    Err(SolveError::NoConvergence("eigen"))
}
