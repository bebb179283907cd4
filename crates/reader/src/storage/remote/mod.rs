//! Objects behind URLs: finding, pinning, reading and writing them.

mod ahead;
mod aws;
mod chunked;
mod client;
mod failure;
mod pinned;
mod session;
mod upload;
mod uploader;

#[cfg(feature = "delta")]
pub(crate) use self::failure::describe;
pub(crate) use self::session::Session;
#[cfg(feature = "delta")]
pub(crate) use self::session::outside_any_runtime;
pub use self::upload::Upload;
pub use self::uploader::Uploader;
