//! The Krylov route: one product with the rows in each pass, until the variances meet the tolerance.

use std::sync::Arc;

use eigenstream_moments::Multiplicand;
use eigenstream_solver::{Convergence, Spectrum};

use super::iteration::Iteration;
use super::route::{Read, Route, SolveContext, Step};
use super::solution::Solution;
use crate::accuracy::{LOOSEST_DEFAULT, promise};
use crate::error::{Error, Result, unasked};
use crate::options::Method;
use crate::pass::Partial;
use crate::pass::rows::{FirstRowsRequest, ScatterProducts};
use crate::plan::{Fallback, KrylovPlan};
use crate::preprocess::ColumnScaling;
use crate::state::Description;

/// Without a cap, an iteration that takes this many passes has failed.
const MAX_PASSES: u32 = 400;

pub(crate) struct KrylovRoute {
    context: SolveContext,
    plan: KrylovPlan,
    description: Description,
    fallback: Option<Fallback>,
    /// The vectors whose products come next.
    multiplicand: Option<Arc<Multiplicand>>,
    iteration: Option<Iteration>,
    /// The passes that had been made when the basis last grew.
    passes_at_growth: u32,
}

impl Route for KrylovRoute {
    fn context_mut(&mut self) -> &mut SolveContext {
        &mut self.context
    }

    fn own_threads(&self) -> Option<usize> {
        self.plan.solver_threads
    }

    fn held_bytes(&self) -> u64 {
        self.plan.held_bytes()
    }

    fn next(&mut self, answer: Option<Partial>) -> Result<Step> {
        let Some(answer) = answer else {
            let request = FirstRowsRequest { count: self.plan.basis.block }.into();
            return Ok(Step::Read(Read { request, recipe: None, layout: None, number: None }.into()));
        };
        let recipe = &self.description.recipe;
        let iteration = match self.iteration.take() {
            None => {
                Iteration::start(answer.into_rows()?, self.context.pca.options.scaling(recipe)?, &self.plan)?
            }
            Some(mut iteration) => {
                let ScatterProducts(products) = answer.into_rows()?;
                iteration.absorb(
                    self.multiplicand.take().ok_or_else(unasked)?,
                    products,
                    &self.context,
                    recipe,
                )?;
                iteration
            }
        };
        if iteration.has_product {
            self.decide(iteration)
        } else if iteration.passes == self.cap() {
            let made = iteration.passes;
            let needed = iteration.passes + 1;
            Err(Error::InvalidOption(format!(
                "finding the means and scales took {made} of the passes; [[passes]] must be at least {needed} here"
            )))
        } else {
            Ok(self.multiply(iteration))
        }
    }
}

impl KrylovRoute {
    pub fn new(
        context: SolveContext,
        plan: KrylovPlan,
        description: Description,
        fallback: Option<Fallback>,
    ) -> Self {
        // A user who caps the passes wants whatever they give.
        let fallback = fallback.filter(|_| context.pca.options.passes.is_none());
        Self {
            context,
            plan,
            description,
            fallback,
            multiplicand: None,
            iteration: None,
            passes_at_growth: 0,
        }
    }

    fn cap(&self) -> u32 {
        self.context.pca.options.passes.unwrap_or(MAX_PASSES)
    }

    fn multiply(&mut self, iteration: Iteration) -> Step {
        let request = iteration.request(&self.description.recipe);
        let number = iteration.passes + 1;
        self.multiplicand = Some(request.by.clone());
        self.iteration = Some(iteration);
        Step::read(request, self.plan.layout, number)
    }

    /// Ends the iteration, gives it up, or goes on with it, from a larger basis or a new start if need be.
    fn decide(&mut self, mut iteration: Iteration) -> Result<Step> {
        let (columns, goal, estimate) = iteration.assess(&self.context, &self.description.recipe)?;
        let convergence = iteration.krylov.convergence(&estimate, &goal);
        let passes = iteration.passes;
        let input = self.plan.input;
        if convergence != Convergence::Unconverged {
            self.context.pca.runtime.release_freed_memory();
        }
        if matches!(convergence, Convergence::Done | Convergence::Stuck) || passes == self.cap() {
            let spectrum = iteration.krylov.spectrum(&estimate, &goal, iteration.unit);
            drop(iteration);
            return self.finish(columns, spectrum, convergence, passes);
        }
        let grown = match convergence {
            Convergence::TooFew(pairs) => Some(self.plan.grown(pairs, estimate.likely_count(&goal))),
            _ => None,
        };
        if let Some(Fallback { method, cost }) = self.fallback {
            let options = &self.context.pca.options;
            // The forecast can be too hopeful for long, so the passes already made also have a limit.
            let passes_at_stake = iteration
                .krylov
                .products_needed(&estimate, &goal)
                .max(f64::from(passes - self.passes_at_growth));
            let is_too_large = |grown: &Result<KrylovPlan>| {
                !grown.as_ref().is_ok_and(|plan| input.is_worth_iterating(options, plan.basis, cost))
            };
            if passes_at_stake * input.pass_cost(options, self.plan.basis) > cost
                || grown.as_ref().is_some_and(is_too_large)
            {
                return Ok(Step::GiveUp(method, passes));
            }
        }
        if let Some(grown) = grown {
            self.plan = grown?;
            self.passes_at_growth = passes;
        }
        if convergence != Convergence::Unconverged {
            iteration =
                iteration.restarted(self.plan.basis, convergence == Convergence::StalledByRounding)?;
        } else if input.is_worth_narrowing(&self.context.pca.options, self.plan.basis) {
            iteration.krylov.narrow(estimate, &goal)?;
        }
        Ok(self.multiply(iteration))
    }

    fn finish(
        &self,
        columns: ColumnScaling,
        mut spectrum: Spectrum,
        convergence: Convergence,
        passes: u32,
    ) -> Result<Step> {
        let options = &self.context.pca.options;
        let error = spectrum.relative_errors.iter().copied().fold(0.0, f64::max) + columns.scale_error;
        let note = match (convergence, options.passes, self.fallback) {
            (Convergence::Done, ..) if options.method == Some(Method::Krylov) => {
                format!("passes needed for each variance to meet the tolerance: {passes}")
            }
            (Convergence::Done, ..) => format!(
                "an exact route would take too long or too much memory, so {passes} passes found each variance to within the tolerance"
            ),
            (_, Some(_), _) => format!(
                "the iteration ended after {passes} passes, short of the tolerance: a variance may be too low by {error:.0e} of itself{}",
                if options.variance.is_some() {
                    "; the components may fall short of the share that was asked for"
                } else {
                    ""
                }
            ),
            (_, None, Some(fallback)) => return Ok(Step::GiveUp(fallback.method, passes)),
            (_, None, None) if options.tol.is_none() && error <= LOOSEST_DEFAULT => format!(
                "after {passes} passes the iteration can come no closer, and a variance may be off by {error:.0e} of itself"
            ),
            (_, None, None) => return Err(Error::NotConverged { passes, error }),
        };
        spectrum.orthonormalise(promise(&columns.stats))?;
        let solution = Solution::new(self.description.clone(), columns, spectrum, Method::Krylov, passes);
        self.context.finish(Solution { note: Some(note), ..solution })
    }
}
