//! From bytes to blocks. Each format is one module, and one line in `detect::FORMATS`.

mod array;
mod arrow;
mod csr;
mod detect;
mod hdf5;
mod ipc;
mod json_lines;
mod matrix;
pub(crate) mod memory;
mod netcdf;
mod npy;
mod npz;
mod parquet;
mod safetensors;
mod sliced;
mod sparse;
mod table;
mod text;
mod transposed;
mod vectors;
mod zarr;

pub(crate) use self::arrow::vector_features;
pub use self::arrow::{BatchBinding, to_array};
pub use self::csr::sparse_rows;
pub(crate) use self::detect::{FORMATS, open_table};
pub use self::memory::{BatchReader, InMemory, SharedArray};
pub(crate) use self::parquet::open_in_table;
pub use self::parquet::{is_parquet_interval, parquet_schema_of};
pub use self::sliced::SlicedArray;
pub use self::table::{Batch, Buffers, CARRIED_BYTES, Footprint, Sizes};
pub(crate) use self::table::{Format, Piece, Request, Statistics, Table};
pub(crate) use self::transposed::with_array_options;
pub(crate) use self::zarr::open_zarr;
#[cfg(test)]
pub(crate) use self::{
    matrix::open_raw,
    table::{Candidate, Opened},
};
