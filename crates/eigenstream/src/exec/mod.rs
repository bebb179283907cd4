//! Executors, which answer the requests of a route: on this machine's threads, or from the cache.

mod by_group;
mod cache;
mod column_pieces;
mod empty_columns;
mod file_states;
mod gathered;
mod gram;
mod group_sums;
mod inputs;
mod local;
mod look;
mod measure;
mod moment_tasks;
mod moments;
mod products;
mod report;
mod sample;
mod shape;
mod slabs;
mod spill;
mod spill_file;
mod tree;

pub(crate) use self::by_group::{GroupFold, GroupPasses};
pub(crate) use self::cache::Cache;
pub(crate) use self::column_pieces::HeldColumns;
pub(crate) use self::group_sums::GroupSums;
pub(crate) use self::inputs::Inputs;
pub(crate) use self::local::LocalExecutor;
pub use self::report::FitReport;
