//! The last word on how many components stand above the noise, once their loadings are known.

use eigenstream_moments::Scale;

use super::solution::Solution;

/// A component is the noise of some features if unrelated ones would give this share of its variance.
const OWN_SHARE: f64 = 0.8;
/// Among fewer directions than this, a factor can look like one feature's noise by chance.
const FEWEST_LEFT: usize = 5;
/// Sampling raises the variance of a few features' noise by up to this factor.
const MOST_INFLATION: f64 = 1.5;

const ONLY_NOISE_NOTE: &str = "no component stands above the noise, so just the first is kept";
const SMOOTH_NOTE: &str = "the variances fall so smoothly that no component stands clear above the noise of the smaller ones, so just the first is kept; [[variance]] suits such data better";
/// The first variance of white noise hardly ever passes its edge by this factor.
const ABOVE_WHITE: f64 = 1.2;

impl Solution {
    /// Drops the last components that are noise after all, and returns a note if even the first is.
    pub(super) fn drop_noise(&mut self) -> Option<String> {
        let scaling = &self.columns.scaling;
        let count = match scaling.center.then(|| self.shared_components()) {
            // In their own units, features that are far larger than the others do stand above the noise.
            Some(shared) if shared > 0 || scaling.scale == Scale::Standard => shared,
            _ => self.spectrum.variances.len(),
        };
        self.spectrum.truncate(count.max(1));
        let spectrum = &self.spectrum;
        let leading = [spectrum.variances[0], spectrum.tail.largest_variance()];
        let is_alone = || {
            leading[1] > 0.0 && self.columns.sides().count_above_noise(&leading, spectrum.total_variance) == 0
        };
        let is_white =
            leading[0] <= ABOVE_WHITE * self.columns.sides().white_edge(0, spectrum.total_variance);
        let note = if is_white { ONLY_NOISE_NOTE } else { SMOOTH_NOTE };
        (count == 0 || (count == 1 && is_alone())).then(|| note.into())
    }

    /// The components up to the last that several features share. The noise of a feature that has more of it than the
    /// others can look like a component, and standardizing gives that to any feature that has little else.
    fn shared_components(&self) -> usize {
        let scaled = self.columns.stats.deviations.iter().zip(&self.columns.scale);
        // For each feature, the variance and the part of its axis that the shared components leave.
        let mut left = Vec::from_iter(scaled.map(|(deviation, scale)| [(deviation / scale).powi(2), 1.0]));
        let components = self.spectrum.components.chunks(left.len());
        let mut count = 0;
        for (index, (component, variance)) in components.zip(&self.spectrum.variances).enumerate() {
            let squares = component.iter().map(|loading| loading * loading);
            let own: f64 = squares
                .clone()
                .zip(&left)
                .map(|(square, [noise, part])| square * noise / part.max(1e-3))
                .sum();
            let features = 1.0 / squares.clone().map(|square| square * square).sum::<f64>();
            let inflation = (1.0 + (features / self.columns.samples).sqrt()).powi(2).min(MOST_INFLATION);
            let is_in_doubt = left.len() - index < FEWEST_LEFT && count == index;
            if own * inflation < OWN_SHARE * variance || is_in_doubt {
                count = index + 1;
                for (square, [noise, part]) in squares.zip(&mut left) {
                    *noise = (*noise - square * variance).max(0.0);
                    *part -= square;
                }
            }
        }
        count
    }
}
