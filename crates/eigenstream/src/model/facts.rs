//! What a model file says besides its tensors.

use eigenstream_moments::{Missing, Scale};
use eigenstream_reader::Meaning;
use eigenstream_solver::Tail;
use serde::{Deserialize, Serialize};

use super::limits::{ControlLimits, Residual};
use crate::options::Rotate;
use crate::preprocess::{CovariateFit, Removal};
use crate::preprocess::{RowPipeline, Weights};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Preprocessing {
    pub center: bool,
    pub standardize: bool,
    /// Any other scale than that. Both it and the weights are part of the `scale` tensor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scale: Option<Scale>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub column_weights: bool,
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

impl Preprocessing {
    /// The same without the coefficients of any covariates, which are too many to write as text.
    pub fn without_coefficients(&self) -> Self {
        let mut plain = self.clone();
        if let Some(fit) = self.pipeline.covariate_fit() {
            let fit = CovariateFit {
                design: fit.design.clone(),
                coefficients: Vec::new(),
                constant: fit.constant.clone(),
            };
            plain.pipeline.set_removal(Removal::FromRows(fit.into()));
        }
        plain
    }

    pub fn coefficients(&self) -> &[f64] {
        self.pipeline.covariate_fit().map_or(&[], |fit| &fit.coefficients)
    }
}

/// A rotation of the kept components.
#[derive(Clone, Debug)]
pub(super) struct Rotated {
    pub method: Rotate,
    pub seed: u64,
    /// Orthonormal rows, one for each score, with an entry for each principal component.
    pub matrix: Vec<f64>,
    /// For each score, what each scaled feature adds to it.
    pub axes: Vec<f64>,
    /// The unit loadings and the variances that a varimax model shows in place of the principal ones.
    pub shown: Option<(Vec<f64>, Vec<f64>)>,
}

/// What the fit found besides the tensors.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FitFacts {
    pub rows: u64,
    pub rows_dropped: u64,
    /// The rows that a robust fit left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rows_trimmed: Option<u64>,
    /// Whether the components that are not kept were judged to be noise.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ends_at_noise: bool,
    #[serde(default, skip_serializing_if = "Meaning::is_empty")]
    pub meaning: Meaning,
    /// The symbol of each feature, if they are genes that go by their ids.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub symbols: Vec<String>,
    /// The number of unweighted rows that the data is as good as.
    pub samples: f64,
    pub rank: usize,
    /// Whether the rank counts only the directions that an iteration met.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rank_is_partial: bool,
    /// Whether the variances needed the rows again, and could not have them. A model file does not hold it.
    #[serde(skip)]
    pub is_rough: bool,
    pub total_variance: f64,
    /// The [`Tail`] of the variances that are not kept.
    pub remaining_variance: [f64; 3],
    /// The variance of the first component that is not kept. The files of earlier releases lack it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_variance: Option<f64>,
    pub relative_error: Vec<f64>,
    pub method: String,
    pub solver: String,
    pub passes: u32,
    pub ignored_columns: Vec<String>,
    pub constant_columns: Vec<String>,
    pub missing_values: Vec<(String, u64)>,
    #[serde(default, skip_serializing_if = "GapFacts::are_none")]
    pub gaps: GapFacts,
    /// The limits that a sample of the rows showed, by rising confidence. It is empty unless they are calibrated.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calibration: Vec<ControlLimits>,
    /// Each feature's deviation and, where the model's own mean is 0, its mean. They are stored as tensors, and
    /// are empty for a model of an earlier release.
    #[serde(skip)]
    pub deviations: Vec<f64>,
    #[serde(skip)]
    pub uncentred_means: Vec<f64>,
    /// The features that seem to count the rows. A model file does not hold them.
    #[serde(skip)]
    pub row_counters: Vec<String>,
}

/// What became of the gaps in a fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GapFacts {
    /// The rows in which every feature was missing.
    pub empty_rows: u64,
    /// The rounds that EM took.
    pub rounds: u32,
    /// The largest relative change of a kept variance in the last of those.
    pub last_change: Option<f64>,
    /// The directions in which pairwise covariances have a negative variance. None of them is kept.
    pub negative_variances: usize,
    /// The sum of those variances.
    pub negative_variance_sum: f64,
}

impl GapFacts {
    fn are_none(&self) -> bool {
        *self == Self::default()
    }
}

impl FitFacts {
    /// Whether the components with these `variances` leave more than rounding.
    pub fn has_residual(&self, variances: &[f64]) -> bool {
        self.rank > real_count(variances)
    }

    /// The outlier limits of the components with these `variances`.
    pub fn limits(&self, confidence: f64, variances: &[f64]) -> ControlLimits {
        let residual = Residual {
            tail: self.tail(),
            has_residual: self.has_residual(variances),
            total_variance: self.total_variance,
        };
        ControlLimits::along(&self.calibration, confidence).unwrap_or_else(|| {
            ControlLimits::gaussian(confidence, real_count(variances), self.samples, residual)
        })
    }

    pub fn tail(&self) -> Tail {
        let [sum, squares, cubes] = self.remaining_variance;
        // Without the next variance itself, the power sums give a close lower bound on it.
        let largest = self.next_variance.map_or(cubes / squares, |next| next / sum);
        Tail { sum, squares, cubes, largest: if sum > 0.0 { largest } else { 0.0 } }
    }
}

fn real_count(variances: &[f64]) -> usize {
    variances.iter().filter(|&&variance| variance > 0.0).count()
}
