//! Streaming a model's results to files.

mod apply;
mod by_group;
mod carried;
mod columns;
mod destination;
mod direction;
mod encoder;
mod folder;
mod format;
mod gaps;
mod job;
mod models;
mod names;
mod options;
mod outliers;
mod residuals;
mod score_type;
mod scorer;
mod sizing;
mod stale;
mod stamp;
mod stored_scores;
mod write;

pub(crate) use self::encoder::{Failure, npy_header};
pub use self::options::{Output, OutputReport, Stale};
pub(crate) use self::outliers::Judgement;
pub use self::score_type::ScoreType;
pub(crate) use self::scorer::{Scorer, Worker};
