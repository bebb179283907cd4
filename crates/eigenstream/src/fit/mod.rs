//! A fit from start to end: the loop between a route and an executor, on this machine or over several.

mod distributed;
mod groups;
mod local;
mod measured;
mod tasks;

pub use self::distributed::{DistributedFit, SecondPass, Solution, Turn};
