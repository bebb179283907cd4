//! The state machine of a fit: it settles the steps, follows a route to a model, estimates any gaps, and calibrates.
//!
//! It reads no row itself. It returns each pass that it needs, and is called again with the answer. So the same
//! machine fits a table, one group among thousands, and the rows of a cluster.

use std::sync::Arc;

use rayon::ThreadPool;

use super::steps::{Settled, Steps};
use crate::error::Error;
use crate::error::{Result, require, unasked};
use crate::exec::{Executor, RouteOrder, RoutePlanner};
use crate::model::Model;
use crate::options::{Method, Pca};
use crate::pass::rows::{CalibrationRequest, ScoredRows};
use crate::pass::{Partial, Pass, View};
use crate::plan::FitPlan;
use crate::profile::Findings;
use crate::routes::{EmRoute, Read, Route, SolveContext, Step, route_of};
use crate::runtime::Runtime;
use crate::state::{Description, State};

/// What a state machine wants next.
pub(super) enum Next<T> {
    Read(Box<Pass>),
    Done(T),
}

/// Gives a machine, which is its `next` function, the answers of an `executor` until it is done.
pub(super) fn complete<T>(
    executor: &mut dyn Executor,
    mut next: impl FnMut(Option<Partial>, &mut dyn RoutePlanner) -> Result<Next<T>>,
) -> Result<T> {
    let mut answer = None;
    loop {
        match next(answer.take(), executor)? {
            Next::Read(pass) => answer = Some(executor.answer(&pass)?),
            Next::Done(result) => return Ok(result),
        }
    }
}

/// What a fit starts from.
pub(super) struct Start {
    pub context: SolveContext,
    pub view: View,
    pub ignored_columns: Vec<String>,
    pub findings: Findings,
    /// The rows before any sample, where they are known.
    pub all_rows: Option<u64>,
    /// The passes that have been made already.
    pub passes: u32,
    /// Whether the columns without any value have to be found before the route is planned.
    pub needs_columns: bool,
}

pub(super) struct Fit {
    context: SolveContext,
    ignored_columns: Vec<String>,
    all_rows: Option<u64>,
    settled: Settled,
    steps: Steps,
    stage: Stage,
    /// The passes before the current route's first.
    passes: u32,
}

enum Stage {
    Steps,
    Route(Box<dyn Route>),
    Calibration(Arc<Model>),
}

impl Fit {
    pub fn new(
        Start { context, view, ignored_columns, findings, all_rows, passes, needs_columns }: Start,
    ) -> Self {
        let mut settled = Settled {
            view,
            findings,
            gaps: None,
            trimming: None,
            notes: Vec::new(),
            tallies: None,
            explained: None,
            may_spread: false,
        };
        let steps = Steps::new(&context.pca.options, &mut settled, needs_columns);
        Self { context, ignored_columns, all_rows, settled, steps, stage: Stage::Steps, passes }
    }

    /// The fit of a route whose `plan` is known, and whose first pass has been made. The answer is to follow.
    pub fn on_route(start: Start, plan: FitPlan) -> Self {
        let mut fit = Self::new(start);
        fit.stage = Stage::Route(route_of(plan, fit.context.clone(), || fit.description()));
        fit
    }

    /// Lets its sparse float32 rows become dense ones, if the steps leave them full.
    pub fn allow_spreading(&mut self) {
        self.settled.may_spread = true;
    }

    /// Whether it has, which rounds them.
    pub fn has_spread(&self) -> bool {
        self.settled.view.is_spread
    }

    /// The passes that the steps will start with, so that their memory can be checked before any row is read.
    pub fn passes_of_steps(&self) -> impl Iterator<Item = Pass> {
        self.steps.first_passes(&self.settled.view)
    }

