//! Streaming a model's results to files.

mod apply;
mod carried;
mod columns;
mod direction;
mod encoder;
mod folder;
mod format;
mod gaps;
mod job;
mod options;
mod outliers;
mod residuals;
mod sizing;
mod stamp;
mod write;

pub(crate) use self::encoder::npy_header;
pub use self::options::{Output, OutputReport, ScoreType, Stale};
pub(crate) use self::{
    columns::{Columns, Worker},
    outliers::Outliers,
};
