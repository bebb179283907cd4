//! The native module of the Python package. Its classes are thin; `python/eigenstream` has the API.

mod data;
mod job;
mod model;
mod state;

use std::ffi::OsString;
use std::sync::Arc;

use eigenstream::{CancelToken, Pca, Runtime};
use pyo3::prelude::*;

use crate::data::Data;
use crate::model::Model;
use crate::state::{Accumulator, SecondPass};

/// The flags of `fit`.
#[pyclass(frozen, module = "eigenstream._native")]
pub(crate) struct Options(pub Arc<eigenstream_cli::Options>);

impl Options {
    /// Runs `work` so that Ctrl-C stops it.
    pub fn run<T: Send + 'static>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(Pca, Runtime) -> eigenstream::Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let token = CancelToken::default();
        let runtime = self.0.runtime.clone().with_cancel_token(token.clone());
        let pca = self.0.pca.clone().with_runtime(runtime.clone());
        job::run(py, &token, move || work(pca, runtime))
    }
}

#[pymethods]
impl Options {
    #[new]
    fn new(flags: Vec<String>) -> PyResult<Self> {
        Ok(Self(eigenstream_cli::Options::parse(&flags).map_err(job::exception)?.into()))
    }

    /// Fails if an option could not be applied to rows in memory.
    fn require_no_files(&self) -> PyResult<()> {
        let complaint = "where, cache and the options for reading apply only to files, and these rows are in memory; filter them before the fit, or pass paths";
        if self.0.needs_files { Err(pyo3::exceptions::PyValueError::new_err(complaint)) } else { Ok(()) }
    }

    /// The folder keys that `where` tests.
    fn tested_keys(&self) -> Vec<String> {
        self.0.open.conditions.iter().map(|condition| condition.key().into()).collect()
    }

    /// The model, the notes, and the sums where more rows can be added to them.
    fn fit(&self, py: Python<'_>, data: &Data) -> PyResult<(Model, Vec<String>, Option<Accumulator>)> {
        let data = data.0.clone();
        let (model, report, state) = self.run(py, move |pca, _| pca.fit_keeping_state(&data))?;
        Ok((Model(model.into()), report.notes, state.map(Accumulator::holding)))
    }
}

/// Runs the command line, and returns its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| eigenstream_cli::run(arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Options>()?;
    module.add_class::<Data>()?;
    module.add_class::<Model>()?;
    module.add_class::<Accumulator>()?;
    module.add_class::<SecondPass>()?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
