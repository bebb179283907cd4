//! Judging a batch: how the rows that were scored compare with those of the fit.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::error::{Result, require};
use crate::grouping::GroupKey;
use crate::message::Message;
use crate::model::{FeatureDrift, Model};
use crate::scoring::Watched;

/// The deviation of fewer values than this says too little to be judged.
const FEWEST_FOR_DEVIATION: u64 = 10;
/// A verdict lists this many features at most, and that of a group fewer.
const FEATURES_LISTED: [usize; 2] = [1000, 20];
const GROUPS_NAMED: usize = 5;

/// The limits past which a transform calls its rows a faulty batch. It writes their scores all the same.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct BatchLimits {
    /// By how many of the model's deviations a feature's mean may move. Its deviation may change by a factor of 1 more.
    pub max_shift: Option<f64>,
    /// The share of the rows in which a feature may be missing.
    pub max_missing: Option<f64>,
    /// The share of the rows that may be outliers.
    pub max_outliers: Option<f64>,
}

/// How the rows of a transform, or those of one group, compare with their model.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Batch {
    /// The group, if there is a model for each.
    #[serde(skip)]
    pub key: Option<GroupKey>,
    /// In which ways the rows are past the limits, if they are.
    #[serde(skip)]
    pub fault: Option<Message>,
    /// The number of rows.
    pub rows: u64,
    /// The share of them that are outliers, if they were judged.
    pub outlier_share: Option<f64>,
    /// The likeliest causes of a fault first.
    pub features: Vec<BatchFeature>,
}

/// None of its figures is ever NaN.
impl Eq for Batch {}

/// How one feature of a [`Batch`] compares with the model's.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BatchFeature {
    /// The feature.
    pub name: String,
    /// As [`FeatureDrift::mean_shift`], if the feature has any value.
    pub mean_shift: Option<f64>,
    /// As [`FeatureDrift::deviation_ratio`], if it has at least ten.
    pub deviation_ratio: Option<f64>,
    /// The share of the rows in which it is missing.
    pub missing_share: f64,
    /// The share of the rows that are outliers with this for their top feature, if they were judged.
    pub outlier_share: Option<f64>,
}

impl BatchFeature {
    fn drift(&self) -> FeatureDrift {
        FeatureDrift {
            name: self.name.clone(),
            mean_shift: self.mean_shift.unwrap_or(0.0),
            deviation_ratio: self.deviation_ratio.unwrap_or(1.0),
        }
    }
}

impl BatchLimits {
    pub(crate) fn are_set(&self) -> bool {
        *self != Self::default()
    }

    /// Fails if a limit is out of range, or if a `model` lacks what it needs.
    pub(crate) fn check(&self, model: &Model) -> Result<()> {
        require(
            self.max_shift.is_none_or(|shift| (0.0..f64::INFINITY).contains(&shift)),
            "[[max_shift]] must be a number from 0 up, such as 3",
        )?;
        require(
            [self.max_missing, self.max_outliers]
                .into_iter()
                .flatten()
                .all(|share| (0.0..1.0).contains(&share)),
            "[[max_missing]] and [[max_outliers]] must be shares from 0 to below 1, such as 0.2",
        )?;
        require(
            self.max_shift.is_none() || model.has_feature_statistics(),
            "this model is from a release that kept no deviations; fit it again for [[max_shift]]",
        )
    }

    /// The verdict on the `watched` rows of a `model`, which may be that of the group with this `key`.
    pub(crate) fn judge(&self, key: Option<GroupKey>, model: &Model, watched: &Watched) -> Batch {
        let mut features =
            Vec::from_iter(compared(model, watched).map(|feature| (self.suspicion(&feature), feature)));
        features.sort_by(|(a, _), (b, _)| b.partial_cmp(a).unwrap_or(std::cmp::Ordering::Equal));
        let mut features = Vec::from_iter(features.into_iter().map(|(_, feature)| feature));
        let outlier_share = share(watched.outliers.values().sum(), watched.judged);
        let fault = self.fault(&features, outlier_share);
        features.truncate(FEATURES_LISTED[usize::from(key.is_some())]);
        features.shrink_to_fit();
        Batch { key, fault, rows: watched.sums.rows, outlier_share, features }
    }

