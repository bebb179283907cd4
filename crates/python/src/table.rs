//! Results that Arrow's libraries take over without a copy.

use std::sync::Mutex;

use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_array::{RecordBatch, RecordBatchIterator};
use arrow_schema::Schema;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::job::lock;

/// Record batches that can be streamed once.
#[pyclass(frozen, module = "eigenstream._native")]
pub(crate) struct Table(pub Mutex<Vec<RecordBatch>>);

#[pymethods]
impl Table {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Py<PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol leaves it to the caller to cast what it gets.
        drop(requested_schema);
        let batches = std::mem::take(&mut *lock(&self.0));
        let schema = batches.first().map_or_else(|| Schema::empty().into(), RecordBatch::schema);
        let reader = RecordBatchIterator::new(batches.into_iter().map(Ok), schema);
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(reader)), c"arrow_array_stream")
    }
}
