//! Sorting rows into groups by their keys, for a fit, a calibration and a transform alike.

mod held;
mod holding;
mod key;

pub(crate) use self::held::HeldRows;
pub(crate) use self::holding::Holding;
pub use self::key::GroupKey;
pub(crate) use self::key::{name_some, with_labels};
