//! Leaving out the features that fail a test of their counts.

use eigenstream_moments::Missing;

use super::pending::{PendingStep, Settled, Verdict};
use crate::error::Result;
use crate::pass::rows::TalliesRequest;
use crate::pass::{Partial, Pass, View};
use crate::preprocess::{FeatureFilter, Recipe, Tallies};
use crate::routes::SolveContext;

pub(super) struct FilterFeatures {
    pub filter: FeatureFilter,
    /// Whether the choice of features that follows needs the same tallies for each batch.
    pub has_batches: bool,
}

impl PendingStep for FilterFeatures {
    fn pass(&self, view: &View) -> Pass {
        // A gap is no fault, and drops no row, in a feature that may yet be left out.
        let recipe = Recipe { missing: Missing::Mean, ..view.recipe.without_steps(view.recipe.inputs()) };
        Pass::new(
            view.with_recipe(recipe),
            TalliesRequest { has_batches: self.has_batches, ..TalliesRequest::default() },
        )
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, _: &SolveContext) -> Result<Verdict> {
        let mut tallies: Tallies = answer.into_rows()?;
        let mut recipe = Recipe::clone(&settled.view.recipe);
        if tallies.0.is_empty() {
            // The route has the error for a fit without rows.
            return Ok(Verdict::Settled);
        }
        let (passing, note) = self.filter.apply_counted(&mut recipe, &tallies)?;
        tallies.keep(&Vec::from_iter((0..passing.len()).filter(|&place| passing[place])));
        let all = tallies.total(recipe.inputs().width());
        settled.findings.are_columns_known = all.columns.iter().all(|column| column.missing < all.rows);
        settled.tallies = all.columns.iter().all(|column| column.missing == 0.0).then_some(tallies);
        settled.view.recipe = recipe.into();
        settled.notes.push(note);
        Ok(Verdict::Settled)
    }
}
