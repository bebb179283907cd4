//! What a route can ask of the rows, and what it gets back.
//!
//! Both turn into bytes and back, so a request can be answered by threads, by the cache or by other processes.

mod bytes;
mod partial;
mod request;

pub(crate) use self::bytes::{decoded, encode_into, encoded};
pub(crate) use self::partial::other_rows;
pub use self::partial::{DataShape, FirstRows, GramSums, Partial};
pub(crate) use self::request::PassRequest;
