//! A binary copy of the rows in a temporary file, and the pass that makes it.

mod copy;
pub(super) mod file;
