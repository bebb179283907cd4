//! The limits of a robust fit.

use super::pending::{PendingStep, Settled, Verdict};
use crate::error::Result;
use crate::fit::robust::trim_for;
use crate::pass::rows::{SampledRows, SampledRowsRequest};
use crate::pass::{Partial, Pass, View};
use crate::routes::SolveContext;

/// Finds from a sample which rows belong together. The route sees only those.
pub(super) struct FindTrim(pub SampledRowsRequest);

impl PendingStep for FindTrim {
    fn pass(&self, view: &View) -> Pass {
        Pass::new(view.clone(), self.0)
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        let sample = answer.into_rows::<SampledRows>()?;
        let seen = sample.seen;
        let (trim, consistency) = trim_for(sample.into_cells(), &settled.view.recipe, context)?;
        settled.view.trim = Some(trim.into());
        settled.trimming = Some((seen, consistency));
        Ok(Verdict::Settled)
    }
}
