//! Looking at the first rows, to tell what is coming before a plan is run.

use eigenstream_block::Block;
use eigenstream_moments::Scaling;
use eigenstream_reader::{Batch, Sizes};
use eigenstream_solver::level_beyond;

use super::empty_columns::keep_empty;
use super::local::LocalExecutor;
use crate::error::{Error, Result};
use crate::preprocess::ScanBuffers;

/// Scattered gaps hardly ever fill this many rows of one column.
const PEEKED_ROWS: usize = 256;
const PEEKING: Sizes = Sizes { step_rows: 8, max_block_rows: 8, partition_rows: 1 << 16 };
/// The columns whose values are checked for repeats.
const PROBED_COLUMNS: usize = 16;

impl LocalExecutor<'_> {
    /// Hands the first blocks to `visit` on this thread, for as long as it returns true.
    pub(super) fn peek(&self, sizes: Sizes, mut visit: impl FnMut(&Block<'_>) -> bool) -> Result<()> {
        for partition in self.scan.partitions(sizes) {
            let stop_when_asked =
                |batch: Batch<'_>| if visit(&batch.block) { Ok(()) } else { Err(Error::Cancelled) };
            match self.scan.read(partition?, &mut ScanBuffers::new(0), stop_when_asked) {
                Err(Error::Cancelled) => break,
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Whether some column has no value in the first rows, and so may have none at all.
    pub fn starts_with_empty_column(&self) -> Result<bool> {
        let (mut empty, mut rows) = (None::<Vec<usize>>, 0);
        self.peek(PEEKING, |block| {
            keep_empty(block, &mut empty);
            rows += block.rows();
            empty.as_ref().is_none_or(|empty| !empty.is_empty()) && rows < PEEKED_ROWS
        })?;
        Ok(empty.is_some_and(|empty| !empty.is_empty()))
    }

    /// Estimates from `rows` rows how small the last of `count` kept variances is, and notes that in the profile.
    pub fn look_at_spectrum(&mut self, count: usize, rows: usize) -> Result<()> {
        let (width, mut cells) = (self.profile.shape.width, Vec::new());
        self.peek(PEEKING, |block| {
            for row in 0..block.rows() {
                block.copy_row(row, &mut cells);
            }
            cells.len() < rows * width
        })?;
        if cells.len() >= rows * width && !has_few_values(&cells, width) {
            // Whether a column without a weight is an error shows only at the solve.
            let Ok(scaling) = self.pca.options.scaling(&self.inputs.recipe) else { return Ok(()) };
            centre_and_scale(&mut cells, width, &scaling);
            self.profile.least_kept_level = Some(self.pool.install(|| level_beyond(&cells, width, count)));
        }
        Ok(())
    }
}

/// Whether most columns repeat a few values, which all round alike.
fn has_few_values(cells: &[f64], width: usize) -> bool {
    let repeats = |column: &usize| {
        let mut values: Vec<u64> =
            cells[*column..].iter().step_by(width).map(|value| value.to_bits()).collect();
        values.sort_unstable();
        values.dedup();
        4 * values.len() < cells.len() / width
    };
    2 * (0..width).step_by(width.div_ceil(PROBED_COLUMNS)).filter(repeats).count() > PROBED_COLUMNS.min(width)
}

/// Gaps become 0. The means are always taken off, since they add nothing to the rounding.
fn centre_and_scale(cells: &mut [f64], width: usize, scaling: &Scaling) {
    let means_of = |term: &dyn Fn(usize, f64) -> f64| {
        let mut sums = vec![(0.0, 0.0); width];
        for row in cells.chunks_exact(width) {
            for (column, &value) in row.iter().enumerate().filter(|(_, value)| value.is_finite()) {
                sums[column] = (sums[column].0 + term(column, value), sums[column].1 + 1.0);
            }
        }
        Vec::from_iter(sums.into_iter().map(|(sum, count)| sum / count))
    };
    let means = means_of(&|_, value| value);
    let variances = means_of(&|column, value| (value - means[column]).powi(2));
    let divisors = Vec::from_iter((0..width).map(|j| scaling.divisor(j, means[j], variances[j].sqrt())));
    for row in cells.chunks_exact_mut(width) {
        for (cell, (mean, divisor)) in row.iter_mut().zip(means.iter().zip(&divisors)) {
            *cell = if cell.is_finite() { (*cell - mean) / divisor } else { 0.0 };
        }
    }
}
