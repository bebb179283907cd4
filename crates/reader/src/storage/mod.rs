//! Where bytes come from: ranges of a file or an object that is held to its fingerprint, or a stream.

mod fingerprint;
mod folder;
mod held;
mod object;
#[cfg(target_os = "linux")]
mod prefetch;
mod range_reader;
#[cfg_attr(not(feature = "remote"), path = "offline.rs")]
mod remote;
mod scratch;
mod stream;
mod url;
mod window;

pub use self::fingerprint::Fingerprint;
pub(crate) use self::folder::Folder;
pub use self::held::HeldUpload;
pub(crate) use self::object::{Object, Ranges, room, write_all_at};
pub(crate) use self::range_reader::RangeReader;
pub(crate) use self::remote::Session;
#[cfg(feature = "delta")]
pub(crate) use self::remote::describe;
pub use self::remote::{Upload, Uploader};
pub use self::scratch::Scratch;
pub(crate) use self::stream::Stream;
pub(crate) use self::url::Address;
pub use self::url::{is_url, shown};
pub(crate) use self::window::Window;

/// Other systems are left to their own read-ahead.
#[cfg(not(target_os = "linux"))]
mod prefetch {
    pub fn fetch(_: &std::fs::File, _: &[std::ops::Range<u64>]) {}

    pub fn forget(_: &std::fs::File, _: &[std::ops::Range<u64>]) {}
}
#[cfg(feature = "delta")]
pub(crate) use self::remote::outside_any_runtime;
