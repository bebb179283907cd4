//! A fit whose rows lie in other processes. The route runs here, and its requests travel as bytes.

use eigenstream_reader::Footprint;

use crate::dataset::Dataset;
use crate::error::{Result, require};
use crate::exec::Inputs;
use crate::model::Model;
use crate::options::{Method, Pca};
use crate::pass::{Partial, PassRequest, decoded, encoded};
use crate::plan::{CovariancePlan, Planner, Purpose};
use crate::profile::{InputProfile, MatrixShape};
use crate::routes::{CovarianceRoute, Route, SolveContext, Step, unasked};
use crate::runtime::Runtime;
use crate::state::State;

/// The side of a distributed fit that solves. It takes the covariance route, so it usually asks for one pass or two.
///
/// ```
/// use eigenstream::{Dataset, InMemory, NumberType, Pca, SharedArray, Turn};
///
/// let part = |cells: [u8; 4]| {
///     let values = SharedArray::new(cells, NumberType::U8);
///     Dataset::in_memory(InMemory::Matrix { values, width: 2, by_columns: false }, None)
/// };
/// let (pca, parts) = (Pca::new(), [part([9, 9, 3, 3])?, part([7, 5, 5, 7])?]);
/// let (mut fit, mut answer) = (pca.distributed_fit(), None);
/// let model = loop {
///     match fit.next(answer.take())? {
///         // Other processes would each do this for their own part, and their answers would be merged.
///         Turn::Read(request) => parts.iter().try_for_each(|part| pca.answer(&request, part, &mut answer))?,
///         Turn::Done(model) => break model,
///     }
/// };
/// assert!((model.explained_variance()[0] - 12.0).abs() < 1e-12);
/// # Ok::<(), eigenstream::Error>(())
/// ```
pub struct DistributedFit {
    pca: Pca,
    /// It is planned once the first sums show the features.
    route: Option<CovarianceRoute>,
}

impl std::fmt::Debug for DistributedFit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DistributedFit").field("pca", &self.pca).finish_non_exhaustive()
    }
}

/// What a [`DistributedFit`] wants next.
#[derive(Debug)]
pub enum Turn {
    /// A pass. Give these bytes to [`Pca::answer`] for every part of the rows, and merge the answers.
    Read(Vec<u8>),
    /// The fit is finished.
    Done(Box<Model>),
}

impl DistributedFit {
    /// Takes the merged answers to the last request, or nothing at the start.
    pub fn next(&mut self, answer: Option<Partial>) -> Result<Turn> {
        let options = &self.pca.options;
        options.check_rereading(false)?;
        options.check()?;
        require(options.sample.is_none(), "[[sample]] can't be used with states")?;
        require(
            options.method.is_none_or(|method| method == Method::Covariance),
            "states are solved by [[method=covariance]]",
        )?;
        let route = match (&mut self.route, &answer) {
            (Some(route), Some(_)) => route,
            (route, Some(Partial::Moments(state))) => {
                let recipe = &state.description.recipe;
                options.check_against(recipe)?;
                let shape = MatrixShape { width: recipe.features.width(), ..MatrixShape::default() };
                let input = InputProfile { shape, is_repeatable: true, ..InputProfile::default() };
                let planner =
                    Planner { pca: &self.pca, recipe, input, footprint: &|_| Ok(Footprint::default()) };
                let context = SolveContext { pca: self.pca.clone(), input: None };
                route.insert(CovarianceRoute::new(context, CovariancePlan::new(&planner, Purpose::Solve)?))
            }
            (None, None) => return Ok(Turn::Read(encoded(&PassRequest::SUMS))),
            _ => return Err(unasked()),
        };
        match self.pca.runtime.pool()?.install(|| route.next(answer))? {
            Step::Read { request, .. } => Ok(Turn::Read(encoded(request))),
            Step::Done(model, _) => Ok(Turn::Done(model)),
            Step::GiveUp(..) => unreachable!("only an iteration gives up"),
        }
    }

