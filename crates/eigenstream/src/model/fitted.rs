//! A fitted model, and what can be asked of it.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use eigenstream_moments::{Missing, Scale};
use eigenstream_reader::{Features, Meaning};
use eigenstream_solver::{Tail, random_rotation};

use super::facts::{FitFacts, Preprocessing, Rotated};
use super::limits::ControlLimits;
use super::mapping::Mapping;
use crate::error::{Error, Result, require};
use crate::options::{Rotate, check_confidence};
use crate::preprocess::{Given, Markers, Preparer, RowPipeline};

/// Principal components, with the preprocessing that leads to them. It is immutable, and threads
/// can share it.
#[derive(Debug)]
pub struct Model {
    pub(crate) features: Arc<Features>,
    pub(crate) preprocessing: Preprocessing,
    pub(crate) facts: FitFacts,
    pub(super) limits: ControlLimits,
    /// The principal ones, whatever the rotation.
    pub(super) components: Vec<f64>,
    pub(super) mean: Vec<f64>,
    pub(super) scale: Vec<f64>,
    pub(super) variances: Vec<f64>,
    pub(super) rotation: Option<Rotated>,
    /// What each score is multiplied by to make up for its shrinkage. There are none if all are 1.
    pub(crate) unshrinking: Vec<f64>,
    /// The model without that, on first use.
    pub(super) principal: OnceLock<Box<Model>>,
    pub(super) id: OnceLock<String>,
    /// The id of the groups that it is one of.
    pub(crate) groups_id: Option<String>,
    /// The file that it was read from, which no output may overwrite.
    pub(crate) path: Option<PathBuf>,
    /// Packed on first use, for rows in memory. They lie behind pointers, since a fit by groups keeps thousands of models.
    pub(super) forward: OnceLock<Arc<Mapping>>,
    pub(super) forward_single: OnceLock<Arc<Mapping>>,
    pub(crate) backward: OnceLock<Box<Mapping>>,
    pub(super) preparer: OnceLock<Box<Preparer>>,
}

impl Clone for Model {
    fn clone(&self) -> Self {
        self.leading(self.n_components(), self.limits.confidence)
    }
}

impl Model {
    /// `tensors` are the components, the mean, the scale and the variances.
    pub(crate) fn new(
        features: Arc<Features>,
        preprocessing: Preprocessing,
        facts: FitFacts,
        confidence: f64,
        tensors: [Vec<f64>; 4],
    ) -> Self {
        let [components, mean, scale, variances] = tensors;
        let limits = facts.limits(confidence, &variances);
        let (forward, forward_single, backward) = Default::default();
        Self {
            features,
            preprocessing,
            facts,
            limits,
            components,
            mean,
            scale,
            variances,
            rotation: None,
            unshrinking: Vec::new(),
            principal: OnceLock::new(),
            id: OnceLock::new(),
            groups_id: None,
            path: None,
            forward,
            forward_single,
            backward,
            preparer: OnceLock::new(),
        }
    }

    /// The model with just its first `count` components. Calibrated limits hold only for all of them. Under a random
    /// rotation, those are the first principal ones, turned afresh.
    pub fn truncated(&self, count: usize) -> Result<Self> {
        require(count > 0, "[[components]] must be at least 1")?;
        if count > self.n_components() {
            return Err(Error::TooManyComponents { requested: count, largest: self.n_components() });
        }
        Ok(self.leading(count, self.limits.confidence))
    }

    /// The model with its outlier limits at another confidence.
    pub fn with_confidence(&self, confidence: f64) -> Result<Self> {
        check_confidence(confidence)?;
        if let Some(last) = self.facts.calibration.last().filter(|last| last.confidence < confidence) {
            return Err(Error::InvalidOption(format!(
                "this model was calibrated on too few rows for a [[confidence]] above {:.7}",
                last.confidence
            )));
        }
        Ok(self.leading(self.n_components(), confidence))
    }

