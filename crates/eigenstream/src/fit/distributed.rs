//! A fit whose rows lie in other processes. The route runs here, and its requests travel as bytes.

use eigenstream_reader::Footprint;

use super::tasks::Order;
use crate::dataset::Dataset;
use crate::error::{Result, require};
use crate::model::Model;
use crate::options::{FitOptions, Method, Pca};
use crate::pass::{DataShape, Partial, PassRequest, encoded, other_rows};
use crate::plan::{CovariancePlan, Planner};
use crate::preprocess::Settled;
use crate::profile::{InputProfile, MatrixShape};
use crate::routes::{CovarianceRoute, Route, SolveContext, Step, route_of, unasked};
use crate::runtime::Runtime;
use crate::state::{Description, State};

/// About the most that one task of the Gram route holds.
const PIECE_BYTES: f64 = 128e6;
const TOO_FEW_PASSES: &str =
    "on a cluster this route takes more [[passes]] than that, since the first one counts the rows";

/// The side of a distributed fit that solves. Rows of up to 2,048 features take the covariance route, in one pass or two.
/// Wider ones are counted first, and then take the route that one machine would.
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
///         _ => unreachable!("only wide rows are cut into columns"),
///     }
/// };
/// assert!((model.explained_variance()[0] - 12.0).abs() < 1e-12);
/// # Ok::<(), eigenstream::Error>(())
/// ```
pub struct DistributedFit {
    pca: Pca,
    /// It is planned once the first answer shows the features.
    route: Option<Box<dyn Route>>,
    /// What the first answer showed, if it was the shape of wide rows.
    wide: Option<(Description, InputProfile)>,
    /// What the second showed, if some step needed the columns measured.
    settled: Option<Settled>,
    /// The request that follows the cutting of the rows into columns.
    after_split: Option<Vec<u8>>,
    is_split: bool,
    /// The digest of the rows in the first answer by columns.
    rows_digest: Option<u64>,
    passes: u32,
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
    /// Give these bytes to [`Pca::split`] for every part of the rows, and keep the pieces that it makes: this many of each
    /// part. No answer is needed.
    Split(Vec<u8>, usize),
    /// A pass. Give these bytes to [`Pca::answer_columns`] with the first piece of each part, then with the second piece
    /// of each, and so on. Merge the answers in that order.
    ReadColumns(Vec<u8>),
    /// The fit is finished.
    Done(Box<Model>),
}

impl DistributedFit {
    /// Takes the merged answers to the last request, or nothing at the start.
    pub fn next(&mut self, answer: Option<Partial>) -> Result<Turn> {
        let options = &self.pca.options;
        options.check_rereading(false)?;
        options.check_ungrouped()?;
        require(options.sample.is_none(), "[[sample]] can't be used with states or on a cluster")?;
        if let Some(request) = self.after_split.take() {
            return Ok(Turn::ReadColumns(request));
        }
        let answer = match (&self.route, answer) {
            (None, None) => return Ok(Turn::Read(encoded(&Order::<PassRequest>::Begin))),
            (None, Some(Partial::Moments(state))) => {
                require(
                    options.method.is_none_or(|method| method == Method::Covariance),
                    "states are solved by [[method=covariance]]",
                )?;
                options.check_against(&state.description.recipe)?;
                options.check_unmeasured()?;
                let plan = CovariancePlan::for_sums(&self.pca, &state.description.recipe)?;
                self.route = Some(Box::new(CovarianceRoute::new(
                    SolveContext { pca: self.pca.clone(), input: None },
                    plan,
                )));
                Some(Partial::Moments(state))
            }
            (None, Some(Partial::Shape(shape))) => {
                let recipe = Some(self.wide.insert(profile_of(*shape, options)?).0.recipe.clone().into());
                self.passes = 1;
                if let Some(asked) = options.measuring() {
                    self.passes += 1;
                    return Ok(Turn::Read(encoded(&Order::Pass {
                        request: PassRequest::Columns(asked),
                        recipe,
                    })));
                }
                self.start_route(options.method)?;
                None
            }
            (None, Some(answer @ Partial::Columns(_))) => {
                let (description, input) = self.wide.as_mut().ok_or_else(unasked)?;
                let settled = self.settled.insert(self.pca.settle(&description.recipe, answer, None)?);
                input.adopt(settled);
                description.recipe = settled.recipe.clone();
                self.start_route(options.method)?;
                None
            }
            (Some(_), Some(Partial::OfColumns(rows, _))) if *self.rows_digest.get_or_insert(rows) != rows => {
                return Err(other_rows());
            }
            (Some(_), Some(Partial::OfColumns(_, answer))) => Some(*answer),
            (Some(_), Some(answer)) => Some(answer),
            _ => return Err(unasked()),
        };
        self.step(answer)
    }

