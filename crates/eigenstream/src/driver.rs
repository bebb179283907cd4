//! The pass driver: the one owner of threads, order, progress, cancellation and errors.
//!
//! A feeder lists the tasks, workers decode and compute their own, and the calling thread takes the
//! results in the order of the tasks. So sums are merged in a fixed order, rows are written in
//! order, and the error that is reported is the first in the data.

use std::collections::VecDeque;
use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use eigenstream_reader::{Batch, Partition, Source};
use rayon::ThreadPool;

use crate::budget::ThreadLayout;
use crate::error::{Error, Result};
use crate::preprocess::{PreparedScan, ScanBuffers};
use crate::runtime::{Progress, Runtime, Stage};

const TICK: Duration = Duration::from_millis(100);

/// Drives one pass over a scan.
pub(crate) struct Driver<'a> {
    runtime: &'a Runtime,
    pool: &'a ThreadPool,
    scan: &'a PreparedScan<'a>,
    layout: ThreadLayout,
    stage: Stage,
    stopped: AtomicBool,
    has_idle_threads: AtomicBool,
    rows: AtomicU64,
    /// The work that is done, in the stored bytes that it stands for.
    done: AtomicU64,
    /// All the work, in the same unit.
    total: Option<u64>,
}

/// What a pass hands to a worker.
pub(crate) trait Work: Send {
    /// Whether it only marks the start or the end of a file. It then holds no memory, and takes no place in the window.
    fn is_signal(&self) -> bool {
        false
    }
}

impl Work for Vec<Partition<'_>> {}

/// What a worker has for one task.
pub(crate) struct TaskContext<'a, R> {
    driver: &'a Driver<'a>,
    buffers: &'a mut ScanBuffers,
    results: &'a Sender<Result<R>>,
}

impl<R> TaskContext<'_, R> {
    /// Decodes a partition. `consume` gets each batch, and a way to hand on a result.
    pub fn read(
        &mut self,
        partition: Partition<'_>,
        mut consume: impl FnMut(Batch<'_>, &dyn Fn(R) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let Self { driver, results, .. } = *self;
        let file = partition.file();
        let stored_bytes = partition.stored_bytes();
        let outcome = driver.scan.read(partition, self.buffers, &mut |batch| {
            driver.check()?;
            driver.count_rows(file, batch.block.rows() as u64);
            consume(batch, &|result| send(results, result))
        });
        outcome.or_else(|error| driver.runtime.check().and(Err(error)))?;
        driver.done.fetch_add(stored_bytes, Relaxed);
        Ok(())
    }

    /// Counts one of the parts of [`Driver::of_parts`] as done, and fails if the pass has to stop.
    pub fn count_part(&self, rows: u64) -> Result<()> {
        self.driver.rows.fetch_add(rows, Relaxed);
        self.driver.done.fetch_add(1, Relaxed);
        self.driver.check()
    }

    /// Hands on a result, waiting while the task's queue is full.
    pub fn send(&self, result: R) -> Result<()> {
        send(self.results, result)
    }
}

fn send<R>(results: &Sender<Result<R>>, result: R) -> Result<()> {
    results.send(Ok(result)).map_err(|_| Error::Cancelled)
}

impl<'a> Driver<'a> {
    pub fn new(
        runtime: &'a Runtime,
        pool: &'a ThreadPool,
        scan: &'a PreparedScan<'a>,
        layout: ThreadLayout,
        stage: Stage,
    ) -> Self {
        let (stopped, has_idle_threads, rows, done) = Default::default();
        Self {
            runtime,
            pool,
            scan,
            layout,
            stage,
            stopped,
            has_idle_threads,
            rows,
            done,
            total: scan.source().bytes(),
        }
    }

    /// For tasks that read no partitions, but this many parts of their own.
    pub fn of_parts(self, parts: u64) -> Self {
        Self { total: Some(parts), ..self }
    }

    fn check(&self) -> Result<()> {
        if self.stopped.load(Relaxed) { Err(Error::Cancelled) } else { self.runtime.check() }
    }

    /// Whether some thread has no task, and so could take a share of another's.
    pub fn has_idle_threads(&self) -> bool {
        self.layout.allows_helpers && self.has_idle_threads.load(Relaxed)
    }

