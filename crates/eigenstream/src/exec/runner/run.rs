//! Running a fold over files, a spill file or slabs.

use std::ops::Range;
use std::sync::Mutex;

use eigenstream_moments::Slab;
use eigenstream_reader::{Partition, lock};
use rayon::ThreadPool;

use super::kept::{Checkpoints, Entry, KeptStates, Reused, Tally};
use super::tasks::{self, FileCutter, Outcome, Part, Task, Tasks};
use super::totals::Totals;
use crate::budget::PassLayout;
use crate::driver::{Driver, TaskContext};
use crate::error::{Error, Result};
use crate::exec::spill::file::SpillFile;
use crate::options::Shard;
use crate::pass::columns::{SlabReader, SlabRunner};
use crate::pass::{Cut, Fold};
use crate::preprocess::PreparedScan;
use crate::runtime::{Runtime, Stage};

/// Merging states of this size takes long enough to share the work.
const SHARED_MERGE_BYTES: u64 = 1 << 20;

/// Where and how one pass runs.
#[derive(Clone, Copy)]
pub(crate) struct Runner<'a> {
    pub runtime: &'a Runtime,
    pub pool: &'a ThreadPool,
    pub scan: &'a PreparedScan<'a>,
    pub layout: PassLayout,
    pub stage: Stage,
    /// The part of the partitions to read, if not all.
    pub shard: Option<Shard>,
}

impl<'a> Runner<'a> {
    /// The state of all rows of the files.
    pub fn over_files<F: Fold>(self, fold: &F) -> Result<F::State> {
        self.over_kept_files(fold, None).map(|(state, _)| state)
    }

    /// The same, where the states of some files may have been `kept`, and those of the others will be.
    pub(in crate::exec) fn over_kept_files<F: Fold>(
        self,
        fold: &F,
        kept: Option<&dyn KeptStates<F::State>>,
    ) -> Result<(F::State, Reused)> {
        let driver = self.driver();
        let cut = self.cut(fold);
        let run = Run::new(self, fold, &driver, &cut, kept);
        let state = run.complete(run.cutter.tasks(kept))?;
        Ok((state, std::mem::take(&mut *lock(&run.reused))))
    }

    /// The state of all rows of a `spill` file.
    pub(in crate::exec) fn over_spill_file<F: Fold>(self, fold: &F, spill: &SpillFile) -> Result<F::State> {
        let driver = self.driver().of_parts(spill.records.len() as u64);
        let cut = self.cut(fold);
        let mut state =
            Run::new(self, fold, &driver, &cut, None).complete(tasks::of_spill_file(&cut, spill))?;
        fold.add_omitted(&mut state, &spill.omitted);
        Ok(state)
    }

    fn driver(self) -> Driver<'a> {
        Driver::new(self.runtime, self.pool, self.scan, self.layout.threads, self.stage)
    }

    /// The fold's own cut, at the sizes that the pass was laid out for.
    fn cut(self, fold: &impl Fold) -> Cut {
        Cut { sizes: self.layout.sizes, ..fold.cut() }
    }
}

impl SlabRunner for Runner<'_> {
    fn run<F: Fold>(&self, fold: &F, slabs: &SlabReader<'_>) -> Result<F::State> {
        let driver = self.driver().of_parts(slabs.count() as u64);
        let cut = self.cut(fold);
        Run::new(*self, fold, &driver, &cut, None).complete(tasks::of_slabs(&cut, slabs))
    }
}

/// What all threads of a pass share.
struct Run<'a, F: Fold> {
    fold: &'a F,
    pool: &'a ThreadPool,
    driver: &'a Driver<'a>,
    cutter: FileCutter<'a>,
    kept: Option<&'a dyn KeptStates<F::State>>,
    reused: Mutex<Reused>,
}

/// One thread's buffers: those of the fold, and those in which a slab is prepared.
type Buffers<F> = (<F as Fold>::Worker, Slab);
type Context<'a, 'b, F> = &'a mut TaskContext<'b, Outcome<<F as Fold>::State>>;

impl<'a, F: Fold> Run<'a, F> {
    fn new(
        Runner { pool, scan, shard, .. }: Runner<'a>,
        fold: &'a F,
        driver: &'a Driver<'a>,
        cut: &'a Cut,
        kept: Option<&'a dyn KeptStates<F::State>>,
    ) -> Self {
        Self {
            fold,
            pool,
            driver,
            cutter: FileCutter { scan, driver, cut, shard },
            kept,
            reused: Mutex::default(),
        }
    }

    fn complete(&self, tasks: Tasks<'_, F::State>) -> Result<F::State> {
        let mut totals = self.totals();
        let work = |buffers: &mut Buffers<F>, task, context: Context<'_, '_, F>| {
            let outcome = self.work(buffers, task, context)?;
            context.send(outcome)
        };
        let has_large_states = self.fold.footprint().state >= SHARED_MERGE_BYTES;
        let consume = |outcome| {
            // On the pool, a fold can share a large merge with the idle threads.
            if has_large_states && self.driver.has_idle_threads() {
                self.pool.install(|| self.take(&mut totals, outcome))?;
            } else {
                self.take(&mut totals, outcome)?;
            }
            if totals.is_finished() { Err(Error::Cancelled) } else { Ok(()) }
        };
        let end = match self.driver.run(tasks, Default::default, work, consume) {
            Err(Error::Cancelled) if totals.is_finished() => Ok(()),
            end => end,
        };
        Ok(totals.finish(end)?.map_or_else(|| self.fold.start(), |total| total.state))
    }

