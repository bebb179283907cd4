//! Why results could not be encoded or written.

use std::io;
use std::path::Path;

use arrow_schema::ArrowError;

use crate::error::Error;

#[derive(Debug)]
pub(crate) enum Failure {
    Io(io::Error),
    /// The format can't hold a column, for this reason.
    Refused(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        match error {
            ArrowError::IoError(_, source) => Self::Io(source),
            other => Self::Refused(other.to_string()),
        }
    }
}

impl Failure {
    /// The error for the output at a `path`.
    pub fn at(self, path: &Path) -> Error {
        match self {
            Self::Io(source) => Error::Io { path: path.into(), source },
            Self::Refused(cause) => Error::Output {
                path: path.into(),
                reason: format!("{cause}; choose the columns to carry with [[keep]]"),
            },
        }
    }
}