    /// Takes the answer to the last pass, or nothing at the start. It solves on the `pool`.
    pub fn next(
        &mut self,
        answer: Option<Partial>,
        rows: &mut dyn RoutePlanner,
        pool: &ThreadPool,
    ) -> Result<Next<Box<Model>>> {
        match std::mem::replace(&mut self.stage, Stage::Steps) {
            Stage::Steps => {
                if let Some(pass) = pool.install(|| self.settle_steps(answer))? {
                    return Ok(Next::Read(pass.into()));
                }
                let route = self.first_route(rows)?;
                self.follow(route, None, rows, pool)
            }
            Stage::Route(route) => self.follow(route, answer, rows, pool),
            Stage::Calibration(model) => {
                let sample = answer.ok_or_else(unasked)?.into_rows::<ScoredRows>()?.into_rows();
                self.settled
                    .notes
                    .push(format!("the outlier limits are calibrated on {} of the rows", sample.len()));
                Ok(Next::Done(
                    Arc::unwrap_or_clone(model).calibrated_on(&sample, self.context.input.clone())?.into(),
                ))
            }
        }
    }

    /// Gives any `answer` to the step that asked for it, and returns the next pass that a step needs.
    fn settle_steps(&mut self, answer: Option<Partial>) -> Result<Option<Pass>> {
        let Some((pass, is_counted)) = self.steps.next(answer, &mut self.settled, &self.context)? else {
            self.settled.tallies = None;

            return Ok(None);
        };
        if !is_counted {
            return Ok(Some(pass));
        }
        self.passes += 1;
        self.options_after(self.passes)?;
        Ok(Some(pass.numbered(self.passes)))
    }

    /// The options of a route that starts after so many `passes`. It is an error if they leave it none.
    pub fn options_after(&self, passes: u32) -> Result<Pca> {
        let mut pca = self.context.pca.clone();
        if let Some(most) = &mut pca.options.passes {
            let complaint = format!(
                "the rows are read before the fit, to count them or for a step such as [[top_variable]], [[clip]] or [[regress]], so [[passes]] must be at least {}",
                passes + 1
            );
            require(*most > passes, &complaint)?;
            *most -= passes;
        }
        Ok(pca)
    }

    fn description(&self) -> Description {
        let recipe = (*self.settled.view.recipe).clone();
        Description::new(recipe, self.ignored_columns.clone())
    }

    /// Plans the route that follows the steps. Sparse rows that those have left full are summed as dense ones, if the
    /// budget has room for that.
    fn first_route(&mut self, rows: &mut dyn RoutePlanner) -> Result<Box<dyn Route>> {
        if self.settled.findings.listed.is_some_and(|listed| self.settled.gains_by_spreading(listed)) {
            self.settled.view.is_spread = true;
            match self.start_route(rows, Some(Method::Covariance)) {
                Err(Error::Memory { .. }) => self.settled.view.is_spread = false,
                outcome => return outcome,
            }
        }
        self.start_route(rows, self.context.pca.options.method)
    }

    /// Plans the route of `method`, or else the best one.
    fn start_route(&mut self, rows: &mut dyn RoutePlanner, method: Option<Method>) -> Result<Box<dyn Route>> {
        let pca = self.options_after(self.passes)?;
        let order =
            RouteOrder { pca: &pca, view: &self.settled.view, findings: self.settled.findings, method };
        let (plan, view) = rows.plan_route(order)?;
        self.settled.view = view;
        let consistency = self.settled.trimming.map_or(1.0, |(_, consistency)| consistency);
        let context = SolveContext {
            pca,
            input: self.context.input.clone(),
            consistency,
            explained: self.settled.explained.clone(),
        };
        Ok(route_of(plan, context, || self.description()))
    }

