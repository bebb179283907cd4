//! What stands in for the file formats in a build without the `formats` feature.

use std::path::Path;

use super::table::{Format, Opened, Surroundings};
use crate::columns::TableColumn;
use crate::error::Problem;
use crate::options::OpenOptions;
use crate::storage::{Fingerprint, Folder, Object, Stream};

pub(crate) const FORMATS: &[Format] = &[];

fn refuse<T>() -> Result<T, Problem> {
    Err(Problem::Unsupported(
        "reading this file needs the cargo feature `formats`, which this build lacks".into(),
    ))
}

pub(crate) fn open_table(
    _: Stream,
    _: &Path,
    _: &[Object],
    _: &OpenOptions,
    _: &dyn Surroundings,
) -> Result<Opened, Problem> {
    refuse()
}

pub(crate) fn open_in_table(_: Object, _: &[TableColumn]) -> Result<Opened, Problem> {
    refuse()
}

pub(crate) fn open_zarr(_: &Folder, _: &OpenOptions) -> Result<(Opened, Fingerprint), Problem> {
    refuse()
}

pub(crate) fn read_text(_: &Object) -> Result<String, Problem> {
    refuse()
}
