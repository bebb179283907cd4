//! What a column holds, judged by its sampled cells.

use std::collections::{BTreeMap, HashSet};

use super::number::{Cell, Spelling};
use super::records::Field;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Numbers,
    Booleans,
    /// Vectors of this length.
    Vectors(usize),
    Words,
    Nothing,
}

/// A column is numbers if half of its cells are, or if some are and the rest spell only a few words,
/// such as `n.d.`. Its other cells are then errors, and it is never dropped as text.
pub(super) fn classify<'r, 'a: 'r>(
    fields: impl Iterator<Item = &'r Field<'a>>,
    spelling: &Spelling,
) -> Content {
    let mut numbers = 0;
    let mut booleans = 0;
    let mut words = 0;
    let mut distinct = HashSet::new();
    let mut lengths = BTreeMap::new();
    for field in fields {
        match spelling.read(field.trimmed()) {
            Cell::Missing => {}
            Cell::Number(number) if number.is_infinite() => {}
            Cell::Boolean(_) => booleans += 1,
            Cell::Vector(length) => {
                words += 1;
                *lengths.entry(length).or_insert(0) += 1;
            }
            Cell::Word => {
                words += 1;
                distinct.extend((distinct.len() < 4).then(|| field.trimmed()));
            }
            _ => numbers += 1,
        }
    }
    // Lists of all sorts of lengths, such as tags, are text.
    if let Some((length, count)) = lengths.into_iter().max_by_key(|&(_, count)| count)
        && length > 1
        && 2 * count > words + numbers
    {
        return Content::Vectors(length);
    }
    match () {
        _ if booleans > 0 && words == 0 => Content::Booleans,
        _ if numbers > 0 && (numbers >= words || (distinct.len() < 4 && 20 * numbers >= words)) => {
            Content::Numbers
        }
        _ if words > 0 => Content::Words,
        _ => Content::Nothing,
    }
}

/// Whether a column is named as dates are, and holds the day numbers of the years 1954 to 2119.
pub(super) fn are_serial_dates<'r, 'a: 'r>(
    name: &str,
    fields: impl Iterator<Item = &'r Field<'a>>,
    spelling: &Spelling,
) -> bool {
    let name = name.replace("Date", " date").to_lowercase();
    let mut words = name.split(|character: char| !character.is_alphabetic());
    let mut cells =
        fields.map(|field| spelling.read(field.trimmed())).filter(|cell| *cell != Cell::Missing).peekable();
    (name == "day" || words.any(|word| ["date", "datum", "fecha", "datetime", "timestamp"].contains(&word)))
        && cells.peek().is_some()
        && cells.all(|cell| matches!(cell, Cell::Number(20_000.0..80_000.0)))
}
