//! A planned fit by the covariance: its arithmetic, its staffing and its memory.

use eigenstream_moments::{Accumulator as Engine, Arithmetic, Missing, Moments, Projection, Projector};
use eigenstream_reader::{Footprint, Sizes};
use eigenstream_solver::Solver;
use rayon::ThreadPool;

use super::{Inputs, Method, Reading, Shard, solve};
use crate::error::Result;
use crate::pca::Pca;
use crate::plan::{Budget, Demand, Plan, Staffing, fit_sizes};
use crate::preprocess::PreparedScan;
use crate::state::Recipe;

/// Below this many multiplications, float32 saves only milliseconds, and may cost a second pass.
pub(super) const SINGLE_WORK: f64 = 2e9;
/// From this width on, a product is worth sharing between threads.
pub(super) const SHARED_WIDTH: usize = 512;
/// Above this width, states are large enough that threads had better share a few.
const PRIVATE_WIDTH: usize = 1024;

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Fit,
    Accumulate(Option<Shard>),
}

/// How one pass runs.
#[derive(Clone, Copy)]
pub(super) struct Setup {
    pub arithmetic: Arithmetic,
    pub sizes: Sizes,
    pub staffing: Staffing,
    pub bytes: u64,
}

pub(super) struct Job<'a> {
    pub pca: &'a Pca,
    pub recipe: &'a Recipe,
    pub scan: &'a PreparedScan<'a>,
    pub shard: Option<Shard>,
    pub budget: Budget,
    pub first: Setup,
    /// The second pass, as the first again in float64 or with the rows rotated. The bytes of each
    /// cover the solve after it too.
    pub repeated: Setup,
    pub rotated: Setup,
    pub can_read_again: bool,
    pub plan: Plan,
    pub pool: &'a ThreadPool,
}

/// Sums that outlive the run are never made in float32, since no second pass may follow to mend them.
fn choose_arithmetic(
    pca: &Pca,
    recipe: &Recipe,
    scan: &PreparedScan<'_>,
    can_read_again: bool,
) -> Arithmetic {
    let suits = |arithmetic: Arithmetic| {
        recipe.weights.is_none()
            && scan.stored.listed_per_row().is_none()
            && scan.all_types(|found| arithmetic.suits(found))
    };
    let work = scan
        .source()
        .rows()
        .map_or(f64::INFINITY, |rows| rows as f64 * (recipe.features.width() as f64).powi(2));
    let is_large = work >= SINGLE_WORK || pca.runtime.block_rows.is_some();
    if suits(Arithmetic::Integer) {
        Arithmetic::Integer
    } else if suits(Arithmetic::Single) && can_read_again && pca.cache.is_none() && is_large {
        Arithmetic::Single
    } else {
        Arithmetic::Double
    }
}

pub(super) fn most_readers(width: usize, threads: usize) -> usize {
    if width > PRIVATE_WIDTH { threads.div_ceil(4).max(threads.min(2)) } else { threads }
}

/// What any pass over these inputs holds, before its engines are counted.
fn demand(pca: &Pca, inputs: &Inputs<'_>, reader: Footprint, threads: usize) -> Demand {
    let width = inputs.recipe.features.width();
    let state = Moments::bytes_for(width, inputs.recipe.missing == Missing::Mean);
    // The total; a file's own, where there are several; and the copies of one that is loaded or stored.
    let stores = pca.cache.is_some() || !inputs.states.is_empty();
    let states = 1 + u64::from(inputs.data.files() > 1) + 4 * u64::from(stores);

    Demand {
        shared: states * state,
        reader,
        worker: 0,
        result: state,
        results_per_task: 1,
        most_readers: most_readers(width, threads),
    }
}

impl<'a> Job<'a> {
    pub fn new(
        pca: &'a Pca,
        inputs: &'a Inputs<'a>,
        reading: &'a Reading<'a>,
        purpose: Purpose,
    ) -> Result<Self> {
        let (Reading { scan, pool, shape, .. }, recipe) = (reading, &inputs.recipe);
        let (width, threads) = (shape.width, pca.runtime.threads());
        let (is_fit, shard) =
            if let Purpose::Accumulate(shard) = purpose { (false, shard) } else { (true, None) };
        let can_read_again =
            is_fit && scan.source().is_repeatable() && inputs.states.is_empty() && pca.max_passes != Some(1);
        let arithmetic = choose_arithmetic(pca, recipe, scan, can_read_again);
        let (budget, mut sizes) = (reading.budget(pca), fit_sizes(width, &pca.runtime));
        // A batch in memory is often just one partition, which threads would share less well than a few.
        if shape.is_counted && scan.source().is_in_memory() {
            sizes.partition_rows = sizes.partition_rows.min((shape.rows / 8).max(sizes.partition_rows / 6));
        }
        // Sparse rows that are too full to stay so are written out a step at a time.
        let spread = shape.listed.map_or(0, |_| 8 * (sizes.step_rows * width) as u64);
        let plain = Demand { worker: spread, ..demand(pca, inputs, reading.footprint(sizes)?, threads) };
        let setup = |arithmetic, sizes, demand: Demand, afterwards: u64| {
            let demand = Demand {
                worker: demand.worker + Engine::bytes_for(width, arithmetic, recipe.missing),
                ..demand
            };
            let staffing = demand.staff(&budget);
            Setup { arithmetic, sizes, staffing, bytes: demand.bytes(staffing).max(afterwards) }
        };
        let solving = |solver| solve::bytes_for(pca, width, solver, plain.result);
        let first =
            setup(arithmetic, sizes, plain, if is_fit { solving(pca.solver) } else { 3 * plain.result });
        budget.require(format!("this job, with its {width} features,"), first.bytes)?;
        let repeated = setup(Arithmetic::Double, sizes, plain, solving(pca.solver));
        let rotating = Demand {
            shared: plain.shared + 8 * (width * width) as u64 + Projection::bytes_for(width, width),
            worker: Projector::bytes_for(sizes.step_rows, width, width),
            ..plain
        };
        let refining = solve::refining_bytes(pca, width);
        let rotated =
            setup(Arithmetic::Double, Sizes { max_block_rows: sizes.step_rows, ..sizes }, rotating, refining);

        // The stages that only some data calls for count towards the peak if the budget lets them run.
        let optional = [
            (is_fit && pca.solver == Solver::Auto, solving(Solver::Svd)),
            (arithmetic == Arithmetic::Single, repeated.bytes),
            (can_read_again, rotated.bytes),
        ];
        let possible = optional.into_iter().filter(|&(applies, bytes)| applies && budget.holds(bytes));
        let plan = Plan {
            block_rows: sizes.step_rows,
            readers: first.staffing.readers,
            second_pass_possible: can_read_again && budget.holds(rotated.bytes),
            peak_bytes: budget.peak(possible.fold(first.bytes, |peak, (_, bytes)| peak.max(bytes))),
            ..reading.plan(Method::Covariance, arithmetic, *shape, &budget)
        };
        Ok(Self { pca, recipe, scan, shard, budget, first, repeated, rotated, can_read_again, plan, pool })
    }
}
