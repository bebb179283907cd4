//! The pass that sums the products of the columns. Tasks merge into their file's state and files into the total, always in
//! order, so the bits are the same with any threads, and with or without a cache or a restart.

use std::ops::Range;

use eigenstream_block::{Block, Place};
use eigenstream_moments::{Accumulator as Engine, InstructionSet, Missing, Moments, Projection, Projector};
use eigenstream_reader::{Partition, Sizes, shown};

use super::file_states::{Checkpoints, Entry, FileStates};
use super::local::{LocalExecutor, SHARED_ORDER};
use super::report::FitReport;
use crate::budget::PassLayout;
use crate::driver::{Pass, TaskContext, group};
use crate::error::{Error, Result};
use crate::files::digest;
use crate::options::Shard;
use crate::pass::LinearMap;
use crate::runtime::Stage;
use crate::state::{Covered, RowLocation, ShardId, State, Sums};

/// A state this small is cheap to keep and to merge, however small its file.
const CHEAP_STATE: u64 = 32 << 10;

enum Task<'a> {
    /// Rows to read, of the file that has a state of its own, or of small files that share one.
    Read(Vec<Partition<'a>>, Option<usize>),
    Done(Outcome),
}

enum Outcome {
    /// The sums of some more partitions.
    Sums {
        sums: Box<Sums>,
        partitions: u64,
        file: Option<usize>,
    },
    /// What the cache has of a file.
    Cached(Box<Entry>),
    FileEnd(usize),
}

type Tasks<'a> = Box<dyn Iterator<Item = Result<Task<'a>>> + Send + 'a>;

impl LocalExecutor<'_> {
    /// The sums of the rows, through `rotation` if there is one, with each of the input states merged in.
    pub(super) fn state(
        &mut self,
        rotation: Option<&LinearMap>,
        layout: &PassLayout,
        stage: Stage,
        states: Option<&FileStates<'_>>,
    ) -> Result<State> {
        // The rotation fills gaps with the means that it subtracts, and marks the rows to drop with NaN.
        let projection = rotation.map(|map| {
            Projection::new(InstructionSet::best(), &map.shift, &vec![0.0; map.outputs()], |from, to| {
                map.entry(from, to)
            })
            .with_missing(self.inputs.recipe.missing, &map.shift)
        });
        let mut reused = FitReport::default();
        let moments = self.moments(projection.as_ref(), layout, stage, states, &mut reused)?;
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
            ShardId { index, count, job: digest(format!("{listing:?} {sizes:?} {count}").as_bytes()) }
        });
        let covered = |file| match source.version_of(file) {
            Some((path, version)) => Covered::file(path, version, shard.clone()),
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

    fn tasks<'a>(
        &'a self,
        pass: &'a Pass<'a>,
        sizes: Sizes,
        states: Option<&'a FileStates<'a>>,
    ) -> impl Iterator<Item = Result<Task<'a>>> + Send {
        let files = Vec::from_iter(0..self.profile.files);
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
            let unread = self.partitions(pass, sizes, if is_complete { 0..0 } else { files }, done);
            let reads = group(unread, sizes.partition_rows / 2)
                .map(move |partitions| Ok(Task::Read(partitions?, file)));
            let done = |outcome| Ok(Task::Done(outcome));
            let cached = cached.map(|entry| Outcome::Cached(entry.into()));
            Box::new(cached.map(done).into_iter().chain(reads).chain(file.map(Outcome::FileEnd).map(done)))
        })
    }

    fn moments(
        &self,
        rotation: Option<&Projection>,
        layout: &PassLayout,
        stage: Stage,
        states: Option<&FileStates<'_>>,
        report: &mut FitReport,
    ) -> Result<Moments> {
        let (recipe, source, width) = (&self.inputs.recipe, self.scan.source(), self.profile.shape.width);
        let missing = if rotation.is_some() && recipe.missing == Missing::Mean {
            Missing::Error
        } else {
            recipe.missing
        };
        let pass = self.pass(layout.threads, stage);
        let worker = || {
            (
                Engine::new(layout.arithmetic, missing).with_weight_kind(recipe.weight_kind()),
                Projector::default(),
            )
        };
        let work =
            |(engine, projector): &mut (Engine, Projector), task, context: &mut TaskContext<'_, Outcome>| {
                let (partitions, file) = match task {
                    Task::Read(partitions, file) => (partitions, file),
                    Task::Done(outcome) => return context.send(outcome),
                };
                let (mut sums, count) = (Box::new(Sums::new(width)), partitions.len() as u64);
                for partition in partitions {
                    context.read(partition, |batch, _| {
                        let block = batch.block;
                        engine.share_products(width >= SHARED_ORDER && pass.has_idle_threads());
                        let Some(rotation) = rotation else { return sums.push(engine, recipe, &block) };
                        let pushed = projector.project(rotation, &block).and_then(|rotated| {
                            engine.push(
                                &mut sums.moments,
                                &Block::from_rows(rotated.values, width).with_weights(block.weights()),
                            )
                        });
                        pushed.map_err(|bad| recipe.blame(bad, &block))
                    })?;
                }
                context.send(Outcome::Sums { sums, partitions: count, file })
            };

        let (mut total, mut current, mut checkpoints) = (None, None::<Entry>, Checkpoints::new(states));
        let mut add_to_total = |sums: Sums| match &mut total {
            Some(total) => Sums::merge(total, sums, recipe),
            None => {
                total = Some(sums);
                Ok(())
            }
        };
        let consume = |outcome| {
            match outcome {
                Outcome::Sums { sums, file: None, .. } => add_to_total(*sums)?,
                Outcome::Sums { sums, partitions, file: Some(file) } => {
                    let entry = match &mut current {
                        Some(entry) => {
                            entry.sums.merge(*sums, recipe)?;
                            entry.partitions += partitions;
                            entry
                        }
                        None => current.insert(Entry { file, sums: *sums, partitions, is_complete: false }),
                    };
                    checkpoints.offer(entry)?;
                }
                Outcome::Cached(mut entry) => {
                    entry.sums.first_row = Some(RowLocation {
                        file: Some(source.file_name(entry.file).into()),
                        place: Place::Row(0),
                    });
                    report.files_reused += usize::from(entry.is_complete);
                    report.rows_reused += entry.sums.moments.rows();
                    current = Some(*entry);
                }
                Outcome::FileEnd(file) => {
                    let empty = || {
                        states.map(|_| Entry {
                            file,
                            sums: Sums::new(width),
                            partitions: 0,
                            is_complete: false,
                        })
                    };
                    if let Some(entry) = current.take().or_else(empty) {
                        let entry = if entry.is_complete { entry } else { checkpoints.complete(entry)? };
                        if entry.partitions > 0 {
                            add_to_total(entry.sums)?;
                        }
                    }
                }
            }
            Ok(())
        };
        let outcome = pass.run(self.tasks(&pass, layout.sizes, states), worker, work, consume);
        if let Some(entry) = current.filter(|entry| !entry.is_complete) {
            // The failure that stopped the pass is the one to report.
            let _ = checkpoints.save(&entry);
        }
        outcome?;

        Ok(total.map_or_else(|| Moments::new(width), |total| total.moments))
    }
}