    /// Takes a `route` one step further.
    fn follow(
        &mut self,
        mut route: Box<dyn Route>,
        answer: Option<Partial>,
        rows: &mut dyn RoutePlanner,
        pool: &ThreadPool,
    ) -> Result<Next<Box<Model>>> {
        // Groups are solved side by side on the pool, and so stay on it.
        let step = match route.own_threads().filter(|_| pool.current_thread_index().is_none()) {
            Some(threads) => {
                self.context.pca.runtime.clone().with_threads(threads).pool()?.install(|| route.next(answer))
            }
            None => pool.install(|| route.next(answer)),
        };
        match step? {
            Step::Read(read) => {
                let Read { request, recipe, layout, number } = *read;
                if let Some(recipe) = recipe {
                    self.settled.view.recipe = recipe.into();
                }
                self.stage = Stage::Route(route);
                let number = number.map(|number| self.passes + number);
                Ok(Next::Read(Pass { view: self.settled.view.clone(), request, layout, number }.into()))
            }
            Step::GiveUp(exact, passes) => {
                drop(route);
                self.settled
                    .notes
                    .push(format!("after {passes} passes of iterating, the exact route was the shorter way"));
                self.passes += passes;
                let route = self.start_route(rows, Some(exact))?;
                self.follow(route, None, rows, pool)
            }
            Step::EstimateGaps(solution) => {
                let context = route.context_mut().clone();
                drop(route);
                let is_sparse = rows.are_sparse();
                let route = pool.install(|| EmRoute::new(context, *solution, is_sparse))?;
                self.follow(Box::new(route), None, rows, pool)
            }
            Step::Done(model, notes) => {
                drop(route);
                self.settled.notes.extend(notes);
                Ok(self.finish(model, rows))
            }
        }
    }

    /// Adds to a route's `model` what only the fit knows, and asks for the pass that calibrates it if there is to be one.
    fn finish(&mut self, mut model: Box<Model>, rows: &dyn RoutePlanner) -> Next<Box<Model>> {
        let options = &self.context.pca.options;
        model.facts.passes += self.passes;
        if let Some((missing_values, empty_rows)) = self.settled.gaps.take() {
            model.facts.missing_values = missing_values;
            model.facts.gaps.empty_rows = empty_rows;
        }
        model.facts.rows_trimmed =
            self.settled.trimming.map(|(seen, _)| seen.saturating_sub(model.rows() + model.rows_dropped()));
        if let Some(count) = options.sample.filter(|&count| self.all_rows.is_none_or(|all| count < all)) {
            let note = format!(
                "this is the model of a sample of up to {count} rows, and its errors are against those rows"
            );
            self.settled.notes.push(note);
        }
        if !options.calibrate {
            return Next::Done(model);
        }
        if size_of_val(model.components()) > 1 << 20 {
            self.context.pca.runtime.release_freed_memory();
        }
        let sample =
            rows.sample_of(model.calibration_rows(), model.rows() + model.rows_dropped(), options.seed);
        let trim = self.settled.view.trim.clone();
        let view = View { sample, trim, may_round: model.scores_bear_rounding(), ..View::of(model.recipe()) };
        let model = Arc::<Model>::from(model);
        self.stage = Stage::Calibration(model.clone());
        Next::Read(Pass::new(view, CalibrationRequest { model, seed: options.seed }).into())
    }

    /// What a person should know of how the model was found.
    pub fn into_notes(self) -> Vec<String> {
        self.settled.notes
    }

    /// The plain sums of the rows, from the `first` ones that its route is waiting for.
    pub fn plain_sums(&self, first: &State) -> State {
        if let Stage::Route(route) = &self.stage { route.plain_sums(first) } else { first.clone() }
    }

    pub fn findings(&self) -> Findings {
        self.settled.findings
    }

    /// The most memory that it holds between its passes, apart from the names of its features.
    pub fn held_bytes(&self) -> u64 {
        match &self.stage {
            Stage::Steps => 0,
            Stage::Route(route) => route.held_bytes(),
            Stage::Calibration(model) => size_of_val(model.components()) as u64,
        }
    }

    /// Lets the steps from here on have other threads, hooks or a new token to cancel them.
    pub fn set_runtime(&mut self, runtime: Runtime) {
        if let Stage::Route(route) = &mut self.stage {
            route.context_mut().pca.runtime = runtime.clone();
        }
        self.context.pca.runtime = runtime;
    }
}
