//! Numbered jobs that are shared out between the threads which wait for all of them.

use std::sync::{Arc, Condvar, Mutex, PoisonError};

use crate::error::Problem;
use crate::lock::lock;

pub(super) struct SharedJobs<T> {
    progress: Mutex<Progress<T>>,
    has_changed: Condvar,
}

struct Progress<T> {
    /// The jobs that nobody has, with the next one last.
    open: Vec<usize>,
    results: Vec<Option<T>>,
    /// Whether the one thread that may work without room of its own is doing so.
    is_room_taken: bool,
    /// All results, once there are.
    all: Option<Arc<[T]>>,
}

impl<T> SharedJobs<T> {
    pub fn new(count: usize) -> Self {
        let results = (0..count).map(|_| None).collect();
        let progress =
            Progress { open: (0..count).rev().collect(), results, is_room_taken: false, all: None };
        Self { progress: Mutex::new(progress), has_changed: Condvar::new() }
    }

    /// Does `work` on open jobs, waits for those of the other threads, and returns all results in order. A job that
    /// fails is open again, so every thread that waits for it meets the same failure.
    pub fn finish(
        &self,
        has_room: bool,
        work: impl Fn(usize) -> Result<T, Problem>,
    ) -> Result<Arc<[T]>, Problem> {
        loop {
            let must_wait = |progress: &mut Progress<T>| {
                progress.all.is_none() && (progress.open.is_empty() || (progress.is_room_taken && !has_room))
            };
            let waited = self.has_changed.wait_while(lock(&self.progress), must_wait);
            let mut progress = waited.unwrap_or_else(PoisonError::into_inner);
            if let Some(all) = &progress.all {
                return Ok(all.clone());
            }
            let number = progress.open.pop().expect("a job is open");
            progress.is_room_taken |= !has_room;
            drop(progress);
            let mut turn = Turn { jobs: self, number, has_room, result: None };
            turn.result = Some(work(number)?);
        }
    }

    /// Frees the results, once they have served. Later calls get none.
    pub fn forget(&self) {
        lock(&self.progress).all = Some(Arc::new([]));
    }
}

/// One thread's turn at a job. It hands the job back however it ends, since a decoder may panic on a damaged file.
struct Turn<'a, T> {
    jobs: &'a SharedJobs<T>,
    number: usize,
    has_room: bool,
    result: Option<T>,
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        let mut progress = lock(&self.jobs.progress);
        progress.is_room_taken &= self.has_room;
        match self.result.take() {
            Some(result) => progress.results[self.number] = Some(result),
            None => progress.open.push(self.number),
        }
        if progress.results.iter().all(Option::is_some) {
            progress.all = Some(progress.results.drain(..).flatten().collect());
        }
        self.jobs.has_changed.notify_all();
    }
}
