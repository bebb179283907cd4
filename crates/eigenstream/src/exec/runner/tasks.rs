//! Cutting a pass into tasks. The cuts decide the order of every sum, so they depend on the data alone.

use std::ops::Range;

use eigenstream_reader::Partition;

use super::kept::{Entry, KeptStates, Tally};
use super::tree::{Leaf, leaves};
use crate::budget::fan_in;
use crate::driver::{Driver, Work, group};
use crate::error::{Error, Result};
use crate::exec::spill::file::{Record, SpillFile};
use crate::options::Shard;
use crate::pass::columns::SlabReader;
use crate::pass::{Cut, Reading};
use crate::preprocess::PreparedScan;

/// A state this small is cheap to keep and to merge, however small its file.
const CHEAP_STATE: u64 = 32 << 10;
/// A file is small if a partition has room for this many. Handing out and merging each by itself would keep
/// one thread busy for every twenty that read.
const SMALL_FILES_IN_PARTITION: u64 = 8;
const SMALL_FILES_TOGETHER: usize = 8;
/// Inflating text and finding its lines takes one thread about a tenth as long as parsing it takes the others. So a
/// file is left to one worker if at least this many such files can be read at once.
const FILES_AT_ONCE: u64 = 12;
/// That worker holds a branch and a file's total besides its task, which no plan counts for states up to this size.
const LARGEST_STATE_ALONE: u64 = 128 << 10;

/// Some data that a thread can read alone.
pub(super) enum Part<'a> {
    Rows(Partition<'a>),
    Spilled(&'a SpillFile, &'a Record),
    Slab(&'a SlabReader<'a>, usize),
}

pub(super) enum Task<'a, S> {
    Read(Vec<Part<'a>>, Leaf<Tally<S>>),
    /// Some files that one worker lists, reads, caches and merges by itself.
    SmallFiles(Range<usize>),
    /// A file whose tasks one worker does by itself, in the same tree as if they were shared out.
    Alone(usize),
    Done(Outcome<S>),
}

impl<S: Send> Work for Task<'_, S> {
    fn is_signal(&self) -> bool {
        matches!(self, Self::Done(Outcome::FileStart(_, None) | Outcome::End))
    }
}

pub(super) enum Outcome<S> {
    /// A task has added its state to its branch.
    Added(Leaf<Tally<S>>),
    /// The next tasks are of this file, which has a state of its own. It has what the cache holds of it.
    FileStart(usize, Option<Box<Entry<S>>>),
    /// That file has ended, or some parts that share a state.
    End,
    /// The merged states of the files that one worker has read by itself, if they have any partition.
    Files(Option<Box<Tally<S>>>),
}

pub(super) type Tasks<'a, S> = Box<dyn Iterator<Item = Result<Task<'a, S>>> + Send + 'a>;

/// The tasks that read these `parts` into one state.
fn sharing_a_state<'a, S: Send + 'a>(
    cut: &Cut,
    parts: impl Iterator<Item = Result<Vec<Part<'a>>>> + Send + 'a,
) -> Tasks<'a, S> {
    let reads = parts.zip(leaves(fan_in(cut.state_bytes))).map(|(parts, leaf)| Ok(Task::Read(parts?, leaf)));
    Box::new(reads.chain([Ok(Task::Done(Outcome::End))]))
}

/// The tasks of so many `parts`, of which the cut's partitions make this many `tasks`.
fn in_even_shares<'a, S: Send + 'a>(
    cut: &Cut,
    (parts, tasks): (usize, u64),
    part: impl Fn(usize) -> Part<'a> + Send + 'a,
) -> Tasks<'a, S> {
    // An even number shares out evenly over two threads.
    let share = parts.div_ceil(tasks.max(1).next_multiple_of(2) as usize).max(1);
    let of_task = move |first: usize| Ok((first..parts.min(first + share)).map(&part).collect());
    sharing_a_state(cut, (0..parts).step_by(share).map(of_task))
}

pub(super) fn of_spill_file<'a, S: Send + 'a>(cut: &Cut, spill: &'a SpillFile) -> Tasks<'a, S> {
    let counts = (spill.records.len(), spill.rows() / cut.sizes.partition_rows);
    in_even_shares(cut, counts, |index| Part::Spilled(spill, &spill.records[index]))
}

pub(super) fn of_slabs<'a, S: Send + 'a>(cut: &Cut, slabs: &'a SlabReader<'a>) -> Tasks<'a, S> {
    let in_task = (cut.sizes.partition_rows as usize).div_ceil(cut.sizes.step_rows);
    in_even_shares(cut, (slabs.count(), slabs.count().div_ceil(in_task) as u64), |index| {
        Part::Slab(slabs, index)
    })
}

