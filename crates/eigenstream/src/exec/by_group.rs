//! Passes that keep a total for each group of rows.
//!
//! Where the totals of all groups don't fit the budget, a pass keeps those of the lowest keys, and the next one goes
//! on from there. A group's total depends only on its rows and the tasks, so it is the same in any pass.

use std::collections::{BTreeMap, BTreeSet};

use eigenstream_reader::{Partition, Sizes};
use rayon::ThreadPool;

use crate::budget::{Budget, MemoryDemand, ThreadLayout, fit_sizes};
use crate::driver::{Pass, TaskContext, group};
use crate::error::Result;
use crate::grouping::{GroupKey, GroupRows, HeldRows};
use crate::preprocess::PreparedScan;
use crate::runtime::{Runtime, Stage};

/// Each task starts a total for each group, so it has this many times the rows of an ungrouped one.
const TASK_PARTITIONS: u64 = 4;

/// What is kept of each group's rows.
pub(crate) trait GroupFold: Sync {
    /// One thread's buffers.
    type Worker;
    type Total: Send;

    fn worker(&self) -> Self::Worker;
    /// The bytes of a worker, and the most of one group's total.
    fn bytes(&self) -> (u64, u64);
    fn empty(&self) -> Self::Total;
    fn add(&self, worker: &mut Self::Worker, total: &mut Self::Total, rows: &GroupRows<'_>) -> Result<()>;
    fn merge(&self, total: &mut Self::Total, later: Self::Total) -> Result<()>;

    /// Whether the totals of each file are kept between runs.
    fn is_cached(&self) -> bool {
        false
    }

    /// The totals of all groups of a file, if they were kept.
    fn load(&self, _file: usize) -> Option<BTreeMap<GroupKey, Self::Total>> {
        None
    }

    fn store(&self, _file: usize, _totals: &BTreeMap<GroupKey, Self::Total>) -> Result<()> {
        Ok(())
    }
}

/// The totals of the lowest keys that have come so far.
struct Lowest<T> {
    totals: BTreeMap<GroupKey, T>,
    room: usize,
    /// Whether some key has found no room.
    is_partial: bool,
}

impl<T> Lowest<T> {
    fn new(room: usize) -> Self {
        Self { totals: BTreeMap::new(), room, is_partial: false }
    }

    /// Whether there is room for a new `key`, once a higher one has given up its own. No key comes back after that.
    fn admits(&mut self, key: &GroupKey) -> bool {
        if self.totals.len() < self.room {
            return true;
        }
        self.is_partial = true;
        self.totals.last_entry().filter(|last| last.key() > key).map(|last| last.remove()).is_some()
    }

    fn merge(&mut self, later: Self, fold: &impl GroupFold<Total = T>) -> Result<()> {
        self.is_partial |= later.is_partial;
        for (key, total) in later.totals {
            if let Some(ours) = self.totals.get_mut(&key) {
                fold.merge(ours, total)?;
            } else if self.admits(&key) {
                self.totals.insert(key, total);
            }
        }
        Ok(())
    }
}

enum Task<'a, T> {
    Read(Vec<Partition<'a>>),
    Done(Outcome<T>),
}

enum Outcome<T> {
    Read(Lowest<T>),
    Cached(Lowest<T>),
    /// The tasks of this file have all come.
    End(usize),
}

pub(crate) struct GroupPasses<'a> {
    pub scan: PreparedScan<'a>,
    pub pool: &'a ThreadPool,
    pub runtime: &'a Runtime,
    pub width: usize,
    pub budget: Budget,
    /// The passes so far.
    pub count: u32,
    /// The files that any of them has read.
    pub files_read: BTreeSet<usize>,
}

