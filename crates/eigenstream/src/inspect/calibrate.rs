//! Outlier limits from the fitted rows themselves.
//!
//! T-squared and Q are not independent on real data. So both limits are quantiles at one level, and that level
//! is the one at which the two together flag the share that was asked for.

use eigenstream_block::{Block, NumberType};
use eigenstream_reader::{Batch, priority};

use super::pass::ModelPass;
use crate::dataset::Dataset;
use crate::error::{Error, Result};
use crate::lowest::LowestKeys;
use crate::model::{ControlLimits, Model};
use crate::options::Pca;
use crate::output::{Judgement, ScoreType, Scorer, Worker};
use crate::plan::{calibration_bytes, calibration_rows};

/// Sums of shares may be off by this much.
const SLACK: f64 = 1e-9;

/// A row's T-squared and Q, and its weight.
pub(super) type Scored = ([f64; 2], f64);

/// The rows to sample for a `model`.
pub(super) fn sample_size(model: &Model) -> u64 {
    calibration_rows(model.control_limits().confidence, model.rows())
}

/// The `model` with its limits measured on a sample of the `data` that `pca` fitted it to, and that sample's size.
pub(crate) fn calibrated(model: Model, pca: &Pca, data: &Dataset) -> Result<(Model, usize)> {
    let rows = score_sample(&model, pca, data)?;
    Ok((calibrated_on(model, &rows, data.name())?, rows.len()))
}

/// The `model` with its limits measured on some `rows` of an `input`.
pub(super) fn calibrated_on(mut model: Model, rows: &[Scored], input: Option<String>) -> Result<Model> {
    let gaussian = model.control_limits();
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
    let ladder = (0..).map(|step| 1.0 - 0.5_f64.powf(1.0 + f64::from(step) / 2.0)).take_while(is_measurable);
    let mut confidences: Vec<f64> = ladder.chain([confidence]).collect();
    confidences.sort_by(f64::total_cmp);
    confidences.dedup();

    let has_residual = model.facts.has_residual(model.explained_variance());
    let ranking = Ranking::new(rows, if has_residual { 2 } else { 1 });
    let limits_at = |confidence: f64| {
        let limits = ranking.limits(1.0 - confidence);
        ControlLimits { confidence, t2: limits[0], q: *limits.get(1).unwrap_or(&gaussian.q) }
    };
    model.facts.calibration = confidences.into_iter().map(limits_at).collect();
    model.with_confidence(confidence)
}

fn score_sample(model: &Model, pca: &Pca, data: &Dataset) -> Result<Vec<Scored>> {
    let (width, count, seed, most) =
        (model.n_features(), model.n_components(), pca.options.seed, sample_size(model));
    let sample = data.sample_of(most, data.rows().or(Some(model.rows() + model.rows_dropped())), seed);
    let (pass, scorer) = (
        ModelPass::over_fitted_rows(model, pca, data, sample)?,
        Scorer::new(model, model.features(), NumberType::F64, true),
    );
    let fold = |worker: &mut Worker,
                sample: &mut LowestKeys<Scored>,
                file: usize,
                Batch { block, .. }: &Batch<'_>| {
        for (row, scored) in weighted_statistics(&scorer, worker, block)? {
            sample.offer(most as usize, priority(!seed, file, block.origin().place(row)), || scored);
        }
        Ok(())
    };
    let mut all = LowestKeys::default();
    pass.run(calibration_bytes(width, count, most), fold, |more| all.merge(most as usize, more))?;
    Ok(all.into_sorted(most as usize).into_iter().map(|(_, row)| row).collect())
}

/// The rows of a `block` that were neither dropped nor weightless, each with its place.
pub(super) fn weighted_statistics(
    scorer: &Scorer<'_>,
    worker: &mut Worker,
    block: &Block<'_>,
) -> Result<Vec<(usize, Scored)>> {
    let judged = scorer.score(worker, &block.with_weights(None), ScoreType::F64, |_, _| ())?.1;
    let weighted = |(row, judged): (usize, Option<Judgement<'_>>)| {
        let (Judgement { t2, q, .. }, weight) =
            (judged?, block.weights().map_or(1.0, |weights| weights.get(row)));
        (weight > 0.0).then_some((row, ([t2, q], weight)))
    };
    Ok(judged.into_iter().enumerate().filter_map(weighted).collect())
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
        let (mut statistics, mut lowest) = (Vec::new(), vec![f64::INFINITY; rows.len()]);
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
    let (mut order, mut shares) = (Vec::from_iter(0..rows.len()), Vec::with_capacity(rows.len()));
    order.sort_by(|&a, &b| key(a).total_cmp(&key(b)));
    let (total, mut so_far) = (rows.iter().map(|(_, weight)| weight).sum::<f64>(), 0.0);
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