/// Cuts the files of a scan.
#[derive(Clone, Copy)]
pub(super) struct FileCutter<'a> {
    pub scan: &'a PreparedScan<'a>,
    pub driver: &'a Driver<'a>,
    pub cut: &'a Cut,
    /// The part of the partitions to read, if not all.
    pub shard: Option<Shard>,
}

impl<'a> FileCutter<'a> {
    /// The tasks of all files, in order.
    pub fn tasks<S: Send + 'a>(self, kept: Option<&'a dyn KeptStates<S>>) -> Tasks<'a, S> {
        let files = Vec::from_iter(0..self.scan.source().file_count());
        let go_together = |&a: &usize, &b: &usize| {
            (self.is_small(a) && self.is_small(b)) || !(self.stands_alone(a) || self.stands_alone(b))
        };
        let runs = Vec::from_iter(files.chunk_by(go_together).map(|run| run[0]..run[0] + run.len()));
        let all_bytes = self.scan.source().bytes().unwrap_or(0);
        Box::new(runs.into_iter().flat_map(move |files| -> Tasks<'a, S> {
            if self.is_read_alone(files.start, all_bytes) {
                return Box::new(std::iter::once(Ok(Task::Alone(files.start))));
            } else if !self.is_small(files.start) {
                return self.tasks_of(files, kept);
            }
            // A few files still make a few tasks.
            let count = files.len().div_ceil(16).min(SMALL_FILES_TOGETHER);
            let end = files.end;
            Box::new(
                files.step_by(count).map(move |first| Ok(Task::SmallFiles(first..end.min(first + count)))),
            )
        }))
    }

    /// The tasks of one file that stands alone, or of some `files` that share a state.
    pub fn tasks_of<S: Send + 'a>(
        self,
        files: Range<usize>,
        kept: Option<&'a dyn KeptStates<S>>,
    ) -> Tasks<'a, S> {
        let file = self.stands_alone(files.start).then_some(files.start);
        let cached = kept.zip(file).and_then(|(kept, file)| kept.load(file));
        let unread = match &cached {
            Some(entry) if entry.is_complete => self.partitions(0..0, 0),
            Some(entry) => self.partitions(files, entry.tally.partitions),
            None => self.partitions(files, 0),
        };
        let task_rows = self.cut.task_rows(file.and_then(|file| self.scan.source().rows_of(file)));
        let parts =
            group(unread, task_rows).map(|partitions| Ok(partitions?.into_iter().map(Part::Rows).collect()));
        let start = file.map(|file| Ok(Task::Done(Outcome::FileStart(file, cached.map(Box::new)))));
        Box::new(start.into_iter().chain(sharing_a_state(self.cut, parts)))
    }

    /// Whether a file and its state are both small. A remote file never is, since it has to be asked for long before it is read.
    fn is_small(self, file: usize) -> bool {
        let source = self.scan.source();
        let few_rows = self.cut.sizes.partition_rows / SMALL_FILES_IN_PARTITION;
        self.cut.reading == Reading::ByFile
            && self.cut.state_bytes <= CHEAP_STATE
            && !source.is_remote()
            && source.version_of(file).is_some()
            && source.rows_of(file).is_some_and(|rows| rows <= few_rows)
    }

    /// Whether a file has to be read from its start to be cut, and is a small share of `all_bytes`. That changes no bits.
    fn is_read_alone(self, file: usize, all_bytes: u64) -> bool {
        let source = self.scan.source();
        self.stands_alone(file)
            && self.cut.state_bytes <= LARGEST_STATE_ALONE
            && !source.is_remote()
            && source.rows_of(file).is_none()
            && source.version_of(file).is_some_and(|(_, version)| version.len * FILES_AT_ONCE <= all_bytes)
    }

    /// Whether a file is worth a state of its own, which is when that is the smaller of the two.
    fn stands_alone(self, file: usize) -> bool {
        let state = self.cut.state_bytes;
        let is_larger =
            || self.scan.source().version_of(file).is_none_or(|(_, version)| version.len >= state);
        self.cut.reading == Reading::ByFile && (state <= CHEAP_STATE || is_larger())
    }

    /// The partitions of `files` that this job reads, but for the first `done` of them.
    pub fn partitions(
        self,
        files: Range<usize>,
        done: u64,
    ) -> impl Iterator<Item = Result<Partition<'a>>> + Send {
        files.flat_map(move |file| {
            let is_wanted = move |index: u64| {
                index >= done
                    && self.shard.is_none_or(|shard| (file as u64 + index) % shard.count == shard.index)
            };
            self.scan.partitions_of(file, self.cut.sizes).zip(0..).filter_map(move |(partition, index)| {
                match partition {
                    Ok(partition) if !is_wanted(index) => {
                        self.driver.pass_over(&partition);
                        None
                    }
                    other => Some(other.map_err(Error::from)),
                }
            })
        })
    }
}
