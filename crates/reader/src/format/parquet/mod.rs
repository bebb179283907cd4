//! Parquet. The common numeric layouts go through our own cursors, and every other column, carried
//! or in a rarer encoding, through the parquet crate's Arrow reader.

mod buffers;
mod column;
mod cursor;
mod file;
mod footer;
mod group;
mod header;
mod hybrid;
mod page_sizes;
mod statistics;
mod table;
mod types;
mod widths;

pub(crate) use self::table::PARQUET;
pub(crate) use self::table::open_in_table;
pub use self::types::parquet_schema_of;