    fn count_rows(&self, file: usize, rows: u64) {
        let source = self.scan.source();
        self.rows.fetch_add(rows, Relaxed);
        if let (Some(all), Some((_, version))) = (source.rows_of(file), source.version_of(file)) {
            self.done.fetch_add((version.len as f64 * rows as f64 / all.max(1) as f64) as u64, Relaxed);
        }
    }

    /// Counts as done a partition that need not be read.
    pub fn pass_over(&self, partition: &Partition<'_>) {
        self.count_rows(partition.file(), partition.rows().unwrap_or(0));
        self.done.fetch_add(partition.stored_bytes(), Relaxed);
    }

    /// Counts as done a whole file of `rows` that need not be read.
    pub fn pass_over_file(&self, file: usize, rows: u64) {
        self.rows.fetch_add(rows, Relaxed);
        self.done
            .fetch_add(self.scan.source().version_of(file).map_or(0, |(_, version)| version.len), Relaxed);
    }

    /// Runs `work` on each task, with a `worker` state for each thread, and gives `consume` the
    /// results in the order of the tasks.
    pub fn run<T: Work, W, R: Send>(
        &self,
        tasks: impl Iterator<Item = Result<T>> + Send,
        worker: impl Fn() -> W + Sync,
        work: impl Fn(&mut W, T, &mut TaskContext<'_, R>) -> Result<()> + Sync,
        consume: impl FnMut(R) -> Result<()>,
    ) -> Result<()> {
        let ThreadLayout { readers, window, queue, spare, .. } = self.layout;
        let with_signals = 3 * window;
        let (offer_job, jobs) = bounded::<(T, Sender<Result<R>>)>(with_signals);
        let (offer_turn, turns) = bounded(with_signals);
        let (take_slot, slots) = bounded(window);
        // No thread may steal a share of another's product before it has taken its own role: its
        // role would then run on top of that share, and hold it up for good.
        let roles_taken = Barrier::new(self.pool.current_num_threads());
        let outcome = std::thread::scope(|scope| {
            scope.spawn(move || {
                for task in fetched_ahead(tasks, self.scan.source()) {
                    let (results, turn) = bounded(queue);
                    let has_slot = !task.as_ref().is_ok_and(T::is_signal);
                    let admitted = (!has_slot || take_slot.send(()).is_ok())
                        && offer_turn.send((turn, has_slot)).is_ok();
                    match task {
                        Ok(task) if admitted => drop(offer_job.send((task, results))),
                        Ok(_) => break,
                        Err(error) => return drop(results.send(Err(error))),
                    }
                }
            });
            self.pool.in_place_scope(|pool| {
                pool.spawn_broadcast(|_, context| {
                    roles_taken.wait();
                    // The other threads return to the pool, where they share the readers' products.
                    if context.index() < readers {
                        self.work_through(&jobs, spare, &mut worker(), &work);
                    }
                    self.has_idle_threads.store(true, Relaxed);
                });
                let outcome = self.consume_in_order(turns, slots, consume);
                self.stopped.store(true, Relaxed);
                outcome
            })
        });
        // Passes over rows in memory come in quick succession, and each wants the last one's buffers.
        if !self.scan.source().is_in_memory() && !self.layout.is_repeated {
            self.runtime.release_freed_memory();
        }
        outcome.map_err(|error| error.explained_by(self.scan.source()))
    }

    fn work_through<T, W, R>(
        &self,
        jobs: &Receiver<(T, Sender<Result<R>>)>,
        spare: u64,
        state: &mut W,
        work: &impl Fn(&mut W, T, &mut TaskContext<'_, R>) -> Result<()>,
    ) {
        let runtime = self.runtime.clone();
        let mut buffers = ScanBuffers::new(spare).with_cancellation(move || runtime.is_cancelled());
        while let Some((task, results)) = receive_while_helping(jobs) {
            let attempt = || {
                self.check().and_then(|()| {
                    work(
                        state,
                        task,
                        &mut TaskContext { driver: self, buffers: &mut buffers, results: &results },
                    )
                })
            };
            match std::panic::catch_unwind(std::panic::AssertUnwindSafe(attempt)) {
                Ok(Ok(())) => {}
                Ok(Err(error)) => drop(results.send(Err(error))),
                // Without this, the task would look finished, and its rows would be left out.
                Err(panic) => {
                    drop(results.send(Err(Error::Cancelled)));
                    std::panic::resume_unwind(panic);
                }
            }
        }
    }

    fn consume_in_order<R>(
        &self,
        turns: Receiver<(Receiver<Result<R>>, bool)>,
        slots: Receiver<()>,
        mut consume: impl FnMut(R) -> Result<()>,
    ) -> Result<()> {
        let report = |fraction: Option<f64>| {
            self.runtime.report(Progress { stage: self.stage, rows: self.rows.load(Relaxed), fraction })
        };
        let mut next_tick = Instant::now();
        let mut tick = || {
            if Instant::now() >= next_tick {
                report(
                    self.total.map(|total| (self.done.load(Relaxed) as f64 / total.max(1) as f64).min(1.0)),
                );
                next_tick = Instant::now() + TICK;
            }
            self.runtime.check()
        };
        while let Some((turn, has_slot)) = receive(&turns, &mut tick)? {
            while let Some(result) = receive(&turn, &mut tick)? {
                consume(result?)?;
            }
            if has_slot {
                let _ = slots.recv();
            }
        }
        self.scan.source().verify()?;
        report(Some(1.0));
        self.runtime.check()
    }
}

/// Listing a task announces its bytes. Remote ones take long to come, so more tasks are listed early
/// for as long as that starts more requests.
fn fetched_ahead<T>(tasks: impl Iterator<Item = T>, source: &Source) -> impl Iterator<Item = T> {
    const MOST: usize = 512;
    /// A file's own tasks lie between those that read.
    const MOST_IDLE: usize = 3;
    let mut tasks = tasks.fuse();
    let mut waiting = VecDeque::new();
    let mut announced = None;
    let mut idle = 0;
    std::iter::from_fn(move || {
        while waiting.is_empty()
            || (waiting.len() < MOST && idle < MOST_IDLE && source.prefetches_with_room().is_some())
        {
            let Some(task) = tasks.next() else { break };
            waiting.push_back(task);
            idle = if std::mem::replace(&mut announced, source.prefetches_with_room()) == announced {
                idle + 1
            } else {
                0
            };
        }
        waiting.pop_front()
    })
}

/// The next job, or nothing once there are no more. A worker often waits because one long task holds up
/// the others, so at first it takes shares of that task's work.
fn receive_while_helping<T>(jobs: &Receiver<T>) -> Option<T> {
    const PAUSE: Duration = Duration::from_micros(300);
    const PATIENCE: Duration = Duration::from_millis(200);
    let mut last_of_use = Instant::now();
    while last_of_use.elapsed() < PATIENCE {
        match jobs.recv_timeout(PAUSE) {
            Err(RecvTimeoutError::Timeout) => {}
            outcome => return outcome.ok(),
        }
        while jobs.is_empty() && rayon::yield_now() == Some(rayon::Yield::Executed) {
            last_of_use = Instant::now();
        }
    }
    jobs.recv().ok()
}

/// The next item, or nothing once the sender is gone, with a `tick` now and then.
fn receive<T>(from: &Receiver<T>, tick: &mut impl FnMut() -> Result<()>) -> Result<Option<T>> {
    loop {
        tick()?;
        match from.recv_timeout(TICK) {
            Ok(item) => return Ok(Some(item)),
            Err(RecvTimeoutError::Disconnected) => return Ok(None),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

/// Joins consecutive partitions into tasks of at least `rows` rows, so that what a task costs by
/// itself, a state or a row group, is small beside its work. It fetches their bytes, so the disk
/// runs ahead of the workers by as many tasks as may wait.
pub(crate) fn group<'a>(
    mut partitions: impl Iterator<Item = Result<Partition<'a>>> + Send,
    rows: u64,
) -> impl Iterator<Item = Result<Vec<Partition<'a>>>> + Send {
    /// A stream's partitions hold their bytes, which bounds how many may wait together.
    const HELD_BYTES: u64 = 256 << 10;
    const MOST: usize = 256;
    let mut failure = None;
    std::iter::from_fn(move || {
        let mut task = Vec::new();
        let mut filled = 0;
        let mut held = 0;
        while failure.is_none() && filled < rows && held < HELD_BYTES && task.len() < MOST {
            match partitions.next() {
                None => break,
                Some(Err(error)) => failure = Some(error),
                Some(Ok(partition)) => {
                    partition.prefetch();
                    filled += partition.rows().unwrap_or(0);
                    held += partition.held_bytes();
                    task.push(partition);
                }
            }
        }
        if task.is_empty() { failure.take().map(Err) } else { Some(Ok(task)) }
    })
}
