//! One round of EM, whichever model it has of the rows.

use eigenstream_moments::ColumnStats;
use eigenstream_solver::Spectrum;

use crate::error::Result;
use crate::pass::{Partial, Request};
use crate::preprocess::{ColumnScaling, Recipe};
use crate::routes::route::SolveContext;

pub(super) trait Estimator: Send {
    /// The pass of the next round.
    fn request(&mut self, context: &SolveContext, recipe: &Recipe) -> Result<Request>;

    /// Takes the `answer` to that, and improves its model.
    fn absorb(&mut self, answer: Partial, context: &SolveContext, recipe: &Recipe) -> Result<Round>;
}

/// The PCA of what one round expects of the complete data.
pub(super) struct Round {
    pub columns: ColumnScaling,
    pub spectrum: Spectrum,
    /// How far each variance lies from the one that the round's model had.
    pub residuals: Vec<f64>,
}

/// The statistics of the `first` pass for just the rows that a round has `counted`, which are those with any value.
pub(super) fn without_empty_rows(first: &ColumnStats, counted: &ColumnStats) -> ColumnStats {
    let ColumnStats { rows, weightless, weight, divisor, .. } = *counted;
    let dropped = (first.dropped + first.rows + first.weightless).saturating_sub(rows + weightless);
    ColumnStats { rows, weightless, dropped, weight, divisor, ..first.clone() }
}
