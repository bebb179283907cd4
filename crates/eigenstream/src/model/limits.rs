//! Control limits for Hotelling's T-squared and the residual Q.

use eigenstream_solver::Tail;
use serde::{Deserialize, Serialize};

/// Beyond this many degrees of freedom, an F distribution is a chi-squared one to six digits.
const MANY: f64 = 1e8;
/// A residual below this share of the total variance is rounding.
const ROUNDING: f64 = 1e-20;

/// The values that a new row stays within, both at once, with the stated confidence. Unless they are calibrated,
/// that takes the rows for Gaussian.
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

/// What the kept components leave.
pub(super) struct Residual {
    pub tail: Tail,
    /// Whether that is more than rounding.
    pub has_residual: bool,
    pub total_variance: f64,
}

impl ControlLimits {
    /// The limits for Gaussian rows, under `count` real components of so many `samples`.
    pub(super) fn gaussian(
        confidence: f64,
        count: usize,
        samples: f64,
        Residual { tail, has_residual, total_variance }: Residual,
    ) -> Self {
        // The two are independent, so each passes the root of the share, where both can fire.
        let each = if has_residual { confidence.sqrt() } else { confidence };
        // Pearson's three-moment fit of a sum of weighted chi-squares. Where only rounding is left,
        // the limit lies far above it, so that just a row off the data's own subspace passes it.
        let q = if has_residual && tail.cubes > 0.0 {
            let freedom = tail.squares.powi(3) / tail.cubes.powi(2);
            let unit = tail.cubes / tail.squares;
            tail.sum * (1.0 + unit * (chi_squared(each, freedom) - freedom))
        } else {
            100.0 * tail.sum
        };
        Self {
            confidence,
            t2: hotelling(each, count as f64, samples),
            q: q.clamp(ROUNDING * total_variance, f64::MAX),
        }
    }

    /// The limits at a `confidence` that lies among those of a rising `curve`.
    pub(super) fn along(curve: &[Self], confidence: f64) -> Option<Self> {
        let above = curve.partition_point(|limits| limits.confidence < confidence);
        let low = curve.get(above.saturating_sub(1))?;
        let high = curve.get(above)?;
        if high.confidence == confidence {
            return Some(*high);
        }
        // The tails of both statistics are near to straight lines in the logarithm of the share.
        let beyond = |confidence: f64| ((1.0 - confidence) / (1.0 - low.confidence)).ln();
        let between = |low: f64, high_value: f64| {
            low + (high_value - low) * (beyond(confidence) / beyond(high.confidence))
        };
        (above > 0).then(|| Self { confidence, t2: between(low.t2, high.t2), q: between(low.q, high.q) })
    }
}

fn chi_squared(share: f64, freedom: f64) -> f64 {
    2.0 * puruspe::invgammp(share, freedom / 2.0)
}

/// The share of their variance that Gaussian scores keep along so many axes, where only this `share` of them is kept.
pub(crate) fn trimmed_share(share: f64, count: usize) -> f64 {
    puruspe::gammp(count as f64 / 2.0 + 1.0, chi_squared(share, count as f64) / 2.0) / share
}

/// For a row that was not among the `samples`: `k (n^2 - 1) / (n (n - k))` times `F(k, n - k)`.
pub(crate) fn hotelling(share: f64, count: f64, samples: f64) -> f64 {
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
