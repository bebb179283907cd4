//! The top of the merge tree, which takes the outcomes of the tasks in their order.

use super::kept::{Checkpoints, Entry, Tally};
use super::tasks::Outcome;
use super::tree::OpenBranch;
use crate::error::Result;
use crate::pass::Fold;

pub(super) struct Totals<'a, F: Fold> {
    fold: &'a F,
    branch: OpenBranch<Tally<F::State>>,
    /// The file that is being read, if it has a state of its own, and that state once there is one.
    file: Option<usize>,
    entry: Option<Entry<F::State>>,
    /// The state of all rows before those.
    all: Option<Tally<F::State>>,
    checkpoints: Checkpoints<'a, F>,
}

impl<'a, F: Fold> Totals<'a, F> {
    pub fn new(fold: &'a F, checkpoints: Checkpoints<'a, F>) -> Self {
        Self { fold, branch: OpenBranch::none(), file: None, entry: None, all: None, checkpoints }
    }

    pub fn take(&mut self, outcome: Outcome<F::State>) -> Result<()> {
        match outcome {
            Outcome::Added(leaf) => {
                let full = self.branch.advance(leaf);
                self.add_branch(full)
            }
            Outcome::FileStart(file, cached) => {
                self.file = Some(file);
                self.entry = cached.map(|entry| *entry);
                Ok(())
            }
            Outcome::End => {
                let last = self.branch.close();
                self.add_branch(last)?;
                self.end_file()
            }
            Outcome::Files(tally) => tally.map_or(Ok(()), |tally| tally.add_to(self.fold, &mut self.all)),
        }
    }

    fn add_branch(&mut self, branch: Option<Tally<F::State>>) -> Result<()> {
        let Some(tally) = branch else { return Ok(()) };
        let Some(file) = self.file else { return tally.add_to(self.fold, &mut self.all) };
        // A failed merge may leave half of a state, which must not become a checkpoint.
        let entry = match self.entry.take() {
            Some(mut entry) => entry.tally.merge(self.fold, tally).map(|()| entry)?,
            None => Entry { file, tally, is_complete: false },
        };
        self.checkpoints.offer(self.entry.insert(entry))
    }

    fn end_file(&mut self) -> Result<()> {
        let Some(file) = self.file.take() else { return Ok(()) };
        let unread = || Entry { file, tally: Tally::new(self.fold), is_complete: false };
        let mut entry = self.entry.take().unwrap_or_else(unread);
        if !entry.is_complete {
            entry.is_complete = true;
            self.checkpoints.save(&entry)?;
        }
        entry.tally.add_to(self.fold, &mut self.all)
    }

    /// Whether no further row can change the total.
    pub fn is_finished(&self) -> bool {
        self.all.as_ref().is_some_and(|all| self.fold.is_finished(&all.state))
    }

    /// The total, if there was any partition, once the tasks have come to this `end`. After a failure, the file that
    /// was being read is saved, so that a rerun goes on from there.
    pub fn finish(mut self, end: Result<()>) -> Result<Option<Tally<F::State>>> {
        if let Some(entry) = self.entry.filter(|entry| !entry.is_complete) {
            // The failure that stopped the pass is the one to report.
            let _ = self.checkpoints.save(&entry);
        }
        end.map(|()| self.all)
    }
}
