//! The parameters of a fit.

use std::path::PathBuf;

use eigenstream_moments::{Missing, WeightKind};
use eigenstream_reader::Selection;
use eigenstream_solver::{Keep, Solver};

use crate::dataset::Dataset;
use crate::error::{Result, require};
use crate::fit::{self, FitReport, Method, Shard, Solution};
use crate::model::Model;
use crate::plan::Plan;
use crate::preprocess::{Markers, RowPipeline};
use crate::runtime::Runtime;
use crate::state::{Accumulator, State, Weights};

/// What to fit. The default keeps every component of the numeric columns, centred and unscaled.
#[derive(Clone, Debug)]
pub struct Pca {
    /// Nothing for all.
    pub(crate) keep: Option<Keep>,
    pub(crate) center: bool,
    pub(crate) standardize: bool,
    pub(crate) whiten: bool,
    pub(crate) pipeline: RowPipeline,
    pub(crate) normalize_output: bool,
    pub(crate) sample: Option<u64>,
    pub(crate) seed: u64,
    pub(crate) solver: Solver,
    /// Nothing to let the plan choose.
    pub(crate) method: Option<Method>,
    pub(crate) tolerance: f64,
    pub(crate) max_passes: Option<u32>,
    pub(crate) columns: Vec<String>,
    pub(crate) exclude: Vec<String>,
    /// Nothing for the default, or for what the input states say.
    pub(crate) missing: Option<Missing>,
    pub(crate) weights: Option<Weights>,
    pub(crate) confidence: f64,
    pub(crate) cache: Option<PathBuf>,
    pub(crate) runtime: Runtime,
}

impl Default for Pca {
    fn default() -> Self {
        Self {
            keep: None,
            center: true,
            standardize: false,
            whiten: false,
            pipeline: RowPipeline::default(),
            normalize_output: false,
            sample: None,
            seed: 0,
            solver: Solver::Auto,
            method: None,
            tolerance: 1e-6,
            max_passes: None,
            columns: Vec::new(),
            exclude: Vec::new(),
            missing: None,
            weights: None,
            confidence: 0.99,
            cache: None,
            runtime: Runtime::new(),
        }
    }
}

pub(crate) fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

pub(crate) fn check_confidence(confidence: f64) -> Result<()> {
    require((0.5..1.0).contains(&confidence), "--confidence must be at least 0.5 and below 1, such as 0.99")
}

impl Pca {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps this many components.
    pub fn with_components(self, count: usize) -> Self {
        Self { keep: Some(Keep::Count(count)), ..self }
    }

    /// Keeps the fewest components whose share of the variance exceeds `share`; 1 keeps the rank.
    pub fn with_variance(self, share: f64) -> Self {
        Self { keep: Some(Keep::Share(share)), ..self }
    }

    /// Keeps as many components as Minka's estimate finds likeliest.
    pub fn with_mle(self) -> Self {
        Self { keep: Some(Keep::Mle), ..self }
    }

    /// Whether to subtract the mean. Without it, this is the truncated SVD.
    pub fn with_center(self, center: bool) -> Self {
        Self { center, ..self }
    }

    /// Whether to divide each feature by its standard deviation.
    pub fn with_standardize(self, standardize: bool) -> Self {
        Self { standardize, ..self }
    }

    /// Whether to scale the scores to unit variance.
    pub fn with_whiten(self, whiten: bool) -> Self {
        Self { whiten, ..self }
    }

    /// Whether to scale each row to length 1 before anything else.
    pub fn with_normalize(self, normalize: bool) -> Self {
        Self { pipeline: RowPipeline { normalize, ..self.pipeline }, ..self }
    }

    /// Whether to scale each row of scores to length 1 after everything else.
    pub fn with_normalize_output(self, normalize_output: bool) -> Self {
        Self { normalize_output, ..self }
    }

    /// Fits on this many rows, drawn by `seed` from all over the files.
    pub fn with_sample(self, rows: u64, seed: u64) -> Self {
        Self { sample: Some(rows), seed, ..self }
    }

    /// Sets how the components are found.
    pub fn with_solver(self, solver: Solver) -> Self {
        Self { solver, ..self }
    }

    /// Takes this route, in place of the one that the shape, k and the memory suggest.
    pub fn with_method(self, method: Method) -> Self {
        Self { method: Some(method), ..self }
    }

    /// Sets the relative error that [`Method::Krylov`] reaches in each variance. The default is 1e-6.
    pub fn with_tolerance(self, tolerance: f64) -> Self {
        Self { tolerance, ..self }
    }

    /// Reads the rows at most this often. [`Model::relative_error`] then says how far the fit came.
    pub fn with_max_passes(self, passes: u32) -> Self {
        Self { max_passes: Some(passes), ..self }
    }

