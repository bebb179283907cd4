//! A fitted model.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, Float64Array, RecordBatch};
use eigenstream::{BatchLimits, EvaluationOptions, ExportOptions, Missing, Output, ReportOptions};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::data::Data;
use crate::data::Purpose;
use crate::floats::Floats;
use crate::job::{exception, output_text, report_text, with_parameters};
use crate::options::Options;
use crate::table::Table;

/// Up to this many multiplications take less time than starting threads for them.
const FEW_PRODUCTS: usize = 4 << 20;

fn parsed<T: std::str::FromStr<Err = eigenstream::Error>>(name: Option<String>) -> PyResult<Option<T>> {
    name.map(|name| name.parse().map_err(exception)).transpose()
}

/// A `column` of float64 statistics, with NaN for a row that has none.
fn with_nan_for_null(column: &ArrayRef) -> Float64Array {
    Float64Array::from_iter_values(
        column.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)),
    )
}

/// How a transform writes, as a dictionary.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Writing {
    keep: Option<Vec<String>>,
    dtype: Option<String>,
    outliers: bool,
    filled: bool,
    stale: Option<String>,
    shard: Option<String>,
    verbatim: bool,
    max_shift: Option<f64>,
    max_missing: Option<f64>,
    max_outliers: Option<f64>,
}

impl Writing {
    pub fn to(self, path: PathBuf) -> PyResult<Output> {
        let Self { max_shift, max_missing, max_outliers, .. } = self;
        let mut output = Output::to(path)
            .with_batch_limits(BatchLimits { max_shift, max_missing, max_outliers })
            .with_outliers(self.outliers)
            .with_filled(self.filled)
            .with_verbatim(self.verbatim);
        if let Some(keep) = self.keep {
            output = output.with_keep(keep);
        }
        if let Some(stale) = parsed(self.stale)? {
            output = output.with_stale(stale);
        }
        if let Some(shard) = parsed(self.shard)? {
            output = output.with_shard(shard);
        }
        if let Some(score_type) = parsed(self.dtype)? {
            output = output.with_score_type(score_type);
        }
        Ok(output)
    }
}

/// A fitted model.
#[pyclass(frozen, module = "eigenstream._native")]
pub(crate) struct Model(pub Arc<eigenstream::Model>);

#[pymethods]
impl Model {
    fn purpose(&self, carried: Vec<String>) -> Purpose {
        Purpose { model: Some(self.0.clone()), carried }
    }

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

    /// What `show --json` prints.
    fn describe(&self) -> String {
        eigenstream_cli::describe(&self.0, with_parameters).to_string()
    }

    /// The names of the input features and how they are found, as JSON.
    fn inputs(&self) -> String {
        serde_json::json!(self.0.input_features()).to_string()
    }

    /// The components, the mean and the scale.
    fn tensors(&self) -> (Floats, Floats, Floats) {
        [self.0.components(), self.0.mean(), self.0.scale()].map(Floats::of::<f64>).into()
    }

    /// The model with fewer components, other outlier limits, another policy for gaps, or more markers.
    fn changed(
        &self,
        count: Option<usize>,
        confidence: Option<f64>,
        missing: Option<String>,
        na: Vec<String>,
    ) -> PyResult<Self> {
        let unknown = |_| {
            pyo3::exceptions::PyValueError::new_err(
                "missing must be 'error', 'drop', 'mean', 'pairwise' or 'em'",
            )
        };
        let missing: Option<Missing> =
            missing.map(|name| serde_json::from_value(name.into())).transpose().map_err(unknown)?;
        let model = self.0.with_na(&[self.0.na(), &na].concat());
        let model = model.truncated(count.unwrap_or(model.n_components())).map_err(exception)?;
        let model = model.with_missing(missing.unwrap_or(model.missing())).map_err(exception)?;
        let confidence = confidence.unwrap_or(model.control_limits().confidence);
        Ok(Self(model.with_confidence(confidence).map_err(exception)?.into()))
    }

