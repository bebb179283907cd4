//! A fold of folds: it sorts the rows into their groups, and gives each group's rows to a fold of its own.
//!
//! Where the states of all groups don't fit the budget, a pass keeps those of the lowest keys, and the next one goes
//! on from there. A group's state depends only on its rows and on the cut, so it is the same in any pass.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use eigenstream_block::Block;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::fold::{Cut, Fold};
use crate::budget::FoldBytes;
use crate::error::Result;
use crate::grouping::{GroupKey, HeldRows, Holding};

/// With this many hashes, the number of keys is estimated to within about 3%.
const KEPT_HASHES: usize = 1024;

pub(crate) struct ByGroup<'a, F> {
    /// The groups that earlier passes have found, and that need this one.
    pub members: BTreeMap<&'a GroupKey, F>,
    pub newcomers: Option<NewcomerFold<'a, F>>,
    pub holding: Holding,
    pub cut: Cut,
}

/// The one fold of all groups that no pass has taken yet.
pub(crate) struct NewcomerFold<'a, F> {
    pub fold: F,
    /// The highest key that has been taken.
    pub after: Option<&'a GroupKey>,
    /// How many more may be.
    pub room: usize,
}

/// The state of each group.
#[derive(Debug, Serialize, Deserialize)]
pub struct GroupStates<S> {
    pub(crate) members: BTreeMap<GroupKey, S>,
    pub(crate) newcomers: BTreeMap<GroupKey, S>,
    pub(crate) turned_away: KeyCount,
}

/// Counts distinct keys in bounded memory, by how close together the lowest of their hashes lie.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct KeyCount(BTreeSet<u64>);

impl KeyCount {
    fn add_hash(&mut self, hash: u64) {
        if self.0.len() < KEPT_HASHES {
            self.0.insert(hash);
        } else if self.0.last().is_some_and(|&highest| hash < highest) && self.0.insert(hash) {
            self.0.pop_last();
        }
    }

    fn add(&mut self, key: &GroupKey) {
        self.add_hash(foldhash::quality::FixedState::default().hash_one(key));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The fewest and the most keys that there may be. A small number is exact, and a large one hardly ever lies outside.
    pub fn bounds(&self) -> [u64; 2] {
        match self.0.last() {
            Some(&highest) if self.0.len() == KEPT_HASHES => [0.9, 1.1]
                .map(|margin| (margin * KEPT_HASHES as f64 * u64::MAX as f64 / highest as f64) as u64),
            _ => [self.0.len() as u64; 2],
        }
    }
}

impl<S> GroupStates<S> {
    /// Whether a new `key` finds a place among the `room` lowest. No key comes back after it has lost its own.
    fn admits(&mut self, key: &GroupKey, room: usize) -> bool {
        if self.newcomers.len() < room {
            return true;
        }
        let highest = self.newcomers.last_entry().filter(|highest| highest.key() > key);
        let evicted = highest.map(|highest| highest.remove_entry().0);
        self.turned_away.add(evicted.as_ref().unwrap_or(key));
        evicted.is_some()
    }
}

#[derive(Default)]
pub(crate) struct GroupWorker<W> {
    inner: W,
    held: Option<HeldRows>,
}

impl<F: Fold> ByGroup<'_, F> {
    /// The fold of the newcomers, if the group of this `key` is one of them.
    fn newcomers_with(&self, key: &GroupKey) -> Option<&NewcomerFold<'_, F>> {
        self.newcomers.as_ref().filter(|newcomers| newcomers.after < Some(key))
    }
}

/// Merges the states of the groups that both sides have, and returns the other `later` ones. On a thread of a pool, idle
/// ones help.
fn merge_common<'a, F: Fold + 'a>(
    earlier: &mut BTreeMap<GroupKey, F::State>,
    mut later: BTreeMap<GroupKey, F::State>,
    fold_of: impl Fn(&GroupKey) -> &'a F,
) -> Result<BTreeMap<GroupKey, F::State>> {
    let mut pairs = Vec::new();
    if let (Some((first, _)), Some((last, _))) = (later.first_key_value(), later.last_key_value()) {
        for (key, ours) in earlier.range_mut(first.clone()..=last.clone()) {
            pairs.extend(later.remove(key).map(|theirs| (fold_of(key), ours, theirs)));
        }
    }
    let merge = |(fold, ours, theirs): (&F, &mut F::State, F::State)| fold.merge(ours, theirs);
    match rayon::current_thread_index() {
        Some(_) => pairs.into_par_iter().with_min_len(8).try_for_each(merge)?,
        None => pairs.into_iter().try_for_each(merge)?,
    }
    Ok(later)
}

