//! The rounds of EM, and when they end.

use eigenstream_moments::Missing;
use eigenstream_solver::Spectrum;

use super::factors::FactorEstimator;
use super::gaussian::GaussianEstimator;
use super::round::{Estimator, Round};
use crate::error::{Error, Result, require};
use crate::model::GapFacts;
use crate::options::Method;
use crate::pass::Partial;
use crate::plan::GapModel;
use crate::routes::route::{Read, Route, SolveContext, Step};
use crate::routes::solution::Solution;
use crate::state::Description;

const MOST_ROUNDS: u32 = 300;
/// A variance that is still moving after so many rounds is hardly determined by the cells that there are. The default
/// tolerance is then ten times as wide.
const PATIENT_ROUNDS: u32 = 40;
/// The changes still to come are foreseen from the ratio of the last two, up to this one.
const SLOWEST_RATE: f64 = 0.8;
/// A variance below this share of the mean one is on its way to 0, and its change is measured against that share.
const FAINT: f64 = 1e-7;

pub(crate) struct EmRoute {
    context: SolveContext,
    description: Description,
    model: GapModel,
    estimator: Box<dyn Estimator>,
    /// The route that it started from, and its passes.
    method: Method,
    first_passes: u32,
    /// Its rounds and its last change are those so far.
    gaps: GapFacts,
    last_variances: Vec<f64>,
}

impl EmRoute {
    pub fn new(context: SolveContext, solution: Solution, is_sparse: bool) -> Result<Self> {
        let Solution { mut description, columns, spectrum, method, passes, gaps, pairwise, .. } = solution;
        require(
            context.allows_more_than(passes + 1),
            "[[missing=em]] takes two rounds or more after the first fit, each of which reads the rows; raise [[passes]]",
        )?;
        description.recipe.missing = Missing::Em;
        let model = GapModel::for_gaps(&context.pca, &columns.stats, spectrum.variances.len());
        let estimator: Box<dyn Estimator> = match model {
            GapModel::Gaussian => Box::new(GaussianEstimator::new(columns.stats, pairwise.as_deref())?),
            GapModel::Factors { count, factors } => {
                Box::new(FactorEstimator::new(columns, &spectrum, count, factors, is_sparse))
            }
        };
        Ok(Self {
            context,
            description,
            model,
            estimator,
            method,
            first_passes: passes,
            gaps,
            last_variances: Vec::new(),
        })
    }

    fn passes(&self) -> u32 {
        self.first_passes + self.gaps.rounds
    }

    fn tolerance(&self) -> f64 {
        let usual = self.model.tolerance() * if self.gaps.rounds > PATIENT_ROUNDS { 10.0 } else { 1.0 };
        self.context.pca.options.tol.unwrap_or(usual)
    }

    /// The largest relative change of a variance in a `round`. An accelerated step can stall, so it is also measured
    /// from the model that the round began with.
    fn change(&self, Round { columns, spectrum, residuals }: &Round) -> f64 {
        let faint = FAINT * spectrum.total_variance / columns.scale.len() as f64;
        let change = |(index, variance): (usize, &f64)| {
            let since_last = self.last_variances.get(index).map_or(0.0, |last| (variance - last).abs());
            since_last.max(residuals[index].abs()) / variance.max(faint).max(f64::MIN_POSITIVE)
        };
        spectrum
            .variances
            .iter()
            .enumerate()
            .filter(|(_, variance)| **variance > 0.0)
            .map(change)
            .fold(0.0, f64::max)
    }

    fn finish(&self, Round { columns, mut spectrum, .. }: Round, remaining: f64) -> Result<Step> {
        for error in spectrum.relative_errors.iter_mut().filter(|error| **error > 0.0) {
            *error = error.max(remaining);
        }
        let spectrum = Spectrum { accurate: true, ..spectrum };
        let solution = Solution::new(self.description.clone(), columns, spectrum, self.method, self.passes());
        self.context.done(Solution { gaps: self.gaps, ..solution })
    }
}

impl Route for EmRoute {
    fn context_mut(&mut self) -> &mut SolveContext {
        &mut self.context
    }

    fn held_bytes(&self) -> u64 {
        self.model.held_bytes(self.description.recipe.features.width())
    }

    fn next(&mut self, answer: Option<Partial>) -> Result<Step> {
        if let Some(answer) = answer {
            let round = self.estimator.absorb(answer, &self.context, &self.description.recipe)?;
            let change = self.change(&round);
            let earlier = self.gaps.last_change.replace(change);
            self.gaps.rounds += 1;
            let remaining = earlier.map(|earlier| change / (1.0 - (change / earlier).min(SLOWEST_RATE)));
            if let Some(remaining) = remaining.filter(|&remaining| remaining <= self.tolerance()) {
                return self.finish(round, remaining);
            } else if self.gaps.rounds == MOST_ROUNDS || !self.context.allows_more_than(self.passes()) {
                return Err(Error::Unsettled { rounds: self.gaps.rounds, change });
            }
            self.last_variances = round.spectrum.variances;
        }
        let request = self.estimator.request(&self.context, &self.description.recipe)?;
        // The covariance route may have left out columns without values.
        let is_first = self.gaps.rounds == 0 && self.method == Method::Covariance;
        let recipe = is_first.then(|| self.description.recipe.clone());
        Ok(Step::Read(Read { request, recipe, layout: None, number: Some(self.passes() + 1) }.into()))
    }
}
