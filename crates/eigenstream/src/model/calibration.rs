//! Outlier limits from the fitted rows themselves.
//!
//! T-squared and Q are not independent on real data. So both limits are quantiles at one level, and that level
//! is the one at which the two together flag the share that was asked for.

use std::sync::Arc;

use super::fitted::Model;
use super::limits::ControlLimits;
use crate::error::{Error, Result};
use crate::preprocess::Recipe;

/// Sums of shares may be off by this much.
const SLACK: f64 = 1e-9;
/// A calibration samples enough for this many flagged rows, which fixes their share to about 3% of itself.
const FLAGGED_ROWS: f64 = 1000.0;
const FEWEST_SAMPLED: f64 = 1e5;
const MOST_SAMPLED: f64 = 2e6;

/// A row's T-squared and Q, and its weight.
pub(crate) type Scored = ([f64; 2], f64);

/// How many of so many `rows` a calibration at this `confidence` samples.
pub(crate) fn calibration_rows(confidence: f64, rows: u64) -> u64 {
    ((FLAGGED_ROWS / (1.0 - confidence)).clamp(FEWEST_SAMPLED, MOST_SAMPLED) as u64).min(rows)
}

impl Model {
    /// How many rows its calibration samples.
    pub(crate) fn calibration_rows(&self) -> u64 {
        calibration_rows(self.limits.confidence, self.rows())
    }

    /// The recipe that reads rows as its fit did, with their weights.
    pub(crate) fn recipe(&self) -> Recipe {
        Recipe {
            features: self.features.clone(),
            missing: self.missing_in_steps(),
            weights: self.preprocessing.weights.clone(),
            pipeline: self.preprocessing.pipeline.clone(),
            empty_columns: self.preprocessing.empty_columns.clone(),
            meaning: self.meaning().clone(),
            facts: self.row_pipeline().covariates().into(),
            symbols: Arc::default(),
        }
    }

    /// The model with its limits measured on some `rows` of an `input`.
    pub(crate) fn calibrated_on(mut self, rows: &[Scored], input: Option<String>) -> Result<Self> {
        let gaussian = self.control_limits();
        let confidence = gaussian.confidence;
        let is_measurable = |confidence: &f64| (1.0 - confidence) * rows.len() as f64 >= 1.0 - SLACK;
        if !is_measurable(&confidence) {
            let reason = format!(
                "{} rows are too few to [[calibrate]] at {confidence}, where not one would be flagged; lower [[confidence]]",
                rows.len()
            );
            return Err(Error::TooFewRows { input, reason });
        }
        // Other confidences are kept too, so that a transform can ask for one.
        let ladder =
            (0..).map(|step| 1.0 - 0.5_f64.powf(1.0 + f64::from(step) / 2.0)).take_while(is_measurable);
        let mut confidences: Vec<f64> = ladder.chain([confidence]).collect();
        confidences.sort_by(f64::total_cmp);
        confidences.dedup();

        let has_residual = self.facts.has_residual(self.explained_variance());
        let ranking = Ranking::new(rows, if has_residual { 2 } else { 1 });
        let limits_at = |confidence: f64| {
            let limits = ranking.limits(1.0 - confidence);
            ControlLimits { confidence, t2: limits[0], q: *limits.get(1).unwrap_or(&gaussian.q) }
        };
        self.facts.calibration = confidences.into_iter().map(limits_at).collect();
        self.with_confidence(confidence)
    }
}

/// A row's level in one statistic is the share of the weight that lies as far out as it does, or further.
struct Ranking {
    /// For each statistic, the rows' levels and values, from the furthest out.
    statistics: Vec<Vec<(f64, f64)>>,
    /// The rows' lowest levels in rising order, each with the share of the weight that such a level flags.
    flagged: Vec<(f64, f64)>,
}

impl Ranking {
    /// Ranks the `rows` by their first `count` statistics.
    fn new(rows: &[Scored], count: usize) -> Self {
        let mut statistics = Vec::new();
        let mut lowest = vec![f64::INFINITY; rows.len()];
        for statistic in 0..count {
            let mut levels = Vec::with_capacity(rows.len());
            for (row, level) in running_shares(rows, |row| -rows[row].0[statistic]) {
                lowest[row] = lowest[row].min(level);
                levels.push((level, rows[row].0[statistic]));
            }
            statistics.push(levels);
        }
        let flagged =
            running_shares(rows, |row| lowest[row]).into_iter().map(|(row, share)| (lowest[row], share));
        Self { statistics, flagged: flagged.collect() }
    }

    /// The lowest limits at one level that flag no more than this `share`.
    fn limits(&self, share: f64) -> Vec<f64> {
        let within = self.flagged.partition_point(|&(_, flagged)| flagged <= share * (1.0 + SLACK));
        let level = within.checked_sub(1).map_or(0.0, |last| self.flagged[last].0);
        let first_unflagged =
            |levels: &Vec<(f64, f64)>| levels[levels.partition_point(|&(own, _)| own <= level)].1;
        self.statistics.iter().map(first_unflagged).collect()
    }
}

/// The rows in the order of their `key`, each with the share of the weight whose key is at most its own.
fn running_shares(rows: &[Scored], key: impl Fn(usize) -> f64) -> Vec<(usize, f64)> {
    let mut order = Vec::from_iter(0..rows.len());
    let mut shares = Vec::with_capacity(rows.len());
    order.sort_by(|&a, &b| key(a).total_cmp(&key(b)));
    let total = rows.iter().map(|(_, weight)| weight).sum::<f64>();
    let mut so_far = 0.0;
    for equals in order.chunk_by(|&a, &b| key(a) == key(b)) {
        so_far += equals.iter().map(|&row| rows[row].1).sum::<f64>();
        shares.extend(equals.iter().map(|&row| (row, so_far / total)));
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_level_is_lower_where_the_statistics_flag_different_rows() {
        let rows = |q: fn(f64) -> f64| Vec::from_iter((1..=100).map(f64::from).map(|t2| ([t2, q(t2)], 1.0)));
        assert_eq!(Ranking::new(&rows(|t2| t2), 2).limits(0.1), [90.0, 90.0]);
        assert_eq!(Ranking::new(&rows(|t2| 101.0 - t2), 2).limits(0.1), [95.0, 95.0]);
    }

    #[test]
    fn equal_values_and_heavy_rows_are_never_flagged_in_part() {
        let rows = [([9.0, 0.0], 1.0), ([5.0, 0.0], 2.0), ([5.0, 0.0], 2.0), ([1.0, 0.0], 15.0)];
        let limits = [0.01, 0.05, 0.2, 0.25].map(|share| Ranking::new(&rows, 1).limits(share)[0]);
        assert_eq!(limits, [9.0, 5.0, 5.0, 1.0]);
    }
}
