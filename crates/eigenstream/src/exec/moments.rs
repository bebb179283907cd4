//! The pass that sums the products of the columns. Tasks merge into branches, those into their file's state, and files into the
//! total, always in order. So the bits are the same with any threads, and with or without a cache or a restart.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use eigenstream_block::Place;
use eigenstream_moments::{Accumulator as Engine, LinearMap, Missing, Moments, PackedMap, Rotator};
use eigenstream_reader::{Partition, Sizes, shown};
use rayon::prelude::*;

use super::file_states::{Checkpoints, Entry, FileStates};
use super::gathered::GatheredRows;
use super::local::{LocalExecutor, SHARED_ORDER, Summing};
use super::moment_tasks::{Outcome, Summed, Task};
use super::tree::OpenBranch;
use crate::budget::PassLayout;
use crate::driver::{Pass, TaskContext};
use crate::error::{Error, Result};
use crate::files::digest;
use crate::options::Shard;
use crate::runtime::Stage;
use crate::state::{Covered, RowLocation, ShardId, State, Sums};

impl LocalExecutor<'_> {
    /// The sums of the rows, with each of the input states merged in.
    pub(super) fn state(
        &mut self,
        summing: Summing<'_>,
        layout: &PassLayout,
        stage: Stage,
        states: Option<&FileStates>,
    ) -> Result<State> {
        let summer = Summer::new(self, summing, layout, stage, states);
        let mut moments = summer.run()?;
        if summing.rotation.is_none() && self.inputs.recipe.pipeline.can_round() && moments.rows() > 0 {
            moments.raise_epsilons(&self.scan.epsilons());
        }
        (self.report.files_reused, self.report.rows_reused) =
            (summer.files_reused.into_inner(), summer.rows_reused.into_inner());
        let mut state = State { description: self.inputs.description(self.covers(layout.sizes)?), moments };
        for path in &self.inputs.states {
            self.pca.runtime.check()?;
            state.merge(State::load(path)?).map_err(|error| match error {
                Error::Incompatible(reason) => {
                    Error::Incompatible(format!("{}: {reason}", shown(path).display()))
                }
                other => other,
            })?;
        }
        if self.profile.has_states {
            self.report.notes.extend(state.missing_shards());
        }
        Ok(state)
    }

    /// Which rows a pass with these `sizes` has read.
    fn covers(&self, sizes: Sizes) -> Result<Vec<Covered>> {
        let (source, files) = (self.scan.source(), 0..self.profile.files);
        let shard = self.shard.map(|Shard { index, count }| {
            let listed =
                |file| (source.relative_path(file), source.version_of(file).map(|(_, version)| version.len));
            let listing: Vec<_> = files.clone().map(listed).collect();
            let filter =
                files.clone().next().map(|file| source.filter_of(file).to_string()).unwrap_or_default();
            ShardId { index, count, job: digest(format!("{listing:?} {sizes:?} {count}{filter}").as_bytes()) }
        });
        let covered = |file| {
            Ok(match source.version_of(file) {
                Some((path, version)) => Covered {
                    times: source.timeline_of(file, &[])?,
                    ..Covered::file(path, version, source.filter_of(file), shard.clone())
                },
                None => Covered::unique("stream", shard.clone()),
            })
        };
        // Each takes a few system calls.
        self.pool.install(|| files.into_par_iter().with_min_len(64).map(covered).collect())
    }
}

/// What all threads of the pass share.
struct Summer<'a> {
    local: &'a LocalExecutor<'a>,
    pass: Pass<'a>,
    layout: &'a PassLayout,
    states: Option<&'a FileStates>,
    rotation: Option<PackedMap>,
    /// The columns of the sums.
    width: usize,
    is_guarded: bool,
    files_reused: AtomicUsize,
    rows_reused: AtomicU64,
}

/// One thread's buffers.
struct Worker {
    engine: Engine,
    rotator: Rotator,
    gathered: GatheredRows,
}

