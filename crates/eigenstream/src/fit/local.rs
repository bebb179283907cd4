//! A fit on this machine.

use eigenstream_block::NumberType;

use super::machine::{Fit, Start, complete};
use super::states::Conditioning;
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::exec::{FitReport, Inputs, LocalExecutor, RouteOrder, with_any_cache};
use crate::model::Model;
use crate::options::Pca;
use crate::pass::{Partial, View};
use crate::plan::{FitPlan, Plan};
use crate::preprocess::Removal;
use crate::profile::Findings;
use crate::routes::SolveContext;
use crate::state::State;

/// The state of a first pass is kept for the caller up to this many features.
const WIDEST_KEPT: usize = 2048;
/// A job of up to this many rows x features² is read again for an exact state in a fifth of a second at most.
const CHEAP_WORK: f64 = 2e9;
/// Up to this many cells, float32 arithmetic saves too little time to try it.
const FEW_CELLS: u64 = 1 << 20;
/// The same for sparse rows, which would have to become dense.
const LEAST_SPREAD_ROWS: u64 = 10_000;

/// A model, with the first sums that its route has made, if they are wanted.
struct Fitted {
    model: Model,
    report: FitReport,
    state: Option<State>,
}

/// What a caller wants of a fit besides its model.
#[derive(Clone, Copy)]
struct Wishes {
    /// Whether float32 rows may be float32 again after their steps.
    may_round: bool,
    keeps_state: bool,
}

impl Pca {
    /// Fits in one pass or two, unless both sides of the matrix are large. `data` may hold states too.
    pub fn fit(&self, data: &Dataset) -> Result<Model> {
        self.fit_with_report(data).map(|(model, _)| model)
    }

    /// Fits, and also says what the run did.
    pub fn fit_with_report(&self, data: &Dataset) -> Result<(Model, FitReport)> {
        let fitted = self.fit_exactly(data, Wishes { may_round: true, keeps_state: false })?;
        Ok((fitted.model, fitted.report))
    }

    /// Fits, and keeps a state for adding rows later. There is none after a [`Method`](crate::Method) other than the covariance, after
    /// a sample, EM or a step that measures the rows, or beyond 2,048 features. Ill-conditioned rows are
    /// read again for it, which takes several times as long as the fit.
    pub fn fit_keeping_state(&self, data: &Dataset) -> Result<(Model, FitReport, Option<State>)> {
        self.fit_keeping(data, f64::INFINITY)
    }

    /// The same for a caller that may never use the state. A large job is not read again, so the models of its state
    /// can be [approximate](Model::is_rough).
    pub fn fit_keeping_cheap_state(&self, data: &Dataset) -> Result<(Model, FitReport, Option<State>)> {
        self.fit_keeping(data, CHEAP_WORK)
    }

    fn fit_keeping(&self, data: &Dataset, most_work: f64) -> Result<(Model, FitReport, Option<State>)> {
        let wishes = Wishes {
            // Rounding that does no harm to this model might do some to a later one.
            may_round: most_work.is_finite(),
            keeps_state: self.options.sample.is_none()
                && self.options.measuring_passes() == 0
                && self.options.check_rounds(false).is_ok(),
        };
        let Fitted { model, report, state } = self.fit_exactly(data, wishes)?;
        let Some(mut state) = state else { return Ok((model, report, None)) };
        let work = model.rows() as f64 * (state.features().width() as f64).powi(2);
        let may_read_again =
            work <= most_work && data.source.is_repeatable() && self.options.passes.is_none();
        if may_read_again
            && (model.passes() > 1 || !(state.moments.has_factor() || state.moments.confirm_exact()))
        {
            // A budget that holds the fit but no factor leaves the first sums, whose models say if they are approximate.
            match self.sum_up(Inputs::new(&self.options, data)?, Conditioning::Ill) {
                Err(Error::Memory { .. }) => {}
                outcome => state = outcome?.0,
            }
        }
        Ok((model, report, Some(state)))
    }

    /// How [`fit`](Self::fit) would run, without reading more than the first few rows.
    pub fn plan(&self, data: &Dataset) -> Result<Plan> {
        let pca = &self.sized_for(data);
        let pool = pca.runtime.pool()?;
        let (mut local, fit) = pca.prepare(data, &pool, true)?;
        let expected = pca.expected_plan(&mut local, &fit)?;
        if expected.summary().measures_first {
            return Ok(expected.summary().clone());
        }
        let view = local.rows.view.clone();
        let order =
            RouteOrder { pca, view: &view, findings: Findings::default(), method: pca.options.method };
        Ok(local.plan_after_preview(order)?.summary().clone())
    }

    fn sized_for(&self, data: &Dataset) -> Self {
        self.clone().with_runtime(data.runtime_from(&self.runtime))
    }

