//! The choice of route, from the shape, k and the budget. It never depends on the threads, since the
//! routes differ in their last digits.

use eigenstream_moments::Missing;
use eigenstream_solver::{BasisSize, Keep};

use super::covariance::{CovariancePlan, Purpose};
use super::gram::GramPlan;
use super::krylov::{KrylovPlan, iterated_pairs};
use super::planner::{Planner, model_bytes};
use super::spill::SpillPlan;
use super::summary::Plan;
use crate::error::{Error, Result, require};
use crate::options::{Method, Rotate};
use crate::preprocess::Removal;
use crate::profile::{InputProfile, MatrixShape};

/// Up to this many features, the covariance is always cheap.
const FEW_FEATURES: usize = 256;
/// Up to this many, it is kept for what only it can do: a cache of each file, and a pipe without a copy.
const STREAMABLE: usize = 8192;
/// The route is the best one that fits with this many threads, whatever their real number.
const ROUTING_THREADS: usize = 4;

/// The plan of one route.
#[derive(Clone, Debug)]
pub(crate) enum FitPlan {
    Covariance(CovariancePlan),
    Gram(GramPlan),
    Krylov(KrylovPlan, Option<Fallback>),
}

/// An exact route that an iteration turns to once that looks cheaper.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fallback {
    pub method: Method,
    pub cost: f64,
}

impl FitPlan {
    fn new(planner: &Planner<'_>, method: Method, fallback: Option<Fallback>) -> Result<Self> {
        let plan = match method {
            Method::Covariance => CovariancePlan::new(planner, Purpose::Solve).map(Self::Covariance),
            Method::Gram => GramPlan::new(planner).map(Self::Gram),
            Method::Krylov => KrylovPlan::new(planner).map(|plan| Self::Krylov(plan, fallback)),
        };
        let later = [
            planner.pca.options.calibrate.then(|| planner.check_calibration()),
            (planner.recipe.missing == Missing::Em).then(|| planner.check_em()),
        ];
        // The error names the most memory that any stage needs.
        later.into_iter().flatten().fold(plan, |plan, stage| match (plan, stage) {
            (Err(Error::Memory { needed: so_far, .. }), Err(error @ Error::Memory { needed, .. }))
                if needed > so_far =>
            {
                Err(error)
            }
            (plan, stage) => plan.and_then(|plan| stage.map(|()| plan)),
        })
    }

    pub fn summary(&self) -> &Plan {
        match self {
            Self::Covariance(plan) => &plan.summary,
            Self::Gram(plan) => &plan.summary,
            Self::Krylov(plan, _) => &plan.summary,
        }
    }

    /// How the rows are copied first, if the route reads a copy.
    pub fn spill(&self) -> Option<SpillPlan> {
        match self {
            Self::Covariance(_) => None,
            Self::Gram(plan) => plan.spill,
            Self::Krylov(plan, _) => plan.spill,
        }
    }
}

