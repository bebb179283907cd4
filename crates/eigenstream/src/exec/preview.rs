//! Previewing the first rows, to tell what is coming before a plan is run.

use std::collections::HashSet;

use eigenstream_moments::Scaling;
use eigenstream_reader::Sizes;
use eigenstream_solver::SampledLevels;

use super::local::LocalExecutor;
use crate::error::Result;
use crate::pass::Fold;
use crate::pass::rows::{EmptyColumns, SumsFold, SumsRequest};

/// Scattered gaps hardly ever fill this many rows of one column.
const PEEKED_ROWS: u64 = 256;
/// This many rows show most of the groups that are mixed in a file.
const PEEKED_KEYS: usize = 4096;
const PEEKING: Sizes = Sizes { step_rows: 8, max_block_rows: 8, partition_rows: 1 << 16 };
/// The columns whose values are checked for repeats.
const PROBED_COLUMNS: usize = 16;

impl LocalExecutor<'_> {
    /// Whether some column has no value in the first rows, and so may have none at all.
    pub(super) fn starts_with_empty_column(&self) -> Result<bool> {
        let mut empty = EmptyColumns::default();
        self.rows.scan.peek(PEEKING, |block| {
            empty.add(block);
            Ok(!empty.are_none() && empty.rows < PEEKED_ROWS)
        })?;
        Ok(empty.rows > 0 && !empty.are_none())
    }

    /// Whether the first rows of a long input already need a triangular factor beside their sums.
    pub fn starts_ill_conditioned(&self) -> Result<bool> {
        let input = &self.rows.input;
        let wanted = PEEKED_ROWS.max(2 * input.width() as u64);
        if input.profile.shape.rows < 32 * wanted {
            return Ok(false);
        }
        let request = SumsRequest::default();
        let fold = SumsFold::new(&request, input);
        let step_rows = fold.cut().sizes.step_rows;
        let sizes = Sizes { step_rows, max_block_rows: step_rows, ..PEEKING };
        let mut sums = self.preview(&fold, sizes, |_, rows| rows >= wanted)?;
        Ok(!sums.moments.confirm_exact())
    }

    /// How many groups the first rows of the first file belong to, when they are read at these `sizes`.
    pub fn groups_at_start(&self, sizes: Sizes) -> Result<u64> {
        let mut keys = HashSet::<Vec<u8>>::new();
        let mut rows = 0;
        self.rows.scan.peek(sizes, |block| {
            let labels = block.side().groups.expect("the scan reads the keys");
            let is_first_file = rows == 0 || block.side().file_number == 0;
            for row in (0..block.rows().min(PEEKED_KEYS - rows)).filter(|_| is_first_file) {
                keys.insert(labels.get(row).into());
            }
            rows += block.rows();
            Ok(is_first_file && rows < PEEKED_KEYS)
        })?;
        Ok(keys.len() as u64)
    }

    /// Estimates from `rows` rows how small the variances are at and after the first `count`, and notes that in the profile.
    pub(super) fn preview_spectrum(&mut self, count: usize, rows: usize) -> Result<()> {
        let width = self.rows.input.width();
        let mut cells = Vec::new();
        self.rows.scan.peek(PEEKING, |block| {
            for row in 0..block.rows() {
                block.copy_row(row, &mut cells);
            }
            Ok(cells.len() < rows * width)
        })?;
        if cells.len() >= rows * width && !has_few_values(&cells, width) {
            // Whether a column without a weight is an error shows only at the solve.
            let Ok(scaling) = self.pca.options.scaling(&self.rows.view.recipe) else { return Ok(()) };
            centre_and_scale(&mut cells, width, &scaling);
            let levels = self.pool.install(|| SampledLevels::new(&cells, width, count));
            self.rows.input.profile.previewed_levels = Some(levels);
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
