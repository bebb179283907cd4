//! The plan of a pass that scores rows without writing them, such as the one that calibrates the outlier limits.

use eigenstream_moments::Projection;
use eigenstream_reader::{Footprint, Sizes};
use eigenstream_solver::Keep;

use super::krylov::iterated_pairs;
use super::planner::Planner;
use crate::budget::{Budget, MemoryDemand, ThreadLayout, tiny_sizes};
use crate::error::Result;
use crate::options::Method;
use crate::runtime::Runtime;

const BLOCK_BYTES: usize = 2 << 20;
const PARTITION_CELLS: usize = 2 << 20;
/// A calibration samples enough for this many flagged rows, which fixes their share to about 3% of itself.
const FLAGGED_ROWS: f64 = 1000.0;
const FEWEST_SAMPLED: f64 = 1e5;
const MOST_SAMPLED: f64 = 2e6;
/// The bytes of a sampled row while it waits, and while it is ranked.
pub(crate) const SAMPLED_ROW_BYTES: u64 = 64;

/// How many of so many `rows` a calibration at this `confidence` samples.
pub(crate) fn calibration_rows(confidence: f64, rows: u64) -> u64 {
    ((FLAGGED_ROWS / (1.0 - confidence)).clamp(FEWEST_SAMPLED, MOST_SAMPLED) as u64).min(rows)
}

/// What a calibration of `count` components on a sample of `rows` takes, for [`ScoringPlanner::lay_out`].
pub(crate) fn calibration_bytes(width: usize, count: usize, rows: u64) -> [u64; 3] {
    let maps = Projection::bytes_for(width, count) + Projection::bytes_for(count, 2 * width);
    [maps + 2 * SAMPLED_ROW_BYTES * rows, 16 * (width + 2 * count) as u64 + 64, SAMPLED_ROW_BYTES * rows]
}

/// The budget beside the open files, which take `resident` bytes, and a model of `count` components.
pub(crate) fn scoring_budget(runtime: &Runtime, resident: u64, width: usize, count: usize) -> Budget {
    Budget::new(runtime, resident + (250 + 16 * count as u64) * width as u64)
}

pub(crate) struct ScoringPlanner<'a> {
    pub runtime: &'a Runtime,
    pub budget: Budget,
    pub width: usize,
    /// The mean number of cells that a row lists, if the rows are sparse.
    pub listed: Option<f64>,
    pub footprint: &'a dyn Fn(Sizes) -> Result<Footprint>,
}

impl ScoringPlanner<'_> {
    /// The bytes are those of the `job`, of a worker for each row of its block, and of a result.
    pub fn lay_out(
        &self,
        job: &str,
        [shared, worker_row, result]: [u64; 3],
    ) -> Result<(Sizes, ThreadLayout)> {
        let rows = (BLOCK_BYTES / (8 * self.width) / 8 * 8).clamp(8, 1024);
        let cells = self.listed.map_or(self.width, |listed| listed as usize + 1);
        let sizes = tiny_sizes(self.runtime).unwrap_or(Sizes {
            step_rows: 8,
            max_block_rows: rows,
            partition_rows: (PARTITION_CELLS / cells).max(rows) as u64,
        });
        let (reader, worker) =
            ((self.footprint)(sizes)?, worker_row * sizes.max_block_rows as u64 + (2 << 20));
        let demand =
            MemoryDemand { shared, worker, ..MemoryDemand::new(reader, result, self.runtime.threads()) };
        let layout = demand.best_layout(&self.budget);
        self.budget.require(job, demand.bytes(layout))?;
        Ok((sizes, layout))
    }
}

impl Planner<'_> {
    /// Fails now if the calibration would after a fit by `method`.
    pub(super) fn check_calibration(&self, method: Method) -> Result<()> {
        let (options, runtime, shape) = (&self.pca.options, &self.pca.runtime, self.input.shape);
        // An iteration that outgrows its first count takes more memory for that than the calibration does.
        let count = match (options.keep(), method) {
            (Some(Keep::Count(count)), _) => Some(count),
            (_, Method::Krylov) => iterated_pairs(options),
            _ => None,
        };
        let count = count.unwrap_or(usize::MAX).min(shape.width).min(shape.rows as usize);
        let budget = scoring_budget(runtime, self.input.resident_bytes, shape.width, count);
        let bytes = calibration_bytes(shape.width, count, calibration_rows(options.confidence(), shape.rows));
        ScoringPlanner {
            runtime,
            budget,
            width: shape.width,
            listed: shape.listed,
            footprint: self.footprint,
        }
        .lay_out("this job, with [[calibrate]],", bytes)
        .map(drop)
    }
}
