//! Python's data as data sets, without a copy.

use std::path::PathBuf;
use std::sync::Arc;

use arrow_array::ffi_stream::RecordBatchStreamReader;
use arrow_array::{ArrayRef, Float64Array, Int64Array, StringArray, TimestampMicrosecondArray};
use arrow_schema::ArrowError;
use eigenstream::Annotated;
use eigenstream::arrow_array::RecordBatch;
use eigenstream::{ArrayOptions, BatchReader, Dataset, InMemory, SharedArray, SlicedArray, TableColumn};
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::job::exception;

use crate::options::Options;

/// Keeps an array alive and in place.
struct Exported(PyBuffer<u8>);

impl AsRef<[u8]> for Exported {
    fn as_ref(&self) -> &[u8] {
        if self.0.len_bytes() == 0 {
            return &[];
        }
        // SAFETY: the buffer was checked to be contiguous, and its owner keeps it while it is exported.
        // Another thread that writes to it meanwhile spoils numbers; indices are copied, then checked.
        unsafe { std::slice::from_raw_parts(self.0.buf_ptr().cast(), self.0.len_bytes()) }
    }
}

/// An array's bytes, and the name of its type, such as `f32`.
type Typed = (PyBuffer<u8>, String);

fn share((buffer, number_type): Typed) -> PyResult<SharedArray> {
    if !buffer.is_c_contiguous() {
        return Err(PyValueError::new_err("the array is not contiguous"));
    }
    Ok(SharedArray::new(Exported(buffer), number_type.parse().map_err(PyValueError::new_err)?))
}

fn batches_of(source: &Bound<'_, PyAny>) -> PyResult<BatchReader> {
    let capsule = source.call_method0("__arrow_c_stream__")?.cast_into::<PyCapsule>()?;
    let stream = capsule.pointer_checked(Some(c"arrow_array_stream"))?;
    // SAFETY: a capsule of that name holds a stream, which this moves out, leaving a released one.
    let reader = unsafe { RecordBatchStreamReader::from_raw(stream.as_ptr().cast()) };
    Ok(Box::new(reader.map_err(|error| PyValueError::new_err(format!("the data is not a table: {error}")))?))
}

/// The values of a coordinate.
#[derive(FromPyObject)]
enum Labels {
    Whole(Vec<i64>),
    Floats(Vec<f64>),
    Text(Vec<Option<String>>),
}

impl Labels {
    /// Times come as whole numbers with NumPy's name of their type for `units`.
    fn into_array(self, units: &str) -> ArrayRef {
        match self {
            Self::Whole(times) if units == "datetime64[us]" => {
                Arc::new(TimestampMicrosecondArray::from_iter(
                    times.into_iter().map(|time| (time != i64::MIN).then_some(time)),
                ))
            }
            Self::Whole(numbers) => Arc::new(Int64Array::from(numbers)),
            Self::Floats(numbers) => Arc::new(Float64Array::from(numbers)),
            Self::Text(texts) => Arc::new(StringArray::from(texts)),
        }
    }
}

/// Each column's name, values and units.
type LabelledColumns = Vec<(String, Labels, String)>;

fn batch_of(columns: LabelledColumns) -> PyResult<Option<RecordBatch>> {
    let batch = (!columns.is_empty()).then(|| {
        RecordBatch::try_from_iter(
            columns.into_iter().map(|(name, labels, units)| (name, labels.into_array(&units))),
        )
    });
    batch.transpose().map_err(|error| PyValueError::new_err(error.to_string()))
}

/// What files are opened for, which decides the variants that genotypes keep. Without a model, it is a fit.
#[pyclass(frozen, module = "eigenstream._native")]
#[derive(Default)]
pub(crate) struct Purpose {
    pub model: Option<Arc<eigenstream::Model>>,
    /// The other columns that the model's job uses.
    pub carried: Vec<String>,
}

#[pymethods]
impl Purpose {
    #[staticmethod]
    fn of_fit() -> Self {
        Self::default()
    }
}

/// The rows of a fit or a transform.
#[pyclass(module = "eigenstream._native")]
pub(crate) struct Data(pub Arc<Dataset>);

fn in_memory(rows: InMemory, names: Option<Vec<String>>) -> PyResult<Data> {
    Ok(Data(Dataset::in_memory(rows, names).map_err(exception)?.into()))
}

#[pymethods]
impl Data {
    fn column_names(&self) -> Vec<&str> {
        self.0.column_names().collect()
    }

