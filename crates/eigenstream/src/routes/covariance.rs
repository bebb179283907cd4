//! The covariance route: one pass that sums the products of the columns, and a second where the first
//! is not exact enough. For rows that can't be read again, their factor stands in for that second pass.

use eigenstream_moments::{Arithmetic, LinearMap, Missing, Moments};
use eigenstream_reader::{Problem, ReadError};
use eigenstream_solver::{
    CovarianceParts, Keep, NegativeVariances, PreviewedDirections, Request, Rotation, Spectrum, solve,
    solve_pairwise,
};

use super::reflected::{Reflected, ReflectedPass};
use super::route::{Read, Route, SolveContext, Step, central_moments, rotating_map};
use super::solution::Solution;
use crate::accuracy::{Refinement, refinement};
use crate::budget::{PassLayout, partition_rows};
use crate::error::{Error, Result};
use crate::options::Method;
use crate::pass::Partial;
use crate::pass::rows::{FirstRows, FirstRowsRequest, SumsRequest};
use crate::plan::{CovariancePlan, WIDEST_AFFORDABLE, rotation_bytes};
use crate::preprocess::{ColumnScaling, Recipe};
use crate::state::{Description, State};

/// A factor may have started from well-conditioned sums, whose error it then carries on.
const FACTOR_ERROR: f64 = 1e-10;

pub(crate) struct CovarianceRoute {
    context: SolveContext,
    plan: CovariancePlan,
    waiting: Waiting,
    passes: u32,
}

/// The pass whose sums come next.
enum Waiting {
    First,
    /// The first pass, of rows whose dominant directions are reflected.
    Reflected(Box<ReflectedPass>),
    /// The first pass again, in float64. It reads only the features of this description.
    Repeated(Box<Description>),
    Rotated(Box<(Measured, Rotation)>),
}

/// What the first pass found, apart from the matrix.
struct Measured {
    description: Description,
    columns: ColumnScaling,
    keep: Keep,
    has_room_for_svd: bool,
}

impl Route for CovarianceRoute {
    fn context_mut(&mut self) -> &mut SolveContext {
        &mut self.context
    }

    fn plain_sums(&self, first: &State) -> State {
        let Waiting::Reflected(pass) = &self.waiting else { return first.clone() };
        State { description: first.description.clone(), moments: pass.plain_sums(&first.moments) }
    }

    fn held_bytes(&self) -> u64 {
        let Waiting::Rotated(waiting) = &self.waiting else { return 0 };
        let (measured, rotation) = &**waiting;
        2 * rotation_bytes(measured.columns.scale.len(), rotation.outputs())
    }

    fn next(&mut self, answer: Option<Partial>) -> Result<Step> {
        let state = match answer {
            None if self.plan.previews_directions => {
                let request = FirstRowsRequest { count: PreviewedDirections::ROWS }.into();
                return Ok(Step::Read(Read { request, recipe: None, layout: None, number: None }.into()));
            }
            None => return Ok(self.read_plainly()),
            Some(first @ Partial::Rows(_)) => return Ok(self.read_after_preview(first.into_rows()?)),
            Some(sums) => sums.into_state()?,
        };
        self.passes += 1;
        match std::mem::replace(&mut self.waiting, Waiting::First) {
            Waiting::First => self.solve_sums(state),
            Waiting::Reflected(pass) => match pass.solve(&self.context, &state)? {
                Reflected::Solved(solved) => self.finish(state.description, solved.0, solved.1),
                Reflected::Plain(moments) => self.solve_sums(State { moments: *moments, ..state }),
                Reflected::Spoilt => Ok(self.read_plainly()),
            },
            Waiting::Repeated(description) => self.solve_sums(State { description: *description, ..state }),
            Waiting::Rotated(waiting) => {
                let (mut measured, mut rotation) = *waiting;
                let parts = measured.rotated_moments(state.moments, &rotation)?;
                let spectrum = measured.solve_rotated(&self.context, &rotation, parts)?;
                // A direction that looked like nothing may turn out to be real, and need all the others too.
                let can_improve = !spectrum.accurate && rotation.drop_shortcut();
                if can_improve && self.context.allows_more_than(self.passes) {
                    return Ok(self.read_rotated(measured, rotation));
                }
                let spectrum = Spectrum { accurate: !can_improve, ..spectrum };
                self.finish(measured.description, measured.columns, spectrum)
            }
        }
    }
}

impl CovarianceRoute {
    pub fn new(context: SolveContext, plan: CovariancePlan) -> Self {
        Self { context, plan, waiting: Waiting::First, passes: 0 }
    }

