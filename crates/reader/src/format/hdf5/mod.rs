//! HDF5, and so NetCDF-4. Its library parses the groups and the indexes of chunks, and we read the chunks.

mod chunks;
mod element;
mod file;
mod records;
mod variables;

use super::container::{open_container, wanted};
use super::table::{Candidate, Format, Holds, Opened};
use crate::decoders::catch_panic;
use crate::error::Problem;

pub(super) const HDF5: Format = Format::new("HDF5", is_hdf5, open).holding(Holds::NamedArrays);

/// The signature may come after a block of the user's own.
fn is_hdf5(file: &Candidate<'_>) -> bool {
    file.head.starts_with(b"\x89HDF\r\n\x1a\n")
        || (["h5", "hdf5", "he5"].contains(&file.extension) && file.options.raw.is_none())
}

fn open(Candidate { stream, options, .. }: Candidate<'_>) -> Result<Opened, Problem> {
    let object = stream.into_file()?;
    catch_panic(|| {
        let file = file::Container::open(object)?;
        let (variables, unreadable) = variables::all_in(&file)?;
        // What can't be listed may be the array that is meant, unless another is named.
        let is_found = wanted(&variables, &options.array)
            .is_some_and(|path| variables.iter().any(|variable| variable.path == path));
        match unreadable.or_else(|| file.link_elsewhere()).filter(|_| !is_found) {
            Some(problem) => Err(problem),
            None => open_container(&variables, &options.array),
        }
    })
}
