//! The choice of features and the clipping that one pass over the columns settles.

use eigenstream_moments::Missing;

use super::pending::{PendingStep, Settled, Verdict};
use crate::error::Result;
use crate::pass::rows::MeasuresRequest;
use crate::pass::{Partial, Pass, View};
use crate::preprocess::{MeasuredColumns, Measuring};
use crate::routes::SolveContext;

/// Measures each column, to choose the most variable features and to clip them.
pub(super) struct MeasureColumns(pub Measuring);

impl PendingStep for MeasureColumns {
    fn pass(&self, view: &View) -> Pass {
        let (request, recipe) = MeasuresRequest::new(self.0, &view.recipe);
        Pass::new(View { may_round: false, ..view.with_recipe(recipe) }, request)
    }

    fn begin(&mut self, settled: &mut Settled, _: &SolveContext) -> Result<Verdict> {
        // The fit of the covariates has mostly shown how far to clip.
        Ok(if settled.view.recipe.pipeline.clip.is_some() {
            Verdict::Settled
        } else {
            Verdict::NeedsAnotherPass
        })
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        let recipe = &settled.view.recipe;
        let scaling = context.pca.options.unweighted_scaling(&recipe.features);
        let mut found =
            answer.into_rows::<MeasuredColumns>()?.settle(recipe, self.0, &scaling, context.input.clone())?;
        // Clipping fills the gaps, after which nothing could estimate them.
        if found.recipe.pipeline.clip.is_some() && context.pca.options.turns_to_em(recipe, found.row_gaps) {
            found.recipe.missing = Missing::Em;
        }
        settled.view.recipe = found.recipe.into();
        settled.findings.listed = Some(found.listed);
        settled.gaps.get_or_insert((found.missing_values, found.row_gaps.empty));
        settled.notes.extend(found.note);
        Ok(Verdict::Settled)
    }
}
