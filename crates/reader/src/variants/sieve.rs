//! How a job tells the sweep over the variants which of them it needs.

use super::variant::{Site, Variant};
use crate::error::Problem;

/// Why a variant is left out, in words that follow a count, such as `are not in the model`. One that stays has none.
pub type Verdict<'a> = Option<&'a str>;

/// Decides which variants become columns. The others take no memory, and don't count towards the limit on columns.
pub trait Sieve: Sync {
    /// The columns and row facts that the job names. If one of them may be a variant, nothing is sifted.
    fn named_columns(&self) -> &[String];

    /// Starts on one table. If that has all the rows of the job, `people` says which of them pass its conditions.
    fn start(&self, people: Option<&[bool]>) -> Result<Box<dyn Sifting<'_> + '_>, Problem>;
}

/// One sweep of a [`Sieve`], which is shown the variants in the order of the files.
pub trait Sifting<'a> {
    /// Whether it sees only the variants that a fit uses by default.
    fn wants_autosomes_only(&self) -> bool;

    /// Judges some `sites` before their calls are read.
    fn judge_sites(&mut self, sites: &[Site]) -> Result<Vec<Verdict<'a>>, Problem>;

    /// Whether it goes on to judge the calls of those that stay.
    fn needs_calls(&self) -> bool;

    /// Judges some `variants` by their calls.
    fn judge_calls(&mut self, variants: &[Variant]) -> Result<Vec<Verdict<'a>>, Problem>;
}
