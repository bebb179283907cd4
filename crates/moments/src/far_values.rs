//! Keeping values that lie far out from being rounded to 16 bits.
//!
//! A column's rows are scaled to its farthest value, so one far value makes all of them coarse, and a fit of heavy
//! tails would need a second pass. The steps that have such a value are multiplied in float32 instead.

use crate::arithmetic::{SHORT_JITTER, SHORT_MARGIN, SHORT_PEAK_JITTER};
use crate::pack::Tally;
use crate::state::Moments;

/// From this many times its column's variance on, the square of a value adds more error than a plan counts on.
const FAR: f64 = SHORT_MARGIN * SHORT_JITTER / SHORT_PEAK_JITTER;

impl Moments {
    /// How far from its column's shift the farthest value between these `minima` and `maxima` lies.
    pub(crate) fn peaks(&self, minima: &[f64], maxima: &[f64]) -> Vec<f64> {
        let ranges = minima.iter().zip(maxima).zip(&self.frame.shift);
        ranges.map(|((low, high), shift)| (high - shift).max(shift - low).max(0.0)).collect()
    }

    /// Whether so many new `rows` with this `tally` may be rounded to 16 bits. If so, it notes their farthest values.
    /// The earlier rows have these `squares`.
    pub(crate) fn admit_to_short(&mut self, rows: usize, tally: &Tally, squares: &[f64]) -> bool {
        let peaks = self.peaks(&tally.minima, &tally.maxima);
        let count = self.counts.weight + rows as f64;
        let totals = || squares.iter().zip(&tally.squares).map(|(old, new)| old + new);
        // A spike in a column that hardly varies otherwise adds next to no error to any kept variance.
        let usual = totals().sum::<f64>() / self.width() as f64;
        let is_far = |((peak, scale), total): ((&f64, &f64), f64)| {
            let square = (peak * scale).powi(2);
            square * count > FAR * (total - square).max(usual)
        };
        if peaks.iter().zip(&self.frame.scale).zip(totals()).any(is_far) {
            return false;
        }
        self.raise_short_peaks(&peaks);
        true
    }

    pub(crate) fn raise_short_peaks(&mut self, peaks: &[f64]) {
        for (known, peak) in self.short_peaks.iter_mut().zip(peaks) {
            *known = known.max(*peak);
        }
    }
}