    fn read_plainly(&self) -> Step {
        Step::read(self.plan.first_request(), self.plan.first, self.passes + 1)
    }

    fn read_after_preview(&mut self, first: FirstRows) -> Step {
        let Some(pass) = ReflectedPass::new(first, self.context.pca.options.keep()) else {
            return self.read_plainly();
        };
        let request = pass.request();
        self.waiting = Waiting::Reflected(pass.into());
        Step::read(request, self.plan.rotated, 1)
    }

    /// Solves the sums of rows that were not rotated, and refines the result if that is called for.
    fn solve_sums(&mut self, state: State) -> Result<Step> {
        let (context, plan) = (&self.context, &self.plan);
        let State { description, mut moments } =
            state.ready_to_solve(context.pca.options.asked_features())?;
        let recipe = &description.recipe;
        let has_gaps = moments.missing().iter().any(|&count| count > 0);
        if has_gaps && recipe.missing.estimates_gaps() {
            return self.solve_with_gaps(description, moments);
        }
        let factor = moments.take_factor();
        let (covariance, columns, keep) =
            context.covariance(recipe, moments.summarise(recipe.weight_kind()))?;
        let has_room_for_svd = context.has_room_for_svd(&plan.budget, columns.scale.len());
        let can_refine = (plan.can_read_again && context.allows_more_than(self.passes)) || factor.is_some();
        let spectrum = context.solve(&columns, keep, has_room_for_svd, |request| {
            solve(&covariance, &Request { can_refine, ..*request })
        })?;

        let needed = match self.passes {
            1 => refinement(&spectrum, &covariance, keep, plan.arithmetic),
            passes if context.allows_more_than(passes) => {
                refinement(&spectrum, &covariance, keep, Arithmetic::Double)
            }
            _ => Refinement::Unneeded,
        };
        let mut measured = Measured { description, columns, keep, has_room_for_svd };
        if needed == Refinement::Unneeded || !(plan.can_read_again || factor.is_some()) {
            drop(covariance);
            return self.finish(measured.description, measured.columns, spectrum);
        } else if needed == Refinement::Repeat {
            let step = self.read_again(&measured, None, plan.repeated);
            self.waiting = Waiting::Repeated(measured.description.into());
            return Ok(step);
        }
        let mut rotation = context.solve(&measured.columns, keep, has_room_for_svd, |request| {
            Rotation::new(&covariance, spectrum, &Request { can_refine, ..*request })
        })?;
        drop(covariance);
        let Some(factor) = factor else { return Ok(self.read_rotated(measured, rotation)) };
        let rows = measured.scaled(factor());
        measured.columns.scale_error += FACTOR_ERROR;
        rotation.allow_for_factor(measured.columns.stats.rows);
        loop {
            let spectrum =
                measured.solve_rotated(context, &rotation, measured.factored_moments(&rows, &rotation))?;
            if spectrum.accurate || !rotation.drop_shortcut() {
                return self.finish(
                    measured.description,
                    measured.columns,
                    Spectrum { accurate: true, ..spectrum },
                );
            }
        }
    }

    /// Solves the pairwise covariances, or finds what EM starts from. Reading the rows again would improve neither.
    fn solve_with_gaps(&self, description: Description, mut moments: Moments) -> Result<Step> {
        let context = &self.context;
        let recipe = &description.recipe;
        let kind = recipe.weight_kind();
        let mut pairwise = None;
        if recipe.missing == Missing::Pairwise && moments.rows() > 1 {
            moments = moments
                .into_pairwise(kind)
                .map_err(|pair| never_meet(recipe, pair, context.input.clone()))?;
        } else if moments.width() <= WIDEST_AFFORDABLE {
            pairwise =
                moments.clone().into_pairwise(kind).ok().map(|moments| moments.summarise(kind).correlations);
        }
        let (covariance, columns, keep) = context.covariance(recipe, moments.summarise(kind))?;
        let has_room_for_svd = context.has_room_for_svd(&self.plan.budget, columns.scale.len());
        let (spectrum, negative) =
            context.solve(&columns, keep, has_room_for_svd, |request| match recipe.missing {
                Missing::Pairwise => solve_pairwise(&covariance, request),
                _ => Ok((solve(&covariance, request)?, NegativeVariances::default())),
            })?;
        drop(covariance);
        let spectrum = Spectrum { accurate: true, ..spectrum };
        let mut solution = Solution::new(description, columns, spectrum, Method::Covariance, self.passes);
        solution.gaps.negative_variances = negative.count;
        solution.gaps.negative_variance_sum = negative.sum;
        context.finish(Solution { pairwise, ..solution })
    }

