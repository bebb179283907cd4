//! What is known of each column alone, and the one rule for centring and scaling it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::counts::{Counts, RowGaps, WeightKind};
use crate::screen::Omitted;

/// Values that lie more steps of their type apart than this differ by more than rounding.
pub const ROUNDING_STEPS: f64 = 8.0;

/// What is known of the rows and of each column alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnStats {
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
    pub is_single_precision: bool,
    /// Each column's mean; NaN for a column with no value.
    pub mean: Vec<f64>,
    /// Each column's standard deviation; exactly 0 for one that is constant to its own rounding.
    pub deviations: Vec<f64>,
    /// The deviation that the rounding of each column's own type can account for; 0 for a column
    /// that has just one value.
    pub resolution: Vec<f64>,
    /// The missing cells of each column.
    pub missing: Vec<u64>,
    /// How those are spread over the rows.
    pub row_gaps: RowGaps,
}

impl ColumnStats {
    /// The counts, without any column yet.
    pub(crate) fn counted(counts: &Counts, weights: WeightKind) -> Self {
        let Counts { rows, weightless, dropped, weight, row_gaps, .. } = *counts;
        let divisor = match weights {
            WeightKind::Counts => weight - 1.0,
            WeightKind::Importance => counts.freedom,
        };
        Self {
            rows,
            weightless,
            dropped,
            weight,
            divisor,
            row_gaps,
            is_single_precision: counts.precise == 0,
            ..Self::default()
        }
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

    /// Makes room for so many more `columns`.
    pub fn reserve(&mut self, columns: usize) {
        self.mean.reserve_exact(columns);
        self.deviations.reserve_exact(columns);
        self.resolution.reserve_exact(columns);
        self.missing.reserve_exact(columns);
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
        self.row_gaps.add(counts.row_gaps);
    }

    /// Notes that estimating gaps can leave this `share` of a column's deviation in a direction that has none.
    pub fn coarsen_gaps(&mut self, share: f64) {
        for column in (0..self.missing.len()).filter(|&column| self.missing[column] > 0) {
            self.resolution[column] = self.resolution[column].hypot(share * self.deviations[column]);
        }
    }

    /// Whether any cell is missing.
    pub fn has_gaps(&self) -> bool {
        self.missing.iter().any(|&count| count > 0)
    }

    /// The share of the rows in which a `column` has a value, whatever their weights. Gaps must have been kept.
    pub fn observed_share(&self, column: usize) -> f64 {
        let rows = self.rows + self.weightless;
        rows.saturating_sub(self.missing[column]).max(1) as f64 / rows as f64
    }

    /// The deviation of just the values in a `column`. Taking its gaps for its mean has made its own smaller.
    pub fn observed_deviation(&self, column: usize) -> f64 {
        self.deviations[column] / self.observed_share(column).sqrt()
    }
}

/// What a column is divided by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Scale {
    /// Nothing.
    #[default]
    None,
    /// Its standard deviation, which standardizes it.
    Standard,
    /// The root of that, which lets large columns count for more, but not for all.
    Pareto,
    /// The deviation that a count of two draws would have at its mean, as a genotype does.
    Binomial,
}

/// How columns are centred and scaled. Every route prepares them by these two methods.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scaling {
    /// Whether each column's mean is subtracted.
    pub center: bool,
    /// What each column is then divided by.
    pub scale: Scale,
    /// What each column's variance is multiplied by after that. There are none if all are 1.
    pub weights: Vec<f64>,
    /// The divisors, where an earlier pass has fixed them. Clipped columns keep those that they had before.
    pub fixed: Vec<f64>,
    /// The columns of each variant that has more than two alleles, until [`weigh_alleles`](Self::weigh_alleles) is called.
    pub sites: Vec<Range<usize>>,
}

impl Scaling {
    /// What is subtracted from a column with this `mean`.
    pub fn shift(&self, mean: f64) -> f64 {
        if self.center { mean } else { 0.0 }
    }

    /// What a `column` with this `mean` and `deviation` is divided by. A constant one is only weighted.
    pub fn divisor(&self, column: usize, mean: f64, deviation: f64) -> f64 {
        let divisor = match self.scale {
            _ if !self.fixed.is_empty() => self.fixed[column],
            _ if deviation == 0.0 => 1.0,
            Scale::None => 1.0,
            Scale::Standard => deviation,
            Scale::Pareto => deviation.sqrt(),
            Scale::Binomial => (mean * (1.0 - mean / 2.0)).sqrt(),
        };
        (if divisor > 0.0 { divisor } else { 1.0 })
            / self.weights.get(column).map_or(1.0, |weight| weight.sqrt())
    }

    /// Lets the alleles of each of its sites, which have these `means`, share one divisor. As in PLINK 2, the site then
    /// counts as much as a variant with two alleles.
    pub fn weigh_alleles(&mut self, means: &[f64]) {
        for site in std::mem::take(&mut self.sites) {
            self.weights.resize(means.len(), 1.0);
            let variance = |column: usize| (means[column] * (1.0 - means[column] / 2.0)).max(0.0);
            let total: f64 = site.clone().map(variance).sum();
            for column in site.filter(|&column| variance(column) > 0.0) {
                self.weights[column] *= variance(column) / total;
            }
        }
    }

    /// Whether the divisors wait for the columns to be measured.
    pub fn is_measured(&self) -> bool {
        self.scale != Scale::None && self.fixed.is_empty()
    }

    /// The same for a matrix that starts at this `column`.
    pub fn from_column(&self, column: usize) -> Self {
        let rest = |values: &[f64]| values.get(column..).unwrap_or_default().into();
        Self { weights: rest(&self.weights), fixed: rest(&self.fixed), sites: Vec::new(), ..*self }
    }
}
