//! Drawing a sample from files that can't skip rows, which takes a pass of its own.

use eigenstream_reader::{Batch, Partition, Sample, Sizes, priority};

use super::local::LocalExecutor;
use crate::budget::MemoryDemand;
use crate::driver::TaskContext;
use crate::error::Result;
use crate::lowest::LowestKeys;
use crate::profile::MatrixShape;
use crate::runtime::Stage;

impl LocalExecutor<'_> {
    /// Finds the rows of the sample that the options ask for, unless the files can skip to them.
    pub fn draw_sample(&mut self) -> Result<()> {
        let Some(count) = self.pca.options.sample.filter(|_| self.sample.is_none()) else { return Ok(()) };
        let (sizes, seed) =
            (Sizes { step_rows: 8, max_block_rows: 4096, partition_rows: 1 << 16 }, self.pca.options.seed);
        let threads = self.planned(|planner| {
            let shared = 32 * self.profile.shape.rows.saturating_mul(2).min(count);
            let demand = MemoryDemand {
                shared,
                ..MemoryDemand::new((planner.footprint)(sizes)?, 2 << 20, self.pca.runtime.threads())
            };
            let threads = demand.best_layout(&planner.budget());
            planner.budget().require("drawing the sample", demand.bytes(threads)).map(|()| threads)
        })?;
        let (count, mut all) = (count as usize, LowestKeys::default());
        let work = |_: &mut (), partition: Partition<'_>, context: &mut TaskContext<'_, _>| {
            let (file, mut lowest) = (partition.file(), LowestKeys::default());
            context.read(partition, |Batch { block, .. }, _| {
                for row in 0..block.rows() {
                    lowest.offer(count, priority(seed, file, block.origin().place(row)), || ());
                }
                Ok(())
            })?;
            context.send(lowest)
        };
        self.pass(threads, Stage::Sample).run(
            self.scan.partitions(sizes),
            || (),
            work,
            |lowest| {
                all.merge(count, lowest);
                Ok(())
            },
        )?;
        let drawn = all.into_sorted(count);
        self.sample = drawn.last().map(|&(priority, ())| Sample::UpTo { seed, priority });
        self.profile.shape = MatrixShape { rows: drawn.len() as u64, is_counted: true, ..self.profile.shape };
        self.bind_again()
    }
}
