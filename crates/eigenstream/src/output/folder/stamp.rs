//! Stamps, which say that a file in an output folder is ours and what it was made from.
//!
//! Polars reads every file in a folder that is not empty as data. So a Parquet or Arrow output has its
//! stamp in its own metadata. All else that has to be remembered is in the names of empty marker files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use eigenstream_reader::{Fingerprint, OpenOptions, RowFilter, Source};

use crate::files::digest;

pub(crate) const KEY: &str = "eigenstream.stamp";
/// The folder of the locks and of the marker files.
pub(crate) const MARKERS: &str = "_eigenstream";
/// The bytes of a filter's text that one marker's name holds, and that are remembered at all.
const MARKED_BYTES: usize = 96;
const LONGEST_FILTER: usize = 4096;

/// The stamp in the metadata of each of some `outputs`, if it can be read and has one.
pub(crate) fn in_metadata(outputs: &[PathBuf]) -> Vec<Option<String>> {
    let opened = Source::open(outputs, &OpenOptions { plain_files: true, ..OpenOptions::default() });
    match (opened.ok().filter(|source| source.file_count() == outputs.len()), outputs.len()) {
        (Some(source), count) => {
            (0..count).map(|file| source.metadata_of(file, KEY).map(String::from)).collect()
        }
        (None, count @ 0..2) => vec![None; count],
        // They are opened together to share their connections, so one damaged file fails them all.
        (None, count) => [in_metadata(&outputs[..count / 2]), in_metadata(&outputs[count / 2..])].concat(),
    }
}

/// What stands for an output in the names of other files, by its path below the output folder.
pub(crate) fn id_of(relative: &Path) -> String {
    digest(relative.as_os_str().as_encoded_bytes())
}

/// What the marker of this very `version` of an output says. It leaves out the time of a file's last status change,
/// which a new link or owner sets.
pub(crate) fn of_version(stamp: &str, version: Fingerprint) -> String {
    let Fingerprint { inode, len, modified, changed } = version;
    digest(format!("{stamp} {inode} {len} {}", if modified == 0 { changed } else { modified }).as_bytes())
}

/// The marker files of a folder, whose names are `ID.TEXT`.
#[derive(Default)]
pub(crate) struct Markers(HashMap<String, Vec<String>>);

impl Markers {
    pub fn new(paths: impl Iterator<Item = PathBuf>) -> Self {
        let mut markers = Self::default();
        for path in paths {
            let [id, text] = [path.file_stem(), path.extension()]
                .map(|part| part.unwrap_or_default().to_string_lossy().into());
            markers.0.entry(id).or_default().push(text);
        }
        markers
    }

    /// The texts under an `id`.
    pub fn of(&self, id: &str) -> &[String] {
        self.0.get(id).map_or(&[], |texts| texts)
    }

    /// The texts that record a `filter`: each has its place and some bytes in hexadecimal.
    pub fn spelling(filter: &RowFilter) -> Vec<String> {
        let text = Some(String::from(filter.clone()))
            .filter(|text| text.len() <= LONGEST_FILTER)
            .unwrap_or_default();
        let pieces = text.as_bytes().chunks(MARKED_BYTES);
        let spell = |(place, bytes): (usize, &[u8])| {
            format!("{place:02}{}", String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))))
        };
        pieces.enumerate().map(spell).collect()
    }

    /// The filter that was recorded under an `id`. The caller checks that it is the one of that id.
    pub fn filter(&self, id: &str) -> Option<RowFilter> {
        let mut texts = self.of(id).to_vec();
        texts.sort();
        let digits: String = texts.iter().filter_map(|text| text.get(2..)).collect();
        let bytes =
            (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok());
        String::from_utf8(bytes.collect::<Option<_>>()?).ok()?.try_into().ok()
    }
}
