//! Sums of rows that outlive a pass: they are stored, merged, added to, and solved later.

mod accumulator;
mod coverage;
mod summed;
mod sums;

pub use self::accumulator::Accumulator;
pub(crate) use self::coverage::Covered;
pub use self::summed::State;
pub(crate) use self::summed::{Description, different_features};
pub(crate) use self::sums::{RowLocation, Sums, common, needs_no_factor, others};