    fn read_rotated(&mut self, measured: Measured, mut rotation: Rotation) -> Step {
        // A shortcut that falls short takes another pass.
        if !self.context.allows_more_than(self.passes + 1) {
            rotation.drop_shortcut();
        }
        let map = rotating_map(rotation.matrices(), measured.columns.stats.mean.clone(), measured.factors());
        let mut layout = self.plan.rotated;
        layout.sizes.partition_rows =
            layout.sizes.partition_rows.min(partition_rows(measured.columns.scale.len(), rotation.outputs()));
        let step = self.read_again(&measured, Some(map), layout);
        self.waiting = Waiting::Rotated((measured, rotation).into());
        step
    }

    /// Asks for float64 sums of the features that the first pass has `measured`, through any `rotation`.
    fn read_again(&self, measured: &Measured, rotation: Option<LinearMap>, layout: PassLayout) -> Step {
        let request = SumsRequest { arithmetic: Arithmetic::Double, rotation, keeps_factor: false }.into();
        let recipe = Some(measured.description.recipe.clone());
        Step::Read(Read { request, recipe, layout: Some(layout), number: Some(self.passes + 1) }.into())
    }

    fn finish(&self, description: Description, columns: ColumnScaling, spectrum: Spectrum) -> Result<Step> {
        let note = (self.passes > 2).then(|| {
            "a direction showed too late for the second pass to measure it, so it took a third pass".into()
        });
        let solution = Solution::new(description, columns, spectrum, Method::Covariance, self.passes);
        self.context.finish(Solution { note, can_read_again: self.plan.can_read_again, ..solution })
    }
}

/// The error for a `pair` of features that has no pairwise covariance.
fn never_meet(recipe: &Recipe, pair: (usize, usize), input: Option<String>) -> Error {
    let [first, second] = [pair.0, pair.1].map(|column| &recipe.features.names[column]);
    let reason = match pair.0 == pair.1 {
        true => format!("column '{first}' has fewer than 2 values, so it has no variance; [[exclude]] it"),
        false => format!(
            "fewer than 2 rows have both '{first}' and '{second}', so they have no pairwise covariance; use [[missing=em]], or [[exclude]] one of them"
        ),
    };
    Error::TooFewRows { input, reason }
}

impl Measured {
    /// What each column is multiplied by before it is rotated. What a constant column holds besides its
    /// mean is rounding, which must not come back.
    fn factors(&self) -> Vec<f64> {
        let factor = |(&deviation, scale): (&f64, &f64)| if deviation > 0.0 { 1.0 / scale } else { 0.0 };
        self.columns.stats.deviations.iter().zip(&self.columns.scale).map(factor).collect()
    }

    /// The `rows` of a factor of the scatter, as one of the covariance of the scaled columns.
    fn scaled(&self, mut rows: Vec<f64>) -> Vec<f64> {
        let root = self.columns.stats.divisor.sqrt();
        for (cell, factor) in rows.iter_mut().zip(self.factors().iter().cycle()) {
            *cell = *cell / root * factor;
        }
        rows
    }

    /// The rotated covariance, from the scaled `rows` of a factor.
    fn factored_moments(&self, rows: &[f64], rotation: &Rotation) -> CovarianceParts {
        let count = self.columns.stats.rows;
        let samples = self.columns.samples;
        CovarianceParts { rows: count, samples, rank_limit: count - 1, ..rotation.covariance_of(rows) }
    }

    /// The covariance of the rotated rows. Their mean is what the first pass missed of the true one, so it
    /// is added to that of the columns.
    fn rotated_moments(&mut self, rotated: Moments, rotation: &Rotation) -> Result<CovarianceParts> {
        let columns = &mut self.columns;
        let summary = rotated.summarise(self.description.recipe.weight_kind());
        if (summary.stats.rows, summary.stats.mean.len()) != (columns.stats.rows, rotation.outputs()) {
            return Err(ReadError::from(Problem::Changed).into());
        }
        let (parts, stats) = central_moments(summary, columns.samples);
        for ((mean, scale), rest) in
            columns.stats.mean.iter_mut().zip(&columns.scale).zip(rotation.restore_row(&stats.mean))
        {
            *mean += scale * rest;
        }
        Ok(parts)
    }

    fn solve_rotated(
        &self,
        context: &SolveContext,
        rotation: &Rotation,
        mut parts: CovarianceParts,
    ) -> Result<Spectrum> {
        if !self.columns.scaling.center {
            parts.add_outer(&rotation.rotate_row(&self.columns.offsets()));
        }
        context
            .solve(&self.columns, self.keep, self.has_room_for_svd, |request| rotation.solve(parts, request))
    }
}
