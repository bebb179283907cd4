//! Measuring a model against some data.

mod calibrate;
mod calibrate_groups;
mod evaluate;
mod neighbours;
mod pass;

pub(crate) use self::calibrate::calibrated;
pub(crate) use self::calibrate_groups::calibrate_groups;
pub use self::evaluate::{Evaluation, EvaluationOptions, Quality, Storage};
pub use self::neighbours::Metric;
#[cfg(feature = "report")]
pub(crate) use self::pass::ModelPass;
