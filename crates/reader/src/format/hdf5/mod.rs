//! HDF5, and so NetCDF-4. Its library parses the groups and the indexes of chunks, and we read the chunks.

mod chunks;
mod element;
mod file;
mod heaps;
mod matlab;
mod records;
mod variables;

use super::container::{open_container, wanted};
use super::table::{Candidate, Format, Holds, Opened};
use crate::decoders::catch_panic;
use crate::error::Problem;

pub(super) const HDF5: Format = Format::new("HDF5", is_hdf5, open).holding(Holds::NamedArrays);

pub(super) const MATLAB_5: Format =
    Format::new("MATLAB", |file| file.head == b"MATLAB 5", |_| Err(matlab::old_version()));

const SIGNATURE: &[u8] = b"\x89HDF\r\n\x1a\n";
/// The signature may come after a block of the writer's own, as it does in MATLAB's and MuData's files.
const USER_BLOCKS: [usize; 4] = [512, 1024, 2048, 4096];

fn is_hdf5(file: &Candidate<'_>) -> bool {
    let has_user_block = || {
        let head = file.stream.head(USER_BLOCKS[3] + SIGNATURE.len()).unwrap_or_default();
        USER_BLOCKS.iter().any(|&len| head.get(len..).is_some_and(|rest| rest.starts_with(SIGNATURE)))
    };
    file.head.starts_with(SIGNATURE)
        || (file.options.raw.is_none()
            && (["h5", "hdf5", "he5"].contains(&file.extension) || has_user_block()))
}

fn open(Candidate { stream, options, .. }: Candidate<'_>) -> Result<Opened, Problem> {
    let object = stream.into_file()?;
    catch_panic(|| {
        let file = file::Container::open(object)?;
        let (variables, unreadable) = variables::all_in(&file)?;
        let variables = matlab::as_in_matlab(variables, options.array.name.as_deref());
        // What can't be listed may be the array that is meant, unless another is named.
        let is_found = wanted(&variables, &options.array)
            .is_some_and(|path| variables.iter().any(|variable| variable.path == path));
        match unreadable.or_else(|| file.link_elsewhere()).filter(|_| !is_found) {
            Some(problem) => Err(problem),
            None => open_container(&variables, &options.array),
        }
    })
}
