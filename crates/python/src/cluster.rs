//! A fit on a cluster. Requests and answers travel as bytes, and the answer of no rows has none.

use std::sync::{Arc, Mutex};

use eigenstream::{DistributedFit, Partial, Turn};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::data::Data;
use crate::job::exception;
use crate::job::lock;
use crate::model::Model;
use crate::options::Options;
use crate::state::Accumulator;
use crate::state::no_rows;

fn decode(answer: &[u8]) -> eigenstream::Result<Option<Partial>> {
    (!answer.is_empty()).then(|| Partial::from_bytes(answer)).transpose()
}

/// The answer to one request, for the rows so far.
#[pyclass(frozen, module = "eigenstream._native")]
#[derive(Default)]
pub(crate) struct Answer(Arc<Mutex<Option<Partial>>>);

#[pymethods]
impl Answer {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Adds what `request` gives for the rows of `data`.
    fn add(&self, py: Python<'_>, request: Vec<u8>, data: &Data, options: &Options) -> PyResult<()> {
        let so_far = self.0.clone();
        let data = data.0.clone();
        options.run(py, move |pca, _| pca.answer(&request, &data, &mut lock(&so_far)))
    }

    /// Adds the answer for the rows that follow.
    fn merge(&self, later: &[u8]) -> PyResult<()> {
        match (&mut *lock(&self.0), decode(later).map_err(exception)?) {
            (Some(ours), Some(theirs)) => ours.merge(theirs).map_err(exception)?,
            (ours, theirs) => *ours = ours.take().or(theirs),
        }
        Ok(())
    }

    fn to_bytes(&self) -> Vec<u8> {
        lock(&self.0).as_ref().map(Partial::to_bytes).unwrap_or_default()
    }

    /// The sums in an `answer`, if it has any.
    #[staticmethod]
    fn sums(answer: &[u8]) -> PyResult<Option<Accumulator>> {
        let partial = decode(answer).and_then(|answer| answer.ok_or_else(no_rows)).map_err(exception)?;
        Ok(partial.into_state().ok().map(Accumulator::holding))
    }

    /// The rows of `data`, cut into the ranges of columns that `request` asks for.
    #[staticmethod]
    fn split(py: Python<'_>, request: Vec<u8>, data: &Data, options: &Options) -> PyResult<Vec<Vec<u8>>> {
        let data = data.0.clone();
        options.run(py, move |pca, _| pca.split(&request, &data))
    }

    /// The answer for one range of columns, from its `pieces`.
    #[staticmethod]
    fn of_columns(
        py: Python<'_>,
        request: Vec<u8>,
        pieces: Vec<PyBackedBytes>,
        options: &Options,
    ) -> PyResult<Vec<u8>> {
        options.run(py, move |pca, _| {
            Ok(pca.answer_columns(&request, &pieces)?.as_ref().map(Partial::to_bytes).unwrap_or_default())
        })
    }
}

/// The side of the fit that solves.
#[pyclass(frozen, module = "eigenstream._native")]
#[derive(Default)]
pub(crate) struct ClusterFit(Arc<Mutex<Option<DistributedFit>>>);

#[pymethods]
impl ClusterFit {
    #[new]
    fn new() -> Self {
        Self::default()
    }

    /// Takes the answer to the last request, or nothing at the start. Returns the kind of the next request, its bytes and
    /// its number of pieces, or else the model.
    fn next(
        &self,
        py: Python<'_>,
        answer: Option<Vec<u8>>,
        options: &Options,
    ) -> PyResult<(&'static str, Vec<u8>, usize, Option<Model>)> {
        let fit = self.0.clone();
        options.run(py, move |pca, runtime| {
            let answer = answer.map(|bytes| decode(&bytes)?.ok_or_else(no_rows)).transpose()?;
            let mut fit = lock(&fit);
            let fit = fit.get_or_insert_with(|| pca.distributed_fit());
            fit.set_runtime(runtime);
            Ok(match fit.next(answer)? {
                Turn::Read(request) => ("rows", request, 0, None),
                Turn::Split(request, pieces) => ("split", request, pieces, None),
                Turn::ReadColumns(request) => ("columns", request, 0, None),
                Turn::Done(model) => ("done", Vec::new(), 0, Some(Model(model.into()))),
            })
        })
    }
}
