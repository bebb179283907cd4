//! Which files make a table: those of a folder, a pattern or a Delta log, less what its own lists and the conditions rule out.

mod condition;
#[cfg_attr(not(feature = "delta"), path = "no_delta.rs")]
mod delta;
mod identity;
mod key_types;
mod keys;
mod listing;
mod remote;
mod search;
mod snapshot;
mod tables;

pub use self::condition::Condition;
pub(crate) use self::condition::{Comparison, Logic, Orders, Verdict};
pub use self::identity::is_same_file;
pub(crate) use self::identity::{identity, is_standard_input};
pub use self::keys::without_zero_decimals;
pub(crate) use self::keys::{Key, compare, compare_text, find_key, key_of};
pub use self::remote::open_url;
pub(crate) use self::search::ZARR_MARKS;
pub(crate) use self::search::{Found, Wanted, discover, listed_beside};
pub use self::tables::table_at_or_above;
