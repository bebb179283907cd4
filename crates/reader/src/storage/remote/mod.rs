//! Objects behind URLs: finding, pinning, reading and writing them.

mod ahead;
mod aws;
mod client;
mod failure;
mod pinned;
mod session;
mod upload;

pub(crate) use self::session::Session;
pub use self::upload::Uploader;