    fn totals(&self) -> Totals<'a, F> {
        Totals::new(self.fold, Checkpoints::new(self.fold, self.kept))
    }

    fn take(&self, totals: &mut Totals<'a, F>, outcome: Outcome<F::State>) -> Result<()> {
        if let Outcome::FileStart(_, Some(entry)) = &outcome {
            self.count_as_reused(entry);
        }
        totals.take(outcome)
    }

    fn work(
        &self,
        buffers: &mut Buffers<F>,
        task: Task<'_, F::State>,
        context: Context<'_, '_, F>,
    ) -> Result<Outcome<F::State>> {
        Ok(match task {
            Task::Read(parts, leaf) => {
                let tally = self.read(buffers, parts.into_iter().map(Ok), context)?;
                leaf.add(tally, |earlier, later| earlier.merge(self.fold, later))?;
                Outcome::Added(leaf)
            }
            Task::SmallFiles(files) => {
                Outcome::Files(self.read_small_files(buffers, files, context)?.map(Box::new))
            }
            Task::Alone(file) => {
                let mut totals = self.totals();
                let mut tasks = self.cutter.tasks_of(file..file + 1, self.kept);
                let end =
                    tasks.try_for_each(|task| self.take(&mut totals, self.work(buffers, task?, context)?));
                Outcome::Files(totals.finish(end)?.map(Box::new))
            }
            Task::Done(outcome) => outcome,
        })
    }

    /// The state of some `parts`.
    fn read<'p>(
        &self,
        buffers: &mut Buffers<F>,
        mut parts: impl Iterator<Item = Result<Part<'p>>>,
        context: Context<'_, '_, F>,
    ) -> Result<Tally<F::State>> {
        let mut tally = Tally::new(self.fold);
        let outcome = match parts.try_for_each(|part| self.add(buffers, &mut tally, part?, context)) {
            Err(Error::Cancelled) if self.fold.is_finished(&tally.state) => Ok(()),
            outcome => outcome,
        };
        // A bad cell among the rows that wait comes before whatever has stopped the reading.
        self.fold.flush(&mut buffers.0, &mut tally.state).and(outcome)?;
        Ok(tally)
    }

    /// Adds one `part` to a `tally`. It stops as if it were cancelled once the state is finished.
    fn add(
        &self,
        (worker, slab): &mut Buffers<F>,
        Tally { state, partitions, rows }: &mut Tally<F::State>,
        part: Part<'_>,
        context: Context<'_, '_, F>,
    ) -> Result<()> {
        let fold = self.fold;
        *partitions += 1;
        fold.allow_helpers(worker, self.driver.has_idle_threads());
        match part {
            Part::Rows(partition) => context.read(partition, |batch, _| {
                *rows += batch.block.rows() as u64;
                fold.allow_helpers(worker, self.driver.has_idle_threads());
                fold.add_batch(worker, state, &batch)?;
                if fold.is_finished(state) { Err(Error::Cancelled) } else { Ok(()) }
            }),
            Part::Spilled(spill, record) => {
                if spill.is_sparse {
                    spill.with_compact(record, |cells, weights| {
                        fold.add_compact(worker, state, (cells, spill.width), weights)
                    })??;
                } else {
                    spill.with_block(record, |block| fold.add(worker, state, block))??;
                }
                context.count_part(record.rows as u64)
            }
            Part::Slab(slabs, index) => {
                slabs.read(index, slab, |block| fold.add(worker, state, block))?;
                context.count_part(0)
            }
        }
    }

    /// Merges the state of each of some `files`, which comes from the cache or goes there.
    fn read_small_files(
        &self,
        buffers: &mut Buffers<F>,
        files: Range<usize>,
        context: Context<'_, '_, F>,
    ) -> Result<Option<Tally<F::State>>> {
        let mut total = None;
        for file in files {
            let entry = match self.kept.and_then(|kept| kept.load(file)).filter(|entry| entry.is_complete) {
                Some(entry) => {
                    self.count_as_reused(&entry);
                    entry
                }
                None => {
                    let partitions = self.cutter.partitions(file..file + 1, 0);
                    let parts =
                        partitions.map(|partition| partition.inspect(Partition::prefetch).map(Part::Rows));
                    let entry = Entry { file, tally: self.read(buffers, parts, context)?, is_complete: true };
                    Checkpoints::new(self.fold, self.kept).save(&entry)?;
                    entry
                }
            };
            entry.tally.add_to(self.fold, &mut total)?;
        }
        Ok(total)
    }

    fn count_as_reused(&self, entry: &Entry<F::State>) {
        let mut reused = lock(&self.reused);
        reused.rows += entry.tally.rows;
        if entry.is_complete {
            reused.files.push(entry.file);
            self.driver.pass_over_file(entry.file, entry.tally.rows);
        }
    }
}
