//! The plan of the covariance route, and of a pass that only makes a state.

use eigenstream_moments::{Accumulator as Engine, Arithmetic, Missing, Moments, Rotator};
use eigenstream_reader::{Footprint, Sizes};
use eigenstream_solver::Solver;

use super::planner::{Planner, refining_bytes, rotated_columns, rotating_bytes, solving_bytes};
use super::summary::Plan;
use crate::accuracy::{arithmetic_of_fit, look_for_short};
use crate::budget::{Budget, MemoryDemand, PassLayout, fan_in, fit_sizes, gathering_bytes};
use crate::error::Result;
use crate::options::{Method, Pca};
use crate::pass::PassRequest;
use crate::preprocess::Recipe;
use crate::profile::{InputProfile, MatrixShape};

/// What becomes of the sums of the first pass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Solve,
    /// They are kept as a state, whose rows nobody will read again.
    Store,
    /// They go to a fit in another process, which may ask for a second pass.
    Answer,
}

#[derive(Clone, Debug)]
pub(crate) struct CovariancePlan {
    pub summary: Plan,
    pub budget: Budget,
    pub first: PassLayout,
    /// Whether the first pass is the only one, and so has to guard its sums.
    pub is_guarded: bool,
    /// The second pass, if it is the first again with a guard. Only a state may need that.
    pub guarded: Option<PassLayout>,
    /// The second pass, if it is the first again in float64.
    pub repeated: PassLayout,
    /// The second pass, if its rows are rotated.
    pub rotated: PassLayout,
    pub can_read_again: bool,
    /// The kept count and the rows to look at, if a look may allow faster arithmetic.
    pub look: Option<(usize, usize)>,
}

impl CovariancePlan {
    pub fn new(planner: &Planner<'_>, purpose: Purpose) -> Result<Self> {
        let Planner { pca, recipe, input, .. } = *planner;
        let (shape, budget, solver, is_fit) =
            (input.shape, planner.budget(), pca.options.solver(), purpose == Purpose::Solve);
        let is_read_once = !input.is_repeatable || input.has_states;
        let can_read_again = is_fit && !is_read_once && pca.options.passes != Some(1);
        // float64 sums have all the digits that are promised for float32 values.
        let may_need_guard = purpose != Purpose::Answer && (input.has_states || !input.is_single_precision);
        let is_guarded = may_need_guard && is_read_once;
        let (width, mut sizes) = (shape.width, fit_sizes(shape.width, &pca.runtime));
        // A batch in memory is often just one partition, which threads would share less well than a few.
        if shape.is_counted && input.is_in_memory {
            sizes.partition_rows = sizes.partition_rows.min((shape.rows / 8).max(sizes.partition_rows / 6));
        }

        let has_gaps = recipe.missing == Missing::Mean;
        let (state, (factor, checking)) =
            (Moments::bytes_for(width, has_gaps), Moments::guarding_bytes(width, has_gaps));
        // The total; a branch's; a file's own, where there are several; and the copies of one that is loaded or stored.
        let states = 1
            + u64::from(fan_in(state) > 1)
            + u64::from(input.files > 1)
            + 4 * u64::from(pca.options.cache.is_some() || input.has_states);
        let plain = MemoryDemand {
            shared: states * state,
            // Sparse rows that are too full to stay so are written out a step at a time.
            worker: shape.listed.map_or(0, |listed| {
                8 * (sizes.step_rows * width) as u64 + gathering_bytes(listed, shape.rows)
            }),
            ..MemoryDemand::new((planner.footprint)(sizes)?, state, planner.most_readers(width))
        };
        let guarding = MemoryDemand {
            shared: plain.shared + states.min(3) * factor + checking,
            worker: plain.worker + checking,
            result: state + factor,
            ..plain
        };
        let layout = |arithmetic, sizes, demand: MemoryDemand| {
            let worker = demand.worker + Engine::bytes_for(width, arithmetic, recipe.missing);
            PassLayout::new(arithmetic, sizes, &MemoryDemand { worker, ..demand }, &budget)
        };
        let solving = |solver| solving_bytes(pca, width, solver, state);
        let guarded = layout(Arithmetic::Double, sizes, guarding).followed_by(match purpose {
            Purpose::Solve => refining_bytes(pca, width) + 2 * factor,
            _ => 3 * (state + factor),
        });
        let arithmetic = arithmetic_of_fit(pca, Method::Covariance, &input, recipe, can_read_again);
        let first = if is_guarded { guarded } else { layout(arithmetic, sizes, plain) };
        let first =
            PassLayout { arithmetic, ..first }.followed_by(if is_fit { solving(solver) } else { 3 * state });
        let repeated = layout(Arithmetic::Double, sizes, plain).followed_by(solving(solver));
        // A process that answers a fit is not told how many components that keeps.
        let columns = if is_fit { rotated_columns(pca, width) } else { width };
        let rotating = MemoryDemand {
            shared: plain.shared + rotating_bytes(width, columns),
            worker: Rotator::bytes_for(sizes.step_rows, width, columns),
            ..plain
        };
        let rotated =
            layout(Arithmetic::Double, Sizes { max_block_rows: sizes.step_rows, ..sizes }, rotating);
        let rotated = rotated.followed_by(if is_fit { refining_bytes(pca, width) } else { 0 });
        let guarded = (may_need_guard && !is_guarded && purpose == Purpose::Store).then_some(guarded);

        // Only the rows can show whether a second pass is needed, so the budget has to hold one.
        let second = if can_read_again {
            repeated.bytes.max(rotated.bytes)
        } else {
            guarded.map_or(0, |layout| layout.bytes)
        };
        let needed = first.bytes.max(second);
        budget.require(format!("this job, with its {width} features,"), needed)?;
        let with_svd = Some(solving(Solver::Svd))
            .filter(|&bytes| is_fit && solver == Solver::Auto && budget.holds(bytes));
        let summary = Plan {
            second_pass_possible: can_read_again || guarded.is_some(),
            ..planner.summary(Method::Covariance, &first, budget.peak(needed.max(with_svd.unwrap_or(0))))
        };
        let look = look_for_short(&pca.options, &input).filter(|_| arithmetic == Arithmetic::Single);
        Ok(Self { summary, budget, first, is_guarded, guarded, repeated, rotated, can_read_again, look })
    }

    /// The plan of solving sums that were made elsewhere by this `recipe`.
    pub fn for_sums(pca: &Pca, recipe: &Recipe) -> Result<Self> {
        let shape = MatrixShape { width: recipe.features.width(), ..MatrixShape::default() };
        let input = InputProfile { shape, is_repeatable: true, ..InputProfile::default() };
        Self::new(&Planner { pca, recipe, input, footprint: &|_| Ok(Footprint::default()) }, Purpose::Solve)
    }

    pub fn first_request(&self) -> PassRequest {
        if self.is_guarded { PassRequest::GUARDED_SUMS } else { PassRequest::SUMS }
    }
}
