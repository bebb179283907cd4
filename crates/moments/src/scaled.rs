//! Sums over the centred and scaled cells of a block, by row or by column. A gap adds nothing to them.

use eigenstream_block::{Block, Layout, NumberType, Sparse, Values};
use serde::{Deserialize, Serialize};

use crate::packed_sums::PackedSums;
use crate::simd::InstructionSet;
use crate::slices::add_to;

/// Sums run in this many lanes, so that no addition waits for the last.
const LANES: usize = 8;

/// What is taken off each column, and what it is then multiplied by.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScaledColumns {
    /// What is taken off.
    pub centre: Vec<f64>,
    /// What the rest is multiplied by.
    pub factors: Vec<f64>,
}

/// The sums of each scaled column of some rows. The default has no rows, and suits any width.
#[derive(Clone, Debug, Default)]
pub struct ScaledSums {
    /// The rows that were added.
    pub rows: u64,
    /// The sparse ones among them, whose unlisted zeros are added only at the end.
    sparse_rows: u64,
    sums: Vec<f64>,
    squares: Vec<f64>,
    gaps: Vec<f64>,
}

/// A row or a column of a block.
enum Line<'a> {
    Row(usize, &'a [f64]),
    Column(usize, &'a [f64]),
    Listed(usize, Sparse<'a>),
}

/// The `values` as float64, without a copy where they are that already.
#[inline(always)]
fn widened<'a>(values: Values<'a>, copy: &'a mut Vec<f64>) -> &'a [f64] {
    if let (NumberType::F64, Ok(cells)) = (values.number_type(), bytemuck::try_cast_slice(values.bytes())) {
        return cells;
    }
    copy.clear();
    values.widen_into(copy);
    copy
}

/// Hands each line of a `block` to `visit`, in the order in which they lie in memory.
/// Only a `visit` that is inlined gets the machine's widest vectors.
fn for_each_line(block: &Block<'_>, mut visit: impl FnMut(Line<'_>)) {
    let mut copy = Vec::new();
    let count = if let Layout::Columns(columns) = block.layout() { columns.len() } else { block.rows() };
    InstructionSet::best().vectorised(
        #[inline(always)]
        || {
            for index in 0..count {
                visit(match block.layout() {
                    Layout::Rows(values) => {
                        let start = index * block.stride();
                        Line::Row(index, widened(values.slice(start..start + block.width()), &mut copy))
                    }
                    Layout::Columns(columns) => Line::Column(index, widened(columns[index], &mut copy)),
                    Layout::Sparse(sparse) => Line::Listed(index, sparse),
                    Layout::Calls(_) => {
                        copy.clear();
                        block.copy_row(index, &mut copy);
                        Line::Row(index, &copy)
                    }
                });
            }
        },
    );
}

#[inline(always)]
fn scaled(value: f64, centre: f64, factor: f64) -> f64 {
    if value.is_nan() { 0.0 } else { (value - centre) * factor }
}

impl ScaledColumns {
    fn scaled(&self, column: usize, value: f64) -> f64 {
        scaled(value, self.centre[column], self.factors[column])
    }

    /// What the squared length of each row of a `block` starts from. A sparse row's is that of a row of zeros, of which
    /// its cells then cancel a part.
    pub fn cancelled_in_lengths(&self, block: &Block<'_>) -> f64 {
        match block.layout() {
            Layout::Sparse(_) => (0..block.width()).map(|column| self.scaled(column, 0.0).powi(2)).sum(),
            _ => 0.0,
        }
    }

    /// The squared length of each row of a `block`.
    pub fn squared_lengths(&self, block: &Block<'_>) -> Vec<f64> {
        let mut lengths = vec![self.cancelled_in_lengths(block); block.rows()];
        for_each_line(
            block,
            #[inline(always)]
            |line| self.add_to_lengths(line, &mut lengths),
        );
        lengths
    }

    #[inline(always)]
    fn add_to_lengths(&self, line: Line<'_>, lengths: &mut [f64]) {
        match line {
            Line::Row(row, cells) => {
                let (whole, rest) = cells.as_chunks::<LANES>();
                let columns =
                    self.centre.as_chunks::<LANES>().0.iter().zip(self.factors.as_chunks::<LANES>().0);
                let mut sums = [0.0; LANES];
                for (cells, (centre, factors)) in whole.iter().zip(columns) {
                    for lane in 0..LANES {
                        sums[lane] += scaled(cells[lane], centre[lane], factors[lane]).powi(2);
                    }
                }
                lengths[row] = if whole.is_empty() { 0.0 } else { sums.iter().sum() };
                for (column, &cell) in (whole.len() * LANES..).zip(rest) {
                    lengths[row] += self.scaled(column, cell).powi(2);
                }
            }
            Line::Column(column, cells) => {
                let (centre, factor) = (self.centre[column], self.factors[column]);
                for (length, &cell) in lengths.iter_mut().zip(cells) {
                    *length += scaled(cell, centre, factor).powi(2);
                }
            }
            Line::Listed(row, sparse) => {
                for (column, cell) in sparse.cells(row) {
                    lengths[row] += self.scaled(column, cell).powi(2) - self.scaled(column, 0.0).powi(2);
                }
            }
        }
    }

    /// Adds the rows of a `block` to some `sums`.
    pub fn add(&self, block: &Block<'_>, sums: &mut ScaledSums) {
        sums.widen(block.width());
        sums.rows += block.rows() as u64;
        for_each_line(
            block,
            #[inline(always)]
            |line| self.add_line(line, sums),
        );
    }

    #[inline(always)]
    fn add_line(&self, line: Line<'_>, ScaledSums { sparse_rows, sums, squares, gaps, .. }: &mut ScaledSums) {
        match line {
            Line::Row(_, cells) => {
                let columns = self.centre.iter().zip(&self.factors);
                let totals = sums.iter_mut().zip(squares.iter_mut()).zip(gaps.iter_mut());
                for ((&cell, (&centre, &factor)), ((sum, square), gaps)) in
                    cells.iter().zip(columns).zip(totals)
                {
                    let value = scaled(cell, centre, factor);
                    *sum += value;
                    *square += value * value;
                    *gaps += f64::from(cell.is_nan());
                }
            }
            Line::Column(column, cells) => {
                let (centre, factor) = (self.centre[column], self.factors[column]);
                let (whole, rest) = cells.as_chunks::<LANES>();
                let mut lanes = [[0.0; LANES]; 3];
                let mut add = |lane: usize, cell: f64| {
                    let value = scaled(cell, centre, factor);
                    lanes[0][lane] += value;
                    lanes[1][lane] += value * value;
                    lanes[2][lane] += f64::from(cell.is_nan());
                };
                for cells in whole {
                    (0..LANES).for_each(|lane| add(lane, cells[lane]));
                }
                rest.iter().for_each(|&cell| add(0, cell));
                for (totals, lanes) in [sums, squares, gaps].into_iter().zip(lanes) {
                    totals[column] += lanes.iter().sum::<f64>();
                }
            }
            Line::Listed(row, sparse) => {
                *sparse_rows += 1;
                for (column, cell) in sparse.cells(row) {
                    let (value, zero) = (self.scaled(column, cell), self.scaled(column, 0.0));
                    sums[column] += value - zero;
                    squares[column] += value * value - zero * zero;
                    gaps[column] += f64::from(cell.is_nan());
                }
            }
        }
    }

    /// The number of values that a `column` has among some `sums`, and their mean and deviation in its own units.
    pub fn statistics(&self, sums: &ScaledSums, column: usize) -> (u64, [f64; 2]) {
        let zero = self.scaled(column, 0.0);
        let count = sums.rows as f64 - sums.gaps[column];
        let mean = (sums.sums[column] + sums.sparse_rows as f64 * zero) / count;
        let of_zeros = sums.sparse_rows as f64 * zero * zero;
        let squares = sums.squares[column] + of_zeros;
        let scatter = squares - count * mean * mean;
        // Equal values leave the rounding of these sums.
        let is_constant = scatter <= 1e-11 * squares.max(of_zeros);
        let deviation = if is_constant { 0.0 } else { (scatter / (count - 1.0)).sqrt() };
        let factor = self.factors[column];
        (count as u64, [self.centre[column] + mean / factor, deviation / factor])
    }
}

impl ScaledSums {
    fn widen(&mut self, width: usize) {
        for totals in [&mut self.sums, &mut self.squares, &mut self.gaps] {
            totals.resize(width.max(totals.len()), 0.0);
        }
    }

    /// Adds the rows of a block that a projection has measured.
    pub fn add_packed(&mut self, block: &PackedSums) {
        self.widen(block.sums.len());
        self.rows += block.rows as u64;
        add_to(&mut self.sums, &block.sums);
        add_to(&mut self.squares, &block.squares);
    }

    /// Adds the rows of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.widen(other.sums.len());
        self.rows += other.rows;
        self.sparse_rows += other.sparse_rows;
        add_to(&mut self.sums, &other.sums);
        add_to(&mut self.squares, &other.squares);
        add_to(&mut self.gaps, &other.gaps);
    }
}

