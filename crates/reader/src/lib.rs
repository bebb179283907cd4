//! Files in; partitions of numeric blocks out.
//!
//! [`Source::open`] finds the files and reads their schemas. [`Scan::new`] binds them to some
//! [`Features`], and the [`Scan`] lists [`Partition`]s, which any thread can read alone. Their
//! boundaries depend on the data and never on the threads or the memory.
//!
//! A message mentions an option as `[[name]]` or `[[name=value]]`, for a front end to spell in its own way.

// The formats are the only users of many shared parts.
#![cfg_attr(not(feature = "formats"), allow(dead_code, unused_imports))]

mod agreement;
mod annotate;
mod batch_facts;
mod catalog;
mod columns;
#[cfg(feature = "formats")]
mod companions;
#[cfg(feature = "formats")]
mod count_folders;
mod decoders;
mod error;
mod facts;
mod file;
#[cfg(feature = "formats")]
mod filesets;
mod filter;
mod format;
mod lock;
mod meaning;
mod names;
mod numbered;
mod options;
mod sample;
mod scan;
mod sifting;
mod source;
mod storage;
mod time;
mod unused_options;
mod variants;

pub use annotate::Annotated;
pub use batch_facts::facts_of_batch;
pub use catalog::{Condition, is_same_file, open_url, table_at_or_above, without_zero_decimals};
pub use columns::{
    Chosen, Differences, FeatureAxis, Features, Loci, MAX_COLUMNS, Naming, Selection, TableColumn,
};
pub use error::{Problem, ReadError, first_few};
pub use facts::{calendar_of, seconds_of};
pub use filter::{RowFilter, features_passing};
#[cfg(feature = "formats")]
pub use format::parquet_schema_of;
pub use format::{
    Batch, BatchBinding, BatchReader, Buffers, CARRIED_BYTES, Footprint, InMemory, SharedArray, Sizes,
    SlicedArray, is_parquet_interval, sparse_rows, to_array,
};
pub use lock::lock;
pub use meaning::{Logged, Meaning, Timeline};
pub use names::{read_names, without_remarks};
pub use options::{ArrayOptions, Decimal, Delimiter, OpenOptions, Quote, RawLayout, TextOptions};
pub use sample::{Sample, priority};
pub use scan::{Carry, Lacking, Partition, Scan, ScanOptions};
pub use source::{Source, TensorFile};
pub use storage::{Fingerprint, HeldUpload, Scratch, Upload, Uploader, is_url, shown};
pub use variants::{AlleleCounts, Sieve, Sifting, Site, Variant, Verdict};
