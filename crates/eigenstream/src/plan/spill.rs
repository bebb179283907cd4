//! The plan of copying the rows to a spill file, and the size of the blocks that the wide routes read.

use eigenstream_moments::{Arithmetic, CompactRows, Multiplier};
use eigenstream_reader::Sizes;

use super::planner::Planner;
use crate::budget::{MemoryDemand, PassLayout, tiny_sizes};
use crate::error::{Error, Result};
use crate::profile::MatrixShape;

const LEAST_BLOCK: u64 = 2 << 20;
const LARGEST_BLOCK: u64 = 64 << 20;
/// The cells that pay for reading a sparse block.
const LEAST_CELLS: f64 = 128e3;

/// The size of a block. It follows the budget and never the threads, since it changes the last digits.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BlockSize {
    pub rows: usize,
    pub cells: usize,
    pub bytes: u64,
}

impl BlockSize {
    /// What `plan` makes of the largest blocks for which it fits the budget. Trying smaller ones keeps a
    /// larger budget from failing where a smaller one works.
    pub fn largest_for<T>(planner: &Planner<'_>, plan: impl Fn(Self) -> Result<T>) -> Result<T> {
        let mut allowed = (planner.pca.runtime.budget() / 8).clamp(LEAST_BLOCK, LARGEST_BLOCK);
        loop {
            match plan(Self::new(planner, allowed as usize)) {
                Err(Error::Memory { .. }) if allowed > LEAST_BLOCK => {
                    allowed = (allowed / 2).max(LEAST_BLOCK)
                }
                outcome => return outcome,
            }
        }
    }

    fn new(Planner { pca, input, .. }: &Planner<'_>, allowed: usize) -> Self {
        let (shape, size) = (input.shape, input.value_bytes);
        let (rows, cell_bytes) = match shape.listed {
            // More rows than pay for a sweep over the columns would only push their scores out of the cache.
            Some(listed) => {
                let useful =
                    (4.0 * shape.width as f64).max(CompactRows::ROWS as f64 * listed).max(LEAST_CELLS);
                ((useful.min((allowed / 96) as f64) / listed.max(16.0)) as usize, CompactRows::CELL_BYTES)
            }
            None => {
                (evened((allowed / (size * shape.width) / 8 * 8).clamp(8, Multiplier::ROWS), shape), size)
            }
        };
        let rows = pca
            .runtime
            .block_rows
            .unwrap_or(rows)
            .min(shape.rows.max(1) as usize * if shape.is_counted { 1 } else { 128 })
            .max(1);
        let cells =
            shape.listed.map_or(rows * shape.width, |listed| (rows as f64 * listed.max(16.0)) as usize);
        Self { rows, cells, bytes: ((cells + shape.width) * cell_bytes + 16 * rows) as u64 }
    }
}

/// The rows of a block, up to the `most`, that give four tasks equal shares of a matrix of only a few blocks.
fn evened(most: usize, shape: MatrixShape) -> usize {
    let count = shape.rows.div_ceil(most as u64);
    if count < 8 || !shape.is_counted {
        return most;
    }
    shape.rows.div_ceil(count.next_multiple_of(4)).next_multiple_of(8) as usize
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SpillPlan {
    pub size: BlockSize,
    pub layout: PassLayout,
}

impl SpillPlan {
    pub fn new(planner: &Planner<'_>, size: BlockSize) -> Result<Self> {
        let Planner { pca, recipe, input, .. } = *planner;
        let step_rows = size.rows.min(if input.shape.listed.is_some() { 64 } else { 16 });
        let sizes = tiny_sizes(&pca.runtime).unwrap_or(Sizes {
            step_rows,
            max_block_rows: size.rows.next_multiple_of(step_rows),
            partition_rows: size.rows as u64,
        });
        let kept_rows = if recipe.may_omit_rows() { size.bytes } else { 0 };
        let demand = MemoryDemand {
            worker: 3 * size.bytes / 2 + kept_rows + 8 * input.shape.width as u64,
            results_per_task: 3,
            ..MemoryDemand::new((planner.footprint)(sizes)?, size.bytes, pca.runtime.threads())
        };
        let (budget, width) = (planner.budget(), input.shape.width);
        let layout = PassLayout::new(Arithmetic::Double, sizes, &demand, &budget);
        budget.require(format!("this job, with its {width} features,"), layout.bytes)?;
        Ok(Self { size, layout })
    }
}
