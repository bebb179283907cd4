//! The native module of the Python package. Its classes are thin; `python/eigenstream` has the API.

mod cluster;
mod data;
mod floats;
mod groups;
mod job;
mod model;
mod options;
mod state;
mod table;

use std::ffi::OsString;

use pyo3::prelude::*;

use crate::cluster::{Answer, ClusterFit};
use crate::data::Data;
use crate::groups::Groups;
use crate::model::Model;
use crate::options::Options;
use crate::state::Accumulator;

#[global_allocator]
static ALLOCATOR: eigenstream_cli::Allocator = eigenstream_cli::Allocator;

/// Runs the command line, and returns its exit status.
#[pyfunction]
fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| eigenstream_cli::run(arguments))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Options>()?;
    module.add_class::<Data>()?;
    module.add_class::<data::Purpose>()?;
    module.add_class::<Model>()?;
    module.add_class::<Groups>()?;
    module.add_class::<Accumulator>()?;
    module.add_class::<Answer>()?;
    module.add_class::<ClusterFit>()?;
    module.add_function(wrap_pyfunction!(state::fit, module)?)?;
    module.add_function(wrap_pyfunction!(options::logged_by_values, module)?)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
