//! Fitting, and states that grow and merge.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use eigenstream::{Error, State, Stored};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::data::Data;
use crate::floats::Floats;
use crate::job::{exception, lock, spelt};
use crate::model::Model;
use crate::options::Options;

pub(crate) fn no_rows() -> Error {
    Error::TooFewRows { input: None, reason: "there are no rows".into() }
}

/// The sums of some rows, or of none yet.
#[pyclass(frozen, module = "eigenstream._native")]
pub(crate) struct Accumulator(Arc<Mutex<Option<State>>>);

impl Accumulator {
    pub fn holding(state: State) -> Self {
        Self(Mutex::new(Some(state)).into())
    }

    /// Without the GIL, since a push that holds the lock may be waiting for that.
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        act: impl FnOnce(&mut Option<State>) -> eigenstream::Result<T> + Send,
    ) -> PyResult<T> {
        py.detach(|| act(&mut lock(&self.0))).map_err(exception)
    }

    fn copy(&self, py: Python<'_>) -> PyResult<State> {
        self.with(py, |state| state.clone().ok_or_else(no_rows))
    }
}

#[pymethods]
impl Accumulator {
    /// From the bytes of a state; none for no rows.
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        Ok(Self(
            Mutex::new((!bytes.is_empty()).then(|| State::from_bytes(bytes)).transpose().map_err(exception)?)
                .into(),
        ))
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyBytes>,)> {
        Ok((self.to_bytes(py)?,))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.with(py, |state| state.as_ref().map_or(Ok(Vec::new()), State::to_bytes))?))
    }

    /// Reads a model, or else a state.
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf, options: &Options) -> PyResult<(Option<Model>, Option<Self>)> {
        Ok(match options.run(py, move |_, _| Stored::load(path))? {
            Stored::Model(model) => (Some(Model(model.into())), None),
            Stored::State(state) => (None, Some(Self::holding(*state))),
        })
    }

    fn save(&self, py: Python<'_>, path: PathBuf, options: &Options) -> PyResult<()> {
        let state = self.copy(py)?;
        options.run(py, move |_, _| state.save(path))
    }

    /// Adds rows. After an error it is as it was.
    fn push(&self, py: Python<'_>, data: &Data, options: &Options) -> PyResult<()> {
        let state = self.0.clone();
        let data = data.0.clone();
        options.run(py, move |pca, _| match &mut *lock(&state) {
            Some(state) => pca.add_rows(state, &data),
            empty => pca.accumulate(&data, None).map(|(state, _)| *empty = Some(state)),
        })
    }

    fn merge(&self, py: Python<'_>, other: &Self) -> PyResult<()> {
        let theirs = other.with(py, |state| Ok(state.clone()))?;
        self.with(py, |ours| match (ours.as_mut(), theirs) {
            (Some(ours), Some(theirs)) => ours.merge(theirs),
            (Some(_), None) => Ok(()),
            (None, theirs) => {
                *ours = theirs;
                Ok(())
            }
        })
    }

    /// The names of the features, the input features as JSON, and the ignored columns.
    fn describe(&self, py: Python<'_>) -> PyResult<(Vec<String>, String, Vec<String>)> {
        self.with(py, |state| {
            let state = state.as_ref().ok_or_else(no_rows)?;
            Ok((
                state.features().names.clone(),
                serde_json::json!(state.row_pipeline().inputs().unwrap_or(state.features())).to_string(),
                state.ignored_columns().to_vec(),
            ))
        })
    }

    fn rows(&self, py: Python<'_>) -> PyResult<u64> {
        self.with(py, |state| Ok(state.as_ref().map_or(0, State::rows)))
    }

    fn variances(&self, py: Python<'_>) -> PyResult<Floats> {
        self.with(py, |state| Ok(Floats::of(&state.as_ref().ok_or_else(no_rows)?.variances())))
    }

    fn solve(&self, py: Python<'_>, options: &Options) -> PyResult<Model> {
        let state = self.copy(py)?;
        options.run(py, move |pca, _| Ok(Model(pca.fit_state(state)?.into())))
    }
}

/// The model of `data`, the notes of the run, and the sums where more rows can be added to them. If
/// `expects_more`, those are exact at any cost.
#[pyfunction]
pub(crate) fn fit(
    py: Python<'_>,
    data: &Data,
    options: &Options,
    expects_more: bool,
) -> PyResult<(Model, Vec<String>, Option<Accumulator>)> {
    let data = data.0.clone();
    let (model, report, state) = options.run(py, move |pca, _| {
        if expects_more { pca.fit_keeping_state(&data) } else { pca.fit_keeping_cheap_state(&data) }
    })?;
    Ok((Model(model.into()), spelt(report.notes), state.map(Accumulator::holding)))
}