    /// Adds columns to its rows and to its features. It keeps the rows of any `mask` that pass the tests of the `options`.
    fn annotate(
        &mut self,
        of_rows: LabelledColumns,
        of_features: LabelledColumns,
        mask: Option<Vec<bool>>,
        options: &Options,
    ) -> PyResult<()> {
        let open = options.0.open_options().map_err(exception)?;
        let annotated = Annotated {
            of_rows: batch_of(of_rows)?,
            of_features: batch_of(of_features)?,
            mask: mask.map(Into::into),
            conditions: open.conditions,
            markers: open.text.missing_values,
        };
        let data = Arc::get_mut(&mut self.0).ok_or_else(|| PyValueError::new_err("the data is in use"))?;
        data.annotate(&annotated).map_err(exception)
    }

    fn row_axes(&self) -> Vec<usize> {
        self.0.row_axes().unwrap_or(&[0]).into()
    }

    #[staticmethod]
    #[pyo3(signature = (paths, options, columns = None, purpose = None))]
    fn files(
        py: Python<'_>,
        paths: Vec<PathBuf>,
        options: &Options,
        columns: Option<Vec<(String, i64)>>,
        purpose: Option<&Purpose>,
    ) -> PyResult<Self> {
        let mut open = options.0.open_options().map_err(exception)?;
        open.table_columns = columns
            .map(|columns| columns.into_iter().map(|(name, id)| TableColumn::new(name, Some(id))).collect());
        let purpose = purpose.map(|purpose| (purpose.model.clone(), purpose.carried.clone()));
        options.run(py, move |pca, runtime| {
            let data = match purpose {
                Some((Some(model), carried)) => model.open(paths, &open, &carried, &runtime),
                Some((None, _)) => pca.open(paths, &open),
                None => Dataset::open_all(paths, &open, &runtime),
            };
            Ok(Self(data?.into()))
        })
    }

    #[staticmethod]
    fn matrix(values: Typed, width: usize, by_columns: bool, names: Option<Vec<String>>) -> PyResult<Self> {
        in_memory(InMemory::Matrix { values: share(values)?, width, by_columns }, names)
    }

    #[staticmethod]
    fn csr(
        starts: Typed,
        indices: Typed,
        values: Typed,
        width: usize,
        names: Option<Vec<String>>,
    ) -> PyResult<Self> {
        in_memory(InMemory::Csr { arrays: [share(starts)?, share(indices)?, share(values)?], width }, names)
    }

    /// `layout` is the shape, that of a chunk, the type, the names of the axes and the units of the values. `read_chunk` takes a chunk's number.
    #[staticmethod]
    fn sliced(
        layout: (Vec<u64>, Vec<u64>, String, Vec<String>, Option<String>),
        read_chunk: Py<PyAny>,
        coordinates: Vec<(String, Vec<String>, Labels, String)>,
        options: &Options,
        names: Option<Vec<String>>,
    ) -> PyResult<Self> {
        let (shape, chunk_shape, number_type, axes, units) = layout;
        let given = options.0.open_options().map_err(exception)?.array;
        let read_chunk = move |number: u64| {
            let read =
                |py: Python<'_>| PyBuffer::<u8>::get(read_chunk.call1(py, (number,))?.bind(py))?.to_vec(py);
            Python::attach(read)
                .map_err(|error| std::io::Error::other(format!("a slice could not be read: {error}")))
        };
        let array = SlicedArray {
            shape,
            chunk_shape,
            number_type: number_type.parse().map_err(PyValueError::new_err)?,
            read_chunk: Box::new(read_chunk),
            axes,
            coordinates: coordinates
                .into_iter()
                .map(|(name, axes, labels, units)| (name, axes, labels.into_array(&units), units))
                .collect(),
            options: ArrayOptions { units: given.units.clone().or(units), ..given },
        };
        in_memory(InMemory::Sliced(array.into()), names)
    }

    #[staticmethod]
    fn arrow(source: Bound<'_, PyAny>, is_repeatable: bool, rows: Option<u64>) -> PyResult<Self> {
        let reader = batches_of(&source)?;
        let source = source.unbind();
        let again = move || {
            Python::attach(|py| {
                batches_of(source.bind(py)).map_err(|error| ArrowError::CDataInterface(error.to_string()))
            })
        };
        in_memory(
            InMemory::Batches { reader, again: is_repeatable.then(|| Box::new(again) as _), rows },
            None,
        )
    }
}