impl<'a> Summer<'a> {
    fn new(
        local: &'a LocalExecutor<'a>,
        Summing { rotation, is_guarded }: Summing<'_>,
        layout: &'a PassLayout,
        stage: Stage,
        states: Option<&'a FileStates>,
    ) -> Self {
        Self {
            local,
            pass: local.pass(layout.threads, stage),
            layout,
            states,
            rotation: rotation.map(|map| map.packed(local.inputs.recipe.missing)),
            width: rotation.map_or(local.profile.shape.width, LinearMap::outputs),
            is_guarded,
            files_reused: AtomicUsize::new(0),
            rows_reused: AtomicU64::new(0),
        }
    }

    fn run(&self) -> Result<Moments> {
        let checkpoints = Checkpoints::new(self.states);
        let mut totals = Totals { summer: self, all: None, file: None, entry: None, checkpoints };
        let mut open = OpenBranch::none();
        let consume = |outcome| match outcome {
            Outcome::Added(leaf) => totals.add(open.advance(leaf)),
            Outcome::FileStart(file, cached) => {
                (totals.file, totals.entry) = (Some(file), cached.map(|entry| self.reuse(*entry)));
                Ok(())
            }
            Outcome::End => totals.add(open.close()).and_then(|()| totals.end_file()),
            Outcome::SmallFiles(sums) => sums.map_or(Ok(()), |sums| self.add_to(&mut totals.all, *sums)),
        };
        let tasks = self.local.tasks(&self.pass, self.layout.sizes, self.states);
        let work = |worker: &mut Worker, task, context: &mut TaskContext<'_, Outcome>| {
            self.work(worker, task, context)
        };
        let outcome = self.pass.run(tasks, || self.worker(), work, consume);
        if let Some(entry) = totals.entry.filter(|entry| !entry.is_complete) {
            // The failure that stopped the pass is the one to report.
            let _ = totals.checkpoints.save(&entry);
        }
        outcome.map(|()| totals.all.map_or_else(|| Moments::new(self.width), |total| total.moments))
    }

    fn worker(&self) -> Worker {
        let recipe = &self.local.inputs.recipe;
        // The rotation fills gaps with the means that it subtracts, and marks the rows to drop with NaN.
        let is_filled = self.rotation.is_some() && recipe.missing == Missing::Mean;
        let missing = if is_filled { Missing::Error } else { recipe.missing };
        let mut engine = Engine::new(self.layout.arithmetic, missing).with_weight_kind(recipe.weight_kind());
        engine.guard_sums(self.is_guarded);
        Worker { engine, rotator: Rotator::default(), gathered: GatheredRows::default() }
    }

    fn work(
        &self,
        worker: &mut Worker,
        task: Task<'_>,
        context: &mut TaskContext<'_, Outcome>,
    ) -> Result<()> {
        let outcome = match task {
            Task::Read(partitions, leaf) => {
                leaf.add(self.sum(worker, partitions.into_iter().map(Ok), context)?, |ours, theirs| {
                    ours.1 += theirs.1;
                    self.merge(&mut ours.0, theirs.0)
                })?;
                Outcome::Added(leaf)
            }
            Task::SmallFiles(files) => {
                Outcome::SmallFiles(self.sum_files(worker, files, context)?.map(Box::new))
            }
            Task::Done(outcome) => outcome,
        };
        context.send(outcome)
    }

    fn sum<'p>(
        &self,
        Worker { engine, rotator, gathered }: &mut Worker,
        partitions: impl Iterator<Item = Result<Partition<'p>>>,
        context: &mut TaskContext<'_, Outcome>,
    ) -> Result<Summed> {
        let (recipe, mut sums, mut count) = (&self.local.inputs.recipe, Sums::new(self.width), 0);
        for partition in partitions {
            let outcome = context.read(partition?, |batch, _| {
                engine.share_products(self.width >= SHARED_ORDER && self.pass.has_idle_threads());
                let Some(rotation) = &self.rotation else {
                    return gathered.push(&batch.block, |block| sums.push(engine, recipe, block));
                };
                let pushed = rotator
                    .apply(rotation, &batch.block)
                    .and_then(|rotated| engine.push(&mut sums.moments, &rotated));
                pushed.map_err(|bad| recipe.blame(bad, &batch.block))
            });
            // A bad cell among the rows that wait comes before whatever has stopped the reading.
            gathered.flush(|block| sums.push(engine, recipe, block)).and(outcome)?;
            count += 1;
        }
        Ok((sums, count))
    }

    /// Merges the sums of each of some `files`, which come from the cache or go there.
    fn sum_files(
        &self,
        worker: &mut Worker,
        files: Range<usize>,
        context: &mut TaskContext<'_, Outcome>,
    ) -> Result<Option<Sums>> {
        let mut total = None;
        for file in files {
            let entry = match self.states.and_then(|states| states.load(file)) {
                Some(entry) if entry.is_complete => self.reuse(entry),
                _ => {
                    let partitions = self.local.partitions(&self.pass, self.layout.sizes, file..file + 1, 0);
                    let fetched = partitions.map(|partition| partition.inspect(Partition::prefetch));
                    let (sums, partitions) = self.sum(worker, fetched, context)?;
                    Checkpoints::new(self.states).complete(Entry {
                        file,
                        sums,
                        partitions,
                        is_complete: true,
                    })?
                }
            };
            if entry.partitions > 0 {
                self.add_to(&mut total, entry.sums)?;
            }
        }
        Ok(total)
    }

    /// Takes an `entry` of the cache in place of its rows.
    fn reuse(&self, mut entry: Entry) -> Entry {
        let (name, rows) = (self.local.scan.source().file_name(entry.file), entry.sums.moments.rows());
        entry.sums.first_row = Some(RowLocation { file: Some(name.into()), place: Place::Row(0) });
        self.rows_reused.fetch_add(rows, Relaxed);
        if entry.is_complete {
            self.files_reused.fetch_add(1, Relaxed);
            self.pass.pass_over_file(entry.file, rows);
        }
        entry
    }

    fn merge(&self, ours: &mut Sums, later: Sums) -> Result<()> {
        ours.merge(later, &self.local.inputs.recipe, self.is_guarded)
    }

    fn add_to(&self, total: &mut Option<Sums>, later: Sums) -> Result<()> {
        match total {
            Some(total) => self.merge(total, later)?,
            None => *total = Some(later),
        }
        Ok(())
    }
}

