//! Gradient ascent on the projected variance, one unit vector at a time, with deflation.

use faer::linalg::matmul::matmul;
use faer::{Accum, ColMut, ColRef, Mat, Par};

use crate::choose::Keep;
use crate::covariance::Covariance;
use crate::dense::{add_scaled, deflate, dot, normalise, seeded_vector};
use crate::eigen;
use crate::error::SolveError;
use crate::request::{GradientOptions, Request};
use crate::spectrum::Pairs;
use crate::tridiagonal::Tridiagonal;

pub(crate) fn solve(
    covariance: &Covariance,
    wanted: Option<usize>,
    options: GradientOptions,
    request: &Request<'_>,
) -> Result<Pairs, SolveError> {
    let order = covariance.order();
    let rank = eigen::rank(covariance);
    let mut matrix = covariance.lower(&covariance.deviations);
    for column in 1..order {
        for row in 0..column {
            matrix[(row, column)] = matrix[(column, row)];
        }
    }
    let count = wanted.unwrap_or(order);
    let mut pairs = Pairs { vectors: Mat::zeros(order, count), rank: Some(rank), ..Pairs::none() };
    // The gradient cannot be computed more closely than this.
    let least_slope = f64::EPSILON * covariance.crowding() * matrix.norm_l2();
    let blur = covariance.crowding() * covariance.uncertainty.iter().copied().fold(0.0, f64::max);
    for index in 0..count {
        let ascent = Ascent {
            matrix: &matrix,
            found: pairs.vectors.subcols(0, index),
            options,
            least_slope,
            nothing: if index < rank { f64::MIN } else { blur },
        };
        let (value, vector, slope) = ascent.climb(request)?;
        pairs.values.push(value);
        pairs.vectors.col_as_slice_mut(index).copy_from_slice(&vector);
        pairs.residual = pairs.residual.hypot(slope);
        if matches!(request.keep, Keep::Share(share) if share < 1.0 && pairs.values.iter().sum::<f64>() / covariance.trace > share)
        {
            break;
        }
    }
    pairs.vectors.truncate(order, pairs.values.len());
    pairs.tail = Tridiagonal::reduce(matrix).tail(&pairs.values);
    pairs.residual *= 2.0;
    pairs.error = least_slope;
    pairs.relative_error = options.tolerance;
    Ok(pairs)
}

struct Ascent<'a> {
    matrix: &'a Mat<f64>,
    found: faer::MatRef<'a, f64>,
    options: GradientOptions,
    least_slope: f64,
    /// Beyond the rank, a variance this small is rounding, and has no top to climb to.
    nothing: f64,
}

impl Ascent<'_> {
    /// The next variance, its vector, and the gradient's length there. Nesterov's momentum, dropped
    /// whenever it leads downhill, takes about the root of the steps that plain ascent needs.
    fn climb(&self, request: &Request<'_>) -> Result<(f64, Vec<f64>, f64), SolveError> {
        let mut point = seeded_vector(self.matrix.nrows(), self.found.ncols());
        let (mut previous, mut gradient) = (point.clone(), point.clone());
        let mut streak = 0.0;
        for _ in 0..self.options.max_iterations {
            if (request.cancelled)() {
                return Err(SolveError::Cancelled);
            }
            deflate(&mut point, self.found);
            normalise(&mut point);
            let to = ColMut::from_slice_mut(&mut gradient);
            let from = ColRef::from_slice(&point);
            matmul(to, Accum::Replace, self.matrix, from, 1.0, Par::Seq);
            let variance = dot(&point, &gradient);
            add_scaled(&mut gradient, -variance, &point);
            deflate(&mut gradient, self.found);
            let slope = dot(&gradient, &gradient).sqrt();
            if slope <= self.least_slope.max(self.options.tolerance * variance) || variance <= self.nothing {
                return Ok((variance, point, slope));
            }

            add_scaled(&mut point, self.options.step / variance.max(self.least_slope), &gradient);
            normalise(&mut point);
            let progress: f64 = (0..point.len()).map(|j| gradient[j] * (point[j] - previous[j])).sum();
            let momentum = if progress > 0.0 { streak / (streak + 3.0) } else { 0.0 };
            streak = if progress > 0.0 { streak + 1.0 } else { 0.0 };
            for (now, before) in point.iter_mut().zip(&mut previous) {
                (*now, *before) = (*now + momentum * (*now - *before), *now);
            }
        }
        Err(SolveError::GradientStalled {
            component: self.found.ncols() + 1,
            iterations: self.options.max_iterations,
        })
    }
}
