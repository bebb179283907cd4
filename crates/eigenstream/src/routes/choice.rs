//! The route of a plan.

use super::covariance::CovarianceRoute;
use super::gram::GramRoute;
use super::krylov::KrylovRoute;
use super::route::{Route, SolveContext};
use crate::plan::FitPlan;
use crate::state::Description;

/// The covariance route needs no `description`, since its sums come with one.
pub(crate) fn route_of(
    plan: FitPlan,
    context: SolveContext,
    description: impl FnOnce() -> Description,
) -> Box<dyn Route> {
    match plan {
        FitPlan::Covariance(plan) => Box::new(CovarianceRoute::new(context, plan)),
        FitPlan::Gram(plan) => Box::new(GramRoute::new(context, plan, description())),
        FitPlan::Krylov(plan, fallback) => Box::new(KrylovRoute::new(context, plan, description(), fallback)),
    }
}
