//! A fitted model.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use eigenstream::{EvaluationOptions, Output, ReportOptions, ScoreType};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict};

use crate::Options;
use crate::data::Data;
use crate::job::exception;

/// Floats that NumPy views without a copy.
#[pyclass(frozen, module = "eigenstream._native")]
pub(crate) struct Floats {
    /// The words keep the floats aligned, and are never touched here once they are lent.
    words: Vec<u64>,
    address: usize,
    len: usize,
    size: usize,
}

#[pymethods]
impl Floats {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let interface = [("typestr", format!("<f{}", self.size))].into_py_dict(py)?;
        interface.set_item("version", 3)?;
        interface.set_item("shape", (self.len.min(8 * self.words.len()) / self.size,))?;
        interface.set_item("data", (self.address, false))?;
        Ok(interface)
    }
}

impl Floats {
    fn new() -> Self {
        Self { words: Vec::new(), address: 8, len: 0, size: 8 }
    }

    /// Appends floats of `size` bytes, of which `expected` are to come in all, if that is known.
    fn extend(&mut self, bytes: &[u8], size: usize, expected: usize) {
        if self.words.is_empty() {
            // Zeroed pages cost nothing until they are written.
            self.words = vec![0; (expected * size).div_ceil(8)];
        }
        let end = self.len + bytes.len();
        self.words.resize(end.div_ceil(8).max(self.words.len()), 0);
        bytemuck::cast_slice_mut(&mut self.words)[self.len..end].copy_from_slice(bytes);
        (self.address, self.len, self.size) = (self.words.as_mut_ptr().expose_provenance(), end, size);
    }

    fn extend_from(&mut self, array: &dyn Array, expected: usize) {
        let (data, size) = (array.to_data(), array.data_type().primitive_width().unwrap_or(8));
        self.extend(&data.buffers()[0][data.offset() * size..][..data.len() * size], size, expected);
    }

    pub fn of(values: &[f64]) -> Self {
        let mut floats = Self::new();
        floats.extend(bytemuck::cast_slice(values), 8, 0);
        floats
    }
}

fn score_type(name: Option<String>) -> PyResult<Option<ScoreType>> {
    let known = [("float16", ScoreType::F16), ("float32", ScoreType::F32), ("float64", ScoreType::F64)];
    let find = |name: String| known.into_iter().find(|(known, _)| *known == name).map(|(_, found)| found);
    name.map(|name| {
        find(name).ok_or_else(|| {
            pyo3::exceptions::PyValueError::new_err("dtype must be float16, float32 or float64")
        })
    })
    .transpose()
}

/// A fitted model.
#[pyclass(frozen, module = "eigenstream._native")]
pub(crate) struct Model(pub Arc<eigenstream::Model>);

#[pymethods]
impl Model {
    #[new]
    fn new(bytes: &[u8]) -> PyResult<Self> {
        Ok(Self(eigenstream::Model::from_bytes(bytes).map_err(exception)?.into()))
    }

    fn __getnewargs__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyBytes>,)> {
        Ok((self.to_bytes(py)?,))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.0.to_bytes().map_err(exception)?))
    }

    fn save(&self, py: Python<'_>, path: PathBuf, options: &Options) -> PyResult<()> {
        let model = self.0.clone();
        options.run(py, move |_, _| model.save(path))
    }

    /// What `show --json` prints, and how the features are found.
    fn describe(&self) -> String {
        let mut description = eigenstream_cli::describe(&self.0);
        description["naming"] = serde_json::json!(self.0.features().naming);
        description.to_string()
    }

    /// The components, the mean and the scale.
    fn tensors(&self) -> (Floats, Floats, Floats) {
        [self.0.components(), self.0.mean(), self.0.scale()].map(Floats::of).into()
    }

    fn aligned(&self, previous: &Self) -> PyResult<(Self, String)> {
        let (model, drift) = self.0.align(&previous.0).map_err(exception)?;
        Ok((Self(model.into()), serde_json::json!(drift).to_string()))
    }

    /// The scores or the features, flat; then with `outliers`, t2 and q.
    fn apply(
        &self,
        py: Python<'_>,
        data: &Data,
        options: &Options,
        inverse: bool,
        outliers: bool,
    ) -> PyResult<(Floats, Floats, Floats)> {
        let (model, data) = (self.0.clone(), data.0.clone());
        options.run(py, move |_, runtime| {
            let (output, rows) = (
                Output::in_memory().with_runtime(runtime).with_outliers(outliers),
                data.rows().unwrap_or(0) as usize,
            );
            let mut floats = [Floats::new(), Floats::new(), Floats::new()];
            let consume = |batch: RecordBatch| {
                let results = batch.column(0).as_fixed_size_list();
                floats[0].extend_from(results.values(), rows * results.value_length() as usize);
                floats
                    .iter_mut()
                    .zip(batch.columns())
                    .skip(1)
                    .for_each(|(floats, column)| floats.extend_from(column, rows));
            };
            if inverse {
                model.inverse_each(&data, &output, consume)
            } else {
                model.transform_each(&data, &output, consume)
            }?;
            Ok(floats.into())
        })
    }

    fn transform_to(
        &self,
        py: Python<'_>,
        data: &Data,
        options: &Options,
        path: PathBuf,
        how: (Option<Vec<String>>, Option<String>, bool),
    ) -> PyResult<String> {
        let (keep, dtype, outliers) = how;
        let (model, data) = (self.0.clone(), data.0.clone());
        let output = keep.into_iter().fold(Output::to(path).with_outliers(outliers), Output::with_keep);
        let output = score_type(dtype)?.into_iter().fold(output, Output::with_score_type);
        options.run(py, move |_, runtime| {
            Ok(serde_json::json!(model.transform(&data, &output.with_runtime(runtime))?).to_string())
        })
    }

    fn evaluate(
        &self,
        py: Python<'_>,
        data: &Data,
        options: &Options,
        how: (Vec<usize>, String, Option<usize>, u64),
    ) -> PyResult<String> {
        let (counts, metric, sample, seed) = how;
        let (model, data) = (self.0.clone(), data.0.clone());
        options.run(py, move |_, runtime| {
            let options = EvaluationOptions { counts, metric: metric.parse()?, sample, seed, runtime };
            Ok(serde_json::json!(model.evaluate(&data, &options)?).to_string())
        })
    }

    fn report(
        &self,
        py: Python<'_>,
        data: Option<&Data>,
        options: &Options,
        path: PathBuf,
        color: Option<String>,
    ) -> PyResult<()> {
        let (model, data) = (self.0.clone(), data.map(|data| data.0.clone()));
        options.run(py, move |_, runtime| {
            model.write_report(
                data.as_deref(),
                &ReportOptions { color, runtime, ..ReportOptions::default() },
                path,
            )
        })
    }

    fn export(
        &self,
        py: Python<'_>,
        options: &Options,
        path: PathBuf,
        format: String,
        dtype: Option<String>,
    ) -> PyResult<()> {
        let (model, score_type) = (self.0.clone(), score_type(dtype)?);
        options.run(py, move |_, _| model.export(format.parse()?, score_type, path))
    }
}
