//! Judging a row with gaps by the cells that it has.
//!
//! A gap that is filled with its column's mean disagrees with the columns that go with it, and so looks like an
//! anomaly. Here it gets the value that the model expects from the rest of the row, as probabilistic PCA would.

use crate::model::Model;

/// Without any noise, the equations can be singular. This share of the last kept variance stands in for it.
const LEAST_NOISE: f64 = 1e-12;
/// The equations are solved once their residual's squares have fallen to this share.
const SOLVED: f64 = 1e-28;

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

pub(crate) fn add_multiple(to: &mut [f64], factor: f64, from: &[f64]) {
    for (to, from) in to.iter_mut().zip(from) {
        *to += factor * from;
    }
}

/// Moves the scaled `values` at the `gaps` to their expectations, and the row's unwhitened `scores` with them.
/// There is a score for each component that has a variance.
pub(crate) fn fill_from_the_rest(model: &Model, gaps: &[usize], values: &mut [f64], scores: &mut [f64]) {
    let variances = &model.explained_variance()[..scores.len()];
    let Some(&last) = variances.last() else { return };
    // Where nothing is left out, the noise cancels, and any value will do.
    let noise =
        if scores.len() == values.len() { last } else { model.noise_variance().max(LEAST_NOISE * last) };
    let at_gaps = |vector: &[f64]| Vec::from_iter(gaps.iter().map(|&gap| vector[gap]));
    let loadings: Vec<Vec<f64>> = (0..scores.len()).map(|j| at_gaps(model.component(j))).collect();
    // The gaps' part of the inverse covariance times a row, from that row's values there and its scores.
    let precision_times = |mut vector: Vec<f64>, score: &dyn Fn(usize) -> f64| {
        for (j, (loadings, variance)) in loadings.iter().zip(variances).enumerate() {
            add_multiple(&mut vector, (noise / variance - 1.0) * score(j), loadings);
        }
        vector
    };
    let slope = precision_times(at_gaps(values), &|j| scores[j]);
    let steps = 2 * gaps.len().min(scores.len() + 1);
    let excess = conjugate_gradients(slope, steps, |step| {
        precision_times(step.to_vec(), &|j| dot(&loadings[j], step))
    });
    for (&gap, excess) in gaps.iter().zip(&excess) {
        values[gap] -= excess;
    }
    for (score, loadings) in scores.iter_mut().zip(&loadings) {
        *score -= dot(loadings, &excess);
    }
}

/// The vector that a positive definite matrix takes to `target`. An identity plus a matrix of rank k needs only
/// k + 1 `steps`, but for rounding.
fn conjugate_gradients(target: Vec<f64>, steps: usize, times: impl Fn(&[f64]) -> Vec<f64>) -> Vec<f64> {
    let mut solution = vec![0.0; target.len()];
    let mut direction = target.clone();
    let mut residual = target;
    let first = dot(&residual, &residual);
    let mut squares = dot(&residual, &residual);
    for _ in 0..steps {
        let image = times(&direction);
        let curvature = dot(&direction, &image);
        if squares <= SOLVED * first || curvature <= 0.0 {
            break;
        }
        add_multiple(&mut solution, squares / curvature, &direction);
        add_multiple(&mut residual, -squares / curvature, &image);
        let earlier = std::mem::replace(&mut squares, dot(&residual, &residual));
        for (direction, residual) in direction.iter_mut().zip(&residual) {
            *direction = residual + squares / earlier * *direction;
        }
    }
    solution
}
