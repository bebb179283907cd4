//! Measuring a model against some data.

mod evaluate;
mod neighbours;
mod pass;

pub use self::evaluate::{Evaluation, EvaluationOptions, Quality, Storage};
pub use self::neighbours::Metric;
#[cfg(feature = "report")]
pub(crate) use self::pass::{ModelPass, PassBytes};
