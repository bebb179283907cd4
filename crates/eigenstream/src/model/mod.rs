//! The fitted model. It owns the preprocessing, so that fit and transform can't disagree.

mod align;
mod apply;
mod file;
mod hints;
mod limits;

use std::path::PathBuf;
use std::sync::OnceLock;

use eigenstream_moments::Missing;
use eigenstream_reader::Features;
use eigenstream_solver::Tail;
use serde::{Deserialize, Serialize};

pub use align::{ComponentDrift, Drift};
pub(crate) use file::KIND;
pub use limits::ControlLimits;

use crate::error::{Error, Result, require};
use crate::output::Mapping;
use crate::preprocess::{Markers, RowPipeline};
use crate::state::Weights;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Preprocessing {
    pub center: bool,
    pub standardize: bool,
    pub whiten: bool,
    #[serde(flatten)]
    pub pipeline: RowPipeline,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub normalize_output: bool,
    pub missing: Missing,
    pub weights: Option<Weights>,
    /// The means that fill gaps, where the `mean` tensor is 0 because nothing is centred.
    pub fill: Option<Vec<f64>>,
    /// The columns that had no value, and so are neither features nor carried.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty_columns: Vec<String>,
}

/// What the fit found besides the tensors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Facts {
    pub rows: u64,
    pub rows_dropped: u64,
    /// The number of unweighted rows that the data is as good as.
    pub samples: f64,
    pub rank: usize,
    /// Whether the rank counts only the directions that an iteration met.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rank_is_partial: bool,
    pub total_variance: f64,
    /// The [`Tail`] of the variances that are not kept.
    pub remaining_variance: [f64; 3],
    /// The variance of the first component that is not kept. A model file does not hold it.
    #[serde(skip)]
    pub next_variance: Option<f64>,
    pub relative_error: Vec<f64>,
    pub method: String,
    pub solver: String,
    pub passes: u32,
    pub ignored_columns: Vec<String>,
    pub constant_columns: Vec<String>,
    pub missing_values: Vec<(String, u64)>,
    /// The features that seem to count the rows. A model file does not hold them.
    #[serde(skip)]
    pub row_counters: Vec<String>,
}

/// Principal components, with the preprocessing that leads to them. It is immutable, and threads
/// can share it.
#[derive(Debug)]
pub struct Model {
    features: Features,
    pub(crate) preprocessing: Preprocessing,
    pub(crate) facts: Facts,
    limits: ControlLimits,
    components: Vec<f64>,
    mean: Vec<f64>,
    scale: Vec<f64>,
    variances: Vec<f64>,
    /// The file that it was read from, which no output may overwrite.
    pub(crate) path: Option<PathBuf>,
    /// Packed on first use, for rows in memory.
    forward: OnceLock<Mapping>,
    backward: OnceLock<Mapping>,
}

impl Clone for Model {
    fn clone(&self) -> Self {
        self.leading(self.n_components(), self.limits.confidence)
    }
}

impl Model {
    /// `tensors` are the components, the mean, the scale and the variances.
    pub(crate) fn new(
        features: Features,
        preprocessing: Preprocessing,
        facts: Facts,
        confidence: f64,
        tensors: [Vec<f64>; 4],
    ) -> Self {
        let [components, mean, scale, variances] = tensors;
        let limits = ControlLimits::new(confidence, &facts, &variances);
        let (forward, backward) = Default::default();
        Self {
            features,
            preprocessing,
            facts,
            limits,
            components,
            mean,
            scale,
            variances,
            path: None,
            forward,
            backward,
        }
    }

    /// The model with just its first `count` components.
    pub fn truncated(&self, count: usize) -> Result<Self> {
        require(count > 0, "-k must be at least 1")?;
        if count > self.n_components() {
            return Err(Error::TooManyComponents { requested: count, largest: self.n_components() });
        }
        Ok(self.leading(count, self.limits.confidence))
    }

    /// The model with its outlier limits at another confidence.
    pub fn with_confidence(&self, confidence: f64) -> Result<Self> {
        crate::pca::check_confidence(confidence)?;
        Ok(self.leading(self.n_components(), confidence))
    }

