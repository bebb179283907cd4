//! Fitting and summing on this machine.

use eigenstream_block::NumberType;
use eigenstream_moments::{Missing, Moments};

use crate::budget::PassLayout;
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::exec::{Cache, FitReport, Inputs, LocalExecutor};
use crate::inspect::calibrated;
use crate::model::Model;
use crate::options::{Method, Pca, Shard};
use crate::pass::{Partial, PassRequest};
use crate::plan::{CovariancePlan, FitPlan, Plan, Purpose};
use crate::preprocess::{Measuring, Settled, checked_meaning};
use crate::profile::InputProfile;
use crate::routes::{Route, SolveContext, Step, route_of};
use crate::state::{State, needs_no_guard};

/// The state of a first pass is kept for the caller up to this many features.
const WIDEST_KEPT: usize = 2048;
/// Up to this many rows times squared features, summing them again with a guard takes a fifth of a second at most.
const CHEAP_WORK: f64 = 2e9;
/// Up to this many cells, float32 arithmetic saves too little time to try it.
const FEW_CELLS: u64 = 1 << 20;

impl Pca {
    /// Fits in one pass or two, unless both sides of the matrix are large. `data` may hold states too.
    pub fn fit(&self, data: &Dataset) -> Result<Model> {
        self.fit_with_report(data).map(|(model, _)| model)
    }

    /// Fits, and also says what the run did.
    pub fn fit_with_report(&self, data: &Dataset) -> Result<(Model, FitReport)> {
        self.fit_rounding(data, |_| ())
    }

    /// Fits, and keeps a state for adding rows later. There is none after a [`Method`] other than the covariance, after
    /// a sample, a choice of the most variable features or clipping, or beyond 2,048 features. Ill-conditioned rows are
    /// read again for it, which takes several times as long as the fit.
    pub fn fit_keeping_state(&self, data: &Dataset) -> Result<(Model, FitReport, Option<State>)> {
        self.fit_keeping(data, f64::INFINITY)
    }

    /// The same for a caller that may never use the state. A large job is not read again, so the models of its state
    /// can be [rough](Model::is_rough).
    pub fn fit_keeping_cheap_state(&self, data: &Dataset) -> Result<(Model, FitReport, Option<State>)> {
        self.fit_keeping(data, CHEAP_WORK)
    }

    fn fit_keeping(&self, data: &Dataset, most_work: f64) -> Result<(Model, FitReport, Option<State>)> {
        let mut kept = None;
        let keep = |partial: Option<&Partial>| match partial {
            Some(Partial::Moments(state)) if kept.is_none() && state.features().width() <= WIDEST_KEPT => {
                kept = Some((**state).clone())
            }
            Some(_) => {}
            None => kept = None,
        };
        // Rounding that does no harm to this model might do some to a later one.
        let (model, report) = match most_work.is_finite() {
            true => self.fit_rounding(data, keep)?,
            false => self.fit_watching(Inputs::new(&self.options, data)?, keep)?,
        };
        let Some(mut state) =
            kept.filter(|_| self.options.sample.is_none() && self.options.measuring().is_none())
        else {
            return Ok((model, report, None));
        };
        let work = model.rows() as f64 * (state.features().width() as f64).powi(2);
        let may_read_again =
            work <= most_work && data.source.is_repeatable() && self.options.passes.is_none();
        if may_read_again
            && (model.passes() > 1 || !(state.moments.has_factor() || state.moments.confirm_exact()))
        {
            // A budget that holds the fit but no factor leaves the first sums, whose models say if they are rough.
            let inputs = Inputs::new(&self.options, data)?;
            match self.sum_up(inputs, &PassRequest::GUARDED_SUMS, None, Purpose::Store, None) {
                Err(Error::Memory { .. }) => {}
                outcome => state = outcome?.0,
            }
        }
        Ok((model, report, Some(state)))
    }

    /// How [`fit`](Self::fit) would run, without reading more than the first few rows.
    pub fn plan(&self, data: &Dataset) -> Result<Plan> {
        let pool = self.runtime.pool()?;
        let mut local = LocalExecutor::new(self, &pool, self.rounding_inputs(data)?)?;
        if let Some(asked) = self.options.measuring() {
            return Ok(plan_before_measuring(&local, asked)?.summary().clone());
        }
        Ok(plan_after_a_look(&mut local, self.options.method)?.summary().clone())
    }