impl GroupPasses<'_> {
    pub fn sizes(&self) -> Sizes {
        // Small blocks let the held rows be drained soon after they pass their limit.
        let sizes = fit_sizes(self.width, self.runtime);
        let rows = ((1 << 20) / (8 * self.width)).max(1).next_multiple_of(sizes.step_rows);
        Sizes { max_block_rows: sizes.max_block_rows.min(rows), ..sizes }
    }

    /// The threads of a pass, and the number of groups that it has room for.
    pub fn lay_out(&self, fold: &impl GroupFold) -> Result<(ThreadLayout, usize)> {
        let ((worker, total), reader) = (fold.bytes(), self.scan.footprint(self.sizes())?);
        // Each task has totals of its own, beside those of the pass, and of a file and its entry in the cache.
        let result = total + 200;
        let demand = MemoryDemand {
            shared: result * if fold.is_cached() { 4 } else { 1 },
            worker: worker + 3 * HeldRows::size_for(self.budget.bytes) + 2 * reader.widened_block,
            ..MemoryDemand::new(reader, result, self.runtime.threads())
        };
        // Half of what is left is kept for the totals.
        let halved = Budget {
            bytes: self.budget.bytes.midpoint(self.budget.peak(demand.bytes(demand.least()))),
            ..self.budget
        };
        let layout = demand.best_layout(&halved);
        let layout = ThreadLayout { window: layout.window.min(layout.readers + 1), ..layout };
        self.budget.require("a fit by groups, with its models so far,", demand.bytes(layout))?;
        let for_each_group = demand.shared + layout.window as u64 * result;
        let spare = self.budget.bytes - self.budget.peak(demand.bytes(layout));
        Ok((layout, 1 + (spare * 12 / 13 / for_each_group) as usize))
    }

    /// Folds the rows of the `wanted` groups in as many passes as the budget needs. `take` gets the totals of each
    /// pass, and says how many bytes it keeps of them.
    pub fn run<F: GroupFold>(
        &mut self,
        fold: &F,
        wanted: Option<&BTreeSet<GroupKey>>,
        may_read_again: impl Fn(u32) -> bool,
        mut take: impl FnMut(BTreeMap<GroupKey, F::Total>) -> Result<u64>,
    ) -> Result<()> {
        let mut done = None::<GroupKey>;
        loop {
            let (layout, room) = self.lay_out(fold)?;
            let is_wanted =
                |key: &GroupKey| done.as_ref() < Some(key) && wanted.is_none_or(|keys| keys.contains(key));
            let found = self.pass(fold, layout, room, &is_wanted, wanted.is_none() && done.is_none())?;
            if found.is_partial && !may_read_again(self.count) {
                let job = format!("keeping more than {room} groups of rows that can't be read again");
                self.budget.require(job, 2 * self.budget.bytes - self.budget.base)?;
            }
            done = found.totals.keys().next_back().cloned();
            self.budget.base += take(found.totals)?;
            if !found.is_partial {
                return Ok(());
            }
        }
    }

    fn pass<F: GroupFold>(
        &mut self,
        fold: &F,
        layout: ThreadLayout,
        room: usize,
        is_wanted: &(dyn Fn(&GroupKey) -> bool + Sync),
        wants_all: bool,
    ) -> Result<Lowest<F::Total>> {
        self.count += 1;
        let pass = Pass::new(self.runtime, self.pool, &self.scan, layout, Stage::Pass(self.count));
        let (sizes, files) = (self.sizes(), 0..self.scan.source().file_count());
        let runs =
            if fold.is_cached() { files.map(|file| file..file + 1).collect() } else { Vec::from([files]) };
        let tasks = runs.into_iter().flat_map(|files| {
            let cached = fold.load(files.start).filter(|totals| totals.len() <= room).map(|mut totals| {
                pass.pass_over_file(files.start, 0);
                totals.retain(|key, _| is_wanted(key));
                Outcome::Cached(Lowest { totals, ..Lowest::new(room) })
            });
            let unread = if cached.is_some() { 0..0 } else { files.clone() };
            let partitions =
                unread.flat_map(|file| self.scan.partitions_of(file, sizes)).map(|partition| Ok(partition?));
            let reads =
                group(partitions, TASK_PARTITIONS * sizes.partition_rows).map(|task| task.map(Task::Read));
            reads.chain([Ok(Task::Done(cached.unwrap_or(Outcome::End(files.start))))])
        });
        let work =
            |(worker, held): &mut (F::Worker, HeldRows), task, context: &mut TaskContext<'_, _>| match task {
                Task::Done(outcome) => context.send(outcome),
                Task::Read(partitions) => {
                    let mut found = Lowest::new(room);
                    let mut drain = |held: &mut HeldRows| {
                        held.drain(|rows| match found.totals.get_mut(rows.key) {
                            Some(total) => fold.add(worker, total, rows),
                            None => match found.admits(rows.key) {
                                true => fold.add(
                                    worker,
                                    found.totals.entry(rows.key.clone()).or_insert(fold.empty()),
                                    rows,
                                ),
                                false => Ok(()),
                            },
                        })
                    };
                    for partition in partitions {
                        let file = partition.file();
                        context.read(partition, |batch, _| {
                            held.push(file, &batch.block, &batch.carried, is_wanted);
                            if held.bytes() < HeldRows::size_for(self.budget.bytes) {
                                Ok(())
                            } else {
                                drain(held)
                            }
                        })?;
                    }
                    drain(held)?;
                    context.send(Outcome::Read(found))
                }
            };
        let (mut all, mut of_file, mut files_read) = (Lowest::new(room), Lowest::new(room), Vec::new());
        let consume = |outcome| match outcome {
            Outcome::Read(found) if fold.is_cached() => of_file.merge(found, fold),
            Outcome::Read(found) | Outcome::Cached(found) => all.merge(found, fold),
            Outcome::End(file) => {
                files_read.extend(if fold.is_cached() {
                    file..file + 1
                } else {
                    0..self.scan.source().file_count()
                });
                if wants_all && !of_file.is_partial {
                    fold.store(file, &of_file.totals)?;
                }
                all.merge(std::mem::replace(&mut of_file, Lowest::new(room)), fold)
            }
        };
        pass.run(tasks, || (fold.worker(), HeldRows::new(&self.scan, self.width)), work, consume)?;
        self.files_read.extend(files_read);
        Ok(all)
    }
}
