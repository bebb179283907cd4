//! From bytes to blocks. Each format is one module, and one line in `detect::FORMATS`.

mod arrow;
mod csr;
mod detect;
mod ipc;
mod matrix;
pub(crate) mod memory;
mod npy;
mod npz;
mod parquet;
mod sparse;
mod table;
mod text;
mod vectors;

pub(crate) use self::arrow::vector_features;
pub use self::arrow::{BatchBinding, to_array};
pub use self::csr::sparse_rows;
pub(crate) use self::detect::{FORMATS, open_table};
pub use self::memory::{BatchReader, InMemory, SharedArray};
pub(crate) use self::parquet::open_in_table;
pub use self::parquet::{is_parquet_interval, parquet_schema_of};
pub use self::table::{Batch, Buffers, CARRIED_BYTES, Footprint, Sizes};
pub(crate) use self::table::{Format, Piece, Request, Statistics, Table};
#[cfg(test)]
pub(crate) use self::{
    matrix::open_raw,
    table::{Candidate, Opened},
};