#[cfg(test)]
mod tests {
    use eigenstream_block::SparseRows;

    use super::*;
    use crate::projection::{Projection, Projector};

    #[test]
    fn a_projection_measures_what_a_sweep_does() {
        // The rows are packed in several strips and steps, and column 5 is stuck away from its centre.
        let (rows, width) = (301, 2100);
        let mut random = fastrand::Rng::with_seed(0);
        let cells = Vec::from_iter(
            (0..rows * width).map(|place| if place % width == 5 { 7.3 } else { 100.0 + random.f32() }),
        );
        let block = Block::from_rows(Values::of(&cells), width);
        let scaling = ScaledColumns {
            centre: vec![100.1; width],
            factors: (0..width).map(|j| 1.0 + j as f64).collect(),
        };
        let mut swept = ScaledSums::default();
        scaling.add(&block, &mut swept);
        let new = || Projection::new(InstructionSet::best(), &scaling.centre, &[0.0], |_, _| 1.0);
        for (projection, tolerance) in [(new(), 1e-12), (new().with_single_precision(), 1e-5)] {
            let mut projector = Projector::default();
            let projection = projection.measuring(&scaling, true);
            let measured = projector.project(&projection, &block).unwrap().measured.unwrap();
            let are_close = |a: f64, b: f64| (a - b).abs() <= tolerance * b.abs();
            assert!(
                measured.lengths.iter().zip(scaling.squared_lengths(&block)).all(|(&a, b)| are_close(a, b))
            );
            let mut packed = ScaledSums::default();
            packed.add_packed(measured);
            for column in 0..width {
                let (count, [mean, deviation]) = scaling.statistics(&packed, column);
                let (_, expected) = scaling.statistics(&swept, column);
                assert!(count == 301 && are_close(mean, expected[0]) && are_close(deviation, expected[1]));
            }
        }
    }

