//! Files in; partitions of numeric blocks out.
//!
//! [`Source::open`] finds the files and reads their schemas. [`Source::scan`] binds them to some
//! [`Features`], and the [`Scan`] lists [`Partition`]s, which any thread can read alone. Their
//! boundaries depend on the data and never on the threads or the memory.

mod arrow;
mod binding;
mod choose;
mod discover;
mod error;
mod features;
mod filter;
mod format;
mod nested;
mod sample;
mod scan;
mod schema;
mod source;
mod spark;
mod storage;

pub use arrow::{BatchBinding, to_array};
pub use discover::is_same_file;
pub use error::{Problem, ReadError};
pub use features::{Chosen, Features, Naming, Selection};
pub use filter::Condition;
pub use format::memory::{BatchReader, InMemory, SharedArray};
pub use format::parquet::types::{is_parquet_interval, parquet_schema_of};
pub use format::text::{Decimal, Delimiter, Quote, TextOptions};
pub use format::{Batch, Buffers, CARRIED_BYTES, Footprint, RawLayout, Sizes, sparse_rows};
pub use sample::{Sample, priority};
pub use scan::{Carry, Partition, PlainRows, Scan, ScanOptions};
pub use schema::MAX_COLUMNS;
pub use source::{OpenOptions, Source, TensorFile};
pub use storage::{Fingerprint, Scratch, Uploader, is_url, open_url, shown};
