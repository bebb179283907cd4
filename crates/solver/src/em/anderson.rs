//! Anderson acceleration of a fixed-point iteration.
//!
//! EM converges linearly, and slowly where much is missing. The last few steps show the directions in which it is slow,
//! so the next point is the mixture of the last images whose residuals cancel best.

use std::collections::VecDeque;

use faer::Mat;

use crate::dense::{add_scaled, dot};
use crate::eigen;
use crate::error::SolveError;

/// A mixture of steps that has less than this share of their squared length tells nothing.
const DEPENDENT: f64 = 1e-8;

/// An image of the map and its residual, or the changes of both from one step to the next.
#[derive(Debug)]
struct Step {
    image: Vec<f64>,
    residual: Vec<f64>,
}

#[derive(Debug)]
pub(super) struct Anderson {
    depth: usize,
    last: Option<Step>,
    changes: VecDeque<Step>,
}

impl Anderson {
    /// It remembers so many changes.
    pub fn new(depth: usize) -> Self {
        Self { depth, last: None, changes: VecDeque::new() }
    }

    /// The most copies of a point that it holds.
    pub const fn copies(depth: usize) -> usize {
        2 * depth + 4
    }

    /// The next point, given that the map takes this `point` to that `image`.
    pub fn next(&mut self, mut point: Vec<f64>, image: Vec<f64>) -> Result<Vec<f64>, SolveError> {
        subtract_from(&image, &mut point);
        let step = Step { image, residual: point };
        match self.last.take() {
            Some(mut last) if dot(&step.residual, &step.residual) < dot(&last.residual, &last.residual) => {
                subtract_from(&step.image, &mut last.image);
                subtract_from(&step.residual, &mut last.residual);
                self.changes.truncate(self.depth - 1);
                self.changes.push_front(last);
            }
            // The residual has grown, so the earlier steps don't describe the map here.
            _ => self.changes.clear(),
        }
        let mut next = step.image.clone();
        for (change, weight) in self.changes.iter().zip(self.weights(&step.residual)?) {
            add_scaled(&mut next, -weight, &change.image);
        }
        self.last = Some(step);
        Ok(next)
    }

    /// The mixture of the residual's changes that is nearest to a `residual`.
    fn weights(&self, residual: &[f64]) -> Result<Vec<f64>, SolveError> {
        let count = self.changes.len();
        let mut weights = vec![0.0; count];
        if count == 0 {
            return Ok(weights);
        }
        let change = |index: usize| &self.changes[index].residual;
        let lengths =
            Vec::from_iter((0..count).map(|a| dot(change(a), change(a)).sqrt().max(f64::MIN_POSITIVE)));
        let along = Vec::from_iter((0..count).map(|a| dot(change(a), residual) / lengths[a]));
        let cosines = Mat::from_fn(count, count, |a, b| dot(change(a), change(b)) / lengths[a] / lengths[b]);
        let (values, axes) = eigen::decompose(cosines)?;
        for (index, value) in values.iter().enumerate().filter(|(_, value)| **value > DEPENDENT) {
            add_scaled(&mut weights, dot(axes.col_as_slice(index), &along) / value, axes.col_as_slice(index));
        }
        Ok(weights.iter().zip(lengths).map(|(weight, length)| weight / length).collect())
    }
}

/// Replaces each of the `subtracted` by what it leaves of its counterpart in `whole`.
fn subtract_from(whole: &[f64], subtracted: &mut [f64]) {
    for (part, whole) in subtracted.iter_mut().zip(whole) {
        *part = whole - *part;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_linear_map_is_solved_in_as_many_steps_as_it_has_rates() {
        let rates = [0.99, 0.5, 0.99, 0.9];
        let mut anderson = Anderson::new(3);
        let mut point = vec![0.0; 4];
        for _ in 0..5 {
            let image = point.iter().zip(rates).map(|(value, rate)| rate * value + 1.0).collect();
            point = anderson.next(point, image).unwrap();
        }
        assert!(
            point.iter().zip(rates).all(|(value, rate)| (value * (1.0 - rate) - 1.0).abs() < 1e-6),
            "{point:?}"
        );
    }
}
