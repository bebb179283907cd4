//! What a route is, and the steps that all routes share.

use eigenstream_moments::{ColumnStats, LinearMap, Summary};
use eigenstream_solver::{CovarianceParts, Keep, Request, Rotation, SolveError, Solver};

use crate::accuracy::promise;
use crate::budget::{Budget, PassLayout};
use crate::error::{Error, Result};
use crate::model::Model;
use crate::options::{Method, Pca};
use crate::pass::{Partial, PassRequest};
use crate::plan::solving_bytes;
use crate::preprocess::{ColumnScaling, Recipe, check_enough, check_scalable};
use crate::runtime::{Progress, Stage, release_freed_memory};

/// What a route wants next.
pub(crate) enum Step<'a> {
    Read {
        request: &'a PassRequest,
        /// How the plan runs that pass on this machine.
        layout: PassLayout,
        /// How often the rows will have been read, counting this time.
        number: u32,
    },
    /// The model, with any note on how it was found.
    Done(Box<Model>, Option<String>),
    /// An exact route has become the cheaper one, after this many passes.
    GiveUp(Method, u32),
}

pub(crate) trait Route: Send {
    /// Takes the answer to the last request, or nothing at the start. It computes on the current rayon pool.
    fn next(&mut self, answer: Option<Partial>) -> Result<Step<'_>>;

    fn context_mut(&mut self) -> &mut SolveContext;
}

/// The error for an answer of another kind than was asked for.
pub(crate) fn unasked() -> Error {
    Error::Incompatible("this partial result does not answer the last request".into())
}

/// What a route knows of its job besides its plan.
pub(crate) struct SolveContext {
    pub pca: Pca,
    /// The input's name in a message about all of it.
    pub input: Option<String>,
}

impl SolveContext {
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
        let keep = self.pca.options.keep_within(columns.most_components, columns.scale.len())?;
        Ok((columns, keep))
    }

    /// Whether the options allow another pass after this many.
    pub fn allows_more_than(&self, passes: u32) -> bool {
        self.pca.options.passes.is_none_or(|most| most > passes)
    }

    /// Whether `budget` lets the solver turn to the SVD of a matrix of this `order`.
    pub fn has_room_for_svd(&self, budget: &Budget, order: usize) -> bool {
        budget.holds(solving_bytes(&self.pca, order, Solver::Svd, 0))
    }

    /// Runs one decomposition for an exact route, between two releases of memory.
    pub fn solve<T>(
        &self,
        columns: &ColumnScaling,
        keep: Keep,
        room_for_svd: bool,
        run: impl FnOnce(&Request<'_>) -> Result<T, SolveError>,
    ) -> Result<T> {
        let runtime = &self.pca.runtime;
        runtime.report(Progress { stage: Stage::Solve, rows: columns.stats.rows, fraction: None });
        // A small matrix leaves little to release, and a fit by groups solves thousands of them.
        let release = || (columns.scale.len() > 128).then(release_freed_memory);
        release();
        let (solver, accuracy) = (self.pca.options.solver(), promise(&columns.stats));
        let outcome =
            run(&Request { solver, keep, accuracy, room_for_svd, cancelled: &|| runtime.is_cancelled() })?;
        release();
        runtime.check().map(|()| outcome)
    }
}

/// The central moments in a `summary` of columns that are as good as this many `samples`.
pub(super) fn central_moments(summary: Summary, samples: f64) -> (CovarianceParts, ColumnStats) {
    let Summary { stats, correlations, rounding, jitter } = summary;
    let (deviations, resolution) = (stats.deviations.clone(), stats.resolution.clone());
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

/// The map that subtracts `shift` from a row, multiplies each column by its `factor`, and applies `rotation`.
pub(super) fn rotating_map(rotation: &Rotation, shift: Vec<f64>, factors: Vec<f64>) -> LinearMap {
    let (there, back) = rotation.matrices();
    let map = LinearMap::new(shift, there.ncols(), |from, to| there[(from, to)] * factors[from]);
    match back {
        Some(back) => {
            map.reflecting(factors, back.col_iter().flat_map(|column| column.iter().copied()).collect())
        }
        None => map,
    }
}
