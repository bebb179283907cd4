//! The choice of route, from the shape, k and the budget. It never depends on the threads, since the
//! routes differ in their last digits.

use eigenstream_solver::{Extent, Keep, Solver};

use super::job::{Job, Purpose};
use super::wide::{CopyPlan, GramPlan, KrylovPlan};
use super::{Inputs, Reading};
use crate::error::{Error, Result, require};
use crate::pca::Pca;
use crate::plan::Plan;

/// Up to this many features, the covariance is always cheap.
const NARROW: usize = 256;
/// Up to this many, it is kept for what only it can do: a cache of each file, and a pipe without a copy.
const STREAMABLE: usize = 8192;
/// An exact route is taken if it costs no more than this many multiplications, or no more than
/// `EXACT_ALLOWANCE` times the passes that the iteration usually needs.
const CHEAP_WORK: f64 = 4e11;
const EXACT_ALLOWANCE: f64 = 3.5;
const USUAL_PASSES: f64 = 8.0;
/// The pairs that an iteration starts with when it is asked for a share of the variance.
const FIRST_GUESS: usize = 50;
const NOMINAL_THREADS: usize = 4;

/// How a fit goes from the rows to the components.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The features x features matrix, in one pass or two. Exact.
    Covariance,
    /// The rows x rows matrix in one pass, and the loadings in a second. Exact.
    Gram,
    /// No matrix: one product with the rows in each pass, until the tolerance is met.
    Krylov,
}

impl Method {
    /// `covariance`, `gram` or `krylov`.
    pub fn name(self) -> &'static str {
        ["covariance", "gram", "krylov"][self as usize]
    }
}

impl std::str::FromStr for Method {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found =
            [Self::Covariance, Self::Gram, Self::Krylov].into_iter().find(|method| method.name() == name);
        found.ok_or_else(|| Error::InvalidOption("expected covariance, gram or krylov".into()))
    }
}

/// The matrix, as far as it is known.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    /// An estimate, unless `is_counted`.
    pub rows: u64,
    pub is_counted: bool,
    pub width: usize,
    /// The mean cells in a row, if the rows are sparse.
    pub listed: Option<f64>,
    /// Whether the first rows have a column without values. Only a copy of the rows can leave it out.
    pub may_have_empty_columns: bool,
    /// Whether every feature is a narrow float.
    pub is_narrow: bool,
    /// The multiplications that reading a cell is worth.
    pub reading_work: f64,
}

impl Shape {
    /// The multiplications of an exact route, with float64's as 1.
    fn exact_work(&self, pca: &Pca, method: Method) -> f64 {
        let (rows, width) = (self.rows as f64, self.width as f64);
        let (order, samples) = if method == Method::Gram { (rows, width) } else { (width, rows) };
        let scattered = self
            .listed
            .map_or(1.0, |listed| (listed / width).powi(2) * if order > 2048.0 { 200.0 } else { 50.0 });
        let solving =
            pca.solver.work_for(order.min(1e7) as usize, pca.keep.unwrap_or(Keep::Count(order as usize)));
        samples * order * order / 2.0 * scattered.min(if self.is_narrow { 0.5 } else { 1.0 }) + solving
    }

    /// The same for one pass of an iteration.
    pub fn pass_work(&self, extent: Extent) -> f64 {
        let (width, block) = (self.width as f64, extent.block as f64);
        let row = match self.listed {
            Some(listed) => listed * (6.0 * block + self.reading_work),
            None => width * (block * if self.is_narrow { 1.5 } else { 3.0 } + self.reading_work),
        };
        self.rows as f64 * row + 6.0 * width * block * extent.capacity as f64
    }

    pub fn is_worth_iterating(&self, extent: Extent, exact_work: f64) -> bool {
        exact_work > CHEAP_WORK.max(EXACT_ALLOWANCE * USUAL_PASSES * self.pass_work(extent))
    }
}

/// The pairs that an iteration would look for, if the request allows one.
pub(super) fn iterated_pairs(pca: &Pca) -> Option<usize> {
    match pca.keep.filter(|_| pca.solver == Solver::Auto || pca.solver == Solver::Eigen)? {
        Keep::Count(count) => Some(count),
        Keep::Share(_) => Some(FIRST_GUESS),
        Keep::Mle => None,
    }
}

pub(super) enum Route<'a> {
    Covariance(Box<Job<'a>>),
    Gram(GramPlan),
    Krylov(KrylovPlan),
}

impl<'a> Route<'a> {
    pub fn new(
        method: Method,
        pca: &'a Pca,
        inputs: &'a Inputs<'a>,
        reading: &'a Reading<'a>,
        shape: Shape,
    ) -> Result<Self> {
        Ok(match method {
            Method::Covariance => Self::Covariance(Job::new(pca, inputs, reading, Purpose::Fit)?.into()),
            Method::Gram => Self::Gram(GramPlan::new(pca, inputs, reading, shape)?),
            Method::Krylov => {
                Self::Krylov(KrylovPlan::new(pca, inputs, reading, shape, iterated_pairs(pca).unwrap_or(1))?)
            }
        })
    }

