//! Telling whether two names lead to one file.

use std::path::{Path, PathBuf};

use crate::storage::{is_url, shown};

pub(crate) fn is_standard_input(path: &Path) -> bool {
    path == Path::new("-")
}

/// Whether two paths or URLs lead to one file.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

/// What two names of one file share.
pub(crate) fn identity(path: &Path) -> Option<impl std::hash::Hash + Eq + use<>> {
    if is_url(path) { Some((None, shown(path))) } else { Some((Some(local_identity(path)?), PathBuf::new())) }
}

#[cfg(unix)]
fn local_identity(path: &Path) -> Option<impl std::hash::Hash + Eq + use<>> {
    use std::os::unix::fs::MetadataExt;
    let path = if is_standard_input(path) { Path::new("/dev/stdin") } else { path };
    path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()))
}

#[cfg(not(unix))]
fn local_identity(path: &Path) -> Option<impl std::hash::Hash + Eq + use<>> {
    if is_standard_input(path) { Some(path.to_owned()) } else { path.canonicalize().ok() }
}