    /// The model with another policy for the missing values of the rows that it transforms.
    pub fn with_missing(&self, missing: Missing) -> Result<Self> {
        let knows_means = self.preprocessing.center || self.preprocessing.fill.is_some();
        require(
            missing != Missing::Mean || knows_means,
            "a model without centring has means only if it was fitted with --missing mean",
        )?;
        require(
            missing != Missing::Mean || !self.is_normalized(),
            "a row with gaps has no length, so this model can't use --missing mean",
        )?;
        let mut model = self.clone();
        model.preprocessing.missing = missing;
        Ok(model)
    }

    /// The model with other [`na`](Self::na) markers for the rows that it transforms.
    pub fn with_na(&self, markers: &[String]) -> Self {
        let mut model = self.clone();
        model.preprocessing.pipeline.na = Markers::default().and(markers);
        model
    }

    fn leading(&self, count: usize, confidence: f64) -> Self {
        let tail = self.facts.tail().join(Tail::of(self.variances[count..].iter().copied()));
        let relative_error = self.facts.relative_error[..count].to_vec();
        let facts = Facts {
            remaining_variance: [tail.sum, tail.squares, tail.cubes],
            next_variance: self.variances.get(count).copied().or(self.facts.next_variance),
            relative_error,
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

    /// The number of features, d.
    pub fn n_features(&self) -> usize {
        self.mean.len()
    }

    /// The number of components, k.
    pub fn n_components(&self) -> usize {
        self.variances.len()
    }

    /// The k x d loadings, one unit row after another.
    pub fn components(&self) -> &[f64] {
        &self.components
    }

    /// One component's loadings. Panics if there is no such component.
    pub fn component(&self, index: usize) -> &[f64] {
        &self.components[index * self.n_features()..][..self.n_features()]
    }

    /// What is subtracted from each feature; 0 without centring.
    pub fn mean(&self) -> &[f64] {
        &self.mean
    }

    /// What each feature is then divided by; 1 without standardizing.
    pub fn scale(&self) -> &[f64] {
        &self.scale
    }

    /// The variance along each component; 0 beyond the rank.
    pub fn explained_variance(&self) -> &[f64] {
        &self.variances
    }

    /// Each variance's share of the total, whatever k is.
    pub fn explained_variance_ratio(&self) -> Vec<f64> {
        self.variances
            .iter()
            .map(|&variance| if variance > 0.0 { variance / self.facts.total_variance } else { 0.0 })
            .collect()
    }

    /// An estimate of each variance's relative error; 1 for one that was too small to resolve.
    pub fn relative_error(&self) -> &[f64] {
        &self.facts.relative_error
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
        if self.facts.rank > self.n_components() {
            self.facts.tail().sum / (all - self.n_components() as f64)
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
        let steps = [
            (!self.na().is_empty(), "markers taken for missing"),
            (self.missing() == Missing::Mean, "gaps filled with means"),
            (self.is_normalized(), "rows at unit length"),
            (true, if self.is_centered() { "centred" } else { "not centred" }),
            (self.is_standardized(), "standardized"),
            (self.is_whitened(), "whitened"),
            (self.is_output_normalized(), "scores at unit length"),
        ];
        steps.into_iter().filter_map(|(is_on, step)| is_on.then_some(step)).collect()
    }

    /// What a score is multiplied by to whiten it; 0 beyond the rank.
    pub(crate) fn whitening(&self, component: usize) -> f64 {
        match self.variances[component] {
            _ if !self.is_whitened() => 1.0,
            0.0 => 0.0,
            variance => 1.0 / variance.sqrt(),
        }
    }

    /// What stands in for each feature's missing values.
    pub(crate) fn fill(&self) -> &[f64] {
        self.preprocessing.fill.as_deref().unwrap_or(self.mean())
    }

    /// What a null or a NaN leads to.
    pub fn missing(&self) -> Missing {
        self.preprocessing.missing
    }

    /// The limits beyond which a row is an outlier.
    pub fn control_limits(&self) -> ControlLimits {
        self.limits
    }
}

impl Facts {
    fn tail(&self) -> Tail {
        let [sum, squares, cubes] = self.remaining_variance;
        // Without the next variance itself, the power sums give a close lower bound on it.
        let largest = self.next_variance.map_or(cubes / squares, |next| next / sum);
        Tail { sum, squares, cubes, largest: if sum > 0.0 { largest } else { 0.0 } }
    }
}
