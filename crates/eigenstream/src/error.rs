//! The one error type.

use std::io;
use std::path::{Path, PathBuf};

use eigenstream_block::{Block, Place};
use eigenstream_moments::{BadCell, Fault};
use eigenstream_reader::{Features, Problem, ReadError};
use eigenstream_solver::SolveError;

/// The result of anything here that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Messages name the command line's flags, which the builders' methods mirror.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An input can't be read.
    #[error(transparent)]
    Read(#[from] ReadError),
    /// A value can't be used.
    #[error("{}{place}, column '{column}': {fault}{}", prefix(file), advice(fault))]
    Cell {
        /// The file; nothing for rows in memory.
        file: Option<String>,
        /// The row.
        place: Place,
        /// The column.
        column: String,
        /// What is wrong.
        fault: Fault,
    },
    /// There is too little to take a variance of.
    #[error("{}{reason}", prefix(input))]
    TooFewRows {
        /// The input, where it is one file.
        input: Option<String>,
        /// What there is.
        reason: String,
    },
    /// More components were asked for than there are.
    #[error("{requested} components were asked for, and the largest possible -k is {largest}")]
    TooManyComponents {
        /// The request.
        requested: usize,
        /// The most that can be had.
        largest: usize,
    },
    /// A parameter is out of range, or contradicts another.
    #[error("{0}")]
    InvalidOption(String),
    /// The job does not fit the memory budget.
    #[error("{job} needs {}M of memory, and the budget is {}M; raise --memory", needed.div_ceil(1 << 20), budget >> 20)]
    Memory {
        /// What needs it.
        job: String,
        /// In bytes.
        needed: u64,
        /// In bytes.
        budget: u64,
    },
    /// The iteration can't reach its tolerance.
    #[error(
        "after {passes} passes a variance may still be off by {error:.0e} of itself; raise --tol or --memory, or accept that with --passes"
    )]
    NotConverged {
        /// The passes that it made.
        passes: u32,
        /// The largest estimated relative error.
        error: f64,
    },
    /// The solve failed.
    #[error(transparent)]
    Solve(SolveError),
    /// A model or a state is damaged, of the other kind, or from a later version.
    #[error("{}{reason}", prefix(file))]
    Stored {
        /// The file; nothing for bytes in memory.
        file: Option<String>,
        /// What is wrong.
        reason: String,
    },
    /// States or models that must agree do not.
    #[error("{0}")]
    Incompatible(String),
    /// The output can't hold the result, or would destroy an input.
    #[error("{}: {reason}", path.display())]
    Output {
        /// The output.
        path: PathBuf,
        /// What is wrong.
        reason: String,
    },
    /// The operating system refused or failed.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// Another run holds this cache or output folder.
    #[error("{}: another run is using this folder; try again when it ends", .0.display())]
    Busy(PathBuf),
    /// The [`CancelToken`](crate::CancelToken) was set.
    #[error("interrupted")]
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
        Fault::Missing => "; use --missing drop or --missing mean, or --exclude the column",
        Fault::Infinite => "; correct it, or --exclude the column",
        Fault::Weight(_) => "",
        Fault::Count(_) => "; for weights with fractions, use --weights",
    }
}

impl Error {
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

    pub(crate) fn io(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { path: eigenstream_reader::shown(path), source }
    }

    pub(crate) fn cell(bad: BadCell, block: &Block<'_>, features: &Features, weights: Option<&str>) -> Self {
        let column = bad.column.map_or(weights.unwrap_or("weights"), |column| &features.names[column]).into();
        Self::Cell {
            file: block.origin().file.map(Into::into),
            place: block.origin().place(bad.row),
            column,
            fault: bad.fault,
        }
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
