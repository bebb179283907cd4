//! The one error type.

use std::io;
use std::path::{Path, PathBuf};

use eigenstream_block::{Block, Location, Place};
use eigenstream_moments::{BadCell, Fault};
use eigenstream_reader::{Features, Problem, ReadError, Source};
use eigenstream_solver::SolveError;

use crate::message::Message;

/// The result of anything here that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Its text names the method that would help, and [`message`](Self::message) lets
/// another front end spell that its own way.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// An input can't be read.
    Read(ReadError),
    /// A value can't be used.
    Cell {
        /// The file; nothing for rows in memory.
        file: Option<String>,
        /// The row.
        place: Place,
        /// The column.
        column: String,
        /// What is wrong.
        fault: Fault,
        /// What makes the value missing, if its file holds a number there.
        cause: Option<Box<str>>,
    },
    /// There is too little to take a variance of.
    TooFewRows {
        /// The input, where it is one file.
        input: Option<String>,
        /// What there is.
        reason: String,
    },
    /// More components were asked for than there are.
    TooManyComponents {
        /// The request.
        requested: usize,
        /// The most that can be had.
        largest: usize,
    },
    /// A parameter is out of range, or contradicts another.
    InvalidOption(String),
    /// The job does not fit the memory budget.
    Memory {
        /// What needs it.
        job: String,
        /// In bytes.
        needed: u64,
        /// In bytes.
        budget: u64,
    },
    /// The iteration can't reach its tolerance.
    NotConverged {
        /// The passes that it made.
        passes: u32,
        /// The largest estimated relative error.
        error: f64,
    },
    /// The estimate of the gaps keeps changing.
    Unsettled {
        /// The rounds that it took.
        rounds: u32,
        /// The largest relative change of a variance in the last one.
        change: f64,
    },
    /// The solve failed.
    Solve(SolveError),
    /// A model or a state is damaged, of the other kind, or from a later version.
    Stored {
        /// The file; nothing for bytes in memory.
        file: Option<String>,
        /// What is wrong.
        reason: String,
    },
    /// States or models that must agree do not.
    Incompatible(String),
    /// The output can't hold the result, or would destroy an input.
    Output {
        /// The output.
        path: PathBuf,
        /// What is wrong.
        reason: String,
    },
    /// The operating system refused or failed.
    Io {
        /// The file.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// Another run holds this cache or output folder.
    Busy(PathBuf),
    /// The [`CancelToken`](crate::CancelToken) was set.
    Cancelled,
}

/// What a caller should do about an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The same call will fail again.
    Lasting,
    /// The parameters are wrong.
    Usage,
    /// The same call may succeed later.
    Transient,
    /// It was asked for.
    Cancelled,
}

fn prefix(file: &Option<String>) -> String {
    file.as_ref().map(|file| format!("{file}: ")).unwrap_or_default()
}

fn advice(fault: &Fault) -> &'static str {
    match fault {
        Fault::Missing => {
            "; use [[missing=em]] to estimate it or [[missing=drop]] to leave the row out, or [[exclude]] the column"
        }
        Fault::Infinite => "; correct it, or [[exclude]] the column",
        Fault::Weight(_) => "",
        Fault::Count(_) => "; for weights with fractions, use [[weights]]",
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.message().fmt(f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if let Self::Io { source, .. } = self { Some(source) } else { None }
    }
}

impl Error {
    /// Its text, with the options that it mentions not yet spelt.
    pub fn message(&self) -> Message {
        Message(match self {
            Self::Read(error) => error.to_string(),
            Self::Cell { file, place, column, fault, cause } => {
                let cause = cause.as_ref().map(|cause| format!(", since {cause}")).unwrap_or_default();
                format!("{}{place}, column '{column}': {fault}{cause}{}", prefix(file), advice(fault))
            }
            Self::TooFewRows { input: file, reason } | Self::Stored { file, reason } => prefix(file) + reason,
            Self::TooManyComponents { requested, largest } => {
                format!(
                    "{requested} components were asked for, and the largest possible [[components]] is {largest}"
                )
            }
            Self::InvalidOption(reason) | Self::Incompatible(reason) => reason.clone(),
            Self::Memory { job, needed, budget } => {
                let needed = needed.div_ceil(1 << 20);
                let budget = budget >> 20;
                format!("{job} needs {needed}M of memory, and the budget is {budget}M; raise [[memory]]")
            }
            Self::NotConverged { passes, error } => format!(
                "after {passes} passes a variance may still be off by {error:.0e} of itself; raise [[tol]] or [[memory]], or accept that with [[passes]]"
            ),
            Self::Unsettled { rounds, change } => format!(
                "[[missing=em]] has not settled in {rounds} rounds, and a variance still moves by {change:.0e} of itself; keep fewer [[components]], [[exclude]] the columns that are mostly missing, or raise [[tol]] or any [[passes]]"
            ),
            Self::Solve(error) => error.to_string(),
            Self::Output { path, reason } => format!("{}: {reason}", path.display()),
            Self::Io { path, source } => format!("{}: {source}", path.display()),
            Self::Busy(path) => {
                format!("{}: another run is using this folder; try again when it ends", path.display())
            }
            Self::Cancelled => "interrupted".into(),
        })
    }