impl<F: Fold> Fold for ByGroup<'_, F> {
    type State = GroupStates<F::State>;
    type Worker = GroupWorker<F::Worker>;

    fn start(&self) -> Self::State {
        GroupStates { members: BTreeMap::new(), newcomers: BTreeMap::new(), turned_away: KeyCount::default() }
    }

    fn add(&self, worker: &mut Self::Worker, states: &mut Self::State, block: &Block<'_>) -> Result<()> {
        let held = worker.held.get_or_insert_with(|| HeldRows::new(self.holding));
        held.push(block, |key| self.newcomers_with(key).is_some() || self.members.contains_key(key));
        if held.bytes() < self.holding.bytes { Ok(()) } else { self.flush(worker, states) }
    }

    fn flush(&self, worker: &mut Self::Worker, states: &mut Self::State) -> Result<()> {
        let Some(held) = &mut worker.held else { return Ok(()) };
        held.drain(|rows| {
            let (fold, by_key) = match self.newcomers_with(rows.key) {
                None => (&self.members[rows.key], &mut states.members),
                Some(newcomers) => {
                    if !states.newcomers.contains_key(rows.key) && !states.admits(rows.key, newcomers.room) {
                        return Ok(());
                    }
                    (&newcomers.fold, &mut states.newcomers)
                }
            };
            let state = match by_key.get_mut(rows.key) {
                Some(state) => state,
                None => by_key.entry(rows.key.clone()).or_insert_with(|| fold.start()),
            };
            let mut blocks = rows.blocks_of(self.holding.block_rows());
            let added = blocks.try_for_each(|block| fold.add(&mut worker.inner, state, &block));
            // The worker goes on to another group, so it must hold nothing back.
            fold.flush(&mut worker.inner, state).and(added)
        })
    }

    fn merge(&self, earlier: &mut Self::State, later: Self::State) -> Result<()> {
        let absent = merge_common(&mut earlier.members, later.members, |key| &self.members[key])?;
        earlier.members.extend(absent);
        let Some(NewcomerFold { fold, room, .. }) = &self.newcomers else { return Ok(()) };
        for hash in later.turned_away.0 {
            earlier.turned_away.add_hash(hash);
        }
        // A state from the cache may have been made with more room.
        while earlier.newcomers.len() > *room {
            let (key, _) = earlier.newcomers.pop_last().expect("there are too many");
            earlier.turned_away.add(&key);
        }
        for (key, state) in merge_common(&mut earlier.newcomers, later.newcomers, |_| fold)? {
            if earlier.admits(&key, *room) {
                earlier.newcomers.insert(key, state);
            }
        }
        Ok(())
    }

    fn footprint(&self) -> FoldBytes {
        let members = self.members.values().map(|fold| (fold, 1));
        let newcomers = self.newcomers.iter().map(|newcomers| (&newcomers.fold, newcomers.room as u64));
        members.chain(newcomers).fold(self.holding.footprint(), |all, (fold, groups)| {
            self.holding.footprint_with(all, fold.footprint(), groups)
        })
    }

    fn cut(&self) -> Cut {
        self.cut.clone()
    }

    fn is_whole(&self, states: &Self::State) -> bool {
        states.turned_away.is_empty()
    }

    fn allow_helpers(&self, worker: &mut Self::Worker, are_idle: bool) {
        let any_fold =
            self.newcomers.as_ref().map(|newcomers| &newcomers.fold).or(self.members.values().next());
        if let Some(fold) = any_fold {
            fold.allow_helpers(&mut worker.inner, are_idle);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_number_of_keys_lies_within_narrow_bounds() {
        for (keys, width) in [(0, 0), (1000, 0), (50_000, 11_000)] {
            let mut count = KeyCount::default();
            for key in (0..keys).chain(0..keys) {
                count.add(&[key.to_string()].into_iter().collect());
            }
            let [fewest, most] = count.bounds();
            assert!(
                (fewest..=most).contains(&keys) && most - fewest <= width,
                "{fewest} to {most} of {keys}"
            );
        }
    }
}
