//! Which rows of a file count: those that pass the conditions on its columns, and that neither a list nor its table leaves out.

mod bound;
mod features;
mod kept;
mod lists;
mod row_filter;
mod row_test;
mod value;

pub use self::features::features_passing;
pub(crate) use self::kept::{KeptRows, passing_by_coordinates};
pub(crate) use self::lists::RowLists;
pub use self::row_filter::RowFilter;
pub(crate) use self::row_test::RowTest;
