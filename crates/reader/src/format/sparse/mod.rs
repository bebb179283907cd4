//! Sparse matrices, however their cells are stored: by rows, by columns, or as a list in any order.

mod blocks;
mod copy;
mod matrix;
mod shared_jobs;
mod streamed;
mod table;

pub use self::blocks::sparse_rows;
pub(super) use self::blocks::{Picker, footprint, is_full};
pub(super) use self::matrix::{Cell, CellSink, Compressed, SparseMatrix};
pub(super) use self::streamed::{StreamedArray, open_streamed};
pub(super) use self::table::SparseTable;
