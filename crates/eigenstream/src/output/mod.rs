//! Streaming a model's results to files.
//!
//! `job` plans a transform or an inverse and runs its pass. `encoding` turns the results into the bytes of a format,
//! and `folder` keeps a folder of outputs consistent from run to run.

mod apply;
mod batch;
mod encoding;
mod folder;
mod job;
mod options;

pub use self::batch::{Batch, BatchFeature, BatchLimits};
#[cfg(feature = "formats")]
pub(crate) use self::encoding::encoder::npy_header;
pub(crate) use self::encoding::failure::Failure;
pub use self::options::{Output, OutputReport, Stale};
