//! The plan of the Gram route, which reads the matrix as slabs: some columns of all rows at a time.

use eigenstream_moments::{Arithmetic, Moments};
use eigenstream_reader::{Footprint, Sizes};
use eigenstream_solver::{Keep, Solver};

use super::planner::{Planner, model_bytes, refining_bytes, rotated_columns, rotation_bytes, solving_bytes};
use super::spill::SpillPlan;
use super::summary::Plan;
use crate::accuracy::arithmetic_of_fit;
use crate::block_size::BlockSize;
use crate::budget::{Budget, FoldBytes, MemoryDemand, PassLayout, fit_sizes};
use crate::error::Result;
use crate::options::{Method, Pca};
use crate::pass::columns::{gram_footprint, loadings_footprint};
use crate::pass::{Cut, Reading};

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
    /// That of the first pass.
    pub arithmetic: Arithmetic,
    /// Whether the slabs stay in memory once a pass has read them.
    pub keeps_slabs: bool,
    /// What the slabs would add by staying in memory; 0 if they do already.
    slab_bytes: u64,
    /// Its sizes count columns: those of a slab, and those of a task.
    cut: Cut,
    order: usize,
    width: usize,
}

impl GramPlan {
    pub fn new(planner: &Planner<'_>) -> Result<Self> {
        let Planner { pca, recipe, input, .. } = *planner;
        let shape = input.shape;
        let order = shape.rows.clamp(1, MOST_ROWS) as usize;
        let width = shape.width;
        let reads_in_place =
            input.has_column_ranges && !input.may_have_empty_columns && !recipe.may_omit_rows();
        let spill = (!reads_in_place)
            .then(|| BlockSize::largest_for(&input, &pca.runtime, |size| SpillPlan::new(planner, size)))
            .transpose()?;
        let spill_peak = planner.budget().peak(spill.map_or(0, |spill| spill.layout.bytes));

        let step =
            pca.runtime.block_rows.unwrap_or((SLAB_CELLS / order / SLAB_STEP).max(1) * SLAB_STEP).min(width);
        let sizes = Sizes { step_rows: step, max_block_rows: step, ..fit_sizes(order, &pca.runtime) };
        let state = Moments::bytes_for(order, false);
        let row_bytes = shape.listed.map_or(8.0 * width as f64, |listed| 12.0 * listed + 8.0);
        let arithmetic = arithmetic_of_fit(pca, Method::Gram, &input, recipe, true);
        let mut plan = Self {
            summary: Plan::default(),
            spill,
            budget: planner.budget(),
            arithmetic,
            keeps_slabs: false,
            slab_bytes: (order as f64 * row_bytes) as u64,
            cut: Cut::new(sizes, state, Reading::Whole),
            order,
            width,
        };
        if shape.listed.is_some() || pca.options.passes == Some(1) {
            plan.keep_slabs();
        }

        let keep = pca.options.keep();
        let count = if let Some(Keep::Count(count)) = keep { count } else { order.min(width) };
        // A share of the variance may be met by few components, so that is checked when it is known.
        let least = if matches!(keep, Some(Keep::Share(_) | Keep::AboveNoise(_))) { 1 } else { count };
        let solving = |solver| solving_bytes(pca, order, solver, state);
        let first = plan.first(pca);
        let refining = plan.rotated(pca).bytes;
        let loading = plan.loadings(pca, count).bytes;
        // Only the rows can show whether the matrix needs refining, so the budget has to allow for that.
        let bytes =
            first.bytes.max(solving(pca.options.solver())).max(plan.loadings(pca, least).bytes).max(refining);
        plan.budget.require(format!("this job, with its {width} features,"), bytes)?;
        let optional = [solving(Solver::Svd), loading, refining.max(loading) + plan.slab_bytes];
        let peak = optional.into_iter().filter(|&bytes| plan.budget.holds(bytes)).fold(bytes, u64::max);
        plan.summary =
            planner.summary(Method::Gram, arithmetic, &first, plan.budget.peak(peak).max(spill_peak));
        Ok(plan)
    }

    /// Lets the slabs stay in memory from the next pass on.
    pub fn keep_slabs(&mut self) {
        self.budget.base += std::mem::take(&mut self.slab_bytes);
        self.keeps_slabs = true;
    }

    /// Whether the slabs fit the budget beside the passes that are left for `count` components. That changes the
    /// passes that a model states, so the answer is the same for any number of threads.
    pub fn has_room_for_slabs(&self, pca: &Pca, count: usize) -> bool {
        let nominal = pca.with_nominal_threads();
        let mut plan = Self { budget: self.budget.nominal(), ..self.clone() };
        plan.keep_slabs();
        plan.budget.holds(plan.rotated(&nominal).bytes.max(plan.loadings(&nominal, count).bytes))
    }

    /// The most that the route holds between its passes.
    pub fn held_bytes(&self, pca: &Pca) -> u64 {
        let columns = rotated_columns(pca, self.order);
        2 * rotation_bytes(self.order, columns) + model_bytes(self.width, columns)
    }

    fn lay_out(&self, pca: &Pca, bytes: FoldBytes) -> PassLayout {
        let demand =
            MemoryDemand::of_fold(bytes, self.cut.totals(), Footprint::default(), pca.runtime.threads());
        PassLayout { keeps_slabs: self.keeps_slabs, ..PassLayout::new(self.cut.sizes, &demand, &self.budget) }
    }

    /// The pass that sums the Gram matrix.
    pub fn first(&self, pca: &Pca) -> PassLayout {
        self.lay_out(pca, gram_footprint(self.order, self.cut.sizes.step_rows, self.arithmetic, None))
    }

    /// The pass that refines it.
    pub fn rotated(&self, pca: &Pca) -> PassLayout {
        let columns = rotated_columns(pca, self.order);
        let bytes = gram_footprint(self.order, self.cut.sizes.step_rows, Arithmetic::Double, Some(columns));
        let bytes = FoldBytes { shared: bytes.shared + rotation_bytes(self.order, columns), ..bytes };
        self.lay_out(pca, bytes).followed_by(refining_bytes(pca, self.order))
    }

    /// The pass that finds the loadings of `count` components.
    pub fn loadings(&self, pca: &Pca, count: usize) -> PassLayout {
        let bytes = loadings_footprint(self.order, self.cut.sizes.step_rows, self.width, count);
        let eigenvectors = 8 * (count * (self.order + 3 * count)) as u64;
        let mut layout = self.lay_out(pca, FoldBytes { shared: bytes.shared + eigenvectors, ..bytes });
        // Its states are cheap to merge, so each slab is a task.
        layout.sizes.partition_rows = 1;
        layout.followed_by(model_bytes(self.width, count) + (10 << 20))
    }
}
