//! Cutting the pass that sums products into tasks. The cuts decide the order of every sum, so they depend on the
//! files alone.

use std::ops::Range;

use eigenstream_moments::{Missing, Moments};
use eigenstream_reader::{Partition, Sizes};

use super::file_states::{Entry, FileStates};
use super::local::LocalExecutor;
use super::tree::{Leaf, leaves};
use crate::budget::{PRIVATE_ORDER, fan_in};
use crate::driver::{Pass, group};
use crate::error::{Error, Result};
use crate::state::Sums;

/// A state this small is cheap to keep and to merge, however small its file.
const CHEAP_STATE: u64 = 32 << 10;
/// A file is small if a partition has room for this many. Handing out and merging each by itself would keep
/// one thread busy for every twenty that read.
const SMALL_FILES_IN_PARTITION: u64 = 8;
const SMALL_FILES_TOGETHER: usize = 8;

pub(super) enum Task<'a> {
    Read(Vec<Partition<'a>>, Leaf<Summed>),
    /// Some files that one worker lists, sums, caches and merges by itself.
    SmallFiles(Range<usize>),
    Done(Outcome),
}

/// The sums of some partitions, and their number.
pub(super) type Summed = (Sums, u64);

pub(super) enum Outcome {
    /// A task has added its sums to its branch.
    Added(Leaf<Summed>),
    /// The next tasks are of this file, which has a state of its own. It has what the cache holds of it.
    FileStart(usize, Option<Box<Entry>>),
    /// That file has ended, or some files that share a state.
    End,
    /// The merged sums of some small files, if they have any partition.
    SmallFiles(Option<Box<Sums>>),
}

type Tasks<'a> = Box<dyn Iterator<Item = Result<Task<'a>>> + Send + 'a>;

impl LocalExecutor<'_> {
    /// The tasks of all files, in order.
    pub(super) fn tasks<'a>(
        &'a self,
        pass: &'a Pass<'a>,
        sizes: Sizes,
        states: Option<&'a FileStates>,
    ) -> impl Iterator<Item = Result<Task<'a>>> + Send {
        let files = Vec::from_iter(0..self.profile.files);
        let go_together = |&a: &usize, &b: &usize| {
            (self.is_small(a, sizes) && self.is_small(b, sizes))
                || !(self.stands_alone(a) || self.stands_alone(b))
        };
        let runs = Vec::from_iter(files.chunk_by(go_together).map(|run| run[0]..run[0] + run.len()));
        runs.into_iter().flat_map(move |files| -> Tasks<'a> {
            if self.is_small(files.start, sizes) {
                // A few files still make a few tasks.
                let (count, end) = (files.len().div_ceil(16).min(SMALL_FILES_TOGETHER), files.end);
                Box::new(
                    files
                        .step_by(count)
                        .map(move |first| Ok(Task::SmallFiles(first..end.min(first + count)))),
                )
            } else {
                self.tasks_of(pass, sizes, states, files)
            }
        })
    }

    /// The tasks of one file that stands alone, or of some `files` that share a state.
    fn tasks_of<'a>(
        &'a self,
        pass: &'a Pass<'a>,
        sizes: Sizes,
        states: Option<&'a FileStates>,
        files: Range<usize>,
    ) -> Tasks<'a> {
        let fan_in =
            fan_in(Moments::bytes_for(self.profile.shape.width, self.inputs.recipe.missing == Missing::Mean));
        let file = self.stands_alone(files.start).then_some(files.start);
        let cached = states.zip(file).and_then(|(states, file)| states.load(file));
        let (done, is_complete) =
            cached.as_ref().map_or((0, false), |entry| (entry.partitions, entry.is_complete));
        let unread = self.partitions(pass, sizes, if is_complete { 0..0 } else { files }, done);
        let reads = group(unread, self.task_rows(sizes, file)).zip(leaves(fan_in));
        let reads = reads.map(|(partitions, leaf)| Ok(Task::Read(partitions?, leaf)));
        let start = file.map(|file| Ok(Task::Done(Outcome::FileStart(file, cached.map(Box::new)))));
        Box::new(start.into_iter().chain(reads).chain([Ok(Task::Done(Outcome::End))]))
    }

    /// Whether a file and its state are both small. A remote file never is, since it has to be asked for long before it is read.
    fn is_small(&self, file: usize, sizes: Sizes) -> bool {
        let source = self.scan.source();
        Moments::bytes_for(self.profile.shape.width, false) <= CHEAP_STATE
            && !source.is_remote()
            && source.version_of(file).is_some()
            && source
                .rows_of(file)
                .is_some_and(|rows| rows <= sizes.partition_rows / SMALL_FILES_IN_PARTITION)
    }

    /// Whether a file is worth a state of its own, which is when that is the smaller of the two.
    fn stands_alone(&self, file: usize) -> bool {
        let state = Moments::bytes_for(self.profile.shape.width, false);
        state <= CHEAP_STATE
            || self.scan.source().version_of(file).is_none_or(|(_, version)| version.len >= state)
    }

    /// The partitions of `files` that this job reads, but for the first `done` of them.
    pub(super) fn partitions<'a>(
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
}
