//! Pruning for linkage, where the sweep that opens genotypes could not do it: for groups, stacked files or a sample.

use std::collections::HashSet;
use std::ops::Range;

use eigenstream_moments::{BitPlanes, InstructionSet, Missing};
use rayon::prelude::*;

use super::pending::{PendingStep, Settled, Verdict};
use crate::error::{Result, require};
use crate::pass::rows::{CallsRequest, GatheredCalls};
use crate::pass::{Partial, Pass, View};
use crate::preprocess::{ColumnTally, Pruner, Pruning, Recipe, commonest_allele};
use crate::routes::SolveContext;

/// The first pass shows how many rows there are, and so how many variants the others have room for.
const FIRST_VARIANTS: usize = 1024;
/// The calls of a pass take this part of the budget, and at most so many bytes.
const BUDGET_PARTS: u64 = 16;
const MOST_BYTES: u64 = 64 << 20;

/// Each pass reads just the next range of the variants, so all of them together read the input once.
pub(super) struct PruneVariants {
    pruning: Pruning,
    pruner: Pruner,
    /// The features of each variant, and whether those so far are kept.
    sites: Vec<Range<usize>>,
    is_kept: Vec<bool>,
    /// The variants of the next pass.
    count: usize,
}

impl PruneVariants {
    pub fn new(pruning: Pruning) -> Self {
        Self {
            pruning,
            pruner: Pruner::new(pruning, 0),
            sites: Vec::new(),
            is_kept: Vec::new(),
            count: FIRST_VARIANTS,
        }
    }

    fn next_sites(&self) -> &[Range<usize>] {
        let rest = &self.sites[self.is_kept.len()..];
        &rest[..self.count.min(rest.len())]
    }

    fn next_columns(&self) -> Range<usize> {
        let sites = self.next_sites();
        sites.first().zip(sites.last()).map_or(0..FIRST_VARIANTS, |(first, last)| first.start..last.end)
    }

    fn settle(&self, settled: &mut Settled) -> Result<Verdict> {
        let mut recipe = Recipe::clone(&settled.view.recipe);
        let columns = |is_kept: bool| {
            self.sites
                .iter()
                .zip(&self.is_kept)
                .filter(move |(_, own)| **own == is_kept)
                .flat_map(|(site, _)| site.clone())
        };
        let kept = self.is_kept.iter().filter(|&&is_kept| is_kept).count();
        require(kept > 0, "no variant varies, so [[prune]] keeps none")?;
        if recipe.pipeline.has_row_size() {
            let top_variable = recipe.pipeline.choice.as_ref().and_then(|choice| choice.top_variable);
            recipe.choose(&Vec::from_iter(columns(true)), top_variable);
        } else {
            let names = &settled.view.recipe.features.names;
            recipe.remove(&HashSet::from_iter(columns(false).map(|column| &names[column])));
        }
        recipe.pipeline.is_filtered_by_counts = true;
        settled.view.recipe = recipe.into();
        settled.findings.are_columns_known = true;
        settled.tallies = None;
        let all = self.sites.len();
        settled.notes.push(format!(
            "{kept} of {all} variants are kept: {} {}",
            all - kept,
            self.pruning.verdict()
        ));
        Ok(Verdict::Settled)
    }
}

impl PendingStep for PruneVariants {
    fn begin(&mut self, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        if self.sites.is_empty() {
            self.sites = settled.view.recipe.features.sites();
            self.pruner = Pruner::new(self.pruning, context.pca.runtime.budget());
        }
        Ok(Verdict::NeedsAnotherPass)
    }

    fn pass(&self, view: &View) -> Pass {
        let features = &view.recipe.features;
        let columns = self.next_columns();
        let others = Vec::from_iter((0..features.width()).filter(|column| !columns.contains(column)));
        let recipe =
            Recipe { missing: Missing::Mean, ..view.recipe.without_steps(&features.without(&others).into()) };
        Pass::new(view.with_recipe(recipe), CallsRequest)
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        let calls: GatheredCalls = answer.into_rows()?;
        if calls.column_bytes() == 0 {
            // The route has the error for a fit without rows.
            return Ok(Verdict::Settled);
        }
        let columns = self.next_columns();
        let loci = settled.view.recipe.features.loci().into_iter().flat_map(|loci| loci.iter());
        let chromosomes =
            Vec::from_iter(loci.skip(columns.start).take(columns.len()).map(|(chromosome, _)| chromosome));
        let mask = calls.mask();
        let instructions = InstructionSet::best();
        let variant = |site: &Range<usize>| {
            let own = site.start - columns.start..site.end - columns.start;
            let chromosome = chromosomes.get(own.start).copied().unwrap_or_default();
            let mut planes =
                Vec::from_iter(own.map(|column| BitPlanes::new(&calls.column(column), &mask, instructions)));
            let tallies = Vec::from_iter(planes.iter().map(|planes| ColumnTally::of_codes(planes.counts())));
            (chromosome, planes.swap_remove(commonest_allele(&tallies)))
        };
        for sites in self.next_sites().to_vec().chunks(FIRST_VARIANTS) {
            self.is_kept.extend(self.pruner.keep(sites.par_iter().map(variant).collect())?);
        }
        let room = (context.pca.runtime.budget() / BUDGET_PARTS).min(MOST_BYTES);
        self.count = (room as usize / calls.column_bytes()).max(1);
        if self.is_kept.len() < self.sites.len() {
            Ok(Verdict::NeedsAnotherPass)
        } else {
            self.settle(settled)
        }
    }

    fn is_counted(&self) -> bool {
        self.is_kept.is_empty()
    }
}
