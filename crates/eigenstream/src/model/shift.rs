//! How far each feature's mean and deviation moved from one model to the next.
//!
//! The components can't show this: under standardizing, a sensor that changes its units leaves them as they were.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use super::fitted::Model;

/// The value of a constant column may differ by this share, as it does between float32 and float64.
const SAME_CONSTANT: f64 = 1e-6;

/// How one feature compares with the same one in an earlier model. Where a constant began or ceased to vary,
/// or took another value, a figure is as large or as small as float64 allows.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FeatureDrift {
    /// The feature.
    pub name: String,
    /// How far its mean rose, in earlier deviations.
    pub mean_shift: f64,
    /// Its deviation over the earlier one.
    pub deviation_ratio: f64,
}

impl FeatureDrift {
    pub(crate) fn new(
        name: &str,
        [mean, deviation]: [f64; 2],
        [earlier_mean, earlier_deviation]: [f64; 2],
    ) -> Self {
        let is_same_constant =
            earlier_deviation == 0.0 && (mean - earlier_mean).abs() <= SAME_CONSTANT * earlier_mean.abs();
        let mean_shift = if is_same_constant { 0.0 } else { (mean - earlier_mean) / earlier_deviation };
        let ratio = if deviation == earlier_deviation { 1.0 } else { deviation / earlier_deviation };
        Self {
            name: name.into(),
            mean_shift: mean_shift.clamp(f64::MIN, f64::MAX),
            deviation_ratio: ratio.min(f64::MAX),
        }
    }

    /// The larger of the two changes: the size of the mean's, or the deviation's factor less 1.
    pub fn size(&self) -> f64 {
        self.mean_shift.abs().max(self.deviation_ratio.max(1.0 / self.deviation_ratio) - 1.0)
    }
}

/// What became of the feature, in words.
impl std::fmt::Display for FeatureDrift {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.mean_shift, self.deviation_ratio) {
            (_, 0.0) => write!(formatter, "it has become constant"),
            (_, f64::MAX) => write!(formatter, "it was constant, and now varies"),
            (f64::MIN | f64::MAX, _) => write!(formatter, "it is constant at another value"),
            (shift, ratio) => write!(
                formatter,
                "its mean moved by {shift:+.2} deviations, and its deviation is {ratio:.2} times what it was"
            ),
        }
    }
}

impl Model {
    /// Whether it knows each feature's mean and deviation. One of an earlier release does only if it centres and
    /// standardizes.
    pub fn has_feature_statistics(&self) -> bool {
        !self.facts.deviations.is_empty() || (self.is_centered() && self.is_standardized())
    }

    /// Each feature with its mean and deviation, if those are known.
    pub fn feature_statistics(&self) -> impl Iterator<Item = (&String, [f64; 2])> {
        let constant: HashSet<&String> = self.constant_columns().iter().collect();
        let names = self.features.names.iter().enumerate().filter(|_| self.has_feature_statistics());
        names.map(move |(j, name)| {
            let by_scale = || if constant.contains(name) { 0.0 } else { self.scale[j] };
            let deviation = self.facts.deviations.get(j).copied().unwrap_or_else(by_scale);
            (name, [*self.facts.uncentred_means.get(j).unwrap_or(&self.mean[j]), deviation])
        })
    }

    /// The features that `previous` has too, the most changed first.
    pub(super) fn feature_drift(&self, previous: &Self) -> Vec<FeatureDrift> {
        let earlier: HashMap<&String, [f64; 2]> = previous.feature_statistics().collect();
        let compare = |(name, now): (&String, _)| Some(FeatureDrift::new(name, now, *earlier.get(name)?));
        let mut features: Vec<FeatureDrift> = self.feature_statistics().filter_map(compare).collect();
        features.sort_by(|a, b| b.size().total_cmp(&a.size()));
        features
    }
}