    /// Plans the route of `method`, or else the best one, for wide rows.
    fn start_route(&mut self, method: Option<Method>) -> Result<()> {
        let ((description, input), mut pca) = (self.wide.clone().ok_or_else(unasked)?, self.pca.clone());
        require(pca.options.passes.is_none_or(|most| most > self.passes), TOO_FEW_PASSES)?;
        pca.options.passes = pca.options.passes.map(|most| most - self.passes);
        let planner = Planner {
            pca: &pca,
            recipe: &description.recipe,
            input,
            footprint: &|_| Ok(Footprint::default()),
        };
        let plan = planner.choose(method)?;
        self.route = Some(route_of(plan, SolveContext { pca, input: None }, description));
        Ok(())
    }

    fn step(&mut self, answer: Option<Partial>) -> Result<Turn> {
        let route = self.route.as_mut().expect("it was planned");
        let request = match self.pca.runtime.pool()?.install(|| route.next(answer))? {
            Step::Read { request, .. } => request,
            Step::Done(mut model, _) => {
                model.facts.passes = model.facts.passes.max(self.passes);
                if let Some(settled) = self.settled.take() {
                    settled.amend(&mut model);
                }
                return Ok(Turn::Done(model));
            }
            Step::GiveUp(exact, _) => return self.start_route(Some(exact)).and_then(|()| self.step(None)),
        };
        self.passes += u32::from(!matches!(request, PassRequest::FirstRows(_)));
        require(self.pca.options.passes.is_none_or(|most| most >= self.passes), TOO_FEW_PASSES)?;
        let recipe = self.wide.as_ref().map(|(description, _)| Box::new(description.recipe.clone()));
        let bytes = encoded(&Order::Pass { request, recipe: recipe.clone() });
        let (PassRequest::Gram { .. } | PassRequest::Loadings { .. }, Some(recipe), Some((_, input))) =
            (request, recipe, &self.wide)
        else {
            return Ok(Turn::Read(bytes));
        };
        if std::mem::replace(&mut self.is_split, true) {
            return Ok(Turn::ReadColumns(bytes));
        }
        let MatrixShape { rows, width, listed, .. } = input.shape;
        let all_bytes = rows as f64 * listed.map_or(8.0 * width as f64, |listed| 12.0 * listed);
        let pieces = ((all_bytes / PIECE_BYTES) as usize).max((width / 1024).clamp(2, 16)).min(width);
        self.after_split = Some(bytes);
        Ok(Turn::Split(
            encoded(&Order::<PassRequest>::Split { recipe, pieces, is_sparse: listed.is_some() }),
            pieces,
        ))
    }

    /// Lets the steps from here on have other threads, hooks or a new token to cancel them.
    pub fn set_runtime(&mut self, runtime: Runtime) {
        if let Some(route) = &mut self.route {
            route.context_mut().pca.runtime = runtime.clone();
        }
        self.pca.runtime = runtime;
    }
}

/// The description of rows of this `shape` without their empty columns, and what a plan needs to know of them.
fn profile_of(shape: DataShape, options: &FitOptions) -> Result<(Description, InputProfile)> {
    let DataShape { mut description, rows, listed, value_bytes, is_single_precision, fits_single, empty } =
        shape;
    if let Some(empty) = empty.filter(|empty| rows > 1 && !empty.is_empty()) {
        description.recipe = description.recipe.without(&empty, options.asked_features())?;
    }
    let (width, listed) =
        (description.recipe.features.width(), listed.map(|cells| cells / rows.max(1) as f64));
    let input = InputProfile {
        shape: MatrixShape { rows, is_counted: true, width, listed },
        stated_rows: Some(rows),
        value_bytes,
        is_single_precision,
        fits_single,
        is_weighted: description.recipe.weights.is_some(),
        is_repeatable: true,
        // Each pass brings the rows from the cluster's own storage again.
        exceeds_memory: true,
        has_column_ranges: true,
        ..InputProfile::default()
    };
    Ok((description, input))
}

impl Pca {
    /// Starts a fit of rows that other processes hold.
    pub fn distributed_fit(&self) -> DistributedFit {
        DistributedFit {
            pca: self.clone(),
            route: None,
            wide: None,
            settled: None,
            after_split: None,
            is_split: false,
            rows_digest: None,
            passes: 0,
        }
    }

    /// Solves a state. It is as exact as a fit of its rows, unless it was kept cheaply from a fit or stored by an earlier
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
            _ => unreachable!("sums are solved by rows"),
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
            _ => unreachable!("only two passes were allowed"),
        }
    }
}
