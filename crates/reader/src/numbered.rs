//! Making the names of very many columns on all threads.

use rayon::prelude::*;

/// Fewer items than this are made faster than threads wake up.
const TASK_ITEMS: usize = 2048;

/// What `make` gives for each number below `count`. On a thread of a pool, the pool's other threads help.
pub(crate) fn numbered<T: Send>(count: usize, make: impl Fn(usize) -> T + Send + Sync) -> Vec<T> {
    match rayon::current_thread_index() {
        Some(_) => (0..count).into_par_iter().with_min_len(TASK_ITEMS).map(make).collect(),
        None => (0..count).map(make).collect(),
    }
}