    fn truncated(&self, count: usize) -> PyResult<Self> {
        Ok(Self(self.0.truncated(count).map_err(exception)?.into()))
    }

    fn unrotated(&self) -> Self {
        Self(self.0.unrotated().clone().into())
    }

    fn aligned(&self, previous: &Self) -> PyResult<(Self, String)> {
        let (model, drift) = self.0.align(&previous.0).map_err(exception)?;
        Ok((Self(model.into()), serde_json::json!(drift).to_string()))
    }

    /// The `results`, flat, which are "scores", "outliers", "filled" or "inverse"; then for outliers, t2 and q; the number of dropped rows; and a warning if
    /// the input lacks features.
    #[pyo3(signature = (data, options, *, results = "scores", is_partition = false))]
    fn apply(
        &self,
        py: Python<'_>,
        data: &Data,
        options: &Options,
        results: &str,
        is_partition: bool,
    ) -> PyResult<(Floats, Floats, Floats, u64, Option<String>)> {
        let model = self.0.clone();
        let data = data.0.clone();
        let [outliers, filled, inverse] = ["outliers", "filled", "inverse"].map(|name| results == name);
        options.run(py, move |_, runtime| {
            let output = Output::in_memory()
                .with_filled(filled)
                .with_runtime(runtime)
                .with_outliers(outliers)
                .with_partition(is_partition);
            let rows = data.rows().unwrap_or(0) as usize;
            let mut floats = [Floats::new(), Floats::new(), Floats::new()];
            let consume = |batch: RecordBatch| {
                let results = batch.column(0).as_fixed_size_list();
                floats[0].extend_from(results.values(), rows * results.value_length() as usize);
                for (floats, column) in floats.iter_mut().zip(batch.columns()).skip(1) {
                    floats.extend_from(&with_nan_for_null(column), rows);
                }
            };
            let report = if inverse {
                model.inverse_each(&data, &output, consume)
            } else {
                model.transform_each(&data, &output, consume)
            }?;
            let [results, t2, q] = floats;
            let lacking = report.overlap.filter(|overlap| overlap.matched < overlap.features);
            Ok((results, t2, q, report.rows_dropped, lacking.map(|overlap| overlap.to_string())))
        })
    }

    /// The scores, flat, and each scored row's value in a numeric `column`.
    fn apply_with(
        &self,
        py: Python<'_>,
        data: &Data,
        options: &Options,
        column: String,
    ) -> PyResult<(Floats, Floats)> {
        let model = self.0.clone();
        let data = data.0.clone();
        options.run(py, move |_, runtime| {
            let mut scores = Floats::new();
            let mut values = Floats::new();
            model.transform_each(
                &data,
                &Output::in_memory().with_keep([column]).with_runtime(runtime),
                |batch| {
                    values.extend_from(batch.column(0), 0);
                    scores.extend_from(batch.column(1).as_fixed_size_list().values(), 0);
                },
            )?;
            Ok((scores, values))
        })
    }

    fn unshrunk(&self) -> PyResult<Self> {
        Ok(Self(self.0.unshrunk().map_err(exception)?.into()))
    }

    /// The scores as a `dtype`, in one list column, or without a type the outlier scores alone.
    fn apply_as_table(
        &self,
        py: Python<'_>,
        data: &Data,
        options: &Options,
        dtype: Option<String>,
    ) -> PyResult<Table> {
        let model = self.0.clone();
        let data = data.0.clone();
        let score_type = parsed(dtype)?;
        options.run(py, move |_, runtime| {
            let output = Output::in_memory().with_runtime(runtime);
            let output = match score_type {
                Some(score_type) => output.with_score_type(score_type),
                None => output.with_outliers(true),
            };
            let mut batches = Vec::new();
            model.transform_each(&data, &output, |mut batch| {
                if score_type.is_none() {
                    batch.remove_column(0);
                }
                batches.push(batch);
            })?;
            Ok(Table(batches.into()))
        })
    }

