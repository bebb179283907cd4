//! The builder of a fit.

use std::path::PathBuf;

use eigenstream_moments::{Missing, Scale, WeightKind};
use eigenstream_reader::Logged;
use eigenstream_solver::Solver;

use super::fit::FitOptions;
use super::names::VariableBy;
use super::names::{Count, Method, Rotate, RowTotal};
use crate::preprocess::FeatureList;
use crate::runtime::{NOMINAL_THREADS, Runtime};

/// What to fit. The default keeps every component of the numeric columns, centred and unscaled.
#[derive(Clone, Debug, Default)]
pub struct Pca {
    pub(crate) options: FitOptions,
    pub(crate) runtime: Runtime,
}

impl From<FitOptions> for Pca {
    fn from(options: FitOptions) -> Self {
        // The table of weights may have changed since these options were last used.
        Self {
            options: FitOptions { loaded_weights: Default::default(), ..options },
            runtime: Runtime::new(),
        }
    }
}

pub(crate) fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    items.into_iter().map(Into::into).collect()
}

impl Pca {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The same fit, for a choice that must not depend on the threads.
    pub(crate) fn with_nominal_threads(&self) -> Self {
        self.clone().with_runtime(self.runtime.clone().with_threads(NOMINAL_THREADS))
    }

    fn with(mut self, change: impl FnOnce(&mut FitOptions)) -> Self {
        change(&mut self.options);
        self
    }

    /// Keeps this many components.
    pub fn with_components(self, count: usize) -> Self {
        self.with(|options| (options.components, options.variance) = (Some(Count::Exactly(count)), None))
    }

    /// Keeps the fewest components whose share of the variance exceeds `share`; 1 keeps the rank.
    pub fn with_variance(self, share: f64) -> Self {
        self.with(|options| (options.components, options.variance) = (None, Some(share)))
    }

    /// Keeps as many components as Minka's estimate finds likeliest.
    pub fn with_mle(self) -> Self {
        self.with(|options| (options.components, options.variance) = (Some(Count::Mle), None))
    }

    /// Keeps the components that stand above the noise. Where none does, it keeps the first, and the report has a note.
    pub fn with_auto_components(self) -> Self {
        self.with(|options| (options.components, options.variance) = (Some(Count::Auto), None))
    }

    /// Whether to fit just the rows that belong together, while up to a quarter don't. That takes one more pass.
    pub fn with_robust(self, robust: bool) -> Self {
        self.with(|options| options.robust = robust)
    }

    /// Whether to subtract the mean. Without it, this is the truncated SVD.
    pub fn with_center(self, center: bool) -> Self {
        self.with(|options| options.no_center = !center)
    }

    /// Whether to divide each feature by its standard deviation.
    pub fn with_standardize(self, standardize: bool) -> Self {
        self.with(|options| options.standardize = standardize)
    }

    /// Sets what each feature is divided by.
    pub fn with_scale(self, scale: Scale) -> Self {
        self.with(|options| options.scale = Some(scale))
    }

    /// Multiplies each feature's variance by its weight in a table of names and weights. `coslat` stands for the cosine of
    /// its latitude.
    pub fn with_column_weights(self, table: impl Into<PathBuf>) -> Self {
        self.with(|options| {
            (options.column_weights, options.loaded_weights) = (Some(table.into()), Default::default())
        })
    }

    /// Turns the kept components. The `seed` is that of any sample too.
    pub fn with_rotate(self, rotate: Rotate, seed: u64) -> Self {
        self.with(|options| (options.rotate, options.seed) = (Some(rotate), seed))
    }

    /// Whether to scale the scores to unit variance.
    pub fn with_whiten(self, whiten: bool) -> Self {
        self.with(|options| options.whiten = whiten)
    }

    /// Whether to scale each row to length 1 before anything else.
    pub fn with_normalize(self, normalize: bool) -> Self {
        self.with(|options| options.normalize = normalize)
    }

    /// Scales each row so that its features sum to `total`. A row of zeros stays so.
    pub fn with_row_total(self, total: impl Into<RowTotal>) -> Self {
        self.with(|options| options.row_total = Some(total.into()))
    }

    /// Whether to take the logarithm of one plus each value, after any scaling of the row.
    pub fn with_log1p(self, log1p: bool) -> Self {
        self.with(|options| options.log1p = log1p)
    }

    /// Says whether the values are logarithms already, whatever their files record. [`with_top_variable`](Self::with_top_variable)
    /// then chooses by the values behind them, and a second logarithm is refused.
    pub fn with_logged(self, logged: Logged) -> Self {
        self.with(|options| options.logged = Some(logged))
    }

    /// Keeps just the `count` most variable features, as scanpy's default rule finds them. That takes one more pass.
    pub fn with_top_variable(self, count: usize) -> Self {
        self.with(|options| options.top_variable = Some(count))
    }

    /// Keeps just the features of a `list`. Unlike [`with_columns`](Self::with_columns), it leaves the others in a row's size.
    pub fn with_features(self, list: FeatureList) -> Self {
        self.with(|options| options.features = Some(list))
    }

    /// Does the same for the features for which this boolean `column` of an AnnData file's `var` is true.
    pub fn with_mask_var(self, column: impl Into<String>) -> Self {
        self.with(|options| options.mask_var = Some(column.into()))
    }

