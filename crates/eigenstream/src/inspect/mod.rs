//! Measuring a model against some data.

mod evaluate;
mod neighbours;
mod pass;

pub use self::evaluate::{Evaluation, EvaluationOptions, Quality};
pub use self::neighbours::Metric;
pub(crate) use self::pass::ModelPass;
