//! A text file with one name a line, which says what to keep or to leave out.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use crate::catalog::open_url;
use crate::error::{Problem, ReadError};
use crate::format::{MAX_LIST, read_text};
use crate::storage::{Object, is_url, shown};

/// The lines of a file, a pipe or a URL, without padding and quotes. Blank ones and those that start with `#` are left out.
pub fn read_names(path: &Path) -> Result<Vec<String>, ReadError> {
    let mut lines = read_lines(path)?;
    lines.retain(|line| !line.starts_with('#'));
    Ok(lines)
}

/// The same, with the lines that start with `#`.
pub(crate) fn read_lines(path: &Path) -> Result<Vec<String>, ReadError> {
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
    Ok(names.filter(|name| !name.is_empty()).map(Into::into).collect())
}

/// The name in each of some `lines`. That is the whole line, unless more are `known` once a column of remarks is cut off.
pub fn without_remarks<'a, V>(lines: &'a [String], known: &HashMap<&str, V>) -> Vec<&'a str> {
    // Where names have spaces, the start of an absent one could be taken for another.
    let spaces = (!known.keys().any(|name| name.contains(' '))).then_some(" ");
    let mut best = (0, Vec::from_iter(lines.iter().map(String::as_str)));
    for mark in ["\n", "\t", ",", ";", "#"].into_iter().chain(spaces) {
        let name = |line: &'a String| match known.contains_key(line.as_str()) {
            true => line,
            false => line.split(mark).next().unwrap_or_default().trim().trim_matches('"'),
        };
        let names = Vec::from_iter(lines.iter().map(name));
        let found = names.iter().filter(|name| known.contains_key(*name)).count();
        if found > best.0 {
            best = (found, names);
        }
        if found == lines.len() {
            break;
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(lines: &str, known: &str) -> String {
        let known = HashMap::from_iter(known.split('|').zip(0..));
        without_remarks(&Vec::from_iter(lines.split('|').map(String::from)), &known).join("|")
    }

    #[test]
    fn remarks_are_cut_off_and_names_stay_whole() {
        assert_eq!(names("a\tnoisy, old|b|z\tgone", "a|b|c"), "a|b|z");
        assert_eq!(names("a  # noisy|b was moved", "a|b|c"), "a|b");
        assert_eq!(names("a\",\"noisy|x,y", "a|x,y|x"), "a|x,y");
        assert_eq!(names("t max|t min", "t|t min"), "t max|t min");
    }
}