    #[test]
    fn float32_sums_that_would_cancel_are_not_used() {
        let cells = Vec::from_iter((0..40).map(|place| 1e4 + place as f32));
        let scaling = ScaledColumns { centre: vec![0.0; 2], factors: vec![1.0; 2] };
        let projection = Projection::new(InstructionSet::best(), &scaling.centre, &[0.0], |_, _| 1.0);
        let projection = projection.with_single_precision().measuring(&scaling, false);
        let block = Block::from_rows(Values::of(&cells), 2);
        assert!(Projector::default().project(&projection, &block).unwrap().measured.is_none());
    }

    #[test]
    fn every_layout_gives_the_same_sums() {
        let (rows, width) = (11, 10);
        let cell = |row: usize, j: usize| if (row, j) == (9, 2) { f64::NAN } else { ((row * j) % 4) as f64 };
        let by_rows = Vec::from_iter((0..rows * width).map(|place| cell(place / width, place % width)));
        let by_columns =
            Vec::from_iter((0..rows * width).map(|place| cell(place % rows, place / rows) as f32));
        let columns = Vec::from_iter(by_columns.chunks(rows).map(Values::of));
        let dense = Block::from_rows(Values::of(&by_rows), width);
        let mut sparse = SparseRows::default();
        (0..rows).for_each(|row| sparse.push_row_of(&dense, row));
        let scaling = ScaledColumns { centre: vec![1.0; width], factors: vec![0.5; width] };
        let length = |row| (0..width).map(|j| (cell(row, j) - 1.0).powi(2).max(0.0) / 4.0).sum::<f64>();
        for block in [dense, Block::from_columns(&columns), sparse.block(width, NumberType::F64)] {
            assert_eq!(scaling.squared_lengths(&block), Vec::from_iter((0..rows).map(length)));
            let mut sums = ScaledSums::default();
            scaling.add(&block, &mut sums);
            assert_eq!(scaling.statistics(&sums, 4), (11, [0.0, 0.0]));
            let (count, [mean, deviation]) = scaling.statistics(&sums, 2);
            assert!(
                count == 10 && (mean - 0.8).abs() < 1e-14 && (deviation.powi(2) - 9.6 / 9.0).abs() < 1e-14
            );
        }
    }
}
