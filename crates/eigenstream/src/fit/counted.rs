//! A fit of rows that can't be previewed: those of a group, of a cluster or of a state.
//!
//! Its first pass is made before the fit exists. Narrow rows are summed at once. Others are counted, and their
//! route is planned from that shape.

use eigenstream_moments::Missing;
use eigenstream_reader::{Footprint, Sample};
use rayon::ThreadPool;

use super::machine::{Fit, Next, Start};
use crate::error::{Result, require, unasked};
use crate::exec::{RouteOrder, RoutePlanner};
use crate::model::Model;
use crate::options::{FitOptions, Method, Pca};
use crate::pass::{DescribedShape, Partial, View};
use crate::plan::{CovariancePlan, FitPlan, Planner};
use crate::preprocess::Recipe;
use crate::profile::{Findings, InputProfile, MatrixShape};
use crate::routes::SolveContext;
use crate::runtime::Runtime;
use crate::state::{Description, State};

/// Up to this many features, the covariance is cheaper than the pass that any other route would need first.
const WIDEST_SUMMED: usize = 2048;

/// Whether the first pass of a fit with these `options` sums its rows, which have this `recipe`. Otherwise it counts them.
pub(super) fn opens_with_sums(options: &FitOptions, recipe: &Recipe) -> bool {
    let width = recipe.features.width();
    let is_narrow =
        width <= WIDEST_SUMMED || options.passes == Some(1) || options.missing == Some(Missing::Pairwise);
    let has_steps =
        options.measuring_passes() > 0 || options.sample.is_some() || recipe.pipeline.awaits_covariates();
    !has_steps && options.method.map_or(is_narrow, |method| method == Method::Covariance)
}

pub(super) struct CountedFit {
    fit: Fit,
    rows: CountedRows,
    /// The passes that have been asked for. Each reads the input, even where one machine would keep its slabs.
    passes: u32,
    most_passes: Option<u32>,
}

/// What the first pass has shown.
struct CountedRows(InputProfile);

impl CountedFit {
    /// Starts the fit of `pca` from the `answer` to its first pass, and says what it needs next.
    pub fn open(pca: &Pca, answer: Partial, pool: &ThreadPool) -> Result<(Self, Next<Box<Model>>)> {
        let (mut fit, sums) = match answer {
            Partial::Moments(state) => (Self::of_sums(pca, &state)?, Some(Partial::Moments(state))),
            Partial::Shape(shape) => (Self::of_shape(pca, *shape)?, None),
            _ => return Err(unasked()),
        };
        let next = fit.next(sums, pool)?;
        Ok((fit, next))
    }

    fn of_sums(pca: &Pca, state: &State) -> Result<Self> {
        let options = &pca.options;
        let recipe = &state.description.recipe;
        require(
            options.method.is_none_or(|method| method == Method::Covariance),
            "states are solved by [[method=covariance]]",
        )?;
        require(options.sample.is_none(), "[[sample]] can't be used with states")?;
        options.check_unmeasured()?;
        options.check_against(recipe)?;
        let plan = FitPlan::Covariance(CovariancePlan::for_sums(pca, recipe)?);
        let rows = state.rows() + state.rows_dropped();
        let shape = MatrixShape { rows, is_counted: true, width: recipe.features.width(), listed: None };
        let profile = InputProfile { shape, value_bytes: 8, ..InputProfile::default() };
        let start = Self::start(pca, View::of(recipe.clone()), Vec::new(), rows);
        Ok(Self::new(pca, Fit::on_route(start, plan), profile))
    }

    fn of_shape(pca: &Pca, DescribedShape { description, shape }: DescribedShape) -> Result<Self> {
        let Description { recipe, ignored_columns, .. } = description;
        let recipe = shape.empty.left_out_of(&recipe, &pca.options)?.unwrap_or(recipe);
        let rows = shape.empty.rows;
        let listed = shape.listed.map(|cells| cells as f64 / rows.max(1) as f64);
        let profile = InputProfile {
            shape: MatrixShape { rows, is_counted: true, width: recipe.features.width(), listed },
            stated_rows: Some(rows),
            value_bytes: shape.value_bytes,
            is_single_precision: shape.is_single_precision,
            fits_single: shape.fits_single,
            is_weighted: recipe.weights.is_some(),
            is_repeatable: true,
            // Each pass brings the rows from their storage again.
            exceeds_memory: true,
            has_column_ranges: true,
            ..InputProfile::default()
        };
        let start = Start {
            findings: Findings { are_columns_known: true, ..Findings::default() },
            passes: 1,
            needs_columns: true,
            ..Self::start(pca, View::of(recipe), ignored_columns, rows)
        };
        Ok(Self::new(pca, Fit::new(start), profile))
    }

    fn start(pca: &Pca, view: View, ignored_columns: Vec<String>, rows: u64) -> Start {
        Start {
            context: SolveContext::new(pca.clone(), None),
            view,
            ignored_columns,
            findings: Findings::default(),
            all_rows: Some(rows),
            passes: 0,
            needs_columns: false,
        }
    }

    fn new(pca: &Pca, fit: Fit, profile: InputProfile) -> Self {
        Self { fit, rows: CountedRows(profile), passes: 1, most_passes: pca.options.passes }
    }

    /// Takes the answer to the last pass.
    pub fn next(&mut self, answer: Option<Partial>, pool: &ThreadPool) -> Result<Next<Box<Model>>> {
        let mut next = self.fit.next(answer, &mut self.rows, pool)?;
        match &mut next {
            Next::Read(pass) => self.passes += u32::from(pass.number.is_some()),
            Next::Done(model) => model.facts.passes = model.facts.passes.max(self.passes),
        }
        require(
            self.most_passes.is_none_or(|most| most >= self.passes),
            "for groups and on a cluster this route takes more [[passes]] than that, since the first one counts the rows",
        )?;
        Ok(next)
    }

    /// What is known of the rows before their steps.
    pub fn profile(&self) -> InputProfile {
        self.rows.0.with(self.fit.findings())
    }

    pub fn held_bytes(&self) -> u64 {
        self.fit.held_bytes()
    }

    pub fn into_notes(self) -> Vec<String> {
        self.fit.into_notes()
    }

    pub fn set_runtime(&mut self, runtime: Runtime) {
        self.fit.set_runtime(runtime);
    }
}

impl RoutePlanner for CountedRows {
    fn plan_route(
        &mut self,
        RouteOrder { pca, view, findings, method }: RouteOrder<'_>,
    ) -> Result<(FitPlan, View)> {
        let input = self.0.with(findings).after_steps(&view.recipe);
        let planner = Planner { pca, recipe: &view.recipe, input, footprint: &|_| Ok(Footprint::default()) };
        Ok((planner.choose(method)?, view.clone()))
    }

    fn sample_of(&self, count: u64, _: u64, seed: u64) -> Option<Sample> {
        (count < self.0.shape.rows).then(|| Sample::about(count, self.0.shape.rows, seed))
    }

    fn are_sparse(&self) -> bool {
        self.0.shape.listed.is_some()
    }
}