    /// The model with another policy for the missing values of the rows that it transforms.
    pub fn with_missing(&self, missing: Missing) -> Result<Self> {
        let knows_means =
            self.is_centered() || self.preprocessing.fill.is_some() || !self.facts.uncentred_means.is_empty();
        require(
            missing != Missing::Mean || knows_means,
            "this model is not centred, and has not kept its means; fit it again for [[missing=mean]]",
        )?;
        self.preprocessing.pipeline.check_missing(missing)?;
        let mut model = self.clone();
        model.preprocessing.missing = missing;
        if missing == Missing::Mean && !self.is_centered() {
            model.preprocessing.fill.get_or_insert_with(|| self.facts.uncentred_means.clone());
        }
        Ok(model)
    }

    /// The model with other [`na`](Self::na) markers for the rows that it transforms.
    pub fn with_na(&self, markers: &[String]) -> Self {
        let mut model = self.clone();
        model.preprocessing.pipeline.na = Markers::default().and(markers);
        model
    }

    /// Its scores are some of this model's own, so it keeps the id, unless they are turned afresh.
    fn leading(&self, count: usize, confidence: f64) -> Self {
        let all = self.variances.len();
        let model = match &self.rotation {
            None => self.principal_part(count, confidence),
            Some(rotated) if count == self.n_components() => {
                Self { rotation: Some(rotated.clone()), ..self.principal_part(all, confidence) }
            }
            Some(Rotated { method: Rotate::Random, seed, .. }) => {
                return self.principal_part(count, confidence).with_matrix(
                    Rotate::Random,
                    *seed,
                    random_rotation(count, *seed),
                );
            }
            Some(Rotated { method, seed, matrix, .. }) => {
                self.principal_part(all, confidence).with_matrix(*method, *seed, matrix[..count * all].into())
            }
        };
        Self {
            id: self.id().to_owned().into(),
            groups_id: self.groups_id.clone(),
            unshrinking: self.unshrinking.clone(),
            ..model
        }
    }

    pub(super) fn principal_part(&self, count: usize, confidence: f64) -> Self {
        let tail = self.facts.tail().join(Tail::of(self.variances[count..].iter().copied()));
        let relative_error = self.facts.relative_error[..count].to_vec();
        let facts = FitFacts {
            remaining_variance: [tail.sum, tail.squares, tail.cubes],
            next_variance: self.variances.get(count).copied().or(self.facts.next_variance),
            relative_error,
            ends_at_noise: self.facts.ends_at_noise && count == self.variances.len(),
            calibration: if count == self.variances.len() {
                self.facts.calibration.clone()
            } else {
                Vec::new()
            },
            ..self.facts.clone()
        };
        let tensors = [
            &self.components[..count * self.n_features()],
            &self.mean,
            &self.scale,
            &self.variances[..count],
        ]
        .map(<[f64]>::to_vec);
        Self {
            path: self.path.clone(),
            ..Self::new(self.features.clone(), self.preprocessing.clone(), facts, confidence, tensors)
        }
    }

    /// The features, in the order of the loadings.
    pub fn features(&self) -> &Features {
        &self.features
    }

    /// The symbol of each feature, if they are genes that go by their ids.
    pub fn symbols(&self) -> Option<&[String]> {
        Some(&self.facts.symbols[..]).filter(|symbols| symbols.len() == self.n_features())
    }

    /// What its rows, its features and their values were, as far as their files said.
    pub fn meaning(&self) -> &Meaning {
        &self.facts.meaning
    }

    /// The features that a row comes with: its own, or all that those were chosen from.
    pub fn input_features(&self) -> &Features {
        self.row_pipeline().inputs().unwrap_or(&self.features)
    }

    /// What prepares rows of those.
    pub(crate) fn preparer(&self) -> Result<&Preparer> {
        if self.preparer.get().is_none() {
            let preparer =
                Preparer::new(self.row_pipeline(), &self.features, self.missing_in_steps(), Given::Inputs)?;
            let _ = self.preparer.set(preparer.rounding_if(self.scores_bear_rounding()).into());
        }
        Ok(self.preparer.get().expect("it was just made"))
    }

