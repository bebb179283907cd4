//! Which files make a table: those of a folder or a pattern, less what its own lists and the conditions rule out.

mod identity;
mod keys;
mod listing;
mod remote;
mod search;

pub use self::identity::is_same_file;
pub(crate) use self::identity::{identity, is_standard_input};
pub use self::keys::Condition;
pub(crate) use self::keys::{Key, key_of, keys_of};
pub use self::remote::open_url;
pub(crate) use self::search::{Found, discover, listed_beside};
