//! The plan of copying the rows to a spill file.

use eigenstream_reader::Sizes;

use super::planner::Planner;
use crate::block_size::BlockSize;
use crate::budget::{MemoryDemand, PassLayout, tiny_sizes};
use crate::error::Result;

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
        let budget = planner.budget();
        let width = input.shape.width;
        let layout = PassLayout::new(sizes, &demand, &budget);
        budget.require(format!("this job, with its {width} features,"), layout.bytes)?;
        Ok(Self { size, layout })
    }
}