    /// The number of features, d.
    pub fn n_features(&self) -> usize {
        self.mean.len()
    }

    /// The number of components, k.
    pub fn n_components(&self) -> usize {
        self.explained_variance().len()
    }

    fn shown(&self) -> Option<&(Vec<f64>, Vec<f64>)> {
        self.rotation.as_ref()?.shown.as_ref()
    }

    /// The k x d loadings, one unit row after another. Varimax turns them, and a random rotation only the scores.
    pub fn components(&self) -> &[f64] {
        self.shown().map_or(&self.components, |(components, _)| components)
    }

    /// One component's loadings. Panics if there is no such component.
    pub fn component(&self, index: usize) -> &[f64] {
        &self.components()[index * self.n_features()..][..self.n_features()]
    }

    /// What is subtracted from each feature; 0 without centring.
    pub fn mean(&self) -> &[f64] {
        &self.mean
    }

    /// What each feature is then divided by; 1 without a scale or weights.
    pub fn scale(&self) -> &[f64] {
        &self.scale
    }

    /// The variance along each component; 0 beyond the rank.
    pub fn explained_variance(&self) -> &[f64] {
        self.shown().map_or(&self.variances, |(_, variances)| variances)
    }

    /// Each variance's share of the total, whatever k is.
    pub fn explained_variance_ratio(&self) -> Vec<f64> {
        self.explained_variance()
            .iter()
            .map(|&variance| if variance > 0.0 { variance / self.facts.total_variance } else { 0.0 })
            .collect()
    }

    /// An estimate of each variance's relative error; 1 for one that was too small to resolve.
    pub fn relative_error(&self) -> &[f64] {
        &self.facts.relative_error[..self.n_components()]
    }

    /// The largest of [`relative_error`](Self::relative_error), rounded up to one digit for showing.
    pub fn worst_relative_error(&self) -> f64 {
        let worst = self.relative_error().iter().copied().fold(0.0, f64::max);
        let unit = 10_f64.powf(worst.log10().floor());
        if worst > 0.0 { (worst / unit).ceil() * unit } else { 0.0 }
    }

    /// The sum of all variances, kept or not.
    pub fn total_variance(&self) -> f64 {
        self.facts.total_variance
    }

    /// The mean of the variances that are not kept.
    pub fn noise_variance(&self) -> f64 {
        let all = (self.facts.rows as f64).max(self.facts.samples).min(self.n_features() as f64);
        if self.facts.rank > self.variances.len() {
            self.facts.tail().sum / (all - self.variances.len() as f64)
        } else {
            0.0
        }
    }

    /// The number of directions that are more than rounding.
    pub fn rank(&self) -> usize {
        self.facts.rank
    }

    /// Whether [`rank`](Self::rank) is only a lower bound, as it is where just the leading components were sought.
    pub fn rank_is_partial(&self) -> bool {
        self.facts.rank_is_partial
    }

    /// The rows that it was fitted on.
    pub fn rows(&self) -> u64 {
        self.facts.rows
    }

    /// The rows that were left out for a missing value.
    pub fn rows_dropped(&self) -> u64 {
        self.facts.rows_dropped
    }

    /// The rows that did not belong with the others, if the fit was [robust](crate::Pca::with_robust).
    pub fn rows_trimmed(&self) -> Option<u64> {
        self.facts.rows_trimmed
    }

    /// The features that had missing cells, and how many.
    pub fn missing_values(&self) -> &[(String, u64)] {
        &self.facts.missing_values
    }

    /// The columns of the input that are not features.
    pub fn ignored_columns(&self) -> &[String] {
        &self.facts.ignored_columns
    }

    /// The ignored columns that were missing in every row.
    pub fn empty_columns(&self) -> &[String] {
        &self.preprocessing.empty_columns
    }

    /// The values that it takes for missing, besides null and NaN.
    pub fn na(&self) -> &[String] {
        self.preprocessing.pipeline.na.spellings()
    }

    /// The features that had one value throughout, but for the rounding of their type.
    pub fn constant_columns(&self) -> &[String] {
        &self.facts.constant_columns
    }

