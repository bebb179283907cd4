//! The one runner of folds. It cuts a pass into tasks, and merges their states as a tree.
//!
//! Tasks merge into branches, those into their file's state, and files into the total, always in order. So the bits are
//! the same with any threads, and with or without a cache or a restart.

mod kept;
mod run;
mod tasks;
mod totals;
mod tree;

pub(super) use self::kept::{Entry, KeptStates, Reused};
pub(crate) use self::run::Runner;