    /// Each feature's mean and deviation, one feature after another.
    fn feature_statistics(&self) -> Floats {
        Floats::of(&Vec::from_iter(self.0.feature_statistics().flat_map(|(_, statistics)| statistics)))
    }

    /// The scores of a few float32 or float64 `rows` of the features in their order, found on this thread, since starting
    /// a job would take far longer. Anything unusual gives nothing, and is left for `apply` to explain.
    fn apply_to_few(&self, py: Python<'_>, rows: &Bound<'_, PyAny>) -> Option<Floats> {
        let rows = PyUntypedBuffer::get(rows).ok()?;
        let (model, &[count, width]) = (&self.0, rows.shape()) else { return None };
        if width != model.input_features().width()
            || !(1..=FEW_PRODUCTS).contains(&(count * model.components().len()))
        {
            return None;
        }
        if let Ok(rows) = rows.as_typed::<f32>() {
            let scores = model.transform_rows_f32(&rows.to_vec(py).ok()?).ok()?;
            return scores.iter().all(|score| score.is_finite()).then(|| Floats::of(&scores));
        }
        let scores = model.transform_rows(&rows.as_typed::<f64>().ok()?.to_vec(py).ok()?).ok()?;
        scores.iter().all(|score| score.is_finite()).then(|| Floats::of(&scores))
    }

    /// The same for the features that a few rows of float64 `scores` stand for.
    fn invert_few(&self, py: Python<'_>, scores: &Bound<'_, PyAny>) -> Option<Floats> {
        let scores = PyUntypedBuffer::get(scores).ok()?;
        let (model, &[count, width]) = (&self.0, scores.shape()) else { return None };
        if width != model.n_components() || !(1..=FEW_PRODUCTS).contains(&(count * model.components().len()))
        {
            return None;
        }
        let rows = model.inverse_rows(&scores.as_typed::<f64>().ok()?.to_vec(py).ok()?).ok()?;
        rows.iter().all(|value| value.is_finite()).then(|| Floats::of(&rows))
    }

    /// Whether the smallest variances needed rows that were not to be had.
    fn is_rough(&self) -> bool {
        self.0.is_rough()
    }

    fn transform_to(
        &self,
        py: Python<'_>,
        data: &Data,
        options: &Options,
        path: PathBuf,
        how: Writing,
    ) -> PyResult<String> {
        let model = self.0.clone();
        let data = data.0.clone();
        let output = how.to(path)?;
        options.run(py, move |_, runtime| {
            Ok(output_text(&model.transform(&data, &output.with_runtime(runtime))?))
        })
    }

    fn evaluate(
        &self,
        py: Python<'_>,
        data: &Data,
        options: &Options,
        how: (Vec<usize>, Vec<String>, String, Option<usize>, u64),
    ) -> PyResult<String> {
        let (counts, types, metric, sample, seed) = how;
        let model = self.0.clone();
        let data = data.0.clone();
        options.run(py, move |_, runtime| {
            let score_types = types.iter().map(|name| name.parse()).collect::<Result<_, _>>()?;
            let options =
                EvaluationOptions { counts, score_types, metric: metric.parse()?, sample, seed, runtime };
            Ok(report_text(serde_json::json!(model.evaluate(&data, &options)?)))
        })
    }

    fn report(
        &self,
        py: Python<'_>,
        data: Option<&Data>,
        options: &Options,
        path: PathBuf,
        color: Option<String>,
        ids: Option<Vec<String>>,
    ) -> PyResult<()> {
        let model = self.0.clone();
        let data = data.map(|data| data.0.clone());
        options.run(py, move |_, runtime| {
            model.write_report_with_ids(
                data.as_deref(),
                &ReportOptions { color, runtime, ..ReportOptions::default() },
                ids.as_deref(),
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
        verbatim: bool,
    ) -> PyResult<()> {
        let model = self.0.clone();
        let score_type = parsed(dtype)?;
        options.run(py, move |_, _| {
            model.export_with(format.parse()?, ExportOptions { score_type, verbatim }, path)
        })
    }
}
