//! Stamps, which say that a file in an output folder is ours and what it was made from.
//!
//! Polars reads every file in a folder that is not empty as data. So a Parquet or Arrow output has its
//! stamp in its own metadata. CSV and .npy have no such place, and get an empty marker file whose name
//! is the stamp.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use eigenstream_reader::{Fingerprint, OpenOptions, Source};

use crate::files::digest;

pub(super) const KEY: &str = "eigenstream.stamp";

/// The stamp in the metadata of a file or an object, if it can be read and has one.
pub(super) fn in_metadata(output: &Path) -> Option<String> {
    let source =
        Source::open(&[output.into()], &OpenOptions { plain_files: true, ..OpenOptions::default() }).ok()?;
    (source.file_count() == 1).then(|| source.metadata_of(0, KEY).map(String::from))?
}

/// What stands for an output in the names of other files, by its path below the output folder.
pub(super) fn id_of(relative: &Path) -> String {
    digest(relative.as_os_str().as_encoded_bytes())
}

/// The name of the marker for this very version of `output`. It leaves out the time of the last status
/// change, which a rename sets.
pub(super) fn marker_name(id: &str, stamp: &str, output: &Path) -> Option<String> {
    let Fingerprint { inode, len, modified, .. } = Fingerprint::of(&output.metadata().ok()?);
    Some(format!("{id}.{}", digest(format!("{stamp} {inode} {len} {modified}").as_bytes())))
}

/// Marker files by the ids of their outputs.
pub(super) fn by_id(markers: Vec<PathBuf>) -> HashMap<String, Vec<PathBuf>> {
    let mut by_id = HashMap::<_, Vec<_>>::new();
    for marker in markers {
        by_id
            .entry(marker.file_stem().unwrap_or_default().to_string_lossy().into())
            .or_default()
            .push(marker);
    }
    by_id
}
