//! Taking a lock whether or not a thread has panicked while it held it.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`. An earlier panic ends the run and is the one to report, so the other threads need none of their own.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
