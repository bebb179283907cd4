//! Threads, memory, progress and cancellation.

use std::num::NonZero;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use rayon::{ThreadPool, ThreadPoolBuilder};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::error::{Error, Result, require};

const MAX_THREADS: usize = 1024;
/// A choice that changes a model's bits is made as if there were this many threads.
pub(crate) const NOMINAL_THREADS: usize = 16;
/// The memory that is assumed where the system doesn't report it.
const ASSUMED_MEMORY: u64 = 4 << 30;

pub(crate) static ALLOWED_MEMORY: LazyLock<u64> =
    LazyLock::new(|| allowed_memory().unwrap_or(ASSUMED_MEMORY));
/// Asking for these reads several files, and a plan asks often.
static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS));

/// Stops a job from another thread or from a progress hook. Clones share one flag.
#[derive(Clone, Debug, Default)]
pub struct CancelToken(Arc<AtomicBool>);

impl CancelToken {
    /// Makes the job end with [`Error::Cancelled`], after the block of rows or the decomposition
    /// that is under way.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`cancel`](Self::cancel) was called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// What a job is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// Finding the rows of a sample.
    Sample,
    /// Copying the rows to a temporary file, for a route that reads them often.
    Copy,
    /// Reading the rows of a fit, counted from 1.
    Pass(u32),
    /// Finding the components.
    Solve,
    /// Mapping rows to an output.
    Write,
}

/// How far a stage has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Progress {
    /// The stage.
    pub stage: Stage,
    /// The rows that it has been through.
    pub rows: u64,
    /// The share that is done, from 0 to 1; nothing where the end is not known.
    pub fraction: Option<f64>,
}

/// The resources and hooks of a job. None of them changes a model's bits.
///
/// ```
/// use eigenstream::{CancelToken, Pca, Runtime};
///
/// let token = CancelToken::default();
/// let runtime = Runtime::new()
///     .with_threads(4)
///     .with_memory(512 << 20)
///     .with_cancel_token(token.clone())
///     .with_progress(move |progress| if progress.rows > 1_000_000_000 { token.cancel() });
/// let pca = Pca::new().with_runtime(runtime);
/// ```
#[derive(Clone, Default)]
pub struct Runtime {
    threads: Option<usize>,
    memory: Option<u64>,
    /// The part of the memory that the caller holds during the job.
    held: u64,
    progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
    cancel: CancelToken,
    pub(crate) block_rows: Option<usize>,
    pub(crate) treats_jobs_as_large: bool,
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runtime")
            .field("threads", &self.threads)
            .field("memory", &self.memory)
            .finish_non_exhaustive()
    }
}

impl Runtime {
    /// Every core and half of the memory that the machine or its container allows. A fit or a transform of few rows in
    /// memory takes fewer cores.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the number of workers.
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Bounds the peak resident bytes that a job adds, mapped pages included.
    pub fn with_memory(self, bytes: u64) -> Self {
        Self { memory: Some(bytes), ..self }
    }

    /// Calls `hook` as each stage starts and ends, and about ten times a second during a pass.
    pub fn with_progress(self, hook: impl Fn(Progress) + Send + Sync + 'static) -> Self {
        Self { progress: Some(Arc::new(hook)), ..self }
    }

    /// Stops the job when `token` is cancelled.
    pub fn with_cancel_token(self, token: CancelToken) -> Self {
        Self { cancel: token, ..self }
    }

    /// Cuts the rows into tiny blocks and partitions, so that tests reach every boundary.
    #[doc(hidden)]
    pub fn with_block_rows(self, rows: usize) -> Self {
        Self { block_rows: Some(rows.clamp(1, 1 << 16)), ..self }
    }

    /// Uses float32 products wherever a large job would, so that small tests reach them.
    #[doc(hidden)]
    pub fn with_large_job_arithmetic(self) -> Self {
        Self { treats_jobs_as_large: true, ..self }
    }

    pub(crate) fn with_limits(
        threads: Option<usize>,
        memory: Option<u64>,
        block_rows: Option<usize>,
    ) -> Self {
        let runtime = Self { threads, memory, ..Self::default() };
        block_rows.map_or(runtime.clone(), |rows| runtime.with_block_rows(rows))
    }

    /// Takes no more than the `most` threads, unless their number was set.
    pub(crate) fn with_default_threads_up_to(self, most: u64) -> Self {
        Self { threads: self.threads.or(Some(most.clamp(1, *CORES as u64) as usize)), ..self }
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads.unwrap_or(*CORES)
    }

    pub(crate) fn budget(&self) -> u64 {
        self.memory.unwrap_or(*ALLOWED_MEMORY / 2)
    }

    pub(crate) fn held(&self) -> u64 {
        self.held
    }

    pub(crate) fn with_more_held(self, bytes: u64) -> Self {
        Self { held: self.held + bytes, ..self }
    }

    pub(crate) fn pool(&self) -> Result<ThreadPool> {
        require((1..=MAX_THREADS).contains(&self.threads()), "[[threads]] must be from 1 to 1024")?;
        let pool = ThreadPoolBuilder::new().num_threads(self.threads()).build();
        pool.map_err(|error| Error::Io {
            path: "the worker threads".into(),
            source: std::io::Error::other(error),
        })
    }

    pub(crate) fn report(&self, progress: Progress) {
        if let Some(hook) = &self.progress {
            hook(progress);
        }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.is_cancelled() { Err(Error::Cancelled) } else { Ok(()) }
    }
}

/// The lesser of the machine's memory and the limits of this process's control groups.
fn allowed_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[pid]),
        false,
        ProcessRefreshKind::nothing().without_tasks(),
    );
    let total = Some(system.total_memory()).filter(|&total| total > 0)?;
    let limits = system
        .process(pid)
        .and_then(|process| process.cgroup_limits())
        .into_iter()
        .chain(system.cgroup_limits());
    Some(limits.fold(total, |least, limits| least.min(limits.total_memory)))
}

impl Runtime {
    /// Hands freed memory back to the system, so that one stage's peak does not lie under the next's.
    pub(crate) fn release_freed_memory(&self) {
        /// With more threads than this, all of them would wait noticeably for one to walk through their arenas.
        const FEW_THREADS: usize = 8;
        // Only a stated budget is tight enough for the next stage to have to wait.
        let runs_aside = self.memory.is_none()
            && self.threads() > FEW_THREADS
            && std::thread::Builder::new().spawn(trim_heap).is_ok();
        if !runs_aside {
            trim_heap();
        }
    }
}

fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call only releases pages that the allocator holds unused.
    unsafe {
        libc::malloc_trim(0);
    }
}
