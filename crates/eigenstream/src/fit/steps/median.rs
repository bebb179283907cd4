//! The median of the rows' totals.

use super::pending::{PendingStep, Settled, Verdict};
use crate::error::{Error, Result};
use crate::options::RowTotal;
use crate::pass::rows::{Median, RowTotals, RowTotalsRequest};
use crate::pass::{Partial, Pass, View};
use crate::preprocess::Recipe;
use crate::routes::SolveContext;

/// Finds the median of the rows' totals, which they are then scaled to.
pub(super) struct MedianTotal(pub RowTotalsRequest);

impl PendingStep for MedianTotal {
    fn pass(&self, view: &View) -> Pass {
        Pass::new(view.with_recipe(view.recipe.without_steps(view.recipe.inputs())), self.0)
    }

    fn leaves_inputs(&self) -> bool {
        true
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        match answer.into_rows::<RowTotals>()?.median() {
            Median::Within(narrower) => {
                self.0 = narrower;
                Ok(Verdict::NeedsAnotherPass)
            }
            Median::Is(total) if RowTotal::RANGE.contains(&total) => {
                let mut recipe = Recipe::clone(&settled.view.recipe);
                recipe.pipeline.row_total = Some(total);
                settled.view.recipe = recipe.into();
                Ok(Verdict::Settled)
            }
            Median::Is(total) => Err(Error::Incompatible(format!(
                "the median of the rows' sums is {total:e}, and [[row_total]] must be from 1e-100 to 1e100; give a number"
            ))),
            Median::Absent => Err(Error::TooFewRows {
                input: context.input.clone(),
                reason: "no row has a sum above 0, so [[row_total=median]] has no value".into(),
            }),
        }
    }
}
