//! Writing files whole, and the containers and encodings that go into them.

pub(crate) mod container;
#[cfg(feature = "formats")]
mod delimited;
pub(crate) mod netcdf;
mod onnx;
mod output;
mod spreadsheet;
mod staged;

pub(crate) use self::container::{Container, GROUPS, MODEL, STATE, digest, is_state};
#[cfg(feature = "formats")]
pub(crate) use self::delimited::Delimited;
pub(crate) use self::onnx::{Graph, float_bytes};
pub(crate) use self::output::OutputFile;
pub(crate) use self::spreadsheet::as_text;
pub use self::staged::discard_unfinished_outputs;
pub(crate) use self::staged::{
    StagedFile, folder_of, lock_folder, lock_part_of, remove_abandoned, sync_folder,
};