    /// Uses just these columns, by name or glob.
    pub fn with_columns(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: strings(patterns), ..self }
    }

    /// Leaves these columns out, by name or glob.
    pub fn with_exclude(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { exclude: strings(patterns), ..self }
    }

    /// Sets what a null or a NaN leads to. The model does the same when it transforms.
    pub fn with_missing(self, missing: Missing) -> Self {
        Self { missing: Some(missing), ..self }
    }

    /// Takes these values for missing, in the fit and in the model. A number matches by its value in
    /// every format, and anything else matches as text.
    pub fn with_na(self, markers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let na = Markers::default().and(&strings(markers));
        Self { pipeline: RowPipeline { na, ..self.pipeline }, ..self }
    }

    /// Weights each row by `column`.
    pub fn with_weights(self, column: impl Into<String>, kind: WeightKind) -> Self {
        Self { weights: Some(Weights { column: column.into(), kind }), ..self }
    }

    /// Sets the share of ordinary rows that the model's outlier limits pass. The default is 0.99.
    pub fn with_confidence(self, confidence: f64) -> Self {
        Self { confidence, ..self }
    }

    /// Keeps a state for each file in `folder`, so that a later fit reads only the files that
    /// changed, and a killed one continues from its last checkpoint.
    pub fn with_cache(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache: Some(folder.into()), ..self }
    }

    /// Sets the threads, the memory and the hooks.
    pub fn with_runtime(self, runtime: Runtime) -> Self {
        Self { runtime, ..self }
    }

    /// Fits in one pass or two, unless both sides of the matrix are large. `data` may hold states too.
    pub fn fit(&self, data: &Dataset) -> Result<Model> {
        self.fit_with_report(data).map(|(model, _)| model)
    }

    /// Fits, and also says what the run did.
    pub fn fit_with_report(&self, data: &Dataset) -> Result<(Model, FitReport)> {
        fit::fit(self, data, None)
    }

    /// Fits, and keeps the state of the first pass for adding rows later. There is none after a
    /// [`Method`] other than the covariance, or beyond 2,048 features.
    pub fn fit_keeping_state(&self, data: &Dataset) -> Result<(Model, FitReport, Option<State>)> {
        let mut state = None;
        fit::fit(self, data, Some(&mut state)).map(|(model, report)| (model, report, state))
    }

    /// How [`fit`](Self::fit) would run, without reading the rows.
    pub fn plan(&self, data: &Dataset) -> Result<Plan> {
        fit::plan(self, data)
    }

    /// Reads `data`, or one shard of it, into a state, and merges in any states among its files.
    pub fn accumulate(&self, data: &Dataset, shard: Option<Shard>) -> Result<(State, FitReport)> {
        fit::accumulate(self, data, shard)
    }

    /// An accumulator for rows in memory, with these columns, weights and missing-value policy.
    pub fn accumulator(&self) -> Accumulator {
        Accumulator::new(self)
    }

    /// Adds the rows of `data` to `state`, by its features and preprocessing. After an error it is as it was.
    pub fn add_rows(&self, state: &mut State, data: &Dataset) -> Result<()> {
        fit::add_rows(self, state, data)
    }

    /// Solves a state whose rows can be read again elsewhere, should exact variances call for that.
    pub fn begin_fit(&self, state: State) -> Result<Solution> {
        fit::begin_fit(self, state)
    }

    /// Solves a state. Its rows can't be read again, so [`Model::relative_error`] says how good each
    /// variance is, and one that is too small to resolve is beyond the rank.
    pub fn fit_state(&self, state: State) -> Result<Model> {
        fit::fit_state(self, state)
    }

    pub(crate) fn selection(&self) -> Selection {
        Selection {
            columns: self.columns.clone(),
            exclude: self.exclude.clone(),
            weights: self.weights.as_ref().map(|weights| weights.column.clone()),
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        require(self.keep != Some(Keep::Count(0)), "-k must be at least 1")?;
        if let Some(Keep::Share(share)) = self.keep {
            require(share > 0.0 && share <= 1.0, "--variance must be above 0 and at most 1, such as 0.95")?;
        }
        if let Solver::Gradient(options) = self.solver {
            require(options.step > 0.0 && options.step.is_finite(), "--gradient-step must be above 0")?;
            require(
                options.tolerance > 0.0 && options.tolerance < 1.0,
                "--gradient-tolerance must be between 0 and 1",
            )?;
        }
        require((1e-13..1.0).contains(&self.tolerance), "--tol must be from 1e-13 to below 1, such as 1e-6")?;
        require(self.sample.is_none_or(|rows| rows >= 2), "--sample must be at least 2")?;
        require(self.sample.is_none() || self.cache.is_none(), "--sample can't be used with --cache")?;
        require(
            !self.pipeline.normalize || self.missing != Some(Missing::Mean),
            "a row with gaps has no length, so --normalize can't be used with --missing mean",
        )?;
        require(self.max_passes != Some(0), "--passes must be at least 1")?;
        check_confidence(self.confidence)
    }
}
