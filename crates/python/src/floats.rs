//! Results that NumPy takes over without a copy.

use arrow_array::Array;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};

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
    pub fn new() -> Self {
        Self { words: Vec::new(), address: 8, len: 0, size: 8 }
    }

    /// Appends floats of `size` bytes, of which `expected` are to come in all, if that is known.
    fn extend(&mut self, bytes: &[u8], size: usize, expected: usize) {
        if self.words.is_empty() {
            // Zeroed pages cost nothing until they are written.
            self.words = vec![0; (expected * size).div_ceil(8)];
            ask_for_huge_pages(&mut self.words);
        }
        let end = self.len + bytes.len();
        self.words.resize(end.div_ceil(8).max(self.words.len()), 0);
        bytemuck::cast_slice_mut(&mut self.words)[self.len..end].copy_from_slice(bytes);
        self.address = self.words.as_mut_ptr().expose_provenance();
        self.len = end;
        self.size = size;
    }

    pub fn extend_from(&mut self, array: &dyn Array, expected: usize) {
        let data = array.to_data();
        let size = array.data_type().primitive_width().unwrap_or(8);
        self.extend(&data.buffers()[0][data.offset() * size..][..data.len() * size], size, expected);
    }

    pub fn of<T: bytemuck::Pod>(values: &[T]) -> Self {
        let mut floats = Self::new();
        floats.extend(bytemuck::cast_slice(values), size_of::<T>(), 0);
        floats
    }
}

/// Faulting in small pages would take longer than computing the floats, so NumPy asks for huge ones too.
#[cfg(target_os = "linux")]
fn ask_for_huge_pages(words: &mut [u64]) {
    const HUGE_PAGE: usize = 2 << 20;
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(words);
    let skipped = bytes.as_ptr().align_offset(HUGE_PAGE);
    if let Some(aligned) = bytes.get_mut(skipped..).filter(|aligned| aligned.len() >= HUGE_PAGE) {
        // SAFETY: the range lies within the slice, and the advice changes none of its bytes.
        unsafe {
            libc::madvise(
                aligned.as_mut_ptr().cast(),
                aligned.len() / HUGE_PAGE * HUGE_PAGE,
                libc::MADV_HUGEPAGE,
            )
        };
    }
}

#[cfg(not(target_os = "linux"))]
fn ask_for_huge_pages(_: &mut [u64]) {}
