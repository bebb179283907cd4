//! What a step is until it is settled, and what the settled ones leave.

use std::sync::Arc;

use crate::error::Result;
use crate::pass::{Partial, Pass, View};
use crate::preprocess::{Explained, Tallies};
use crate::profile::Findings;
use crate::routes::SolveContext;

/// From this share of cells on, the dense kernels are the faster ones, for rows up to this width.
const LEAST_SPREAD_SHARE: f64 = 0.125;
const WIDEST_SPREAD: usize = 3072;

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
    /// Whether the rows are sparse and of float32, and the fit can start again if rounding them turns out to do harm.
    pub may_spread: bool,
}

impl Settled {
    /// Whether rows that list so many cells are better multiplied as dense float32 ones.
    pub fn gains_by_spreading(&self, listed: f64) -> bool {
        let width = self.view.recipe.features.width();
        self.may_spread && width <= WIDEST_SPREAD && listed >= LEAST_SPREAD_SHARE * width as f64
    }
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
