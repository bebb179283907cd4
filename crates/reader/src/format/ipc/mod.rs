//! Arrow IPC: files (Feather 2), which are mapped, and streams.
//!
//! The messages are framed here and decoded by the library, so that their sizes can be checked
//! before anything is allocated for them.

mod decoder;
mod file;
mod messages;
mod open;
pub(crate) mod schema;
mod sliced;
mod stream;

pub(crate) use self::open::ARROW;
