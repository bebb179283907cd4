//! A text file with one name a line, which says what to keep or to leave out.

use std::io::Read;
use std::path::Path;

use crate::catalog::open_url;
use crate::error::{Problem, ReadError};
use crate::format::{MAX_LIST, read_text};
use crate::storage::{Object, is_url, shown};

/// The lines of a file, a pipe or a URL, without padding and quotes. Blank ones and those that start with `#` are left out.
pub fn read_names(path: &Path) -> Result<Vec<String>, ReadError> {
    let blame = |problem: Problem| problem.in_file(shown(path).display());
    let reader: Box<dyn Read> = match is_url(path) {
        true => Box::new(open_url(path)?),
        false => Box::new(std::fs::File::open(path).map_err(|error| blame(Problem::Io(error)))?),
    };
    let mut bytes = Vec::new();
    let len = reader.take(MAX_LIST).read_to_end(&mut bytes).map_err(|error| blame(error.into()))?;
    if len as u64 == MAX_LIST {
        return Err(blame(Problem::TooLarge("a list of names must be smaller than 1 GiB".into())));
    }
    let text = read_text(&Object::in_memory(bytes.into())).map_err(blame)?;
    let names = text.split(['\n', '\r']).map(|line| line.trim().trim_matches('"'));
    Ok(names.filter(|name| !name.is_empty() && !name.starts_with('#')).map(Into::into).collect())
}
