//! What a fit needs of whoever holds its rows.

use eigenstream_reader::Sample;

use super::report::FitReport;
use crate::error::Result;
use crate::options::{Method, Pca};
use crate::pass::{Partial, Pass, View};
use crate::plan::FitPlan;
use crate::profile::Findings;

/// The rows that a route is wanted for.
#[derive(Clone, Copy)]
pub(crate) struct RouteOrder<'a> {
    /// The options, with only the passes that are left for the route.
    pub pca: &'a Pca,
    pub view: &'a View,
    pub findings: Findings,
    /// The route to take, if not the best one.
    pub method: Option<Method>,
}

/// Knows what reading the rows costs, and so can plan for them.
pub(crate) trait RoutePlanner {
    /// Plans a route, and makes the rows ready for it. The view may lose the columns that turn out to have no value.
    fn plan_route(&mut self, order: RouteOrder<'_>) -> Result<(FitPlan, View)>;

    /// The cheapest sample of about `count` rows, if there are more. A fit has seen `fitted` of them.
    fn sample_of(&self, count: u64, fitted: u64, seed: u64) -> Option<Sample>;

    fn are_sparse(&self) -> bool;
}

/// Answers the passes of a fit.
///
/// Spark and Dask own their loops, so they don't implement this. A [`DistributedFit`](crate::DistributedFit) hands
/// them each pass as bytes, and every task answers it with an executor of its own.
pub(crate) trait Executor: RoutePlanner {
    fn answer(&mut self, pass: &Pass) -> Result<Partial>;

    /// Ends the run, and says what it did.
    fn finish(self: Box<Self>) -> FitReport;
}