    /// Lets the steps from here on have other threads, hooks or a new token to cancel them.
    pub fn set_runtime(&mut self, runtime: Runtime) {
        if let Some(route) = &mut self.route {
            route.context.pca.runtime = runtime.clone();
        }
        self.pca.runtime = runtime;
    }
}

impl Pca {
    /// Starts a fit of rows that other processes hold.
    pub fn distributed_fit(&self) -> DistributedFit {
        DistributedFit { pca: self.clone(), route: None }
    }

    /// Answers a `request` of a [`DistributedFit`] for the rows of `data`, and adds that to the answer `so_far`.
    pub fn answer(&self, request: &[u8], data: &Dataset, so_far: &mut Option<Partial>) -> Result<()> {
        let request: PassRequest = decoded(request)?;
        let inputs = match (&request, &mut *so_far) {
            (PassRequest::Moments { recipe: Some(recipe), .. }, _) => {
                Inputs::with_recipe(data, (**recipe).clone())
            }
            (PassRequest::Moments { .. }, Some(Partial::Moments(state))) => {
                return self.add_rows_for(state, data, Purpose::Answer);
            }
            (PassRequest::Moments { .. }, None) => Inputs::new(&self.options, data)?,
            _ => return Err(unasked()),
        };
        let more = Partial::Moments(self.sum_up(inputs, &request, None, Purpose::Answer, None)?.0.into());
        match so_far {
            Some(partial) => partial.merge(more)?,
            None => *so_far = Some(more),
        }
        Ok(())
    }

    /// Solves a state. It is as exact as a fit of its rows, unless it was kept from a fit or stored by an earlier
    /// release. [`Model::is_rough`] says whether that has cost digits.
    pub fn fit_state(&self, state: State) -> Result<Model> {
        self.options.check()?;
        match self.clone().with_max_passes(1).begin_fit(state)? {
            Solution::Exact(model) => Ok(*model),
            Solution::NeedsRows(_) => unreachable!("only one pass was allowed"),
        }
    }

    /// Solves a state whose rows can be read again elsewhere, should exact variances call for that. It
    /// is a [`DistributedFit`] whose first pass has been made already.
    pub fn begin_fit(&self, state: State) -> Result<Solution> {
        let mut fit = self.clone().with_max_passes(self.options.passes.unwrap_or(2).min(2)).distributed_fit();
        Ok(match fit.next(Some(Partial::Moments(state.into())))? {
            Turn::Done(model) => Solution::Exact(model),
            Turn::Read(request) => Solution::NeedsRows(SecondPass { fit, request }.into()),
        })
    }
}

/// What [`Pca::begin_fit`] makes of a state.
#[derive(Debug)]
pub enum Solution {
    /// The state was enough.
    Exact(Box<Model>),
    /// The smallest kept variances need the rows again.
    NeedsRows(Box<SecondPass>),
}

/// A fit that waits for its second pass.
#[derive(Debug)]
pub struct SecondPass {
    fit: DistributedFit,
    request: Vec<u8>,
}

impl SecondPass {
    /// What each holder of rows gives to [`accumulate`](Self::accumulate). Only this release reads it.
    pub fn rotation(&self) -> Result<Vec<u8>> {
        Ok(self.request.clone())
    }

    /// The state of the rows of `data` under a [`rotation`](Self::rotation). It is good only for
    /// merging with others of its kind, and for [`finish`](Self::finish).
    pub fn accumulate(rotation: &[u8], data: &Dataset, runtime: &Runtime) -> Result<State> {
        let mut answer = None;
        Pca::new().with_runtime(runtime.clone()).answer(rotation, data, &mut answer)?;
        answer.ok_or_else(unasked)?.into_state()
    }

    /// The model, from the merged states of all the rotated rows.
    pub fn finish(mut self, rotated: State) -> Result<Model> {
        match self.fit.next(Some(Partial::Moments(rotated.into())))? {
            Turn::Done(model) => Ok(*model),
            Turn::Read(_) => unreachable!("only two passes were allowed"),
        }
    }
}
