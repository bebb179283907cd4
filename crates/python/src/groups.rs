//! A model for each group.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use eigenstream::Output;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::data::Data;
use crate::floats::Floats;
use crate::job::{exception, output_text, spelt};
use crate::model::{Model, Writing};
use crate::options::Options;

/// The models of a fit by groups.
#[pyclass(frozen, module = "eigenstream._native")]
pub(crate) struct Groups(Arc<eigenstream::Groups>);

#[pymethods]
impl Groups {
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        Ok(Self(eigenstream::Groups::from_bytes(bytes).map_err(exception)?.into()))
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyBytes>,)> {
        Ok((PyBytes::new(py, &self.0.to_bytes().map_err(exception)?),))
    }

    /// The models of `data`, and the notes of the run.
    #[staticmethod]
    fn fit(py: Python<'_>, data: &Data, options: &Options) -> PyResult<(Self, Vec<String>)> {
        let data = data.0.clone();
        options.run(py, move |pca, _| {
            pca.fit_groups(&data).map(|(groups, report)| (Self(groups.into()), spelt(report.notes)))
        })
    }

    #[staticmethod]
    fn load(py: Python<'_>, folder: PathBuf, options: &Options) -> PyResult<Self> {
        options.run(py, move |_, _| Ok(Self(eigenstream::Groups::load(folder)?.into())))
    }

    fn save(&self, py: Python<'_>, folder: PathBuf, options: &Options) -> PyResult<()> {
        let groups = self.0.clone();
        options.run(py, move |_, _| groups.save(folder))
    }

    fn group_by(&self) -> Vec<String> {
        self.0.group_by().into()
    }

    fn models(&self) -> Vec<(Vec<Option<String>>, Model)> {
        self.0.iter().map(|(key, model)| (key.0.clone(), Model(model.clone().into()))).collect()
    }

    /// The aligned models, and as JSON each key with its drift.
    fn aligned(&self, previous: &Self) -> PyResult<(Self, String)> {
        let mut groups = (*self.0).clone();
        let drifts = groups.align(&previous.0).map_err(exception)?;
        Ok((Self(groups.into()), serde_json::json!(Vec::from_iter(drifts)).to_string()))
    }

    /// The scores, flat, and the report as JSON.
    fn apply(
        &self,
        py: Python<'_>,
        data: &Data,
        options: &Options,
        skip_new_groups: bool,
    ) -> PyResult<(Floats, String)> {
        let groups = self.0.clone();
        let data = data.0.clone();
        options.run(py, move |_, runtime| {
            let output = Output::in_memory().with_runtime(runtime).with_skip_new_groups(skip_new_groups);
            let mut scores = Floats::new();
            let consume =
                |batch: RecordBatch| scores.extend_from(batch.column(0).as_fixed_size_list().values(), 0);
            let report = groups.transform_each(&data, &output, consume)?;
            Ok((scores, serde_json::json!(report).to_string()))
        })
    }

    fn transform_to(
        &self,
        py: Python<'_>,
        data: &Data,
        options: &Options,
        path: PathBuf,
        how: Writing,
        skip_new_groups: bool,
    ) -> PyResult<String> {
        let groups = self.0.clone();
        let data = data.0.clone();
        let output = how.to(path)?.with_skip_new_groups(skip_new_groups);
        options.run(py, move |_, runtime| {
            Ok(output_text(&groups.transform(&data, &output.with_runtime(runtime))?))
        })
    }
}
