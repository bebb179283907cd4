//! The plan of the Krylov route: the size of its basis, and the passes that each multiply one block of it.

use eigenstream_moments::{Multiplier, Products};
use eigenstream_reader::{Footprint, Sizes};
use eigenstream_solver::{BasisSize, Keep, Solver};

use super::planner::{Planner, model_bytes};
use super::spill::{BlockSize, SpillPlan};
use super::summary::Plan;
use crate::accuracy::arithmetic_of_fit;
use crate::budget::{Budget, MemoryDemand, PassLayout, ThreadLayout, fan_in, tiny_sizes};
use crate::error::{Error, Result};
use crate::options::{FitOptions, Method};
use crate::profile::{InputProfile, MatrixShape};

/// The multiplications of a task outweigh merging its sums from about this many dense rows on.
const TASK_ROWS: u64 = 1024;
const TASK_CELLS: u64 = 4 << 20;
/// The pairs that an iteration starts with when it is asked for a share of the variance.
const FIRST_GUESS: usize = 50;

/// The pairs that an iteration would look for, if the options allow one.
pub(super) fn iterated_pairs(options: &FitOptions) -> Option<usize> {
    match options.keep().filter(|_| matches!(options.solver(), Solver::Auto | Solver::Eigen))? {
        Keep::Count(count) => Some(count),
        Keep::Share(_) => Some(FIRST_GUESS),
        Keep::Mle => None,
    }
}

#[derive(Clone, Debug)]
pub(crate) struct KrylovPlan {
    pub summary: Plan,
    pub input: InputProfile,
    pub spill: Option<SpillPlan>,
    pub basis: BasisSize,
    pub layout: PassLayout,
    block: BlockSize,
    /// What a pass holds for a basis of any size.
    demand: MemoryDemand,
    budget: Budget,
    /// The size of the basis changes the digits, so it is chosen for a fixed number of threads.
    nominal_budget: Budget,
}

impl KrylovPlan {
    pub fn new(planner: &Planner<'_>) -> Result<Self> {
        BlockSize::largest_for(planner, |block| Self::with_blocks(planner, block))
    }

    fn with_blocks(planner: &Planner<'_>, block: BlockSize) -> Result<Self> {
        let (Planner { pca, recipe, input, .. }, budget) = (*planner, planner.budget());
        let (shape, width) = (input.shape, input.shape.width);
        let is_spilled = input.is_iterated_from_a_copy();
        let spill = is_spilled.then(|| SpillPlan::new(planner, block)).transpose()?;
        let row_cells = shape.listed.unwrap_or(width as f64).max(1.0);
        let least_rows =
            (TASK_ROWS as f64 * width as f64 / row_cells / if is_spilled { 8.0 } else { 1.0 }) as u64;
        let partition_rows = least_rows
            .max(TASK_ROWS)
            .min(shape.rows / 4)
            .max((TASK_CELLS as f64 / row_cells) as u64)
            .max(block.rows as u64);
        let sizes = tiny_sizes(&pca.runtime).unwrap_or(Sizes {
            step_rows: block.rows,
            max_block_rows: block.rows << 4,
            partition_rows,
        });
        let reader = match is_spilled {
            true => {
                Footprint { least: 3 * block.bytes / 2, ample: 3 * block.bytes / 2, ..Footprint::default() }
            }
            false => (planner.footprint)(sizes)?,
        };
        let kept_rows = if !is_spilled && recipe.may_omit_rows() { reader.least } else { 0 };
        let demand =
            MemoryDemand { worker: kept_rows, ..MemoryDemand::new(reader, 0, pca.runtime.threads()) };
        let layout = PassLayout::new(
            arithmetic_of_fit(pca, Method::Krylov, &input, recipe, true),
            sizes,
            &demand,
            &budget,
        );
        let without_basis = Self {
            summary: planner.summary(Method::Krylov, &layout, 0),
            basis: BasisSize { width, block: 0, capacity: 0 },
            nominal_budget: planner.budget_with(&pca.runtime.clone().with_threads(16)),
            input,
            spill,
            layout,
            block,
            demand,
            budget,
        };
        without_basis.for_pairs(iterated_pairs(&pca.options).unwrap_or(1))
    }

    /// The same plan with a wider block, for at `least` so many pairs. Each growth starts the iteration again, so it
    /// takes half as many again as the block now has, or else as many as the budget holds.
    pub fn grown(&self, least: usize) -> Result<Self> {
        let BasisSize { width, block, .. } = self.basis;
        let least = least.max(block + 1).min(width);
        let mut pairs = (3 * block / 2).clamp(least, width);
        loop {
            match self.for_pairs(pairs) {
                Err(Error::Memory { .. }) if pairs > least => pairs -= 1,
                outcome => return outcome,
            }
        }
    }

    /// The same plan with the fastest basis that can find this many `pairs` within the budget.
    fn for_pairs(&self, pairs: usize) -> Result<Self> {
        let (MatrixShape { width, listed, .. }, block) = (self.input.shape, self.block);
        let demand = |basis: BasisSize| {
            let (products, cells) =
                (Products::bytes_for(width, basis.block), listed.map_or(0, |_| block.cells + width));
            MemoryDemand {
                shared: basis.bytes()
                    + (2 * products + if fan_in(products) > 1 { products } else { 0 })
                        .max(model_bytes(width, pairs) / 2),
                worker: self.demand.worker + Multiplier::bytes_for(basis.block, block.rows, cells),
                result: products,
                ..self.demand
            }
        };
        let bytes_with = |readers, basis| {
            demand(basis).bytes(ThreadLayout { readers, window: readers, queue: 1, spare: 0 })
        };
        let options = || BasisSize::options(width, pairs);
        let fitting = || options().filter(|&basis| self.budget.holds(bytes_with(1, basis)));
        let basis = fitting()
            .find(|&basis| {
                basis.capacity > 2 * basis.block && self.nominal_budget.holds(bytes_with(2, basis))
            })
            .or_else(|| fitting().find(|&basis| self.nominal_budget.holds(bytes_with(1, basis))))
            .or_else(|| options().min_by_key(|&basis| bytes_with(1, basis)))
            .expect("there are options");
        let layout = PassLayout::new(self.layout.arithmetic, self.layout.sizes, &demand(basis), &self.budget);
        let bytes =
            layout.bytes.max(self.spill.map_or(0, |spill| spill.layout.bytes)).max(model_bytes(width, pairs));
        self.budget.require(format!("this job, with {pairs} components of {width} features,"), bytes)?;
        let summary =
            Plan { readers: layout.threads.readers, peak_bytes: self.budget.peak(bytes), ..self.summary };
        Ok(Self { summary, basis, layout, ..*self })
    }
}
