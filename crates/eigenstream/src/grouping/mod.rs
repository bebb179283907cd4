//! Sorting rows into groups by their keys, for a fit, a calibration and a transform alike.

mod held;
mod key;

pub(crate) use self::held::{GroupRows, HeldRows};
pub use self::key::GroupKey;
pub(crate) use self::key::name_some;