    /// The inputs of a fit, which may round its prepared rows if there are many and it can start again without that.
    fn rounding_inputs<'a>(&self, data: &'a Dataset) -> Result<Inputs<'a>> {
        let inputs = Inputs::new(&self.options, data)?;
        let cells = data.rows().map(|rows| rows.saturating_mul(inputs.recipe.features.width() as u64));
        let may_round = inputs.recipe.pipeline.can_round()
            && cells.is_none_or(|cells| cells > FEW_CELLS)
            && data.source.is_repeatable()
            && inputs.states.is_empty()
            && self.options.passes.is_none()
            && self.options.cache.is_none();
        let is_single =
            || Ok::<_, Error>(inputs.scan(self, None, &[])?.stored.all_types(NumberType::is_narrow_float));
        Ok(Inputs { may_round: may_round && is_single()?, ..inputs })
    }

    /// Fits in float32 where the steps allow it, and again in float64 if the variances show that this lost digits.
    /// `watch` gets nothing when the fit starts again.
    fn fit_rounding(
        &self,
        data: &Dataset,
        mut watch: impl FnMut(Option<&Partial>),
    ) -> Result<(Model, FitReport)> {
        let inputs = self.rounding_inputs(data)?;
        let has_rounded = inputs.may_round;
        let (model, report) = self.fit_watching(inputs, &mut watch)?;
        if !has_rounded || model.variances_bear_rounding() {
            return Ok((model, report));
        }
        let passes = model.passes();
        drop(model);
        watch(None);
        let (mut model, report) = self.fit_watching(Inputs::new(&self.options, data)?, watch)?;
        model.facts.passes += passes;
        Ok((model, report))
    }

    /// Follows the best route to a model, and shows `watch` the answer to each of its requests.
    fn fit_watching(
        &self,
        inputs: Inputs<'_>,
        mut watch: impl FnMut(Option<&Partial>),
    ) -> Result<(Model, FitReport)> {
        let (pool, data, mut routed) = (self.runtime.pool()?, inputs.data, self.clone());
        let measuring_passes = u32::from(self.options.measuring().is_some());
        require(
            self.options.passes != Some(measuring_passes),
            "[[top_variable]] and [[clip]] take a pass of their own, so [[passes]] must be at least 2",
        )?;
        routed.options.passes = self.options.passes.map(|most| most - measuring_passes);
        let mut local = LocalExecutor::new(&routed, &pool, inputs)?;
        // A job that can't run is refused before anything is read or locked.
        let (mut method, mut passes_given_up) = (self.options.method, 0);
        match self.options.measuring() {
            Some(asked) => plan_before_measuring(&local, asked)?,
            None => local.planned(|planner| planner.choose(method))?,
        };
        let mut cache = self.options.cache.as_deref().map(Cache::open).transpose()?;
        local.draw_sample()?;
        let settled = self.measure(&mut local, cache.as_mut())?;
        let (mut route, mut answer) = (routed.start_route(&mut local, method)?, None);
        let mut model = loop {
            match pool.install(|| route.next(answer.take()))? {
                Step::Read { request, layout, number } => {
                    let partial =
                        run_pass(&mut local, cache.as_mut(), request, &layout, number + measuring_passes)?;
                    watch(Some(answer.insert(partial)));
                }
                Step::GiveUp(exact, passes) => {
                    local.report.notes.push(format!(
                        "after {passes} passes of iterating, the exact route was the shorter way"
                    ));
                    (method, passes_given_up) = (Some(exact), passes);
                    route = routed.start_route(&mut local, method)?;
                }
                Step::Done(model, note) => {
                    local.report.notes.extend(note);
                    break model;
                }
            }
        };
        model.facts.passes += measuring_passes + passes_given_up;
        if let Some(settled) = settled {
            settled.amend(&mut model);
        }
        if let Some(rows) = self.options.sample.filter(|&rows| data.rows().is_none_or(|all| rows < all)) {
            local.report.notes.push(format!(
                "this is the model of a sample of up to {rows} rows, and its errors are against those rows"
            ));
        }
        if let Some(cache) = cache {
            cache.close();
        }
        let mut report = local.into_report();
        if !self.options.calibrate {
            return Ok((*model, report));
        }
        drop(route);
        let (model, rows) = calibrated(*model, self, data)?;
        report.notes.push(format!("the outlier limits are calibrated on {rows} of the rows"));
        Ok((model, report))
    }

    /// Makes the pass that some steps need before the route, and has `local` read the rows by those steps from then on.
    fn measure(&self, local: &mut LocalExecutor<'_>, cache: Option<&mut Cache>) -> Result<Option<Settled>> {
        let Some(asked) = self.options.measuring() else { return Ok(None) };
        let layout = local.measuring_layout()?;
        if local.starts_with_empty_column()? {
            local.leave_out_empty_columns(&layout)?;
        }
        let answer = run_pass(local, cache, &PassRequest::Columns(asked), &layout, 1)?;
        let settled = self.settle(&local.inputs.recipe, answer, local.inputs.data.name())?;
        local.adopt(&settled).map(|()| Some(settled))
    }

    /// Plans the route of `method`, or else the best one, and spills the rows if it needs that.
    fn start_route(&self, local: &mut LocalExecutor<'_>, method: Option<Method>) -> Result<Box<dyn Route>> {
        let mut plan = plan_after_a_look(local, method)?;
        let InputProfile { shape, is_repeatable, is_slow, is_spilled, are_columns_known, .. } = local.profile;
        // The copy of a slow file finds the empty columns by itself, but if gaps are filled it has to be made twice.
        let can_look = is_repeatable
            && (!is_slow || local.inputs.recipe.missing == Missing::Mean)
            && shape.listed.is_none()
            && self.options.passes.is_none()
            && !local.inputs.data.source.is_remote();
        if let Some(spill) = plan.spill().filter(|_| can_look && !is_spilled && !are_columns_known) {
            local.leave_out_empty_columns(&spill.layout)?;
            plan = plan_after_a_look(local, method)?;
        }
        if let Some(spill) = plan.spill().filter(|_| !local.profile.is_spilled) {
            // Only now is the shape known, and it may suit another route.
            local.spill(&spill)?;
            plan = local.planned(|planner| planner.choose(method))?;
        }
        local.report.plan = Some(plan.summary().clone());
        let context = SolveContext { pca: self.clone(), input: local.inputs.data.name() };
        Ok(route_of(plan, context, local.inputs.description(Vec::new())))
    }

    /// Reads `data`, or one shard of it, into a state, and merges in any states among its files.
    pub fn accumulate(&self, data: &Dataset, shard: Option<Shard>) -> Result<(State, FitReport)> {
        self.sum_up(Inputs::new(&self.options, data)?, &PassRequest::SUMS, shard, Purpose::Store, None)
    }

    /// Adds the rows of `data` to `state`, by its features and preprocessing. After an error it is as it was.
    pub fn add_rows(&self, state: &mut State, data: &Dataset) -> Result<()> {
        self.add_rows_for(state, data, Purpose::Store)
    }

    pub(super) fn add_rows_for(&self, state: &mut State, data: &Dataset, purpose: Purpose) -> Result<()> {
        self.options.check_against(&state.description.recipe)?;
        let mut recipe = state.description.recipe.clone();
        recipe.pipeline.na = data.with_own_markers(&recipe.pipeline).na.and(&self.options.na);
        recipe.meaning = checked_meaning(Some(&data.source), &recipe.pipeline, self.options.logged)?;
        data.source.refuse_repeated_times(&[])?;
        let (mut more, report) = self.sum_up(
            Inputs::with_recipe(data, recipe),
            &PassRequest::SUMS,
            None,
            purpose,
            Some(&state.moments),
        )?;
        // Rows without a file share one name, so that any number of small additions stay small.
        if report.states == 0
            && state.description.covers.last().is_some_and(|covered| covered.version.is_none())
        {
            more.description.covers.retain(|covered| covered.version.is_some());
        }
        state.merge(more)
    }

    /// Answers a `request` for sums that will leave this run, and may be added to `earlier` ones.
    pub(super) fn sum_up(
        &self,
        inputs: Inputs<'_>,
        request: &PassRequest,
        shard: Option<Shard>,
        purpose: Purpose,
        earlier: Option<&Moments>,
    ) -> Result<(State, FitReport)> {
        if purpose == Purpose::Store {
            self.options.check_unmeasured()?;
        }
        require(self.options.sample.is_none(), "a state holds all rows, so [[sample]] is only for a fit")?;
        require(
            shard.is_none() || (inputs.states.is_empty() && self.options.cache.is_none()),
            "[[shard]] can't be used with states or with [[cache]]",
        )?;
        let pool = self.runtime.pool()?;
        let mut local = LocalExecutor::new(self, &pool, inputs)?;
        let plan = local.planned(|planner| CovariancePlan::new(planner, purpose))?;
        (local.shard, local.report.plan) = (shard, Some(plan.summary.clone()));
        let mut cache = self.options.cache.as_deref().map(Cache::open).transpose()?;
        let mut read = |request: &PassRequest, layout: PassLayout, number| {
            plan.budget.require("this job", layout.bytes)?;
            run_pass(&mut local, cache.as_mut(), request, &layout, number)?.into_state()
        };
        let state = match (request, plan.guarded) {
            (PassRequest::Moments { rotation: Some(_), .. }, _) => read(request, plan.rotated, 2)?,
            (PassRequest::Moments { recipe: Some(_), .. }, _) => read(request, plan.first, 2)?,
            (PassRequest::Moments { is_guarded: true, .. }, Some(layout)) => read(request, layout, 2)?,
            (_, None) => read(&plan.first_request(), plan.first, 1)?,
            // Most sums are exact as they are, and the plain pass is the faster.
            (_, Some(layout)) => {
                let mut state = read(&PassRequest::SUMS, plan.first, 1)?;
                if !needs_no_guard(&mut state.moments, earlier) {
                    drop(state);
                    state = read(&PassRequest::GUARDED_SUMS, layout, 2)?;
                }
                state
            }
        };
        if let Some(cache) = cache {
            cache.close();
        }
        Ok((state, local.into_report()))
    }
}

