//! Pruning for linkage. A variant is kept unless it correlates too much with one that was kept shortly before it.

use std::collections::{HashSet, VecDeque};

use eigenstream_moments::{BitPlanes, InstructionSet};
use rayon::prelude::*;

use crate::error::{Error, Result};

/// So many variants are decided together.
const ROUND_VARIANTS: usize = 256;
/// A linked variant is mostly linked to one of this many that were kept last.
const NEIGHBOURS: usize = 3;
/// A thread compares this many variants with each earlier one while that is in its cache.
const TASK_VARIANTS: usize = 4;

/// What the options ask for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pruning {
    /// The greatest squared correlation of two kept variants.
    pub limit: f64,
    /// Variants that are this many places apart are not compared.
    pub window: usize,
}

pub(crate) struct Pruner {
    pruning: Pruning,
    budget: u64,
    instructions: InstructionSet,
    chromosome: String,
    earlier_chromosomes: HashSet<String>,
    /// The place of the next variant.
    place: usize,
    /// The kept variants within the window, each with its place.
    kept: VecDeque<(usize, BitPlanes)>,
}

/// What is known of one new variant against the earlier ones of a round.
struct Candidate {
    index: usize,
    is_compared: Vec<bool>,
    links: Vec<usize>,
}

impl Pruning {
    pub const USUAL_WINDOW: usize = 1000;

    /// Why a variant was left out, in words that follow a count.
    pub fn verdict(self) -> String {
        format!("are pruned to an r² of at most {} within {} places", self.limit, self.window)
    }
}

impl Pruner {
    pub fn new(pruning: Pruning, budget: u64) -> Self {
        Self {
            pruning,
            budget,
            instructions: InstructionSet::best(),
            chromosome: String::new(),
            earlier_chromosomes: HashSet::new(),
            place: 0,
            kept: VecDeque::new(),
        }
    }

    /// Whether each of the next `variants` is kept. Each comes with its chromosome. One that does not vary is never kept.
    pub fn keep(&mut self, variants: Vec<(&str, BitPlanes)>) -> Result<Vec<bool>> {
        let mut verdicts = Vec::with_capacity(variants.len());
        let mut variants = variants.into_iter().peekable();
        while let Some(&(chromosome, _)) = variants.peek() {
            self.enter(chromosome)?;
            let known = self.kept.len();
            let round =
                std::iter::from_fn(|| variants.next_if(|(own, _)| *own == chromosome)).take(ROUND_VARIANTS);
            self.kept.extend((self.place..).zip(round.map(|(_, planes)| planes)));
            self.place += self.kept.len() - known;
            self.check_memory()?;
            let is_kept = self.decide(known);
            verdicts.extend_from_slice(&is_kept[known..]);
            let mut is_kept = is_kept.into_iter();
            self.kept.retain(|(place, _)| {
                is_kept.next() == Some(true) && self.place - place < self.pruning.window
            });
        }
        Ok(verdicts)
    }

    fn enter(&mut self, chromosome: &str) -> Result<()> {
        if chromosome == self.chromosome {
            return Ok(());
        } else if self.earlier_chromosomes.contains(chromosome) {
            return Err(Error::Incompatible(format!(
                "[[prune]] needs the variants of each chromosome together, and those of chromosome {chromosome} are not; sort them first"
            )));
        }
        self.earlier_chromosomes.insert(std::mem::replace(&mut self.chromosome, chromosome.into()));
        self.kept.clear();
        Ok(())
    }

    fn check_memory(&self) -> Result<()> {
        let bytes = (self.kept[0].1.bytes() + ROUND_VARIANTS) as u64;
        if 2 * self.kept.len() as u64 * bytes <= self.budget {
            return Ok(());
        }
        let needed = 2 * bytes
            .saturating_mul(self.pruning.window.saturating_add(ROUND_VARIANTS) as u64)
            .min(u64::MAX / 2);
        Err(Error::Memory {
            job: "holding the variants of one [[prune_window]]".into(),
            needed,
            budget: self.budget,
        })
    }

    /// Compares a `candidate` with the variant at an `earlier` index, and says whether that has shown a new link.
    fn compare(&self, candidate: &mut Candidate, earlier: usize) -> bool {
        let [(place, ours), (earlier_place, theirs)] = [&self.kept[candidate.index], &self.kept[earlier]];
        let is_linked = !std::mem::replace(&mut candidate.is_compared[earlier], true)
            && place - earlier_place < self.pruning.window
            && ours.is_linked(theirs, self.pruning.limit, self.instructions);
        candidate.links.extend(is_linked.then_some(earlier));
        is_linked
    }

    /// Which variants stay, where the first so many are `known` to.
    ///
    /// Each verdict depends on the earlier ones. So one thread guesses them from each variant's neighbours, and all
    /// threads check the guess against the whole window. Any link that they find corrects the next guess.
    fn decide(&self, known: usize) -> Vec<bool> {
        let candidate = |index| Candidate { index, is_compared: vec![false; index], links: Vec::new() };
        let mut candidates = Vec::from_iter((known..self.kept.len()).map(candidate));
        loop {
            let mut is_kept = vec![true; known];
            let mut kept = Vec::from_iter(0..known);
            for candidate in &mut candidates {
                let stays = self.kept[candidate.index].1.varies()
                    && !candidate.links.iter().any(|&earlier| is_kept[earlier])
                    && !kept.iter().rev().take(NEIGHBOURS).any(|&earlier| self.compare(candidate, earlier));
                is_kept.push(stays);
                kept.extend(stays.then_some(candidate.index));
            }
            let check = |task: &mut [&mut Candidate]| {
                let mut has_failed = [false; TASK_VARIANTS];
                for &earlier in kept.iter().rev() {
                    for (candidate, has_failed) in task.iter_mut().zip(&mut has_failed) {
                        *has_failed =
                            *has_failed || (earlier < candidate.index && self.compare(candidate, earlier));
                    }
                }
                has_failed.contains(&true)
            };
            let mut guessed =
                Vec::from_iter(candidates.iter_mut().filter(|candidate| is_kept[candidate.index]));
            if !guessed.par_chunks_mut(TASK_VARIANTS).map(check).reduce(|| false, |a, b| a || b) {
                return is_kept;
            }
        }
    }
}
