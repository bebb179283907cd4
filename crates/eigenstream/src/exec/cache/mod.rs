//! The cache: an executor that stands in front of the local one, and its entries on disk.

mod executor;
pub(super) mod file_states;

pub(crate) use self::executor::with_any_cache;