fn run_pass(
    local: &mut LocalExecutor<'_>,
    cache: Option<&mut Cache>,
    request: &PassRequest,
    layout: &PassLayout,
    number: u32,
) -> Result<Partial> {
    match cache {
        Some(cache) => cache.run(local, request, layout, number),
        None => local.run(request, layout, number, None),
    }
}

/// The plan of `method` or of the best route, made again where the first rows show a need or a gain.
fn plan_after_a_look(local: &mut LocalExecutor<'_>, method: Option<Method>) -> Result<FitPlan> {
    local.pca.options.check_rereading(local.profile.is_repeatable && !local.profile.has_states)?;
    match local.planned(|planner| planner.choose(method))? {
        FitPlan::Covariance(CovariancePlan { look: Some((count, rows)), .. }) => {
            local.look_at_spectrum(count, rows)?
        }
        plan @ FitPlan::Covariance(_) => return Ok(plan),
        plan if plan.spill().is_some() || local.profile.is_spilled || local.profile.are_columns_known => {
            return Ok(plan);
        }
        _ => local.profile.may_have_empty_columns = local.starts_with_empty_column()?,
    }
    local.planned(|planner| planner.choose(method))
}

/// The plan to expect, before a pass has shown which features are chosen and how many cells those have.
fn plan_before_measuring(local: &LocalExecutor<'_>, asked: Measuring) -> Result<FitPlan> {
    let (options, profile) = (&local.pca.options, local.profile);
    if !profile.is_repeatable || profile.has_states {
        options.check_unmeasured()?;
    }
    local.measuring_layout()?;
    let inputs = Inputs::with_recipe(local.inputs.data, asked.stand_in(&local.inputs.recipe));
    let mut later = LocalExecutor::new(local.pca, local.pool, inputs)?;
    let expected = later.planned(|planner| planner.choose(options.method));
    // The chosen features may be the fullest ones, and the budget must not be refused for that after the pass.
    let shape = &mut later.profile.shape;
    shape.listed = profile.shape.listed.map(|listed| listed.min(shape.width as f64));
    later.planned(|planner| planner.choose(options.method)).and(expected)
}
