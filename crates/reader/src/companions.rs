//! Some formats spread one table over several files, which then count as one.

use std::collections::HashSet;
use std::path::PathBuf;

use crate::catalog::Found;
use crate::count_folders::{find_lists, refuse_stacked_runs};
use crate::error::ReadError;
use crate::file::{Opener, companions_of};
use crate::filesets::join_filesets;

/// One of the listed `files` for each table, with the others that belong to it.
pub(crate) fn group_files(
    mut files: Vec<Found>,
    opener: &Opener<'_>,
    are_plain: bool,
) -> Result<Vec<Found>, ReadError> {
    if !are_plain {
        refuse_stacked_runs(&files)?;
    }
    find_lists(&mut files, opener)?;
    let owned: HashSet<PathBuf> =
        files.iter().flat_map(|found| [companions_of(&found.path), found.lists.clone()]).flatten().collect();
    files.retain(|found| !owned.contains(&found.path));
    join_filesets(files, opener)
}
