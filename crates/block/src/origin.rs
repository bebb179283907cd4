//! Where rows came from, so that an error can name the file and the row.

use std::fmt;

/// Where a block's rows came from, for error messages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin<'a> {
    /// The file's name, or nothing for rows in memory.
    pub file: Option<&'a str>,
    /// Where the rows are in it.
    pub rows: RowNumbers<'a>,
}

/// The places of a block's rows in their file.
#[derive(Clone, Copy, Debug)]
pub enum RowNumbers<'a> {
    /// Consecutive rows from this index.
    From(u64),
    /// The line of text, counted from 1, on which each row starts.
    Lines(&'a [u64]),
    /// Each row's own, where some were left out.
    Places(&'a [Place]),
}

impl Default for RowNumbers<'_> {
    fn default() -> Self {
        Self::From(0)
    }
}

impl Origin<'_> {
    /// The place of the block's `row`.
    pub fn place(&self, row: usize) -> Place {
        match self.rows {
            RowNumbers::From(first) => Place::Row(first + row as u64),
            RowNumbers::Lines(lines) => Place::Line(lines[row]),
            RowNumbers::Places(places) => places[row],
        }
    }
}

/// The place of one row in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// A row's index, counted from 0.
    Row(u64),
    /// A line of text, counted from 1.
    Line(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Row(index) => write!(f, "row {} (index {index})", index + 1),
            Self::Line(line) => write!(f, "line {line}"),
        }
    }
}