    /// The route of the fit: `covariance`, `gram` or `krylov`.
    pub fn method(&self) -> &str {
        &self.facts.method
    }

    /// The solver that gave the result.
    pub fn solver(&self) -> &str {
        &self.facts.solver
    }

    /// How many times the rows were read.
    pub fn passes(&self) -> u32 {
        self.facts.passes
    }

    /// Whether the mean is subtracted.
    pub fn is_centered(&self) -> bool {
        self.preprocessing.center
    }

    /// Whether the features are divided by their standard deviations.
    pub fn is_standardized(&self) -> bool {
        self.preprocessing.standardize
    }

    /// What the features are divided by, apart from any weights.
    pub fn scale_kind(&self) -> Scale {
        if self.is_standardized() { Scale::Standard } else { self.preprocessing.scale.unwrap_or_default() }
    }

    /// Whether the features were weighted. The weights are part of [`scale`](Self::scale).
    pub fn has_column_weights(&self) -> bool {
        self.preprocessing.column_weights
    }

    /// Whether the scores are scaled to unit variance.
    pub fn is_whitened(&self) -> bool {
        self.preprocessing.whiten
    }

    /// Whether each row is first scaled to length 1.
    pub fn is_normalized(&self) -> bool {
        self.preprocessing.pipeline.normalize
    }

    /// Whether each row of scores is scaled to length 1.
    pub fn is_output_normalized(&self) -> bool {
        self.preprocessing.normalize_output
    }

    /// What happens to a row, in order and in words.
    pub fn steps(&self) -> Vec<&'static str> {
        let mut steps = self.row_pipeline().words();
        let later = [
            (self.missing() == Missing::Mean, "gaps filled with means"),
            (self.missing().estimates_gaps(), "gaps estimated"),
            (true, if self.is_centered() { "centred" } else { "not centred" }),
            (self.is_standardized(), "standardized"),
            (self.scale_kind() == Scale::Pareto, "Pareto scaling"),
            (self.scale_kind() == Scale::Binomial, "binomial scaling"),
            (self.row_pipeline().clip().is_some(), "clipped"),
            (self.has_column_weights(), "weighted columns"),
            (self.is_whitened(), "whitened"),
            (self.rotation() == Some(Rotate::Varimax), "varimax rotation"),
            (self.rotation() == Some(Rotate::Random), "random rotation"),
            (self.is_output_normalized(), "scores at unit length"),
        ];
        steps.extend(later.into_iter().filter_map(|(is_on, step)| is_on.then_some(step)));
        steps
    }

    /// The steps that each row goes through first. They serialise under the names of their options.
    pub fn row_pipeline(&self) -> &RowPipeline {
        &self.preprocessing.pipeline
    }

    /// One prepared value, with a gap filled, centred and scaled.
    pub(crate) fn scaled(&self, feature: usize, value: f64) -> f64 {
        (if value.is_nan() { self.fill(feature) } else { value } - self.mean[feature]) / self.scale[feature]
    }

    /// What a score is multiplied by to whiten it, and to make up for any shrinkage; 0 beyond the rank.
    pub(crate) fn whitening(&self, component: usize) -> f64 {
        self.unshrinking(component)
            * match self.explained_variance()[component] {
                _ if !self.is_whitened() => 1.0,
                0.0 => 0.0,
                variance => 1.0 / variance.sqrt(),
            }
    }

    pub(crate) fn unshrinking(&self, component: usize) -> f64 {
        self.unshrinking.get(component).copied().unwrap_or(1.0)
    }

    /// What a null or a NaN leads to.
    pub fn missing(&self) -> Missing {
        self.preprocessing.missing
    }

    /// Whether the outlier limits were measured on the fitted rows. Otherwise they are those of Gaussian rows.
    pub fn is_calibrated(&self) -> bool {
        !self.facts.calibration.is_empty()
    }

    /// The limits beyond which a row is an outlier.
    pub fn control_limits(&self) -> ControlLimits {
        self.limits
    }
}
