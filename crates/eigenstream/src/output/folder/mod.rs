//! An output folder with one file for each input file, which stays consistent through failures and reruns.

mod destination;
pub(super) mod names;
pub(super) mod outputs;
mod stale;
pub(super) mod stamp;
