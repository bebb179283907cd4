//! The folds of the Gram route, which read the matrix as slabs: some columns of all rows at a time.
//!
//! A slab is centred, scaled and transposed before a fold sees it. So the rows of its blocks are the matrix's columns.

mod gram;
mod held;
mod loadings;
mod request;
mod slabs;

pub(crate) use self::gram::{GramSums, gram_footprint};
pub(crate) use self::held::HeldColumns;
pub(crate) use self::loadings::loadings_footprint;
pub use self::request::ColumnState;
pub(crate) use self::request::{ColumnRequest, SlabRunner};
pub(crate) use self::slabs::{ColumnSource, SlabContents, SlabReader, Slabs};
