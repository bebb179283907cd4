//! From bytes to blocks. Each format is one module, and one line in `detect::FORMATS`.

mod annotated;
mod archive;
mod array;
mod arrow;
mod container;
mod detect;
mod element;
mod genotypes;
mod hdf5;
mod ipc;
mod json_lines;
mod market;
mod matrix;
pub(crate) mod memory;
mod netcdf;
mod npy;
mod npz;
mod parquet;
mod safetensors;
mod sample_columns;
mod sliced;
mod sparse;
mod table;
mod text;
mod transposed;
mod vectors;
mod zarr;

pub(crate) use self::annotated::{files_beside, lists_among};
pub(crate) use self::array::{CALENDAR_KEY, days_since_1970, is_member_name};
pub(crate) use self::arrow::vector_features;
pub use self::arrow::{BatchBinding, to_array};
pub(crate) use self::detect::{FORMATS, open_table};

pub(crate) use self::genotypes::{Fileset, is_fileset};
pub use self::memory::{BatchReader, InMemory, SharedArray};
pub(crate) use self::parquet::open_in_table;
pub use self::parquet::{is_parquet_interval, parquet_schema_of};
pub(crate) use self::safetensors::is_model_or_state;
pub use self::sliced::SlicedArray;
pub use self::sparse::sparse_rows;
pub(crate) use self::table::Surroundings;
pub use self::table::{Batch, Buffers, CARRIED_BYTES, Footprint, Sizes};
pub(crate) use self::table::{Opened, Piece, Request, Statistics, Table};
pub(crate) use self::text::{MAX_LIST, read_text};
pub(crate) use self::transposed::with_array_options;
pub(crate) use self::zarr::open_zarr;
