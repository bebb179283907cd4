//! Executors, which answer the passes of a fit: on this machine's threads, or from the cache.
//!
//! `runner` cuts any fold into tasks and merges their states. `local` binds the input for it, `cache` stands in front
//! of that, and `spill` copies the rows for the routes that read them often.

mod cache;
mod executor;
mod inputs;
mod local;
mod preview;
mod report;
mod routing;
mod runner;
mod spill;

pub(crate) use self::cache::with_any_cache;
pub(crate) use self::executor::{Executor, RouteOrder, RoutePlanner};
pub(crate) use self::inputs::Inputs;
pub(crate) use self::local::LocalExecutor;
pub use self::report::FitReport;
pub(crate) use self::runner::Runner;
