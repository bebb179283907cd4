//! The draw of a sample.

use super::pending::{PendingStep, Settled, Verdict};
use crate::error::Result;
use crate::pass::rows::{Draw, SampleRequest};
use crate::pass::{Partial, Pass, View};
use crate::routes::SolveContext;

/// Finds the rows of a sample, where the files can't skip to them.
pub(super) struct DrawSample(pub SampleRequest);

impl PendingStep for DrawSample {
    fn pass(&self, view: &View) -> Pass {
        Pass::new(view.clone(), self.0)
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, _: &SolveContext) -> Result<Verdict> {
        let (sample, rows) = answer.into_rows::<Draw>()?.into_sample();
        settled.view.sample = sample;
        settled.findings.rows = Some(rows);
        Ok(Verdict::Settled)
    }

    fn is_counted(&self) -> bool {
        false
    }
}
