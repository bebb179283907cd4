//! A pass that accumulates. Tasks merge into their file's state and files into the total, always in
//! order, so the bits are the same with any threads, and with or without a cache or a restart.

use std::ops::Range;

use eigenstream_block::{Block, Place};
use eigenstream_moments::{Accumulator as Engine, Missing, Moments, Projection, Projector};
use eigenstream_reader::Partition;

use super::FitReport;
use super::cache::{Cache, Checkpoints, Entry};
use super::job::{Job, SHARED_WIDTH, Setup};
use crate::driver::{Hand, Pass, group};
use crate::error::{Error, Result};
use crate::runtime::Stage;
use crate::state::{Covered, RowLocation, Slice, Sums};
use crate::tensors::digest;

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

impl Job<'_> {
    pub(super) fn first_pass(
        &self,
        cache: Option<&Cache>,
        report: &mut FitReport,
    ) -> Result<(Moments, Vec<Covered>)> {
        let moments = self.accumulate(Stage::Pass(1), self.first, None, cache, report)?;
        let source = self.scan.source();
        let shard = self.shard.map(|shard| {
            let files: Vec<_> = (0..source.file_count())
                .map(|file| {
                    (source.relative_path(file), source.version_of(file).map(|(_, version)| version.len))
                })
                .collect();
            Slice {
                index: shard.index,
                count: shard.count,
                job: digest(format!("{files:?} {:?} {}", self.first.sizes, shard.count).as_bytes()),
            }
        });
        let covered = |file| match source.version_of(file) {
            Some((path, version)) => Covered::file(path, version, shard.clone()),
            None => Covered::unique("stream", shard.clone()),
        };
        Ok((moments, (0..source.file_count()).map(covered).collect()))
    }

    /// Reads again in float64, through `rotation` if there is one.
    pub(super) fn second_pass(
        &self,
        rotation: Option<&Projection>,
        cache: Option<&Cache>,
    ) -> Result<Moments> {
        let setup = if rotation.is_some() { self.rotated } else { self.repeated };
        self.accumulate(Stage::Pass(2), setup, rotation, cache, &mut FitReport::default())
    }

    /// Whether a file is worth a state of its own, which is when that is the smaller of the two.
    fn stands_alone(&self, file: usize) -> bool {
        let state = Moments::bytes_for(self.recipe.features.width(), false);
        state <= CHEAP_STATE
            || self.scan.source().version_of(file).is_none_or(|(_, version)| version.len >= state)
    }

    /// The partitions of `files` that this job reads, but for the first `done` of them.
    fn partitions<'a>(
        &'a self,
        pass: &'a Pass<'a>,
        setup: Setup,
        files: Range<usize>,
        done: u64,
    ) -> impl Iterator<Item = Result<Partition<'a>>> + Send {
        files.flat_map(move |file| {
            self.scan.stored.partitions_of(file, setup.sizes).zip(0u64..).filter_map(
                move |(partition, index)| match partition {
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
                },
            )
        })
    }

    fn tasks<'a>(
        &'a self,
        pass: &'a Pass<'a>,
        setup: Setup,
        cache: Option<&'a Cache>,
    ) -> impl Iterator<Item = Result<Task<'a>>> + Send {
        let (source, files): (_, Vec<usize>) =
            (self.scan.source(), (0..self.scan.source().file_count()).collect());
        let runs = files
            .chunk_by(|&a, &b| !self.stands_alone(a) && !self.stands_alone(b))
            .map(|run| run[0]..run[0] + run.len());
        runs.collect::<Vec<_>>().into_iter().flat_map(move |files| -> Tasks<'a> {
            let file = self.stands_alone(files.start).then_some(files.start);
            let cached = cache.zip(file).and_then(|(cache, file)| cache.load(source, file));
            let (done, is_complete) =
                cached.as_ref().map_or((0, false), |entry| (entry.partitions, entry.is_complete));
            if let Some(entry) = cached.as_ref().filter(|_| is_complete) {
                pass.pass_over_file(files.start, entry.sums.moments.rows());
            }
            let unread = self.partitions(pass, setup, if is_complete { 0..0 } else { files }, done);
            let reads = group(unread, setup.sizes.partition_rows / 2)
                .map(move |partitions| Ok(Task::Read(partitions?, file)));
            let done = |outcome| Ok(Task::Done(outcome));
            let cached = cached.map(|entry| Outcome::Cached(entry.into()));
            Box::new(cached.map(done).into_iter().chain(reads).chain(file.map(Outcome::FileEnd).map(done)))
        })
    }

    fn accumulate(
        &self,
        stage: Stage,
        setup: Setup,
        rotation: Option<&Projection>,
        cache: Option<&Cache>,
        report: &mut FitReport,
    ) -> Result<Moments> {
        let (recipe, source, width) = (self.recipe, self.scan.source(), self.recipe.features.width());
        // A rotation fills the gaps itself, and marks the rows to drop with NaN.
        let missing = if rotation.is_some() && recipe.missing == Missing::Mean {
            Missing::Error
        } else {
            recipe.missing
        };
        let pass = Pass::new(&self.pca.runtime, self.pool, self.scan, setup.staffing, stage);
        let worker = || {
            (
                Engine::new(setup.arithmetic, missing).with_weight_kind(recipe.weight_kind()),
                Projector::default(),
            )
        };
        let work = |(engine, projector): &mut (Engine, Projector), task, hand: &mut Hand<'_, Outcome>| {
            let (partitions, file) = match task {
                Task::Read(partitions, file) => (partitions, file),
                Task::Done(outcome) => return hand.send(outcome),
            };
            let (mut sums, count) = (Box::new(Sums::new(width)), partitions.len() as u64);
            for partition in partitions {
                hand.read(partition, |batch, _| {
                    let block = batch.block;
                    engine.share_products(width >= SHARED_WIDTH && pass.has_idle_threads());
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
            hand.send(Outcome::Sums { sums, partitions: count, file })
        };

        let (mut total, mut current, mut checkpoints) =
            (None, None::<Entry>, Checkpoints::new(cache, source));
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
                        cache.map(|_| Entry {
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
        let outcome = pass.run(self.tasks(&pass, setup, cache), worker, work, consume);
        if let Some(entry) = current.filter(|entry| !entry.is_complete) {
            // The failure that stopped the pass is the one to report.
            let _ = checkpoints.save(&entry);
        }
        outcome?;
        report.files_read = source.file_count() - report.files_reused;
        Ok(total.map_or_else(|| Moments::new(width), |total| total.moments))
    }
}
