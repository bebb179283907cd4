//! From bytes to blocks. Each format is one module, and one line in `detect::FORMATS`.

#[cfg(feature = "formats")]
mod annotated;
#[cfg(feature = "formats")]
mod archive;
mod array;
mod arrow;
#[cfg(feature = "formats")]
mod container;
#[cfg_attr(not(feature = "formats"), path = "no_formats.rs")]
mod detect;
mod element;
#[cfg(feature = "formats")]
mod genotypes;
#[cfg(feature = "formats")]
mod hdf5;
#[cfg(feature = "formats")]
mod ipc;
#[cfg(feature = "formats")]
mod json_lines;
#[cfg(feature = "formats")]
mod market;
mod matrix;
pub(crate) mod memory;
#[cfg(feature = "formats")]
mod netcdf;
#[cfg(feature = "formats")]
mod npy;
#[cfg(feature = "formats")]
mod npz;
#[cfg(feature = "formats")]
mod parquet;
mod safetensors;
mod sample_columns;
mod sliced;
mod sparse;
mod table;
#[cfg(feature = "formats")]
mod text;
mod transposed;
#[cfg(feature = "formats")]
mod vectors;
#[cfg(feature = "formats")]
mod zarr;

#[cfg(feature = "formats")]
pub(crate) use self::annotated::{files_beside, lists_among};
pub(crate) use self::array::{CALENDAR_KEY, days_since_1970, is_member_name};
pub(crate) use self::arrow::vector_features;
pub use self::arrow::{BatchBinding, is_parquet_interval, to_array};
pub(crate) use self::detect::{FORMATS, open_table};
#[cfg(not(feature = "formats"))]
pub(crate) use self::detect::{open_in_table, open_zarr, read_text};
#[cfg(feature = "formats")]
pub(crate) use self::genotypes::{Fileset, is_fileset};
pub use self::memory::{BatchReader, InMemory, SharedArray};
#[cfg(feature = "formats")]
pub(crate) use self::parquet::open_in_table;
#[cfg(feature = "formats")]
pub use self::parquet::parquet_schema_of;
pub(crate) use self::safetensors::is_model_or_state;
pub use self::sliced::SlicedArray;
pub use self::sparse::sparse_rows;
pub(crate) use self::table::Surroundings;
pub use self::table::{Batch, Buffers, CARRIED_BYTES, Footprint, Sizes};
pub(crate) use self::table::{MAX_LIST, Opened, Piece, Request, Statistics, Table};
#[cfg(feature = "formats")]
pub(crate) use self::text::read_text;
pub(crate) use self::transposed::with_array_options;
#[cfg(feature = "formats")]
pub(crate) use self::zarr::open_zarr;
