//! What a step is until it is settled, and what the settled ones leave.

use std::sync::Arc;

use crate::error::Result;
use crate::pass::{Partial, Pass, View};
use crate::preprocess::{Explained, Tallies};
use crate::profile::Findings;
use crate::routes::SolveContext;

/// What the steps so far have made of the rows.
pub(in crate::fit) struct Settled {
    pub view: View,
    pub findings: Findings,
    /// The gaps of each input and the rows without any value, where the route will no longer see them all.
    pub gaps: Option<(Vec<(String, u64)>, u64)>,
    /// In a robust fit, the rows before any were trimmed, and the factor that makes up for the trimming.
    pub trimming: Option<(u64, f64)>,
    pub notes: Vec<String>,
    /// The tallies of the inputs as they are stored, if one step has made them and a later one can use them.
    pub tallies: Option<Tallies>,
    /// What the covariates explain, if the rows keep them.
    pub explained: Option<Arc<Explained>>,
}

pub(in crate::fit) enum Verdict {
    Settled,
    NeedsAnotherPass,
}

pub(in crate::fit) trait PendingStep: Send {
    /// The pass that it needs next, of rows that the earlier steps leave as this `view`.
    fn pass(&self, view: &View) -> Pass;

    /// Takes the `answer` to that pass.
    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict>;

    /// Whether its passes count among those that a model states, and that the options can cap.
    fn is_counted(&self) -> bool {
        true
    }

    /// Takes what it can use of the steps that are `settled`, and says whether it still needs a pass.
    fn begin(&mut self, _settled: &mut Settled, _context: &SolveContext) -> Result<Verdict> {
        Ok(Verdict::NeedsAnotherPass)
    }

    /// Whether it reads the inputs as they are stored, and leaves them so. Two such steps share their passes.
    fn leaves_inputs(&self) -> bool {
        false
    }
}
