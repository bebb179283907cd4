//! The tests of `where`: how they are spelt, and what they make of folder keys.

mod comparison;
mod grammar;
mod tree;

pub(crate) use self::comparison::{Comparison, Orders, Verdict};
pub use self::tree::Condition;
pub(crate) use self::tree::{Logic, verdict_below};
