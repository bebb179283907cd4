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
    /// Each row's entry in a log, where rows were gathered from several blocks and perhaps several files.
    Logged(&'a RowLog, &'a [u32]),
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
            RowNumbers::Logged(log, entries) => log.places[entries[row] as usize],
        }
    }
}

/// Where one row came from.
#[derive(Clone, Copy, Debug)]
pub struct Location<'a> {
    /// The file's name, or nothing for rows in memory.
    pub file: Option<&'a str>,
    /// The file's number among the job's files.
    pub file_number: usize,
    /// The row's place in the file.
    pub place: Place,
}

/// The locations of rows that outlive their blocks.
#[derive(Debug, Default)]
pub struct RowLog {
    places: Vec<Place>,
    files: Vec<LoggedFile>,
}

#[derive(Debug)]
struct LoggedFile {
    first_entry: usize,
    number: usize,
    name: Option<String>,
}

impl RowLog {
    /// Adds the next row.
    #[inline]
    pub fn push(&mut self, Location { file, file_number, place }: Location<'_>) {
        if self.files.last().is_none_or(|last| last.number != file_number) {
            let name = file.map(Into::into);
            self.files.push(LoggedFile { first_entry: self.places.len(), number: file_number, name });
        }
        self.places.push(place);
    }

    /// The number of entries.
    pub fn rows(&self) -> usize {
        self.places.len()
    }

    /// Forgets all entries.
    pub fn clear(&mut self) {
        self.places.clear();
        self.files.clear();
    }

    pub(crate) fn locate(&self, entry: usize) -> Location<'_> {
        let file = &self.files[self.files.partition_point(|file| file.first_entry <= entry) - 1];
        Location { file: file.name.as_deref(), file_number: file.number, place: self.places[entry] }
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
