//! The names of the files in an output folder.
//!
//! An output has the name of its input. Where a filter chose among the input's rows, it also has the id of that
//! filter, so that the scores of one day never replace those of another day of the same file.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use eigenstream_reader::{RowFilter, Source};

use crate::error::{Error, Result};
use crate::files::digest;
use crate::output::encoding::format::Format;

const FILTERED: &str = "where-";

/// What stands for a `filter` in names; nothing if it passes all rows.
pub(crate) fn filter_id(filter: &RowFilter) -> Option<String> {
    (!filter.is_empty())
        .then(|| format!("{FILTERED}{}", &digest(String::from(filter.clone()).as_bytes())[..16]))
}

/// What the names of all outputs of an `input` start with.
pub(crate) fn stem_of(input: &Path) -> String {
    parts_of(&with_extension_of(input.into(), Format::Parquet)).0
}

/// The stem of an `output`'s input, and the id of any filter.
pub(crate) fn parts_of(output: &Path) -> (String, Option<String>) {
    let name = output.file_stem().unwrap_or_default().to_string_lossy();
    match name.rsplit_once('.').filter(|(_, id)| id.starts_with(FILTERED) && id.len() == FILTERED.len() + 16)
    {
        Some((stem, id)) => (stem.into(), Some(id.into())),
        None => (name.into(), None),
    }
}

/// `input` with the extension of `format` in place of its own.
fn with_extension_of(mut input: PathBuf, format: Format) -> PathBuf {
    if input.extension().is_some_and(|extension| extension == "gz" || extension == "zst") {
        input.set_extension("");
    }
    // In `part.0001`, what follows the dot is no extension.
    if input
        .extension()
        .is_some_and(|extension| extension.as_encoded_bytes().iter().any(u8::is_ascii_alphabetic))
    {
        input.with_extension(format.extension())
    } else {
        input.with_added_extension(format.extension())
    }
}

/// Each input's output: its path below the folder that led to it, with any folder keys above that.
pub(crate) fn paths(root: &Path, source: &Source, format: Format) -> Result<Vec<PathBuf>> {
    let mut taken = HashMap::new();
    let path = |file: usize| {
        let relative = source.relative_path(file);
        let mut path: PathBuf = [root.as_os_str()]
            .into_iter()
            .chain(source.keys_of(file).filter(|key| !relative.iter().any(|part| part == *key)))
            .collect();
        path.extend(relative.components().filter(|part| matches!(part, std::path::Component::Normal(_))));
        if source.version_of(file).is_none() {
            path.set_file_name(format!("part-{file}"));
        }
        let mut path = with_extension_of(path, format);
        if let Some(id) = filter_id(source.filter_of(file)) {
            path.set_extension(format!("{id}.{}", format.extension()));
        }
        match taken.insert(path.clone(), file) {
            None => Ok(path),
            Some(earlier) => {
                let reason = format!(
                    "both {} and {} would be written here; give the folder that holds them both",
                    source.file_name(earlier),
                    source.file_name(file)
                );
                Err(Error::Output { path, reason })
            }
        }
    };
    (0..source.file_count()).map(path).collect()
}
