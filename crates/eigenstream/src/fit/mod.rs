//! A fit from start to end.
//!
//! `machine` is the one state machine of a fit: it settles the `steps`, follows a route and calibrates. `local` runs it on
//! this machine, `groups` runs one for each key, and `distributed` lets a cluster answer it.

mod counted;
mod distributed;
mod groups;
mod local;
mod machine;
mod robust;
mod states;
mod steps;
mod tasks;

pub use self::distributed::{DistributedFit, Turn};
