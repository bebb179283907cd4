//! What a route is, and the steps that all routes share.

use std::sync::Arc;

use eigenstream_moments::{ColumnStats, LinearMap, Summary};
use eigenstream_solver::{
    Covariance, CovarianceParts, Keep, Matrices, Request as SolveRequest, SolveError, Solver,
};

use super::solution::Solution;
use crate::accuracy::promise;
use crate::budget::{Budget, PassLayout};
use crate::error::Result;
use crate::model::Model;
use crate::options::{Method, Pca};
use crate::pass::{Partial, Request};
use crate::plan::solving_bytes;
use crate::preprocess::Explained;
use crate::preprocess::{ColumnScaling, Recipe, check_enough, check_scalable};
use crate::runtime::{Progress, Stage};
use crate::state::State;

/// What a route wants next.
pub(crate) enum Step {
    Read(Box<Read>),
    /// The model, with any notes on how it was found.
    Done(Box<Model>, Vec<String>),
    /// The components of the rows with their gaps at the mean, from which EM goes on.
    EstimateGaps(Box<Solution>),
    /// An exact route has become the cheaper one, after this many passes.
    GiveUp(Method, u32),
}

/// A pass that a route asks for.
pub(crate) struct Read {
    pub request: Request,
    /// The features and steps to read by, where the route has left out columns without values.
    pub recipe: Option<Recipe>,
    /// How the plan runs the pass on this machine.
    pub layout: Option<PassLayout>,
    /// How often the rows will have been read, counting this time. A preview has no number.
    pub number: Option<u32>,
}

impl Step {
    pub fn read(request: impl Into<Request>, layout: PassLayout, number: u32) -> Self {
        Self::Read(
            Read { request: request.into(), recipe: None, layout: Some(layout), number: Some(number) }.into(),
        )
    }
}

pub(crate) trait Route: Send {
    /// Takes the answer to the last request, or nothing at the start. It computes on the current rayon pool.
    fn next(&mut self, answer: Option<Partial>) -> Result<Step>;

    /// The most memory that it holds between its passes.
    fn held_bytes(&self) -> u64;

    /// How many threads its next step may take, if that step needs threads of its own which free their buffers after it.
    fn own_threads(&self) -> Option<usize> {
        None
    }

    /// The plain sums of the rows, from the `first` ones that it asked for.
    fn plain_sums(&self, first: &State) -> State {
        first.clone()
    }

    fn context_mut(&mut self) -> &mut SolveContext;
}

/// What a route knows of its job besides its plan.
#[derive(Clone)]
pub(crate) struct SolveContext {
    pub pca: Pca,
    /// The input's name in a message about all of it.
    pub input: Option<String>,
    /// What makes up for the variance that a robust fit trims off ordinary rows. It is 1 for any other fit.
    pub consistency: f64,
    /// What the covariates explain, if the rows keep them and an iteration has to take that off its products.
    pub explained: Option<Arc<Explained>>,
}

impl SolveContext {
    pub fn new(pca: Pca, input: Option<String>) -> Self {
        Self { pca, input, consistency: 1.0, explained: None }
    }

    /// The measured columns as the solver sees them, and the components to keep of them. `rounding` is
    /// the relative error of their squared deviations.
    pub fn columns(
        &self,
        recipe: &Recipe,
        stats: ColumnStats,
        rounding: f64,
    ) -> Result<(ColumnScaling, Keep)> {
        check_enough(&stats, recipe, self.input.clone())?;
        let scaling = self.pca.options.scaling(recipe)?;
        check_scalable(&stats, &scaling, recipe)?;
        let columns = ColumnScaling::new(stats, scaling, recipe.weight_kind(), rounding)?;
        let keep = match self.pca.options.keep_within(columns.most_components, columns.scale.len())? {
            Keep::AboveNoise(_) => Keep::AboveNoise(columns.sides()),
            other => other,
        };
        Ok((columns, keep))
    }

    /// The matrix to be solved for rows with this `summary`, with their [`columns`](Self::columns).
    pub fn covariance(&self, recipe: &Recipe, summary: Summary) -> Result<(Covariance, ColumnScaling, Keep)> {
        let (columns, keep) = self.columns(recipe, summary.stats.clone(), summary.largest_error())?;
        let (mut parts, _) = central_moments(summary, columns.samples);
        parts.divide(&columns.scale);
        if !columns.scaling.center {
            parts.add_outer(&columns.offsets());
        }
        Ok((Covariance::new(parts), columns, keep))
    }

    /// Whether the options allow another pass after this many.
    pub fn allows_more_than(&self, passes: u32) -> bool {
        self.pca.options.passes.is_none_or(|most| most > passes)
    }

    /// Whether `budget` lets the solver turn to the SVD of a matrix of this `order`, with any number of threads.
    pub fn has_room_for_svd(&self, budget: &Budget, order: usize) -> bool {
        budget.nominal().holds(solving_bytes(&self.pca.with_nominal_threads(), order, Solver::Svd, 0))
    }

    /// Runs one decomposition for an exact route, between two releases of memory.
    pub fn solve<T>(
        &self,
        columns: &ColumnScaling,
        keep: Keep,
        room_for_svd: bool,
        run: impl FnOnce(&SolveRequest<'_>) -> Result<T, SolveError>,
    ) -> Result<T> {
        let runtime = &self.pca.runtime;
        runtime.report(Progress { stage: Stage::Solve, rows: columns.stats.rows, fraction: None });
        // A small matrix leaves little to release, and a fit by groups solves thousands of them.
        let release = || (columns.scale.len() > 128).then(|| runtime.release_freed_memory());
        release();
        let solver = self.pca.options.solver();
        let accuracy = promise(&columns.stats);
        let outcome = run(&SolveRequest {
            solver,
            keep,
            accuracy,
            room_for_svd,
            can_refine: false,
            cancelled: &|| runtime.is_cancelled(),
        })?;
        release();
        runtime.check().map(|()| outcome)
    }
}

/// The central moments in a `summary` of columns that are as good as this many `samples`.
pub(super) fn central_moments(summary: Summary, samples: f64) -> (CovarianceParts, ColumnStats) {
    let Summary { stats, correlations, rounding, jitter } = summary;
    let deviations = stats.deviations.clone();
    let resolution = stats.resolution.clone();
    (
        CovarianceParts {
            rows: stats.rows,
            samples,
            rank_limit: stats.rows - 1,
            deviations,
            correlations,
            rounding,
            jitter,
            resolution,
        },
        stats,
    )
}

/// The map that subtracts `shift` from a row, multiplies each column by its `factor`, and applies the matrices of a
/// rotation.
pub(super) fn rotating_map((there, back): Matrices<'_>, shift: Vec<f64>, factors: Vec<f64>) -> LinearMap {
    let map = LinearMap::new(shift, there.ncols(), |from, to| there[(from, to)] * factors[from]);
    match back {
        Some(back) => {
            map.reflecting(factors, back.col_iter().flat_map(|column| column.iter().copied()).collect())
        }
        None => map,
    }
}
