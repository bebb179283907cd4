//! The pass that sums the products of the columns. Tasks merge into branches, those into their file's state, and files into the
//! total, always in order. So the bits are the same with any threads, and with or without a cache or a restart.

use std::ops::Range;

use eigenstream_block::Place;
use eigenstream_moments::{Accumulator as Engine, LinearMap, Missing, Moments, Rotator};
use eigenstream_reader::{Partition, Sizes, shown};

use super::file_states::{Checkpoints, Entry, FileStates};
use super::gathered::GatheredRows;
use super::local::{LocalExecutor, SHARED_ORDER, Summing};
use super::report::FitReport;
use super::tree::{Leaf, OpenBranch, leaves};
use crate::budget::{PRIVATE_ORDER, PassLayout, fan_in};
use crate::driver::{Pass, TaskContext, group};
use crate::error::{Error, Result};
use crate::files::digest;
use crate::options::Shard;
use crate::runtime::Stage;
use crate::state::{Covered, RowLocation, ShardId, State, Sums};

/// A state this small is cheap to keep and to merge, however small its file.
const CHEAP_STATE: u64 = 32 << 10;

enum Task<'a> {
    Read(Vec<Partition<'a>>, Leaf<Summed>),
    Done(Outcome),
}

/// The sums of some partitions, and their number.
type Summed = (Sums, u64);

enum Outcome {
    /// A task has added its sums to its branch.
    Added(Leaf<Summed>),
    /// The next tasks are of this file, which has a state of its own. It has what the cache holds of it.
    FileStart(usize, Option<Box<Entry>>),
    /// That file has ended, or some small files that share a state.
    End,
}

type Tasks<'a> = Box<dyn Iterator<Item = Result<Task<'a>>> + Send + 'a>;

