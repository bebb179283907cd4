//! The plan of the covariance route, and of a pass that only makes a state.

use eigenstream_moments::{Accumulator as Engine, Arithmetic, Missing, Moments, Projector};
use eigenstream_reader::Sizes;
use eigenstream_solver::Solver;

use super::planner::{Planner, refining_bytes, rotating_bytes, solving_bytes};
use super::summary::Plan;
use crate::accuracy::arithmetic_of_fit;
use crate::budget::{Budget, MemoryDemand, PassLayout, fit_sizes};
use crate::error::Result;
use crate::options::Method;

/// What becomes of the sums of the first pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Solve,
    Store,
}

#[derive(Clone, Debug)]
pub(crate) struct CovariancePlan {
    pub summary: Plan,
    pub budget: Budget,
    pub first: PassLayout,
    /// The second pass, if it is the first again in float64.
    pub repeated: PassLayout,
    /// The second pass, if its rows are rotated.
    pub rotated: PassLayout,
    pub can_read_again: bool,
}

impl CovariancePlan {
    pub fn new(planner: &Planner<'_>, purpose: Purpose) -> Result<Self> {
        let Planner { pca, recipe, input, .. } = *planner;
        let (shape, budget, solver, is_fit) =
            (input.shape, planner.budget(), pca.options.solver(), purpose == Purpose::Solve);
        let can_read_again =
            is_fit && input.is_repeatable && !input.has_states && pca.options.passes != Some(1);
        let (width, mut sizes) = (shape.width, fit_sizes(shape.width, &pca.runtime));
        // A batch in memory is often just one partition, which threads would share less well than a few.
        if shape.is_counted && input.is_in_memory {
            sizes.partition_rows = sizes.partition_rows.min((shape.rows / 8).max(sizes.partition_rows / 6));
        }

        let state = Moments::bytes_for(width, recipe.missing == Missing::Mean);
        // The total; a file's own, where there are several; and the copies of one that is loaded or stored.
        let states =
            1 + u64::from(input.files > 1) + 4 * u64::from(pca.options.cache.is_some() || input.has_states);
        let plain = MemoryDemand {
            shared: states * state,
            // Sparse rows that are too full to stay so are written out a step at a time.
            worker: shape.listed.map_or(0, |_| 8 * (sizes.step_rows * width) as u64),
            ..MemoryDemand::new((planner.footprint)(sizes)?, state, planner.most_readers(width))
        };
        let layout = |arithmetic, sizes, demand: MemoryDemand| {
            let worker = demand.worker + Engine::bytes_for(width, arithmetic, recipe.missing);
            PassLayout::new(arithmetic, sizes, &MemoryDemand { worker, ..demand }, &budget)
        };
        let solving = |solver| solving_bytes(pca, width, solver, state);
        let arithmetic = arithmetic_of_fit(pca, Method::Covariance, &input, recipe, can_read_again);
        let first =
            layout(arithmetic, sizes, plain).followed_by(if is_fit { solving(solver) } else { 3 * state });
        budget.require(format!("this job, with its {width} features,"), first.bytes)?;
        let repeated = layout(Arithmetic::Double, sizes, plain).followed_by(solving(solver));
        let rotating = MemoryDemand {
            shared: plain.shared + rotating_bytes(width),
            worker: Projector::bytes_for(sizes.step_rows, width, width),
            ..plain
        };
        let rotated =
            layout(Arithmetic::Double, Sizes { max_block_rows: sizes.step_rows, ..sizes }, rotating)
                .followed_by(refining_bytes(pca, width));

        // The stages that only some data calls for count towards the peak if the budget lets them run.
        let optional = [
            (is_fit && solver == Solver::Auto, solving(Solver::Svd)),
            (arithmetic == Arithmetic::Single, repeated.bytes),
            (can_read_again, rotated.bytes),
        ];
        let possible = optional.into_iter().filter(|&(applies, bytes)| applies && budget.holds(bytes));
        let peak = budget.peak(possible.fold(first.bytes, |peak, (_, bytes)| peak.max(bytes)));
        let summary = Plan {
            second_pass_possible: can_read_again && budget.holds(rotated.bytes),
            ..planner.summary(Method::Covariance, &first, peak)
        };
        Ok(Self { summary, budget, first, repeated, rotated, can_read_again })
    }
}
