//! From a block of rows to their scores and outlier statistics, for a transform, a calibration and a report alike.

mod filler;
mod gaps;
pub(crate) mod outliers;
mod residuals;
mod score_type;
mod scorer;
mod watcher;

pub(crate) use self::outliers::Judgement;
pub use self::score_type::ScoreType;
pub(crate) use self::scorer::{GapCount, Judges, Scorer, Worker};
pub(crate) use self::watcher::Watched;
