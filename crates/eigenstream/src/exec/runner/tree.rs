//! Merging the results of tasks as a fixed tree, so that one thread need not merge them all.
//!
//! A few consecutive tasks make a branch. Their workers merge its results in order, and the thread that
//! consumes the pass merges only whole branches. The shape of the tree depends on the tasks alone.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use eigenstream_reader::lock;

use crate::error::Result;

struct Branch<S> {
    /// The results of the tasks before `next`, merged.
    total: Option<S>,
    next: usize,
    /// The results that came before their turn.
    early: BTreeMap<usize, S>,
}

/// One task's place in the tree.
pub(super) struct Leaf<S> {
    branch: Arc<Mutex<Branch<S>>>,
    index: usize,
    is_last: bool,
}

/// The places of consecutive tasks, with `fan_in` of them in each branch.
pub(super) fn leaves<S>(fan_in: usize) -> impl Iterator<Item = Leaf<S>> {
    std::iter::repeat(()).flat_map(move |()| {
        let branch = Arc::new(Mutex::new(Branch { total: None, next: 0, early: BTreeMap::new() }));
        (0..fan_in).map(move |index| Leaf { branch: branch.clone(), index, is_last: index + 1 == fan_in })
    })
}

impl<S> Leaf<S> {
    /// Hands in the task's `result`, and merges all results whose turn has come.
    pub fn add(&self, result: S, merge: impl Fn(&mut S, S) -> Result<()>) -> Result<()> {
        let Branch { total, next, early } = &mut *lock(&self.branch);
        early.insert(self.index, result);
        while let Some(result) = early.remove(next) {
            match total {
                Some(total) => merge(total, result)?,
                None => *total = Some(result),
            }
            *next += 1;
        }
        Ok(())
    }
}

/// The branch whose tasks are being consumed.
pub(super) struct OpenBranch<S>(Option<Leaf<S>>);

impl<S> OpenBranch<S> {
    pub fn none() -> Self {
        Self(None)
    }

    /// Takes the `leaf` of the next task, once that has added its result. Returns the total of a full branch.
    pub fn advance(&mut self, leaf: Leaf<S>) -> Option<S> {
        if self.0.insert(leaf).is_last { self.close() } else { None }
    }

    /// The total of a branch that is not full, when no more tasks follow.
    pub fn close(&mut self) -> Option<S> {
        lock(&self.0.take()?.branch).total.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_merge_in_order_whenever_they_come() {
        let tasks: Vec<Leaf<String>> = leaves(3).take(5).collect();
        let join = |total: &mut String, more: String| {
            *total = format!("({total} {more})");
            Ok(())
        };
        for index in [2, 4, 0, 3, 1] {
            tasks[index].add(index.to_string(), join).unwrap();
        }
        let mut open = OpenBranch::none();
        let full: Vec<String> = tasks.into_iter().filter_map(|leaf| open.advance(leaf)).collect();
        assert_eq!((full, open.close()), (vec!["((0 1) 2)".into()], Some("(3 4)".into())));
    }
}