    /// How the rows are copied, if the route reads a copy.
    pub fn copy_plan(&self) -> Option<&CopyPlan> {
        match self {
            Self::Covariance(_) => None,
            Self::Gram(gram) => gram.copy.as_ref(),
            Self::Krylov(krylov) => krylov.copy.as_ref(),
        }
    }

    pub fn into_plan(self) -> Plan {
        match self {
            Self::Covariance(job) => job.plan,
            Self::Gram(gram) => gram.plan,
            Self::Krylov(krylov) => krylov.plan,
        }
    }
}

/// The route to take, and for an iteration an exact route to turn to, with its multiplications.
pub(super) struct Choice {
    pub method: Method,
    pub fallback: Option<(Method, f64)>,
    pub shape: Shape,
}

/// The routes that can do the job, the best first.
fn rank(pca: &Pca, inputs: &Inputs<'_>, shape: Shape, can_read_input: bool) -> Result<Vec<Method>> {
    if let Some(method) = pca.method {
        require(
            method == Method::Covariance || inputs.states.is_empty(),
            "states are solved by --method covariance",
        )?;
        require(
            method == Method::Covariance || shape.width > 1,
            "one feature is solved by --method covariance",
        )?;
        require(
            method != Method::Krylov || iterated_pairs(pca).is_some(),
            "--method krylov needs -k N or --variance, and --solver auto",
        )?;
        return Ok(vec![method]);
    } else if shape.width <= NARROW || !inputs.states.is_empty() || pca.keep == Some(Keep::Mle) {
        return Ok(vec![Method::Covariance]);
    }
    let mut methods = vec![Method::Covariance, Method::Gram];
    methods.retain(|&method| {
        if method == Method::Gram {
            shape.rows < shape.width as u64 || !can_read_input
        } else {
            can_read_input
        }
    });
    let wants_covariance =
        shape.width <= STREAMABLE && (pca.cache.is_some() || !inputs.data.source.is_repeatable());
    if !wants_covariance {
        methods.sort_by(|&a, &b| shape.exact_work(pca, a).total_cmp(&shape.exact_work(pca, b)));
    }
    if let Some(extent) = iterated_pairs(pca).and_then(|pairs| Extent::options(shape.width, pairs).next()) {
        let is_better = |&method: &Method| {
            (wants_covariance && method == Method::Covariance)
                || !shape.is_worth_iterating(extent, shape.exact_work(pca, method))
        };
        methods.insert(methods.iter().take_while(|method| is_better(method)).count(), Method::Krylov);
    }
    Ok(methods)
}

/// The best route that fits the budget, or else the least memory that any needs. The input can't be
/// read once a pipe has been copied.
pub(super) fn choose(
    pca: &Pca,
    inputs: &Inputs<'_>,
    reading: &Reading<'_>,
    shape: Shape,
    can_read_input: bool,
) -> Result<Choice> {
    let mut candidates: Vec<(Method, Shape)> =
        rank(pca, inputs, shape, can_read_input)?.into_iter().map(|method| (method, shape)).collect();
    if !shape.is_counted
        && shape.width > NARROW
        && pca.method.is_none_or(|method| method == Method::Gram)
        && inputs.states.is_empty()
    {
        // Only reading can tell whether the rows are few enough.
        let place = if inputs.data.source.is_repeatable() || shape.width <= STREAMABLE {
            candidates.len()
        } else {
            0
        };
        candidates.insert(place, (Method::Gram, Shape { rows: 2, ..shape }));
    }
    let nominal = Pca { runtime: pca.runtime.clone().with_threads(NOMINAL_THREADS), ..pca.clone() };
    let mut least = None::<Error>;
    for planner in [&nominal, pca] {
        least = None;
        let mut fitting = Vec::new();
        for &(method, shape) in &candidates {
            let needed =
                |error: &Error| if let Error::Memory { needed, .. } = error { *needed } else { u64::MAX };
            match Route::new(method, planner, inputs, reading, shape) {
                Ok(_) => fitting.push((method, shape)),
                Err(error @ Error::Memory { .. }) => {
                    least = [least, Some(error)].into_iter().flatten().min_by_key(needed)
                }
                Err(error) => return Err(error),
            }
            if fitting.last().is_some_and(|(method, _)| *method != Method::Krylov) {
                break;
            }
        }
        if let Some(&(method, shape)) = fitting.first() {
            let fallback = fitting.get(1).map(|&(exact, _)| (exact, shape.exact_work(pca, exact)));
            return Ok(Choice { method, fallback, shape });
        }
    }
    Err(match least.expect("there was a candidate") {
        Error::Memory { job, needed, budget } if pca.keep.is_none() && shape.width > NARROW => {
            Error::Memory { job: format!("keeping all components, for want of -k, {job}"), needed, budget }
        }
        other => other,
    })
}
