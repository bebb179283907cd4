//! A borrowed view of rows: their values, type, layout and origin.
//!
//! Readers produce [`Block`]s over the bytes that they already hold, and kernels consume them, so
//! nothing is converted or transposed on the way. A missing value is a NaN.

#[macro_use]
mod number;

mod block;
mod call_gaps;
mod calls;
mod copy;
mod facts;
mod gaps;
mod origin;
mod side;
mod sparse;
mod sparse_rows;
mod values;

pub use block::{Block, Layout};
pub use calls::Calls;
pub use copy::Fill;
pub use facts::Fact;
pub use gaps::GapLists;
pub use number::{Bf16, F16, Number, NumberType};
pub use origin::{Location, Origin, Place, RowLog, RowNumbers};
pub use side::{LabelBuffer, Labels, SideColumns};
pub use sparse::Sparse;
pub use sparse_rows::SparseRows;
pub use values::{CACHE_LINE, Values, prefetch, prefetch_run};

const _: () = assert!(cfg!(target_endian = "little"), "stored numbers are used without swapping their bytes");
