//! Whether float32 rows may be float32 again after their steps.
//!
//! Rounding them adds a little noise to each value. Most models are far above that, but not one of rows that hardly differ.

use super::fitted::Model;

/// The share of a variance, or of a score's deviation, that rounding may take of the promised 1e-5.
const ALLOWED: f64 = 3e-6;
/// Repeated rows have the same errors, so no more rows than this are counted on to average them out.
const INDEPENDENT_ROWS: f64 = 1000.0;

impl Model {
    /// The variance of that noise, as a share of the smallest variance that is kept.
    fn rounding_share(&self) -> f64 {
        let square = |(feature, scale): (usize, &f64)| {
            let mean = *self.facts.uncentred_means.get(feature).unwrap_or(&self.mean[feature]);
            let deviation =
                self.facts.deviations.get(feature).map_or(self.variances[0].sqrt(), |own| own / scale);
            (mean / scale).powi(2) + deviation.powi(2)
        };
        let largest = self.scale.iter().enumerate().map(square).fold(0.0, f64::max);
        let smallest = self.variances.iter().rfind(|&&variance| variance > 0.0).unwrap_or(&f64::INFINITY);
        (f64::from(f32::EPSILON) / 2.0).powi(2) / 3.0 * largest / smallest
    }

    /// The noise adds its own variance, and what it shares by chance with a component, here at four standard errors.
    pub(crate) fn variances_bear_rounding(&self) -> bool {
        let share = self.rounding_share();
        share + 8.0 * (share / self.facts.samples.min(INDEPENDENT_ROWS)).sqrt() <= ALLOWED
    }

    pub(crate) fn scores_bear_rounding(&self) -> bool {
        self.row_pipeline().can_round() && self.rounding_share().sqrt() <= ALLOWED
    }
}
