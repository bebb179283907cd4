//! The plan of the Gram route, which reads the matrix as slabs: some columns of all rows at a time.

use eigenstream_moments::{
    Accumulator as Engine, Arithmetic, Missing, Moments, Projection, Projector, Rotator,
};
use eigenstream_reader::{Footprint, Sizes};
use eigenstream_solver::{Keep, Solver};

use super::planner::{Planner, model_bytes, refining_bytes, rotated_columns, rotating_bytes, solving_bytes};
use super::spill::{BlockSize, SpillPlan};
use super::summary::Plan;
use crate::accuracy::arithmetic_of_fit;
use crate::budget::{Budget, MemoryDemand, PassLayout, fit_sizes};
use crate::error::Result;
use crate::options::{Method, Pca};

/// A slab is as wide as these cells allow, in steps that make each row's piece worth a read.
const SLAB_CELLS: usize = 1 << 20;
const SLAB_STEP: usize = 1024;
/// More rows than this fit no memory, and their sums of bytes would overflow.
const MOST_ROWS: u64 = 1 << 24;

#[derive(Clone, Debug)]
pub(crate) struct GramPlan {
    pub summary: Plan,
    pub spill: Option<SpillPlan>,
    pub budget: Budget,
    /// Its sizes count columns: those of a slab, and those of a task.
    pub first: PassLayout,
    /// What the slabs would add by staying in memory; 0 if they do already.
    pub slab_bytes: u64,
    demand: MemoryDemand,
    order: usize,
}

impl GramPlan {
    pub fn new(planner: &Planner<'_>) -> Result<Self> {
        let Planner { pca, recipe, input, .. } = *planner;
        let (shape, mut budget, keep) = (input.shape, planner.budget(), pca.options.keep());
        let (order, width) = (shape.rows.clamp(1, MOST_ROWS) as usize, shape.width);
        let job = format!("this job, with its {width} features,");
        let reads_in_place =
            input.has_column_ranges && !input.may_have_empty_columns && !recipe.may_omit_rows();
        let spill = (!reads_in_place)
            .then(|| BlockSize::largest_for(planner, |size| SpillPlan::new(planner, size)))
            .transpose()?;
        let spill_peak = budget.peak(spill.map_or(0, |spill| spill.layout.bytes));

        let mut slab_bytes =
            (order as f64 * shape.listed.map_or(8.0 * width as f64, |listed| 12.0 * listed + 8.0)) as u64;
        let keeps_slabs = shape.listed.is_some() || pca.options.passes == Some(1);
        if keeps_slabs {
            budget.base += std::mem::take(&mut slab_bytes);
        }
        let step =
            pca.runtime.block_rows.unwrap_or((SLAB_CELLS / order / SLAB_STEP).max(1) * SLAB_STEP).min(width);
        let sizes = Sizes { step_rows: step, max_block_rows: step, ..fit_sizes(order, &pca.runtime) };
        let (arithmetic, state) =
            (arithmetic_of_fit(pca, Method::Gram, &input, recipe, true), Moments::bytes_for(order, false));
        let demand = MemoryDemand {
            shared: state,
            worker: (14 * order * step + 64 * step) as u64
                + Engine::bytes_for(order, arithmetic, Missing::Error),
            ..MemoryDemand::new(Footprint::default(), state, planner.most_readers(order))
        };
        let first = PassLayout { keeps_slabs, ..PassLayout::new(arithmetic, sizes, &demand, &budget) };
        let summary = planner.summary(Method::Gram, &first, 0);
        let mut plan = Self { summary, spill, budget, first, slab_bytes, demand, order };

        let count = if let Some(Keep::Count(count)) = keep { count } else { order.min(width) };
        // A share of the variance may be met by few components, so that is checked when it is known.
        let least = if matches!(keep, Some(Keep::Share(_))) { 1 } else { count };
        let solving = |solver| solving_bytes(pca, order, solver, state);
        let (refining, loading) = (plan.rotated(pca).bytes, plan.loadings(count).bytes);
        // Only the rows can show whether the matrix needs refining, so the budget has to allow for that.
        let bytes =
            first.bytes.max(solving(pca.options.solver())).max(plan.loadings(least).bytes).max(refining);
        budget.require(job, bytes)?;
        let optional = [solving(Solver::Svd), loading, refining.max(loading) + slab_bytes];
        let peak = optional.into_iter().filter(|&bytes| budget.holds(bytes)).fold(bytes, u64::max);
        plan.summary.peak_bytes = budget.peak(peak).max(spill_peak);
        Ok(plan)
    }

    /// Lets the slabs stay in memory from the next pass on.
    pub fn keep_slabs(&mut self) {
        self.budget.base += std::mem::take(&mut self.slab_bytes);
        self.first.keeps_slabs = true;
    }

    fn later_pass(&self, demand: &MemoryDemand) -> PassLayout {
        PassLayout {
            keeps_slabs: self.first.keeps_slabs,
            ..PassLayout::new(Arithmetic::Double, self.first.sizes, demand, &self.budget)
        }
    }

    /// The pass that refines the Gram matrix.
    pub fn rotated(&self, pca: &Pca) -> PassLayout {
        let columns = rotated_columns(pca, self.order);
        let demand = MemoryDemand {
            shared: self.demand.shared + rotating_bytes(self.order, columns),
            worker: self.demand.worker + Rotator::bytes_for(self.first.sizes.step_rows, self.order, columns),
            ..self.demand
        };
        self.later_pass(&demand).followed_by(refining_bytes(pca, self.order))
    }

    /// The pass that finds the loadings of `count` components.
    pub fn loadings(&self, count: usize) -> PassLayout {
        let (order, step, components) =
            (self.order, self.first.sizes.step_rows, model_bytes(self.summary.features, count));
        let demand = MemoryDemand {
            shared: components / 2
                + 8 * (count * (2 * order + 3 * count)) as u64
                + Projection::bytes_for(order, count),
            worker: self.demand.worker + Projector::bytes_for(step, order, count),
            ..MemoryDemand::new(Footprint::default(), 8 * (step * count) as u64, self.summary.threads)
        };
        self.later_pass(&demand).followed_by(components + (10 << 20))
    }
}
