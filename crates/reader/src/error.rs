//! What can go wrong while reading.

use std::{fmt, io};

use eigenstream_block::Place;

/// A failure to read, with the file that it concerns.
#[derive(Debug)]
pub struct ReadError {
    /// The file, folder or pattern; nothing where the problem is with the whole input.
    pub file: Option<String>,
    /// What is wrong.
    pub problem: Problem,
}

/// What is wrong with an input.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    /// The operating system refused or failed.
    #[error("{0}")]
    Io(io::Error),
    /// The file was rewritten, cut or removed after it was first opened.
    #[error("the input changed while it was being read; run again once it is finished")]
    Changed,
    /// The bytes don't follow the format.
    #[error("the file is damaged or cut short: {0}")]
    Damaged(String),
    /// The input is sound, but not something that can be read as asked.
    #[error("{0}")]
    Unsupported(String),
    /// The input can be read in more than one way.
    #[error("{0}")]
    Ambiguous(String),
    /// A stated limit was passed.
    #[error("{0}")]
    TooLarge(String),
    /// There is no file, or no column, to read.
    #[error("{0}")]
    Nothing(String),
    /// The same file would be read twice.
    #[error("this is the same file as {0}, and its rows would count twice")]
    Repeated(String),
    /// A column is absent, or of the wrong kind.
    #[error("column '{name}' {complaint}")]
    Column {
        /// The column.
        name: String,
        /// What is wrong with it.
        complaint: String,
    },
    /// One row or cell is malformed.
    #[error("{place}{}: {complaint}", column.as_ref().map(|name| format!(", column '{name}'")).unwrap_or_default())]
    Row {
        /// The row.
        place: Place,
        /// The column, where one is to blame.
        column: Option<String>,
        /// What is wrong.
        complaint: String,
    },
    /// The consumer of the rows asked to stop. It never leaves this crate.
    #[doc(hidden)]
    #[error("stopped")]
    Stopped,
}

impl Problem {
    pub(crate) fn damaged(cause: impl fmt::Display) -> Self {
        Self::Damaged(cause.to_string())
    }

    pub(crate) fn column(name: &str, complaint: impl Into<String>) -> Self {
        Self::Column { name: name.to_owned(), complaint: complaint.into() }
    }

    pub(crate) fn in_file(self, file: impl fmt::Display) -> ReadError {
        ReadError { file: Some(file.to_string()), problem: self }
    }
}

impl From<io::Error> for Problem {
    /// Decompressors report bad bytes as I/O errors, which have no code of the system's.
    fn from(error: io::Error) -> Self {
        match error.downcast::<Self>() {
            Ok(problem) => problem,
            Err(error) if error.raw_os_error().is_some() => Self::Io(error),
            Err(error) => Self::damaged(error),
        }
    }
}

impl From<arrow_schema::ArrowError> for Problem {
    fn from(error: arrow_schema::ArrowError) -> Self {
        Self::damaged(error)
    }
}

#[cfg(feature = "formats")]
impl From<parquet::errors::ParquetError> for Problem {
    fn from(error: parquet::errors::ParquetError) -> Self {
        match error {
            parquet::errors::ParquetError::NYI(what) => {
                Self::Unsupported(format!("this Parquet feature is not supported: {what}"))
            }
            other => Self::damaged(other),
        }
    }
}

impl From<Problem> for ReadError {
    fn from(problem: Problem) -> Self {
        Self { file: None, problem }
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            Some(file) => write!(f, "{file}: {}", self.problem),
            None => self.problem.fmt(f),
        }
    }
}

impl std::error::Error for ReadError {}

/// The first `count` of some `items` and the number of the others, for a message.
pub fn first_few(items: impl ExactSizeIterator<Item = String>, count: usize) -> String {
    let more = items.len().saturating_sub(count);
    let shown = Vec::from_iter(items.take(count)).join(", ");
    if more > 0 { format!("{shown} and {more} more") } else { shown }
}