impl LocalExecutor<'_> {
    /// The sums of the rows, with each of the input states merged in.
    pub(super) fn state(
        &mut self,
        summing: Summing<'_>,
        layout: &PassLayout,
        stage: Stage,
        states: Option<&FileStates>,
    ) -> Result<State> {
        let mut reused = FitReport::default();
        let moments = self.moments(summing, layout, stage, states, &mut reused)?;
        (self.report.files_reused, self.report.rows_reused) = (reused.files_reused, reused.rows_reused);
        let mut state = State { description: self.inputs.description(self.covers(layout.sizes)), moments };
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
    fn covers(&self, sizes: Sizes) -> Vec<Covered> {
        let (source, files) = (self.scan.source(), 0..self.profile.files);
        let shard = self.shard.map(|Shard { index, count }| {
            let listed =
                |file| (source.relative_path(file), source.version_of(file).map(|(_, version)| version.len));
            let listing: Vec<_> = files.clone().map(listed).collect();
            let filter =
                files.clone().next().map(|file| source.filter_of(file).to_string()).unwrap_or_default();
            ShardId { index, count, job: digest(format!("{listing:?} {sizes:?} {count}{filter}").as_bytes()) }
        });
        let covered = |file| match source.version_of(file) {
            Some((path, version)) => Covered::file(path, version, source.filter_of(file), shard.clone()),
            None => Covered::unique("stream", shard.clone()),
        };
        files.map(covered).collect()
    }

    /// Whether a file is worth a state of its own, which is when that is the smaller of the two.
    fn stands_alone(&self, file: usize) -> bool {
        let state = Moments::bytes_for(self.profile.shape.width, false);
        state <= CHEAP_STATE
            || self.scan.source().version_of(file).is_none_or(|(_, version)| version.len >= state)
    }

    /// The partitions of `files` that this job reads, but for the first `done` of them.
    fn partitions<'a>(
        &'a self,
        pass: &'a Pass<'a>,
        sizes: Sizes,
        files: Range<usize>,
        done: u64,
    ) -> impl Iterator<Item = Result<Partition<'a>>> + Send {
        files.flat_map(move |file| {
            self.scan.partitions_of(file, sizes).zip(0u64..).filter_map(move |(partition, index)| {
                match partition {
                    Ok(partition)
                        if index < done
                            || self
                                .shard
                                .is_some_and(|shard| (file as u64 + index) % shard.count != shard.index) =>
                    {
                        pass.pass_over(&partition);
                        None
                    }
                    other => Some(other.map_err(Error::from)),
                }
            })
        })
    }

    /// The least rows of a task. Sparse rows take so little time that more of them have to pay for a large state, as far
    /// as their `file` still gives a task to each of a few readers.
    fn task_rows(&self, sizes: Sizes, file: Option<usize>) -> u64 {
        let (usual, shape) = (sizes.partition_rows / 2, self.profile.shape);
        match file.and_then(|file| self.scan.source().rows_of(file)) {
            Some(rows) if shape.listed.is_some() && shape.width > PRIVATE_ORDER => {
                (rows / 4).clamp(usual, 12 * usual)
            }
            _ => usual,
        }
    }

    fn tasks<'a>(
        &'a self,
        pass: &'a Pass<'a>,
        sizes: Sizes,
        states: Option<&'a FileStates>,
    ) -> impl Iterator<Item = Result<Task<'a>>> + Send {
        let files = Vec::from_iter(0..self.profile.files);
        let fan_in =
            fan_in(Moments::bytes_for(self.profile.shape.width, self.inputs.recipe.missing == Missing::Mean));
        let runs = files
            .chunk_by(|&a, &b| !self.stands_alone(a) && !self.stands_alone(b))
            .map(|run| run[0]..run[0] + run.len());
        runs.collect::<Vec<_>>().into_iter().flat_map(move |files| -> Tasks<'a> {
            let file = self.stands_alone(files.start).then_some(files.start);
            let cached = states.zip(file).and_then(|(states, file)| states.load(file));
            let (done, is_complete) =
                cached.as_ref().map_or((0, false), |entry| (entry.partitions, entry.is_complete));
            if let Some(entry) = cached.as_ref().filter(|_| is_complete) {
                pass.pass_over_file(files.start, entry.sums.moments.rows());
            }
            let task_rows = self.task_rows(sizes, file);
            let unread = self.partitions(pass, sizes, if is_complete { 0..0 } else { files }, done);
            let reads = group(unread, task_rows).zip(leaves(fan_in));
            let reads = reads.map(|(partitions, leaf)| Ok(Task::Read(partitions?, leaf)));
            let start = file.map(|file| Ok(Task::Done(Outcome::FileStart(file, cached.map(Box::new)))));
            Box::new(start.into_iter().chain(reads).chain([Ok(Task::Done(Outcome::End))]))
        })
    }

    fn moments(
        &self,
        Summing { rotation, is_guarded }: Summing<'_>,
        layout: &PassLayout,
        stage: Stage,
        states: Option<&FileStates>,
        report: &mut FitReport,
    ) -> Result<Moments> {
        let (recipe, pass) = (&self.inputs.recipe, self.pass(layout.threads, stage));
        let width = rotation.map_or(self.profile.shape.width, LinearMap::outputs);
        // The rotation fills gaps with the means that it subtracts, and marks the rows to drop with NaN.
        let missing = if rotation.is_some() && recipe.missing == Missing::Mean {
            Missing::Error
        } else {
            recipe.missing
        };
        let rotation = rotation.map(|map| map.packed(recipe.missing));
        let worker = || {
            let mut engine = Engine::new(layout.arithmetic, missing).with_weight_kind(recipe.weight_kind());
            engine.guard_sums(is_guarded);
            (engine, Rotator::default(), GatheredRows::default())
        };
        let merge = |ours: &mut Sums, theirs: Sums| ours.merge(theirs, recipe, is_guarded);
        let work = |(engine, rotator, gathered): &mut (Engine, Rotator, GatheredRows),
                    task,
                    context: &mut TaskContext<'_, Outcome>| {
            let (partitions, leaf) = match task {
                Task::Read(partitions, leaf) => (partitions, leaf),
                Task::Done(outcome) => return context.send(outcome),
            };
            let (mut sums, count) = (Sums::new(width), partitions.len() as u64);
            for partition in partitions {
                let outcome = context.read(partition, |batch, _| {
                    engine.share_products(width >= SHARED_ORDER && pass.has_idle_threads());
                    let Some(rotation) = &rotation else {
                        return gathered.push(&batch.block, |block| sums.push(engine, recipe, block));
                    };
                    let pushed = rotator
                        .apply(rotation, &batch.block)
                        .and_then(|rotated| engine.push(&mut sums.moments, &rotated));
                    pushed.map_err(|bad| recipe.blame(bad, &batch.block))
                });
                // A bad cell among the rows that wait comes before whatever has stopped the reading.
                gathered.flush(|block| sums.push(engine, recipe, block)).and(outcome)?;
            }
            leaf.add((sums, count), |ours, theirs| {
                ours.1 += theirs.1;
                merge(&mut ours.0, theirs.0)
            })?;
            context.send(Outcome::Added(leaf))
        };

        let mut totals = Totals {
            merge: &merge,
            width,
            all: None,
            file: None,
            entry: None,
            checkpoints: Checkpoints::new(states),
        };
        let mut open = OpenBranch::none();
        let consume = |outcome| match outcome {
            Outcome::Added(leaf) => totals.add(open.advance(leaf)),
            Outcome::FileStart(file, mut cached) => {
                if let Some(entry) = &mut cached {
                    entry.sums.first_row = Some(RowLocation {
                        file: Some(self.scan.source().file_name(file).into()),
                        place: Place::Row(0),
                    });
                    report.files_reused += usize::from(entry.is_complete);
                    report.rows_reused += entry.sums.moments.rows();
                }
                (totals.file, totals.entry) = (Some(file), cached.map(|entry| *entry));
                Ok(())
            }
            Outcome::End => totals.add(open.close()).and_then(|()| totals.end_file()),
        };
        let outcome = pass.run(self.tasks(&pass, layout.sizes, states), worker, work, consume);
        if let Some(entry) = totals.entry.filter(|entry| !entry.is_complete) {
            // The failure that stopped the pass is the one to report.
            let _ = totals.checkpoints.save(&entry);
        }
        outcome.map(|()| totals.all.map_or_else(|| Moments::new(width), |total| total.moments))
    }
}

/// The top of the merge tree: the sums of the file that is being read, and of all before it.
struct Totals<'a> {
    merge: &'a dyn Fn(&mut Sums, Sums) -> Result<()>,
    width: usize,
    all: Option<Sums>,
    /// The file that is being read, if it has a state of its own.
    file: Option<usize>,
    entry: Option<Entry>,
    checkpoints: Checkpoints<'a>,
}

impl Totals<'_> {
    fn add_to_all(&mut self, sums: Sums) -> Result<()> {
        match &mut self.all {
            Some(all) => (self.merge)(all, sums)?,
            None => self.all = Some(sums),
        }
        Ok(())
    }

    fn add(&mut self, branch: Option<Summed>) -> Result<()> {
        let Some((sums, partitions)) = branch else { return Ok(()) };
        let Some(file) = self.file else { return self.add_to_all(sums) };
        let entry = match &mut self.entry {
            Some(entry) => {
                (self.merge)(&mut entry.sums, sums)?;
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
            sums: Sums::new(self.width),
            partitions: 0,
            is_complete: false,
        });
        let entry = if entry.is_complete { entry } else { self.checkpoints.complete(entry)? };
        if entry.partitions > 0 { self.add_to_all(entry.sums) } else { Ok(()) }
    }
}
