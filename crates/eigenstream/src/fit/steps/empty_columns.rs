//! Leaving out the columns that have no value.

use super::pending::{PendingStep, Settled, Verdict};
use crate::error::Result;
use crate::pass::rows::{EMPTY_COLUMNS_NOTE, EmptyColumns, EmptyColumnsRequest};
use crate::pass::{Partial, Pass, View};
use crate::routes::SolveContext;

/// Its pass ends as soon as each column has shown a value, which is mostly at the first row.
pub(super) struct LeaveOutEmptyColumns;

impl PendingStep for LeaveOutEmptyColumns {
    fn pass(&self, view: &View) -> Pass {
        Pass::new(view.clone(), EmptyColumnsRequest)
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        if let Some(recipe) =
            answer.into_rows::<EmptyColumns>()?.left_out_of(&settled.view.recipe, &context.pca.options)?
        {
            settled.view.recipe = recipe.into();
            settled.notes.push(EMPTY_COLUMNS_NOTE.into());
        }
        settled.findings.are_columns_known = true;
        Ok(Verdict::Settled)
    }

    fn begin(&mut self, settled: &mut Settled, _: &SolveContext) -> Result<Verdict> {
        Ok(if settled.findings.are_columns_known { Verdict::Settled } else { Verdict::NeedsAnotherPass })
    }

    fn is_counted(&self) -> bool {
        false
    }
}
