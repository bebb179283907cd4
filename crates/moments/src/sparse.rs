//! Sparse rows about a shift. Most columns keep a shift of 0, and so their zeros; those that are
//! mostly non-zero, where centring afterwards would cancel, are centred cell by cell.

use std::ops::Range;

use eigenstream_block::{Block, Layout, Sparse, SparseRows, Values};

use crate::counts::Counts;
use crate::outer::OuterProducts;
use crate::pack::{ShiftAndScale, Tally};
use crate::state::Moments;

/// The products that the dense kernel makes in the time of one that is scattered over a triangle.
fn scattered_cost(width: usize) -> usize {
    if width > 2048 { 100 } else { 40 }
}

fn sparse_of<'a>(block: &Block<'a>) -> Sparse<'a> {
    let Layout::Sparse(sparse) = block.layout() else { unreachable!("the caller matched the layout") };
    sparse
}

impl ShiftAndScale {
    /// The columns whose zeros don't stay zero.
    pub fn shifted_columns(&self) -> Vec<u32> {
        (0..).zip(&self.shift).filter(|(_, shift)| **shift != 0.0).map(|(column, _)| column).collect()
    }

    /// Packs `rows` into `to`, with a cell for each of the `shifted` columns in every row.
    pub fn pack_sparse(&self, sparse: Sparse<'_>, rows: Range<usize>, shifted: &[u32], to: &mut SparseRows) {
        sparse.map_into(rows, shifted, to, |column, value| (value - self.shift[column]) * self.scale[column]);
    }
}

impl Tally {
    /// Takes in the extremes of `rows`, zeros included, and counts each column's listed cells.
    pub fn find_extremes(&mut self, sparse: Sparse<'_>, rows: Range<usize>, listed: &mut Vec<usize>) {
        listed.clear();
        listed.resize(self.minima.len(), 0);
        let cells = sparse.span(rows.clone());
        for (&column, &value) in sparse.indices[cells.clone()].iter().zip(&sparse.values[cells]) {
            let low = &mut self.minima[column as usize];
            let high = &mut self.maxima[column as usize];
            *low = if value < *low { value } else { *low };
            *high = if value > *high { value } else { *high };
            listed[column as usize] += 1;
        }
        self.include_zeros(listed, rows.len());
    }

    /// Takes 0 into the range of each column that is `listed` in fewer than all `rows`.
    pub fn include_zeros(&mut self, listed: &[usize], rows: usize) {
        for (column, _) in listed.iter().enumerate().filter(|(_, listed)| **listed < rows) {
            self.minima[column] = self.minima[column].min(0.0);
            self.maxima[column] = self.maxima[column].max(0.0);
        }
    }

    /// Adds the sums and squares of packed rows, leaving out NaN.
    pub fn add_sparse(&mut self, packed: &SparseRows, weight: impl Fn(usize) -> f64) {
        for (row, span) in packed.starts.windows(2).enumerate() {
            let weight = weight(row);
            let span = span[0]..span[1];
            for (&column, value) in packed.indices[span.clone()].iter().zip(&packed.values[span]) {
                let value = if value.is_nan() { 0.0 } else { *value };
                self.sums[column as usize] += weight * value;
                self.squares[column as usize] += weight * value * value;
            }
        }
    }
}

/// The buffers for adding sparse rows to a state.
#[derive(Debug, Default)]
pub(crate) struct SparseStep {
    tally: Tally,
    listed: Vec<usize>,
    packed: SparseRows,
    outer: OuterProducts,
}

impl SparseStep {
    /// Adds screened `rows`, unless they have gaps or are too full to gain by it.
    pub fn add(
        &mut self,
        moments: &mut Moments,
        block: &Block<'_>,
        rows: Range<usize>,
        keeps_factor: bool,
        shared: bool,
    ) -> bool {
        let sparse = sparse_of(block);
        let width = block.width();
        let shifted = moments.frame.shifted_columns().len();
        let pairs: usize = rows.clone().map(|row| (sparse.row(row).0.len() + shifted).pow(2)).sum();
        let has_gaps = sparse.values[sparse.span(rows.clone())].iter().any(|value| value.is_nan());
        if has_gaps || pairs.saturating_mul(scattered_cost(width)) > rows.len() * width * width {
            return false;
        }
        self.tally.reset(width);
        self.tally.find_extremes(sparse, rows.clone(), &mut self.listed);
        moments.extend_range(&self.tally.minima, &self.tally.maxima);
        for column in (0..width).filter(|&j| moments.observed[j] == 0.0 && self.listed[j] < rows.len()) {
            moments.frame.shift[column] = 0.0;
        }
        let counts = Counts::of(block, rows.clone());
        let weight = |row: usize| block.weights().map_or(1.0, |weights| weights.get(rows.start + row));
        let mut squares = vec![0.0; width];
        // This ends: each move takes three quarters off some column's sum of squares.
        loop {
            moments.frame.pack_sparse(
                sparse,
                rows.clone(),
                &moments.frame.shifted_columns(),
                &mut self.packed,
            );
            self.tally.reset(width);
            self.tally.add_sparse(&self.packed, weight);
            moments.products.copy_diagonal(&mut squares);
            moments.prepare_factor(keeps_factor, &squares, &self.tally.squares);
            let better = |(j, (&shift, scale)): (usize, (&f64, &f64))| {
                let sum = moments.sums[j] + self.tally.sums[j];
                let weight = moments.observed[j] + counts.weight;
                let mean = shift + sum / weight / scale;
                let square = squares[j] + self.tally.squares[j];
                let distance = (mean - shift) * scale;
                if square > 0.0 && distance * (2.0 * sum - weight * distance) > 0.75 * square {
                    mean
                } else {
                    shift
                }
            };
            let shift: Vec<f64> =
                moments.frame.shift.iter().zip(&moments.frame.scale).enumerate().map(better).collect();
            if shift == moments.frame.shift {
                break;
            }
            moments.move_shift(&shift);
        }
        let packed = sparse_of(&self.packed.block(width, sparse.number_type));
        moments.extend_factor(|factor| factor.push_sparse(packed, weight));
        self.outer.add(&mut moments.products, packed, width, weight, shared);
        moments.record(&self.tally, &squares, &vec![counts.weight; width], &counts);
        moments.shrink_factor();
        true
    }
}

/// Calls `visit` with `rows` of a sparse block written out, in a type that holds them.
pub(crate) fn with_dense<R>(block: &Block<'_>, rows: Range<usize>, visit: impl FnOnce(&Block<'_>) -> R) -> R {
    fn spread<T: Default + Clone>(block: &Block<'_>, rows: Range<usize>, convert: fn(f64) -> T) -> Vec<T> {
        let mut dense = vec![T::default(); rows.len() * block.width()];
        for (row, to) in rows.zip(dense.chunks_exact_mut(block.width())) {
            for (column, value) in sparse_of(block).cells(row) {
                to[column] = convert(value);
            }
        }
        dense
    }
    let weights = block.weights().map(|weights| weights.slice(rows.clone()));
    let visit = |values: Values<'_>| visit(&Block::from_rows(values, block.width()).with_weights(weights));
    if sparse_of(block).number_type.is_narrow_float() {
        visit(Values::of(&spread(block, rows, |value| value as f32)))
    } else {
        visit(Values::of(&spread(block, rows, |value| value)))
    }
}
