//! Control limits for Hotelling's T-squared and the residual Q.

use serde::{Deserialize, Serialize};

use super::facts::FitFacts;

/// Beyond this many degrees of freedom, an F distribution is a chi-squared one to six digits.
const MANY: f64 = 1e8;
/// A residual below this share of the total variance is rounding.
const ROUNDING: f64 = 1e-20;

/// The values that a new row of Gaussian data stays within, both at once, with the stated confidence.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ControlLimits {
    /// The share of ordinary rows that pass both limits.
    pub confidence: f64,
    /// The limit on the squared distance within the components, in their own deviations.
    pub t2: f64,
    /// The limit on the squared distance from the components.
    pub q: f64,
}

impl ControlLimits {
    pub(super) fn new(confidence: f64, facts: &FitFacts, variances: &[f64]) -> Self {
        let (count, tail) = (variances.iter().filter(|&&variance| variance > 0.0).count(), facts.tail());
        // The two are independent, so each passes the root of the share, where both can fire.
        let has_residual = facts.rank > count;
        let each = if has_residual { confidence.sqrt() } else { confidence };
        // Pearson's three-moment fit of a sum of weighted chi-squares. Where only rounding is left,
        // the limit lies far above it, so that just a row off the data's own subspace passes it.
        let q = if has_residual && tail.cubes > 0.0 {
            let (freedom, unit) = (tail.squares.powi(3) / tail.cubes.powi(2), tail.cubes / tail.squares);
            tail.sum * (1.0 + unit * (chi_squared(each, freedom) - freedom))
        } else {
            100.0 * tail.sum
        };
        Self {
            confidence,
            t2: hotelling(each, count as f64, facts.samples),
            q: q.clamp(ROUNDING * facts.total_variance, f64::MAX),
        }
    }
}

fn chi_squared(share: f64, freedom: f64) -> f64 {
    2.0 * puruspe::invgammp(share, freedom / 2.0)
}

/// For a row that was not among the `samples`: `k (n^2 - 1) / (n (n - k))` times `F(k, n - k)`.
fn hotelling(share: f64, count: f64, samples: f64) -> f64 {
    let freedom = (samples - count).max(1.0);
    match () {
        _ if count == 0.0 => f64::MAX,
        _ if freedom > MANY => chi_squared(share, count),
        _ => {
            let beta = puruspe::invbetai(share, count / 2.0, freedom / 2.0);
            ((samples - 1.0 / samples) * beta / (1.0 - beta)).min(f64::MAX)
        }
    }
}
