//! Lists of the features to keep or to leave out.

use std::collections::HashMap;
use std::path::PathBuf;

use eigenstream_reader::{Features, Source, read_names, without_remarks};
use serde::Deserialize;

use crate::error::{Error, Result};

/// Some features, by their names. A gene may go by its symbol too, and variants by an id that they share.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(untagged, expecting = "expected a file of names, or a list of them")]
pub enum FeatureList {
    /// A text file with one name a line.
    File(PathBuf),
    /// The names themselves.
    Names(Vec<String>),
}

impl FeatureList {
    pub(crate) fn names(&self) -> Result<Vec<String>> {
        match self {
            Self::File(path) => Ok(read_names(path)?),
            Self::Names(names) => Ok(names.clone()),
        }
    }
}

/// The rising places among the `features` of the `names` that an `option` gives. Those that are not there get a note, or an
/// error if they are all.
pub(crate) fn places_of_names(
    names: &[String],
    option: &str,
    features: &Features,
    source: &Source,
    notes: &mut Vec<String>,
) -> Result<Vec<usize>> {
    let own: HashMap<&str, usize> = features.names.iter().map(String::as_str).zip(0..).collect();
    let mut known: HashMap<&str, Vec<usize>> =
        own.iter().map(|(&name, &place)| (name, vec![place])).collect();
    for (alias, name) in source.aliases().filter(|(alias, _)| !own.contains_key(alias)) {
        if let Some(&place) = own.get(name) {
            known.entry(alias).or_default().push(place);
        }
    }
    let names = without_remarks(names, &known);
    let are_known = names.iter().map(|name| known.contains_key(name));
    notes.extend(note_on_unknown(names.iter().copied().zip(are_known), option, &features.names[0])?);
    let mut places = Vec::from_iter(names.iter().filter_map(|name| known.get(name)).flatten().copied());
    places.sort_unstable();
    places.dedup();
    Ok(places)
}

/// A note on the `names` of an `option` that are not known, or an error if none is. An `example` is a name that would be.
pub(super) fn note_on_unknown<'a>(
    names: impl ExactSizeIterator<Item = (&'a str, bool)>,
    option: &str,
    example: &str,
) -> Result<Option<String>> {
    let count = names.len();
    let unknown = Vec::from_iter(names.filter(|(_, is_known)| !is_known));
    let Some((first, _)) = unknown.first() else { return Ok(None) };
    if unknown.len() == count {
        return Err(Error::Incompatible(format!(
            "no name of {option}, such as '{first:.60}', is among the features, such as '{example}'; give one name a line"
        )));
    }
    Ok(Some(format!(
        "{} of {count} listed names, such as '{first:.60}', are not among the features",
        unknown.len()
    )))
}