    /// Fits in float32 where the steps allow it, and again in float64 if the variances show that this lost digits.
    fn fit_exactly(&self, data: &Dataset, wishes: Wishes) -> Result<Fitted> {
        let pca = self.sized_for(data);
        let (fitted, has_rounded) = pca.fit_once(data, wishes)?;
        if !has_rounded || fitted.model.variances_bear_rounding() {
            return Ok(fitted);
        }
        let passes = fitted.model.passes();
        drop(fitted);
        let (mut fitted, _) = pca.fit_once(data, Wishes { may_round: false, ..wishes })?;
        fitted.model.facts.passes += passes;
        Ok(fitted)
    }

    /// Runs the machine to its end, and also says whether the prepared rows were rounded to float32.
    fn fit_once(&self, data: &Dataset, wishes: Wishes) -> Result<(Fitted, bool)> {
        let pool = self.runtime.pool()?;
        let (mut local, mut fit) = self.prepare(data, &pool, wishes.may_round)?;
        let has_rounded = local.rows.view.may_round && local.profile().is_single_precision;
        // A job that can't run is refused before anything is read or locked.
        self.expected_plan(&mut local, &fit)?;
        let mut executor = with_any_cache(local)?;
        let mut state = None;
        let model = complete(&mut *executor, |answer, rows| {
            if let (Some(Partial::Moments(sums)), None) = (&answer, &state) {
                state = (wishes.keeps_state
                    && !sums.row_pipeline().is_measured()
                    && sums.features().width() <= WIDEST_KEPT)
                    .then(|| fit.plain_sums(sums));
            }
            fit.next(answer, rows, &pool)
        })?;
        let mut report = executor.finish();
        let has_rounded = has_rounded || fit.has_spread();
        report.notes.extend(fit.into_notes());
        Ok((Fitted { model: *model, report, state }, has_rounded))
    }

    /// The executor and the machine of a fit of `data`.
    fn prepare<'a>(
        &'a self,
        data: &'a Dataset,
        pool: &'a rayon::ThreadPool,
        may_round: bool,
    ) -> Result<(LocalExecutor<'a>, Fit)> {
        let options = &self.options;
        data.source.require_passing_rows()?;
        let inputs = pool.install(|| Inputs::new(options, data))?;
        options.check_units(&inputs.recipe.meaning)?;
        let is_repeatable = data.source.is_repeatable();
        require(
            options.sample.is_none() || is_repeatable,
            "[[sample]] needs files, since it must know all rows to draw from them; thin out a pipe where it starts",
        )?;
        let can_read_again = is_repeatable && inputs.states.is_empty();
        if !can_read_again {
            options.check_unmeasured()?;
            options.check_rounds(false)?;
        }
        // Rounding is worth a try where there are many cells, and the fit can start again without it.
        let cells = data.rows().map(|rows| rows.saturating_mul(inputs.recipe.features.width() as u64));
        let may_start_again = may_round
            && inputs.recipe.pipeline.removal() != Some(&Removal::WhileSumming)
            && cells.is_none_or(|cells| cells > FEW_CELLS)
            && can_read_again
            && options.passes.is_none()
            && options.cache.is_none();
        let may_round = may_start_again && inputs.recipe.pipeline.can_round();
        let sample = options.sample.and_then(|rows| data.source.sample_in_runs(rows, options.seed));
        let view = View { sample, may_round, ..inputs.view() };
        let mut fit = Fit::new(Start {
            context: SolveContext::new(self.clone(), data.name()),
            view: view.clone(),
            ignored_columns: inputs.ignored_columns.clone(),
            findings: Findings::default(),
            all_rows: data.rows(),
            passes: u32::from(inputs.recipe.pipeline.is_filtered_by_counts),
            needs_columns: false,
        });
        let local = LocalExecutor::new(self, pool, inputs, view)?;
        let stored = &local.rows.scan.stored;
        let is_large = stored.source().stored_rows().is_some_and(|rows| rows >= LEAST_SPREAD_ROWS);
        if may_start_again
            && is_large
            && stored.listed_per_row().is_some()
            && stored.all_types(NumberType::is_narrow_float)
            && options.method.is_none()
            && !options.robust
            && options.row_weights().is_none()
        {
            fit.allow_spreading();
        }
        Ok((local, fit))
    }

    /// The plan to expect before any row is read. It fails if the budget is too small for that route or for a step.
    fn expected_plan(&self, local: &mut LocalExecutor<'_>, fit: &Fit) -> Result<FitPlan> {
        let routed = fit.options_after(self.options.measuring_passes())?;
        let choose =
            |local: &LocalExecutor<'_>| local.planned(&routed, |planner| planner.choose(self.options.method));
        let view = local.rows.view.clone();
        let listed = local.profile().shape.listed;
        for pass in fit.passes_of_steps() {
            local.check(&pass)?;
        }
        let Some(asked) = self.options.measuring() else {
            return local.bind(&view).and_then(|()| choose(local));
        };
        local.bind(&view.with_recipe(asked.stand_in(&view.recipe)))?;
        let expected = choose(local);
        // The chosen features may be the fullest ones, and the budget must not be refused for that after the pass.
        let fullest = listed.map(|listed| listed.min(local.profile().shape.width as f64));
        local.note(Findings { listed: fullest, ..Findings::default() });
        let plan = choose(local).and(expected)?;
        local.bind(&view).map(|()| plan)
    }
}
