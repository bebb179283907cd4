//! The options of an estimator.

use eigenstream::{CancelToken, Logged, Pca, Runtime};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::job;
use crate::job::exception;

/// The options of an estimator, which the library has checked.
#[pyclass(frozen, module = "eigenstream._native")]
pub(crate) struct Options(pub eigenstream::Options);

/// The limit that `OMP_NUM_THREADS` sets for the numerical libraries of this process. joblib sets it in its workers,
/// so that their jobs don't each take all cores. A list is for nested levels, of which the first applies.
fn allowed_threads() -> Option<usize> {
    let limit: usize = std::env::var("OMP_NUM_THREADS").ok()?.split(',').next()?.trim().parse().ok()?;
    let cores = std::thread::available_parallelism().ok()?.get();
    (limit > 0).then_some(limit.min(cores))
}

impl Options {
    /// Runs `work` so that Ctrl-C stops it.
    pub fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(Pca, Runtime) -> eigenstream::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let token = CancelToken::default();
        let mut runtime = self.0.runtime().with_cancel_token(token.clone());
        if let Some(threads) = allowed_threads().filter(|_| self.0.threads.is_none()) {
            runtime = runtime.with_threads(threads);
        }
        let pca = Pca::from(self.0.fit.clone()).with_runtime(runtime.clone());
        job::run(py, &token, move || work(pca, runtime))
    }
}

#[pymethods]
impl Options {
    /// From a JSON object of named values.
    #[new]
    fn new(values: &str) -> PyResult<Self> {
        let values =
            serde_json::from_str(values).map_err(|error| PyValueError::new_err(error.to_string()))?;
        Ok(Self(eigenstream::Options::from_values(&values).map_err(exception)?))
    }

    /// Fails if an option could not be applied to rows in memory.
    fn require_no_files(&self) -> PyResult<()> {
        let complaint = "where, cache and the options for reading apply only to files, and these rows are in memory; filter them before the fit, or pass paths";
        if self.0.needs_files() { Err(PyValueError::new_err(complaint)) } else { Ok(()) }
    }

    /// The axes that were named for an array's rows, and whether rows and features change places.
    fn arrangement(&self) -> (Vec<String>, bool) {
        (self.0.read.row_axes.clone(), self.0.read.transpose)
    }

    /// Whether a step needs the coordinates of an array.
    fn needs_coordinates(&self) -> bool {
        let fit = &self.0.fit;
        fit.column_weights.is_some() || !fit.regress.is_empty() || !fit.where_feature.is_empty()
    }

    /// The columns and folder keys that `where` tests.
    fn tested_keys(&self) -> PyResult<Vec<String>> {
        Ok(self
            .0
            .open_options()
            .map_err(exception)?
            .conditions
            .iter()
            .flat_map(|test| test.keys().to_vec())
            .collect())
    }
}

/// The option `logged` for some first `values` of a matrix whose object records a logarithm to this `base`.
#[pyfunction]
pub(crate) fn logged_by_values(values: Vec<f64>, base: Option<f64>) -> String {
    match Logged::Base(base.unwrap_or(std::f64::consts::E)).unless_counts(&values) {
        Logged::No => "no".into(),
        Logged::Base(base) => base.to_string(),
    }
}