    /// A feature's place among the causes. One that is itself past a limit comes first, and then the one that most outliers blame.
    fn suspicion(&self, feature: &BatchFeature) -> [f64; 4] {
        let size = feature.drift().size();
        let past = |figure: f64, limit: Option<f64>| {
            if limit.is_some_and(|limit| figure > limit) { figure } else { 0.0 }
        };
        [
            past(feature.missing_share, self.max_missing),
            past(size, self.max_shift),
            feature.outlier_share.unwrap_or(0.0),
            size,
        ]
    }

    fn fault(&self, features: &[BatchFeature], outlier_share: Option<f64>) -> Option<Message> {
        let missing = self.max_missing.and_then(|most| {
            let BatchFeature { name, missing_share, .. } =
                features.iter().find(|feature| feature.missing_share > most)?;
            Some(format!(
                "'{name}' is missing in {:.1}% of the rows, more than [[max_missing]] {most}",
                100.0 * missing_share
            ))
        });
        let shifted = self.max_shift.and_then(|most| {
            let drift = features.iter().map(BatchFeature::drift).find(|drift| drift.size() > most)?;
            Some(format!("'{}' changed by more than [[max_shift]] {most}: {drift}", drift.name))
        });
        let flagged = self.max_outliers.zip(outlier_share).filter(|(most, share)| share > most).and_then(|(most, share)| {
            let blamed = |feature: &&BatchFeature| feature.outlier_share.unwrap_or(0.0);
            let top = features.iter().max_by(|a, b| blamed(a).total_cmp(&blamed(b)))?;
            Some(format!(
                "{:.1}% of the rows are outliers, more than [[max_outliers]] {most}, and '{}' is the top feature of {:.0}% of those",
                100.0 * share,
                top.name,
                100.0 * blamed(&top) / share
            ))
        });
        let reasons = Vec::from_iter([missing, shifted, flagged].into_iter().flatten());
        (!reasons.is_empty()).then(|| Message(reasons.join("; ")))
    }
}

fn share(count: u64, all: u64) -> Option<f64> {
    (all > 0).then(|| count as f64 / all as f64)
}

/// The figures of each feature of a `model`.
fn compared(model: &Model, watched: &Watched) -> impl Iterator<Item = BatchFeature> {
    let columns = model.scaled_columns();
    let rows = watched.sums.rows;
    let fitted = Vec::from_iter(model.feature_statistics().map(|(_, statistics)| statistics));
    // A fit that filled its gaps with means has smaller deviations than its values had.
    let filled: HashMap<&String, u64> = match model.variance_lost() {
        Some(_) => model.missing_values().iter().map(|(name, count)| (name, *count)).collect(),
        None => HashMap::new(),
    };
    model.features().names.iter().enumerate().map(move |(place, name)| {
        let (count, statistics) = columns.statistics(&watched.sums, place);
        let present = 1.0 - filled.get(name).map_or(0.0, |&gaps| gaps as f64 / model.rows() as f64);
        let drift = fitted.get(place).map(|&[mean, deviation]| {
            FeatureDrift::new(name, statistics, [mean, deviation / present.max(1e-12).sqrt()])
        });
        let known = |figure: f64, least: u64| {
            (count >= least).then_some(if figure.is_nan() { f64::MAX } else { figure })
        };
        BatchFeature {
            name: name.clone(),
            mean_shift: drift.as_ref().and_then(|drift| known(drift.mean_shift, 1)),
            deviation_ratio: drift.and_then(|drift| known(drift.deviation_ratio, FEWEST_FOR_DEVIATION)),
            missing_share: (rows - count) as f64 / rows as f64,
            outlier_share: share(watched.outliers.get(&place).copied().unwrap_or(0), watched.judged),
        }
    })
}

/// What has been seen of the rows of each group, or of all rows under no key.
pub(crate) type WatchedGroups = BTreeMap<Option<GroupKey>, Watched>;

/// The faults of some `batches` in one message, if any has one.
pub(super) fn fault_of(batches: &[Batch]) -> Option<Message> {
    let reason = |batch: &Batch| {
        let group = batch.key.as_ref().map(|key| format!("group {key}: ")).unwrap_or_default();
        Some(group + &batch.fault.as_ref()?.0)
    };
    let mut reasons = Vec::from_iter(batches.iter().filter_map(reason));
    if reasons.len() > GROUPS_NAMED {
        let more = format!("and so on in {} more groups", reasons.len() - GROUPS_NAMED);
        reasons.splice(GROUPS_NAMED.., [more]);
    }
    (!reasons.is_empty()).then(|| Message(format!("{}; the scores were written", reasons.join("; "))))
}
