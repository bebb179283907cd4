//! A finished state: means, deviations and correlations, with how far each can be trusted.

use crate::screen::Omitted;
use crate::state::{Counts, Moments};

/// Values that lie more steps of their type apart than this differ by more than rounding.
pub const ROUNDING_STEPS: f64 = 8.0;

/// What a row's weight means, which decides the divisor of a variance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WeightKind {
    /// How many times the row occurred, as `fweights` of `numpy.cov`. Unweighted rows count once.
    Counts,
    /// How much the row matters, as `aweights`.
    Importance,
}

/// What is known of the rows and of each column alone.
#[derive(Clone, Debug, Default)]
pub struct Margins {
    /// The rows that had any weight.
    pub rows: u64,
    /// The rows of weight 0.
    pub weightless: u64,
    /// The rows left out for a missing value.
    pub dropped: u64,
    /// The total weight.
    pub weight: f64,
    /// The divisor of the variances: n - 1 for unweighted rows. The deviations mean nothing unless
    /// it is positive.
    pub divisor: f64,
    /// Whether every feature was a float32 or a narrower float.
    pub narrow: bool,
    /// Each column's mean; NaN for a column with no value.
    pub mean: Vec<f64>,
    /// Each column's standard deviation; exactly 0 for one that is constant to its own rounding.
    pub deviations: Vec<f64>,
    /// The deviation that the rounding of each column's own type can account for; 0 for a column
    /// that has just one value.
    pub resolution: Vec<f64>,
    /// The missing cells of each column.
    pub missing: Vec<u64>,
}

impl Margins {
    /// The counts, without any column yet.
    pub(crate) fn counted(counts: &Counts, weights: WeightKind) -> Self {
        let Counts { rows, weightless, dropped, weight, .. } = *counts;
        let divisor = match weights {
            WeightKind::Counts => weight - 1.0,
            WeightKind::Importance => counts.freedom,
        };
        Self { rows, weightless, dropped, weight, divisor, narrow: counts.precise == 0, ..Self::default() }
    }

    /// Adds a column whose values lie in `range`, and came in a type of this `epsilon`. This is the one
    /// place that decides whether a column is constant.
    ///
    /// Rounding once leaves a variance of a twelfth of a squared step; half a squared step also
    /// covers a value that a few operations made. The second term of the resolution covers longer
    /// computations, and lies below the smallest variance that is promised for the type.
    pub(crate) fn push(
        &mut self,
        mean: f64,
        deviation: f64,
        (low, high): (f64, f64),
        epsilon: f64,
        missing: u64,
    ) {
        let binade = f64::from_bits(high.max(-low).to_bits() & (0x7ff << 52));
        let step = epsilon * binade.min(mean.hypot(deviation));
        let computed = if epsilon > f64::EPSILON { 1e-6 } else { 1e-13 };
        let mut resolution = (step * std::f64::consts::FRAC_1_SQRT_2).hypot(computed * deviation);
        let is_steady = deviation <= resolution || high - low <= epsilon * binade;
        let is_constant = is_steady && high - low <= ROUNDING_STEPS * epsilon * binade;
        if is_steady && !is_constant {
            // Nearly all values are equal, and so round alike. The few that are far off are real.
            resolution = deviation * step / (high - low);
        }
        self.resolution.push(if deviation > 0.0 { resolution } else { 0.0 });
        self.mean.push(mean);
        self.deviations.push(if is_constant { 0.0 } else { deviation });
        self.missing.push(missing);
    }

    /// Whether a column has several values, but counts as constant because they differ only by rounding.
    pub fn varies_by_rounding(&self, column: usize) -> bool {
        self.deviations[column] == 0.0
            && self.resolution.get(column).is_some_and(|&resolution| resolution > 0.0)
    }

    /// Adds the columns of `other`, which has the same rows.
    pub fn append(&mut self, other: Self) {
        self.mean.extend(other.mean);
        self.deviations.extend(other.deviations);
        self.resolution.extend(other.resolution);
        self.missing.extend(other.missing);
    }

    /// Counts the rows that were left out before these were measured.
    pub fn add_omitted(&mut self, omitted: &Omitted) {
        let mut counts = Counts::default();
        omitted.count(&mut counts, &mut self.missing);
        self.dropped += counts.dropped;
        self.weightless += counts.weightless;
    }
}

/// A covariance matrix, split into deviations and correlations so that no scale can overflow it.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The counts, means and deviations.
    pub margins: Margins,
    /// The lower triangle of the correlations, by columns. Those of a constant column are 0.
    pub correlations: Vec<f64>,
    /// The relative error that arithmetic left in each column's products.
    pub rounding: Vec<f64>,
}

impl Moments {
    /// Centres the products on the mean and normalises them.
    pub fn summarise(mut self, weights: WeightKind) -> Summary {
        let width = self.width();
        let about_shift: Vec<f64> = (0..width).map(|column| self.square(column)).collect();
        let remainders: Vec<f64> = (self.sums.iter().zip(&self.observed))
            .map(|(sum, &observed)| if observed > 0.0 { sum / observed } else { 0.0 })
            .collect();
        self.translate(&remainders);

        let norms: Vec<f64> = (0..width).map(|column| self.square(column).max(0.0).sqrt()).collect();
        let inverses: Vec<f64> =
            norms.iter().map(|&norm| if norm > 0.0 { 1.0 / norm } else { 0.0 }).collect();
        let mut correlations = Vec::with_capacity(width * (width + 1) / 2);
        for column in 0..width {
            correlations.push(if norms[column] > 0.0 { 1.0 } else { 0.0 });
            let below = (column + 1..width)
                .map(|row| self.products.get(row, column) * (inverses[row] * inverses[column]));
            correlations.extend(below);
        }

        let mut margins = Margins::counted(&self.counts, weights);
        for (j, scale) in self.frame.scale.iter().enumerate() {
            let mean =
                if self.observed[j] > 0.0 { self.frame.shift[j] + remainders[j] / scale } else { f64::NAN };
            let (deviation, range) =
                (norms[j] / margins.divisor.sqrt() / scale, (self.minima[j], self.maxima[j]));
            margins.push(mean, deviation, range, self.epsilon[j], self.missing[j]);
        }
        Summary { margins, correlations, rounding: self.rounding(&about_shift, &inverses) }
    }

    /// A column's measured drift is one draw from its errors, and can be small by luck. So none is
    /// taken below the typical drift, or below what independent roundings would leave.
    fn rounding(&self, about_shift: &[f64], inverses: &[f64]) -> Vec<f64> {
        let relative = |amount: f64, column: usize| amount * inverses[column] * inverses[column];
        let measured: Vec<f64> = (0..self.width()).map(|j| relative(self.drift[j].abs(), j)).collect();
        let varying = inverses.iter().filter(|&&inverse| inverse > 0.0).count().max(1);
        let typical = (measured.iter().map(|error| error * error).sum::<f64>() / varying as f64).sqrt();
        let runs = (self.counts.single as f64 / 256.0).max(1.0);
        let single = f64::from(f32::EPSILON) * (2.0 / runs.sqrt() + 1.0 / 16.0);
        let least = if self.counts.single > 0 { single } else { 2.0 * f64::EPSILON };
        (0..self.width()).map(|j| measured[j].max(typical).max(relative(least * about_shift[j], j))).collect()
    }
}