    /// Whether trying again can help.
    pub fn kind(&self) -> ErrorKind {
        use io::ErrorKind::*;
        match self {
            Self::Io { source, .. } | Self::Read(ReadError { problem: Problem::Io(source), .. }) => {
                match source.kind() {
                    NotFound | PermissionDenied | IsADirectory | NotADirectory | AlreadyExists
                    | ReadOnlyFilesystem | InvalidInput | InvalidFilename | InvalidData | Unsupported
                    | FileTooLarge | CrossesDevices | NotSeekable => ErrorKind::Lasting,
                    _ => ErrorKind::Transient,
                }
            }
            Self::Read(ReadError { problem: Problem::Changed, .. }) | Self::Busy(_) => ErrorKind::Transient,
            Self::InvalidOption(_) => ErrorKind::Usage,
            Self::Cancelled => ErrorKind::Cancelled,
            _ => ErrorKind::Lasting,
        }
    }

    /// A word for what went wrong. A later release may add words, but changes none.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Io { .. } | Self::Read(ReadError { problem: Problem::Io(_), .. }) => "io",
            Self::Read(ReadError { problem: Problem::Changed, .. }) => "input_changed",
            Self::Read(_) => "bad_input",
            Self::Cell { fault: Fault::Missing, .. } => "missing_value",
            Self::Cell { .. } => "bad_value",
            Self::TooFewRows { .. } | Self::TooManyComponents { .. } => "too_little_data",
            Self::InvalidOption(_) => "usage",
            Self::Memory { .. } => "memory",
            Self::NotConverged { .. } | Self::Unsettled { .. } | Self::Solve(_) => "not_solved",
            Self::Stored { .. } => "bad_model",
            Self::Incompatible(_) => "incompatible",
            Self::Output { .. } => "bad_output",
            Self::Busy(_) => "busy",
            Self::Cancelled => "interrupted",
        }
    }

    /// The same error, with the name of the group that it concerns.
    pub(crate) fn in_group(self, key: &impl std::fmt::Display) -> Self {
        let reason = format!("group {key}: {}", self.message().0);
        match self {
            Self::TooFewRows { .. } | Self::TooManyComponents { .. } => {
                Self::TooFewRows { input: None, reason }
            }
            Self::InvalidOption(_) => Self::InvalidOption(reason),
            Self::Incompatible(_) | Self::Unsettled { .. } | Self::Solve(SolveError::OutOfRange) => {
                Self::Incompatible(reason)
            }
            other => other,
        }
    }

    /// The same error, with what the `source` knows of a gap that it blames.
    pub(crate) fn explained_by(mut self, source: &Source) -> Self {
        if let Self::Cell { file: Some(file), place, column, fault: Fault::Missing, cause } = &mut self {
            *cause = source.cause_of_gap(file, *place, column).map(Into::into);
        }
        self
    }

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { path: eigenstream_reader::shown(path), source }
    }

    /// A `complaint` about one `row` of a `block`.
    pub(crate) fn row(block: &Block<'_>, row: usize, column: Option<String>, complaint: String) -> Self {
        let Location { file, place, .. } = block.locate(row);
        ReadError { file: file.map(Into::into), problem: Problem::Row { place, column, complaint } }.into()
    }

    pub(crate) fn cell(bad: BadCell, block: &Block<'_>, features: &Features, weights: Option<&str>) -> Self {
        let column = bad.column.map_or(weights.unwrap_or("weights"), |column| &features.names[column]).into();
        let Location { file, place, .. } = block.locate(bad.row);
        Self::Cell { file: file.map(Into::into), place, column, fault: bad.fault, cause: None }
    }
}

/// The error for an answer of another kind than was asked for.
pub(crate) fn unasked() -> Error {
    Error::Incompatible("this partial result does not answer the last request".into())
}

impl From<ReadError> for Error {
    fn from(error: ReadError) -> Self {
        Self::Read(error)
    }
}

impl From<SolveError> for Error {
    fn from(error: SolveError) -> Self {
        if error == SolveError::Cancelled { Self::Cancelled } else { Self::Solve(error) }
    }
}

/// An [`Error::InvalidOption`] unless `valid`.
pub(crate) fn require(valid: bool, complaint: &str) -> Result<()> {
    if valid { Ok(()) } else { Err(Error::InvalidOption(complaint.into())) }
}
