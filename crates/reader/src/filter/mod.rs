//! Which rows of a file count: those that pass the conditions on its columns, and that its table has not deleted.

mod kept;
mod row_filter;
mod row_test;
mod value;

pub(crate) use self::kept::KeptRows;
pub use self::row_filter::RowFilter;
pub(crate) use self::row_test::RowTest;
