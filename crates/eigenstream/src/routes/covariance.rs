//! The covariance route: one pass that sums the products of the columns, and a second where the first
//! is not exact enough.

use eigenstream_moments::{Moments, Summary};
use eigenstream_reader::{Problem, ReadError};
use eigenstream_solver::{Covariance, CovarianceParts, Keep, Rotation, solve};

use super::route::{ROUGH, Route, SolveContext, Step, central_moments};
use crate::accuracy::{Refinement, refinement};
use crate::error::Result;
use crate::options::Method;
use crate::pass::{LinearMap, Partial, PassRequest};
use crate::plan::CovariancePlan;
use crate::preprocess::{ColumnScaling, Recipe};
use crate::state::{Description, State};

pub(crate) const SECOND_PASS: &str = "the second pass, which exact variances call for on this data,";

pub(crate) struct CovarianceRoute {
    pub context: SolveContext,
    plan: CovariancePlan,
    request: PassRequest,
    waiting: Waiting,
}

/// The pass whose sums come next.
enum Waiting {
    First,
    /// The first pass again, in float64. It reads only the features of this description.
    Repeated(Box<Description>),
    Rotated(Box<(Description, ColumnScaling, Keep, Rotation)>),
}

impl Route for CovarianceRoute {
    fn next(&mut self, answer: Option<Partial>) -> Result<Step<'_>> {
        self.request = PassRequest::SUMS;
        let Some(answer) = answer else {
            return Ok(Step::Read { request: &self.request, layout: self.plan.first, number: 1 });
        };
        let state = answer.into_state()?;
        match std::mem::replace(&mut self.waiting, Waiting::First) {
            Waiting::First => self.solve_sums(state, 1),
            Waiting::Repeated(description) => {
                self.solve_sums(State { description: *description, ..state }, 2)
            }
            Waiting::Rotated(waiting) => {
                let (description, mut columns, keep, rotation) = *waiting;
                let parts = rotated_moments(state.moments, &description.recipe, &mut columns, &rotation)?;
                let spectrum =
                    self.context.solve(&columns, keep, true, |request| rotation.solve(parts, request))?;
                Ok(Step::Done(
                    self.context.model(description, columns, spectrum, Method::Covariance, 2),
                    None,
                ))
            }
        }
    }
}

impl CovarianceRoute {
    pub fn new(context: SolveContext, plan: CovariancePlan) -> Self {
        Self { context, plan, request: PassRequest::SUMS, waiting: Waiting::First }
    }

    /// Solves the sums of rows that were not rotated, and asks for a second pass if that is called for.
    fn solve_sums(&mut self, state: State, passes: u32) -> Result<Step<'_>> {
        let (context, plan) = (&self.context, &self.plan);
        let State { description, moments } = state.without_empty_columns(&context.pca.options.columns)?;
        let Summary { stats, correlations, rounding } = moments.summarise(description.recipe.weight_kind());
        let (columns, keep) =
            context.columns(&description.recipe, stats, rounding.iter().copied().fold(0.0, f64::max))?;
        let (width, mut parts) =
            (columns.scale.len(), central_moments(&columns.stats, correlations, rounding, columns.samples));
        parts.divide(&columns.scale);
        if !columns.scaling.center {
            parts.add_outer(
                &columns.scaled_means().map(|mean| mean * columns.inflation()).collect::<Vec<_>>(),
            );
        }
        let (covariance, has_room) = (Covariance::new(parts), context.has_room_for_svd(&plan.budget, width));
        let spectrum = context.solve(&columns, keep, has_room, |request| solve(&covariance, request))?;

        let needed = if passes == 1 {
            refinement(&spectrum, keep, plan.first.arithmetic)
        } else {
            Refinement::Unneeded
        };
        if needed == Refinement::Unneeded || !plan.can_read_again {
            drop(covariance);
            let note = (needed != Refinement::Unneeded).then(|| ROUGH.into());
            return Ok(Step::Done(
                context.model(description, columns, spectrum, Method::Covariance, passes),
                note,
            ));
        }
        drop(spectrum);
        let layout = if needed == Refinement::Repeat { plan.repeated } else { plan.rotated };
        plan.budget.require(SECOND_PASS, layout.bytes)?;
        let recipe = Some(description.recipe.clone().into());
        if needed == Refinement::Repeat {
            self.request = PassRequest::Moments { recipe, rotation: None };
            self.waiting = Waiting::Repeated(description.into());
        } else {
            let rotation = context.solve(&columns, keep, has_room, |_| Rotation::new(&covariance))?;
            // What a constant column holds besides its mean is rounding, which must not come back.
            let entry = |from: usize, to: usize| match columns.stats.deviations[from] {
                0.0 => 0.0,
                _ => rotation.entry(from, to) / columns.scale[from],
            };
            let map = LinearMap::new(columns.stats.mean.clone(), width, entry);
            self.request = PassRequest::Moments { recipe, rotation: Some(map) };
            self.waiting = Waiting::Rotated((description, columns, keep, rotation).into());
        }
        Ok(Step::Read { request: &self.request, layout, number: 2 })
    }
}

/// The covariance of the rotated rows. Their mean is what the first pass missed of the true one, so it
/// is added to that of the `columns`.
fn rotated_moments(
    rotated: Moments,
    recipe: &Recipe,
    columns: &mut ColumnScaling,
    rotation: &Rotation,
) -> Result<CovarianceParts> {
    let (Summary { stats, correlations, rounding }, width) =
        (rotated.summarise(recipe.weight_kind()), columns.scale.len());
    if (stats.rows, stats.mean.len()) != (columns.stats.rows, width) {
        return Err(ReadError::from(Problem::Changed).into());
    }
    for (from, (mean, scale)) in columns.stats.mean.iter_mut().zip(&columns.scale).enumerate() {
        *mean += scale
            * stats.mean.iter().enumerate().map(|(to, rest)| rotation.entry(from, to) * rest).sum::<f64>();
    }
    let mut parts = central_moments(&stats, correlations, rounding, columns.samples);
    if !columns.scaling.center {
        let rotated_mean = |to: usize| {
            columns
                .scaled_means()
                .enumerate()
                .map(|(from, mean)| mean * rotation.entry(from, to))
                .sum::<f64>()
        };
        parts.add_outer(&(0..width).map(|to| rotated_mean(to) * columns.inflation()).collect::<Vec<_>>());
    }
    Ok(parts)
}
