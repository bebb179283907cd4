//! Exact, streaming PCA of matrices larger than memory.
//!
//! Set the parameters on a [`Pca`], fit it to a [`Dataset`], and use the [`Model`]:
//!
//! ```
//! use eigenstream::{Dataset, Output, Pca};
//!
//! # let folder = tempfile::tempdir()?;
//! # let (events, scores) = (folder.path().join("events.csv"), folder.path().join("scores.parquet"));
//! # std::fs::write(&events, "x,y\n3,3\n-3,-3\n1,-1\n-1,1\n")?;
//! let data = Dataset::open(&events)?;
//! let model = Pca::new().with_components(1).fit(&data)?;
//! assert!((model.explained_variance()[0] - 12.0).abs() < 1e-12);
//! model.transform(&data, &Output::to(&scores))?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Rows that are already in memory go into an [`Accumulator`], as Arrow record batches or as slices.
//! Its [`State`] merges with others, and [`Pca::fit_state`] solves it.
//!
//! A fit costs `rows * features^2` multiplications and holds a few `features^2` matrices, however
//! many rows there are. Data too wide for that takes another [`Method`]. Nothing here prints. A
//! [`Runtime`] sets the threads and the memory, and has the hooks for progress and cancellation.
//!
//! The default features are `formats`, for files of rows and of scores, `remote`, for buckets and `https://` URLs, `delta`, for Delta
//! tables, and `report`, for the HTML page. Without them, rows come from memory, and no C code, async runtime or TLS is built.

// The formats are the only users of many shared parts.
#![cfg_attr(not(feature = "formats"), allow(dead_code, unused_imports))]

mod accuracy;
mod block_size;
mod budget;
mod csr;
mod dataset;
mod driver;
mod error;
mod exec;
#[cfg(feature = "formats")]
mod export;
mod files;
mod fit;
mod grouping;
mod inspect;
mod lowest;
mod message;
mod model;
mod opening;
mod options;
mod output;
mod pass;
mod plan;
mod preprocess;
mod profile;
#[cfg(feature = "report")]
mod report;
mod routes;
mod runtime;
mod scoring;
mod state;
mod stored;

pub use arrow_array;
pub use csr::Csr;
pub use dataset::Dataset;
pub use eigenstream_block::{Bf16, F16, Number, NumberType, Place};
pub use eigenstream_moments::{Fault, Missing, Scale, WeightKind};
pub use eigenstream_reader::{
    Annotated, ArrayOptions, BatchReader, Condition, Decimal, Delimiter, FeatureAxis, Features, InMemory,
    Logged, MAX_COLUMNS, Meaning, Naming, OpenOptions, Problem, Quote, RawLayout, ReadError, SharedArray,
    SlicedArray, TableColumn, TextOptions, shown,
};
pub use eigenstream_solver::{GradientOptions, SolveError, Solver};
pub use error::{Error, ErrorKind, Result};
pub use exec::FitReport;
#[cfg(feature = "formats")]
pub use export::{ExportFormat, ExportOptions};
pub use files::discard_unfinished_outputs;
pub use fit::{DistributedFit, Turn};
pub use grouping::GroupKey;
pub use inspect::{Evaluation, EvaluationOptions, Metric, Quality, Storage};
pub use message::{Mention, Message};
pub use model::{ComponentDrift, ControlLimits, Drift, FeatureDrift, GapFacts, Groups, Model};
pub use options::{
    Count, FitOptions, Method, Options, Pca, ReadOptions, Rotate, RowTotal, Shard, VariableBy, split_names,
};
pub use output::{Batch, BatchFeature, BatchLimits, Output, OutputReport, Stale};
pub use pass::Partial;
pub use plan::Plan;
pub use preprocess::{FeatureList, Overlap, RowPipeline};
#[cfg(feature = "report")]
pub use report::ReportOptions;
pub use runtime::{CancelToken, Progress, Runtime, Stage};
pub use scoring::ScoreType;
pub use state::{Accumulator, State};
pub use stored::Stored;