    /// Leaves the features of a `list` out, as [`with_exclude`](Self::with_exclude) does. The input need not have them all.
    pub fn with_exclude_features(self, list: FeatureList) -> Self {
        self.with(|options| options.exclude_features = Some(list))
    }

    /// Leaves out the features that fail any of these tests, such as `lat>=20` or `nonzero>=3`.
    pub fn with_where_feature(self, tests: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|options| options.where_feature = strings(tests))
    }

    /// Sets the rule of [`with_top_variable`](Self::with_top_variable).
    pub fn with_variable_by(self, rule: VariableBy) -> Self {
        self.with(|options| options.variable_by = Some(rule))
    }

    /// Finds the most variable features within each batch of this column or row fact, and keeps those that most agree on.
    pub fn with_variable_within(self, column: impl Into<String>) -> Self {
        self.with(|options| options.variable_within = Some(column.into()))
    }

    /// Prunes variants for linkage, so that no two kept ones nearby have a squared correlation above this `limit`.
    pub fn with_prune(self, limit: f64) -> Self {
        self.with(|options| options.prune = Some(limit))
    }

    /// Compares only the variants that are under so many `places` apart. The default is 1,000.
    pub fn with_prune_window(self, places: usize) -> Self {
        self.with(|options| options.prune_window = Some(places))
    }

    /// Takes off each feature its least-squares fit on a constant and these columns or row facts. Text and categories get a
    /// mean for each level.
    pub fn with_regress(self, covariates: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|options| options.regress = strings(covariates))
    }

    /// Holds the scaled values to `-limit..=limit`, and centres them again. That takes one more pass.
    pub fn with_clip(self, limit: f64) -> Self {
        self.with(|options| options.clip = Some(limit))
    }

    /// Whether to scale each row of scores to length 1 after everything else.
    pub fn with_normalize_output(self, normalize_output: bool) -> Self {
        self.with(|options| options.normalize_output = normalize_output)
    }

    /// Fits on this many rows, drawn by `seed` from all over the files.
    pub fn with_sample(self, rows: u64, seed: u64) -> Self {
        self.with(|options| (options.sample, options.seed) = (Some(rows), seed))
    }

    /// Sets how the components are found.
    pub fn with_solver(self, solver: Solver) -> Self {
        self.with(|options| options.solver = Some(solver))
    }

    /// Takes this route, in place of the one that the shape, k and the memory suggest.
    pub fn with_method(self, method: Method) -> Self {
        self.with(|options| options.method = Some(method))
    }

    /// Sets the relative error that [`Method::Krylov`] reaches in each variance. The default is 1e-9, or 1e-6
    /// where float32 holds all values.
    pub fn with_tolerance(self, tolerance: f64) -> Self {
        self.with(|options| options.tol = Some(tolerance))
    }

    /// Reads the rows at most this often. [`Model::relative_error`](crate::Model::relative_error) then says how far the fit came.
    pub fn with_max_passes(self, passes: u32) -> Self {
        self.with(|options| options.passes = Some(passes))
    }

    /// Uses just these columns, by name or glob.
    pub fn with_columns(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|options| options.columns = strings(patterns))
    }

    /// Uses just the features of the model in this file. One that an input lacks is missing in its rows.
    pub fn with_columns_from(self, model: impl Into<PathBuf>) -> Self {
        self.with(|options| options.columns_from = Some(model.into()))
    }

    /// Sets the outlier limits from a sample of the fitted rows, which are read again for that. Otherwise the
    /// limits are those of Gaussian rows.
    pub fn with_calibrate(self, calibrate: bool) -> Self {
        self.with(|options| options.calibrate = calibrate)
    }

    /// Leaves these columns out, by name or glob.
    pub fn with_exclude(self, patterns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|options| options.exclude = strings(patterns))
    }

    /// Names the columns or folder keys by which [`fit_groups`](Self::fit_groups) tells its groups apart.
    pub fn with_group_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|options| options.group_by = strings(columns))
    }

    /// Whether a group with too few rows for its model is left out, with a note. Otherwise it is an error.
    pub fn with_skip_small_groups(self, skip: bool) -> Self {
        self.with(|options| options.skip_small_groups = skip)
    }

    /// Sets what a null or a NaN leads to. The model does the same when it transforms.
    pub fn with_missing(self, missing: Missing) -> Self {
        self.with(|options| options.missing = Some(missing))
    }

    /// Takes these values for missing, in the fit and in the model. A number matches by its value in
    /// every format, and anything else matches as text.
    pub fn with_na(self, markers: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.with(|options| options.na = strings(markers))
    }

    /// Weights each row by `column`.
    pub fn with_weights(self, column: impl Into<String>, kind: WeightKind) -> Self {
        self.with(|options| match kind {
            WeightKind::Importance => (options.weights, options.counts) = (Some(column.into()), None),
            WeightKind::Counts => (options.weights, options.counts) = (None, Some(column.into())),
        })
    }

    /// Sets the share of ordinary rows that the model's outlier limits pass. The default is 0.99.
    pub fn with_confidence(self, confidence: f64) -> Self {
        self.with(|options| options.confidence = Some(confidence))
    }

    /// Keeps a state for each file in `folder`, so that a later fit reads only the files that
    /// changed, and a killed one continues from its last checkpoint.
    pub fn with_cache(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|options| options.cache = Some(folder.into()))
    }

    /// Sets the threads, the memory and the hooks.
    pub fn with_runtime(self, runtime: Runtime) -> Self {
        Self { runtime, ..self }
    }
}