/// The top of the merge tree: the sums of the file that is being read, and of all before it.
struct Totals<'a> {
    summer: &'a Summer<'a>,
    all: Option<Sums>,
    /// The file that is being read, if it has a state of its own.
    file: Option<usize>,
    entry: Option<Entry>,
    checkpoints: Checkpoints<'a>,
}

impl Totals<'_> {
    fn add(&mut self, branch: Option<Summed>) -> Result<()> {
        let Some((sums, partitions)) = branch else { return Ok(()) };
        let Some(file) = self.file else { return self.summer.add_to(&mut self.all, sums) };
        let entry = match &mut self.entry {
            Some(entry) => {
                self.summer.merge(&mut entry.sums, sums)?;
                entry.partitions += partitions;
                entry
            }
            None => self.entry.insert(Entry { file, sums, partitions, is_complete: false }),
        };
        self.checkpoints.offer(entry)
    }

    fn end_file(&mut self) -> Result<()> {
        let Some(file) = self.file.take() else { return Ok(()) };
        let entry = self.entry.take().unwrap_or_else(|| Entry {
            file,
            sums: Sums::new(self.summer.width),
            partitions: 0,
            is_complete: false,
        });
        let entry = if entry.is_complete { entry } else { self.checkpoints.complete(entry)? };
        if entry.partitions > 0 { self.summer.add_to(&mut self.all, entry.sums) } else { Ok(()) }
    }
}
