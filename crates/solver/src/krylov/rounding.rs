//! What rounding has done to an iteration's Ritz values.

use faer::{Mat, MatRef};
use rayon::prelude::*;

use super::basis::Krylov;
use crate::dense::{along, product};
use crate::eigen::BACKWARD_ERROR;

/// The Nystrom approximation divides by Ritz values, so one that rounding has lowered lifts the result
/// above the truth. Each is first raised by this many times its rounding.
const SHIFT: f64 = 4.0;

pub(super) struct Rounding {
    /// The error of each Ritz value.
    pub roundings: Vec<f64>,
    /// The leading values that exceed their error, each raised so that it is safe to divide by.
    pub raised: Vec<f64>,
}

impl Krylov {
    /// For the pairs `ritz` and `axes` of `H`. `jitter` is as in [`estimate`](Self::estimate).
    pub(super) fn rounding(&self, ritz: &[f64], axes: &Mat<f64>, jitter: &[f64]) -> Rounding {
        let order = self.order();
        let noise = self.noise_between(axes.as_ref());
        let misfit = self.misfit(ritz, axes.as_ref());
        let sizes: Vec<f64> = (0..order).map(|a| self.projected[(a, a)].abs()).collect();
        let basis = self.vectors.par_chunks_exact(self.size.width).take(order);
        let jitters: Vec<f64> = basis.map(|vector| along(vector, jitter)).collect();
        let rounding = |j: usize| {
            let axis = axes.col_as_slice(j);
            3.0 * (noise[(j, j)].sqrt() + self.epsilon * ritz[j].abs())
                + mixing(ritz[j], ritz, noise.col_as_slice(j))
                + misfit[(j, j)]
                + 2.0 * along(axis, &self.bias) * ritz[j].abs()
                + 8.0 * (ritz[j].abs() * along(axis, &jitters)).sqrt()
                + self.backward_error() * if self.refreshes == 0 { ritz[0] } else { along(axis, &sizes) }
        };
        let roundings: Vec<f64> = (0..order).map(rounding).collect();
        let live = (0..order).take_while(|&j| ritz[j] > roundings[j]).count();
        let raise = |j: usize| {
            let by_misfit: f64 = (0..live).map(|a| misfit[(a, j)] * (ritz[j] / ritz[a]).sqrt()).sum();
            ritz[j] + SHIFT * roundings[j] + by_misfit
        };
        Rounding { raised: (0..live).map(raise).collect(), roundings }
    }

    /// How far `axes` are from making `H` the diagonal `ritz`. It counts only after a refresh, where
    /// small values are trusted, and the factor behind them has dropped its dependent columns.
    fn misfit(&self, ritz: &[f64], axes: MatRef<'_, f64>) -> Mat<f64> {
        if self.refreshes == 0 {
            return Mat::zeros(ritz.len(), ritz.len());
        }
        let turned = product(axes.transpose(), product(self.projected.as_ref(), axes).as_ref());
        Mat::from_fn(ritz.len(), ritz.len(), |a, b| {
            (turned[(a, b)] - if a == b { ritz[a] } else { 0.0 }).abs()
        })
    }

    /// The error of `H` as a share of its norm. Each restart adds that of one more decomposition.
    pub(super) fn backward_error(&self) -> f64 {
        let restarts = 2 * (self.multiplied - self.order()) / self.size.capacity;
        BACKWARD_ERROR * (1 + restarts) as f64
    }
}

/// How far the `noise` between its vector and the others moves `value`: by its square over each gap,
/// and within a cluster by its whole norm.
fn mixing(value: f64, values: &[f64], noise: &[f64]) -> f64 {
    let refine = |moved: f64, _| {
        let share = |(other, noise): (&f64, &f64)| noise * (moved / (value - other).abs()).min(1.0);
        values.iter().zip(noise).map(share).sum::<f64>().sqrt()
    };
    (0..8).fold(f64::MAX, refine)
}
