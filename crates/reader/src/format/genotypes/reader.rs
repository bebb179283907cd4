//! What each format of genotypes provides.

use super::bed::Bed;
use crate::error::Problem;
use crate::variants::{AlleleCounts, Site};

/// A batch has this much for each thread, up to limits that keep it small beside any memory budget.
const THREAD_BYTES: usize = 2 << 20;
const MOST_BYTES: usize = 16 << 20;
pub(super) const MOST_VARIANTS: usize = 4096;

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

/// The bytes that make a batch. They then stay in the caches of the threads.
pub(super) fn batch_bytes() -> usize {
    (THREAD_BYTES * rayon::current_num_threads()).min(MOST_BYTES)
}

/// How many variants make a batch, where each takes so many `bytes` once it is decoded.
pub(super) fn batch_variants(bytes: usize) -> usize {
    (batch_bytes() / 2 / bytes.max(1)).clamp(16, MOST_VARIANTS)
}

/// How many of the `wanted` variants of a batch one thread decodes at a time.
pub(super) fn task_variants(wanted: usize) -> usize {
    (wanted / (4 * rayon::current_num_threads())).clamp(1, 64)
}
