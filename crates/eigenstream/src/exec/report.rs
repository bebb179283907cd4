//! What a run tells its caller, besides its result.

use crate::plan::Plan;

/// What a run did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FitReport {
    /// The files whose rows were read.
    pub files_read: usize,
    /// The files that came from the cache alone.
    pub files_reused: usize,
    /// The rows that came from the cache: those of reused files, and of a checkpoint.
    pub rows_reused: u64,
    /// The passes of a fit by groups. Each of its models counts only those that summed its own rows.
    pub passes: u32,
    /// The passes of a wide route that came from the cache.
    pub passes_reused: u32,
    /// The states among the inputs.
    pub states: usize,
    /// The version of the Delta table that was read, if the input is one.
    pub table_version: Option<u64>,
    /// What was guessed or passed over, for a person to check. [`Message::from`](crate::Message) spells any option in it.
    pub notes: Vec<String>,
    /// The plan that gave the result. It is that of a dry run, unless reading the rows showed a better one.
    pub plan: Option<Plan>,
}
