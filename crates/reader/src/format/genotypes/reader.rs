//! What each format of genotypes provides.

use super::bed::Bed;
use crate::error::Problem;
use crate::variants::{AlleleCounts, Site};

/// Reads the variants of one file in order, a batch at a time. It works on the current rayon pool.
pub(super) trait VariantReader {
    /// The sites of the next batch. There are none at the end, where it also checks that the file was whole.
    fn next_sites(&mut self) -> Result<Vec<Site>, Problem>;

    /// The columns of the `wanted` sites, each of which comes with its rising place in the last batch.
    fn decode(&mut self, wanted: &[(usize, Site)]) -> Result<Vec<Vec<AlleleCounts>>, Problem>;

    /// The file, if its calls can be read where they lie.
    fn in_place(&self) -> Option<&Bed> {
        None
    }
}

/// How many variants of so many `people` make a batch. Their calls then stay in the caches of the threads.
pub(super) fn batch_variants(people: usize) -> usize {
    let for_a_thread = ((4 << 20) / people.max(1)).clamp(32, 2048);
    for_a_thread * rayon::current_num_threads()
}
