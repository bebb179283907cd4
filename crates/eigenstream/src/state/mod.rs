//! Sums of rows that outlive a pass: they are stored, merged, added to, and solved later.

mod accumulator;
mod coverage;
mod summed;
mod sums;

pub use self::accumulator::Accumulator;
pub(crate) use self::coverage::{Covered, ShardId};
pub use self::summed::State;
pub(crate) use self::summed::{Description, decode_moments, different_features, encode_moments};
pub(crate) use self::sums::{RowLocation, Sums, common, needs_no_guard, others};
