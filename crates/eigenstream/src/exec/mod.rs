//! Executors, which answer the requests of a route: on this machine's threads, or from the cache.

mod cache;
mod file_states;
mod gram;
mod inputs;
mod local;
mod look;
mod moments;
mod products;
mod report;
mod sample;
mod slabs;
mod spill;
mod spill_file;
mod tree;

pub(crate) use self::cache::Cache;
pub(crate) use self::inputs::Inputs;
pub(crate) use self::local::LocalExecutor;
pub use self::report::FitReport;