impl Planner<'_> {
    /// The plan of the `method` that is given, or else of the best route that fits the budget. If none
    /// does, the error has the least memory that any needs.
    pub fn choose(&self, method: Option<Method>) -> Result<FitPlan> {
        let options = &self.pca.options;
        let shape = self.input.shape;
        // Too few rows have an error of their own, and counts can stand for more rows than there are.
        let bounds_count = shape.is_counted && shape.rows > 1 && self.recipe.weights.is_none();
        options.keep_within(
            shape.width.min(if bounds_count { shape.rows as usize } else { usize::MAX }),
            shape.width,
        )?;

        // A rotated model has the principal components, the turned ones and the map to its scores. The search for
        // varimax holds one more copy.
        let copies = if options.rotate == Some(Rotate::Varimax) { 4 } else { 3 };
        if options.rotate.is_some()
            && let Keep::Count(count) =
                options.keep().unwrap_or(Keep::Count(shape.width.min(shape.rows as usize)))
        {
            self.budget().require(
                format!("rotating {count} components of {} features", shape.width),
                copies * model_bytes(shape.width, count),
            )?;
        }
        let mut candidates: Vec<(Method, InputProfile)> =
            self.ranked(method)?.into_iter().map(|method| (method, self.input)).collect();
        let may_be_gram = method.map_or(shape.width > FEW_FEATURES, |method| method == Method::Gram)
            && !self.input.has_states
            && self.recipe.missing != Missing::Pairwise
            && self.allows(Method::Gram);
        if may_be_gram && !shape.is_counted {
            // Only reading can tell whether the rows are few enough.
            let place =
                if self.input.is_repeatable || shape.width <= STREAMABLE { candidates.len() } else { 0 };
            candidates.insert(
                place,
                (Method::Gram, InputProfile { shape: MatrixShape { rows: 2, ..shape }, ..self.input }),
            );
        }
        let nominal = self.pca.clone().with_runtime(self.pca.runtime.clone().with_threads(ROUTING_THREADS));
        let chosen = Planner { pca: &nominal, ..*self }
            .first_that_fit(&candidates)
            .and_then(|chosen| self.first_that_fit(&chosen))
            .or_else(|_| self.first_that_fit(&candidates));
        let chosen = chosen.map_err(|error| match error {
            Error::Memory { job, needed, budget }
                if options.keep().is_none() && shape.width > FEW_FEATURES =>
            {
                Error::Memory {
                    job: format!("keeping all components, for want of [[components]], {job}"),
                    needed,
                    budget,
                }
            }
            other => other,
        })?;
        let (method, input) = chosen[0];
        let fallback =
            chosen.get(1).map(|&(method, _)| Fallback { method, cost: input.exact_cost(options, method) });
        let mut plan = FitPlan::new(&Planner { input, ..*self }, method, fallback)?;
        if let FitPlan::Krylov(iteration, None) = &mut plan {
            candidates.retain(|&(method, _)| method != Method::Krylov);
            if let Err(Error::Memory { needed, .. }) = self.first_that_fit(&candidates) {
                iteration.exact_need = Some(needed);
            }
        }
        Ok(plan)
    }

    /// The first candidate that fits the budget and, after an iteration, the next one too.
    fn first_that_fit(&self, candidates: &[(Method, InputProfile)]) -> Result<Vec<(Method, InputProfile)>> {
        let (mut fitting, mut shortfalls) = (Vec::new(), Vec::new());
        for &(method, input) in candidates {
            match FitPlan::new(&Planner { input, ..*self }, method, None) {
                Ok(FitPlan::Krylov(..)) => fitting.push((method, input)),
                Ok(_) => return Ok([fitting, vec![(method, input)]].concat()),
                Err(error @ Error::Memory { needed, .. }) => shortfalls.push((needed, error)),
                Err(error) => return Err(error),
            }
        }
        match shortfalls.into_iter().min_by_key(|(needed, _)| *needed) {
            Some((_, error)) if fitting.is_empty() => Err(error),
            _ => Ok(fitting),
        }
    }

    /// The routes that can do the job, the best first.
    fn ranked(&self, given: Option<Method>) -> Result<Vec<Method>> {
        let options = &self.pca.options;
        let input = &self.input;
        let shape = self.input.shape;
        if let Some(method) = given {
            require(
                self.allows(method),
                "rows that are read once have their covariates taken off by [[method=covariance]]",
            )?;
            require(
                method == Method::Covariance || !input.has_states,
                "states are solved by [[method=covariance]]",
            )?;
            require(
                method == Method::Covariance || shape.width > 1,
                "one feature is solved by [[method=covariance]]",
            )?;
            require(
                method != Method::Krylov || iterated_pairs(options).is_some(),
                "[[method=krylov]] needs a count of [[components]] or a share of the variance, and [[solver=auto]]",
            )?;
            return Ok(vec![method]);
        }
        let needs_sums =
            input.has_states || options.keep() == Some(Keep::Mle) || self.recipe.missing == Missing::Pairwise;
        if shape.width <= FEW_FEATURES || needs_sums {
            return Ok(vec![Method::Covariance]);
        }
        // The covariance route reads the input itself, and spilling has used a pipe up.
        let mut methods = match shape.rows < shape.width as u64 {
            _ if input.is_spilled && !input.is_repeatable => vec![Method::Gram],
            true => vec![Method::Covariance, Method::Gram],
            false => vec![Method::Covariance],
        };
        let wants_covariance = shape.width <= STREAMABLE && (options.cache.is_some() || !input.is_repeatable);
        if !wants_covariance {
            methods.sort_by(|&a, &b| input.exact_cost(options, a).total_cmp(&input.exact_cost(options, b)));
        }
        if let Some(basis) =
            iterated_pairs(options).and_then(|pairs| BasisSize::options(shape.width, pairs).next())
        {
            let is_better = |method: Method| {
                (wants_covariance && method == Method::Covariance)
                    || !input.is_worth_iterating(options, basis, input.exact_cost(options, method))
            };
            methods.insert(methods.iter().take_while(|&&method| is_better(method)).count(), Method::Krylov);
        }
        methods.retain(|&method| self.allows(method));
        Ok(methods)
    }

    /// Whether the route of a `method` can take off any covariates that the rows still have.
    fn allows(&self, method: Method) -> bool {
        match (self.recipe.pipeline.removal(), method) {
            (Some(Removal::FromProducts(_)), Method::Krylov) => self.recipe.pipeline.clip.is_none(),
            (Some(Removal::FromProducts(_) | Removal::WhileSumming), _) => method == Method::Covariance,
            _ => true,
        }
    }
}
