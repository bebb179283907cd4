//! Reading a source: the choice of features, its partitions, and the columns that are carried along.

mod carry;
mod choose;
mod facts;
mod names;
mod partitions;

pub use self::partitions::{Carry, Lacking, Partition, Scan, ScanOptions};
