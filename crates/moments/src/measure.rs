//! The mean and the deviation of each column, from one pass that needs no centre beforehand.
//!
//! Some steps can't run without them: the choice of the most variable features, and clipping.

use eigenstream_block::{Block, Layout, Sparse};
use serde::{Deserialize, Serialize};

use crate::counts::{Counts, RowGaps, WeightKind};
use crate::screen::Missing;
use crate::stats::ColumnStats;

/// The listed cells only guide a plan, so they are counted in one of so many rows.
const COUNTED_ROWS: u64 = 64;
/// Sparse rows are summed a tile of columns at a time, whose sums stay in the first-level cache.
const TILE: usize = 1400;
/// A row must have about this many cells in a tile to pay for being visited.
const LEAST_RUN: usize = 32;

/// The sums of one column about its first value. Over a few thousand rows that cancels few digits, however far
/// that value lies from the rest.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Column {
    shift: f64,
    weight: f64,
    sum: f64,
    squares: f64,
    low: f64,
    high: f64,
}

impl Column {
    const EMPTY: Self =
        Self { shift: 0.0, weight: 0.0, sum: 0.0, squares: 0.0, low: f64::INFINITY, high: f64::NEG_INFINITY };

    #[inline(always)]
    fn add(&mut self, value: f64, weight: f64) {
        self.shift = if self.weight == 0.0 { value } else { self.shift };
        let distance = value - self.shift;
        self.weight += weight;
        self.sum += weight * distance;
        self.squares += weight * distance * distance;
        self.low = if value < self.low { value } else { self.low };
        self.high = if value > self.high { value } else { self.high };
    }

    /// The sum of the squares about the mean.
    fn scatter(&self) -> f64 {
        (self.squares - self.sum / self.weight * self.sum).max(0.0)
    }

    /// Joins the sums about their common mean, as Chan, Golub and LeVeque do.
    fn merge(&mut self, other: &Self) {
        if self.weight == 0.0 || other.weight == 0.0 {
            *self = if self.weight == 0.0 { *other } else { *self };
            return;
        }
        let weight = self.weight + other.weight;
        let ours = self.sum / self.weight;
        let distance = other.shift - self.shift + (other.sum / other.weight - ours);
        let mean = ours + distance * (other.weight / weight);
        let scatter =
            self.scatter() + other.scatter() + distance * (self.weight / weight * other.weight) * distance;
        // What the new shift can't hold of the mean stays in the sum.
        let shift = self.shift + mean;
        let rest = mean - (shift - self.shift);
        let (low, high) = (self.low.min(other.low), self.high.max(other.high));
        *self =
            Self { shift, weight, sum: rest * weight, squares: scatter + rest * weight * rest, low, high };
    }
}

/// The sums of each column alone, for some rows. They merge.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnMeasures {
    counts: Counts,
    columns: Vec<Column>,
    /// The number of each column's gaps.
    missing: Vec<u64>,
    /// About how many rows list each column.
    listed: Vec<u64>,
}

/// Takes a few thousand rows, and makes their [`ColumnMeasures`].
#[derive(Debug)]
pub struct Measurer {
    /// Screening has left no gaps, unless they are to be filled.
    may_have_gaps: bool,
    /// They lack the sparse rows until the end.
    measures: ColumnMeasures,
    sparse_rows: Counts,
    /// The sums and the squares of those about 0, which take far less time and cache. With one zero in a column, they
    /// cancel no more than the sums about a first value do.
    about_zero: Vec<[f64; 2]>,
    /// The weight of each column's gaps among them.
    absent: Vec<f64>,
    /// The rising columns that each of them has listed so far, with their sums about a first value.
    full: Vec<(u32, Column)>,
}

impl Measurer {
    /// For rows of this `width`, which were screened by the policy `missing`.
    pub fn new(width: usize, missing: Missing) -> Self {
        let measures = ColumnMeasures::new(width);
        let about_zero = vec![[0.0; 2]; width];
        let absent = vec![0.0; width];
        Self {
            may_have_gaps: missing.keeps_gaps(),
            measures,
            sparse_rows: Counts::default(),
            about_zero,
            absent,
            full: Vec::new(),
        }
    }

    /// The most bytes that it takes.
    pub fn bytes_for(width: usize) -> u64 {
        ColumnMeasures::bytes_for(width) + (width * (32 + size_of::<(u32, Column)>())) as u64
    }

    /// Adds the rows of a screened block.
    pub fn push(&mut self, block: &Block<'_>) {
        let counts = Counts::of(block, 0..block.rows());
        let weight = |row| block.weights().map_or(1.0, |weights| weights.get(row));
        self.measures.counts.add(&counts);
        if self.may_have_gaps {
            self.measures.counts.row_gaps.add(RowGaps::of_block(block));
        }
        if let Layout::Sparse(sparse) = block.layout() {
            // A weight that is known to be 1 spares each cell a multiplication.
            match block.weights() {
                None => self.add_sparse(sparse, |_| 1.0),
                Some(weights) => self.add_sparse(sparse, |row| weights.get(row)),
            }
            return self.sparse_rows.add(&counts);
        }
        let ColumnMeasures { columns, missing, listed, .. } = &mut self.measures;
        let mut cells = Vec::new();
        for row in 0..block.rows() {
            cells.clear();
            block.copy_row(row, &mut cells);
            for ((column, missing), &value) in columns.iter_mut().zip(&mut *missing).zip(&cells) {
                if value.is_nan() { *missing += 1 } else { column.add(value, weight(row)) }
            }
        }
        for listed in listed {
            *listed += counts.rows;
        }
    }

    #[inline(always)]
    fn add_sparse(&mut self, sparse: Sparse<'_>, weight: impl Fn(usize) -> f64) {
        let rows = sparse.starts.len() - 1;
        // Where the cells of each row start that are still to be summed.
        let mut next = sparse.starts[..rows].to_vec();
        for (row, next) in next.iter_mut().enumerate() {
            self.note_columns(sparse, row, weight(row));
            if self.may_have_gaps && sparse.row(row).1.iter().fold(false, |any, value| any | value.is_nan()) {
                self.add_with_gaps(sparse, row, weight(row));
                *next = sparse.starts[row + 1];
            }
        }
        let width = self.about_zero.len();
        let tiles = width.div_ceil(TILE).min(sparse.span(0..rows).len() / rows.max(1) / LEAST_RUN).max(1);
        for tile in 1..=tiles {
            for (row, next) in next.iter_mut().enumerate() {
                let rest = *next..sparse.starts[row + 1];
                let cells = (&sparse.indices[rest.clone()], &sparse.values[rest]);
                *next += add_cells_before(width * tile / tiles, cells, weight(row), &mut self.about_zero);
            }
        }
    }

    /// Keeps track of the columns that all rows list, and of how often each is listed.
    #[inline(always)]
    fn note_columns(&mut self, sparse: Sparse<'_>, row: usize, weight: f64) {
        let (indices, values) = sparse.row(row);
        let number = self.sparse_rows.rows + row as u64;
        if number == 0 {
            self.full.extend(indices.iter().map(|&column| (column, Column::EMPTY)));
        }
        self.full.retain_mut(|(column, sums)| {
            let listed = indices.binary_search(column).map(|place| values[place]);
            if let Some(value) = listed.ok().filter(|value| !value.is_nan()) {
                sums.add(value, weight);
            }
            listed.is_ok()
        });
        if number.is_multiple_of(COUNTED_ROWS) {
            for &column in indices {
                self.measures.listed[column as usize] += COUNTED_ROWS;
            }
        }
    }

    fn add_with_gaps(&mut self, sparse: Sparse<'_>, row: usize, weight: f64) {
        for (column, value) in sparse.cells(row) {
            if value.is_nan() {
                self.absent[column] += weight;
                self.measures.missing[column] += 1;
            } else {
                self.about_zero[column] = with_value(self.about_zero[column], value, weight);
            }
        }
    }

    /// The measures of all its rows.
    pub fn finish(mut self) -> ColumnMeasures {
        let mut full = self.full.iter().peekable();
        for (place, &[sum, squares]) in
            self.about_zero.iter().enumerate().filter(|_| self.sparse_rows.rows > 0)
        {
            let weight = self.sparse_rows.weight - self.absent[place];
            // Of the range it only matters whether there is any besides the zero, and about how large.
            let of_zeros =
                Column { weight, sum, squares, low: 0.0, high: (squares / weight).sqrt(), shift: 0.0 };
            let sums =
                full.next_if(|(column, _)| *column as usize == place).map_or(of_zeros, |(_, sums)| *sums);
            self.measures.columns[place].merge(&sums);
        }
        self.measures
    }
}

#[inline(always)]
fn with_value([sum, squares]: [f64; 2], value: f64, weight: f64) -> [f64; 2] {
    [sum + weight * value, squares + weight * value * value]
}

/// Adds the first cells of a row to their `sums`, and returns how many. Those are all if none reaches the column `end`,
/// and otherwise nearly all before it.
#[inline(always)]
fn add_cells_before(
    end: usize,
    (indices, values): (&[u32], &[f64]),
    weight: f64,
    sums: &mut [[f64; 2]],
) -> usize {
    let (groups, rest) = indices.as_chunks::<4>();
    for (group, (columns, values)) in groups.iter().zip(values.as_chunks::<4>().0).enumerate() {
        if columns[0] as usize >= end {
            return 4 * group;
        }
        // All four are read before any is written, so that no read waits to learn where a write goes.
        let added: [_; 4] =
            std::array::from_fn(|lane| with_value(sums[columns[lane] as usize], values[lane], weight));
        for (&column, added) in columns.iter().zip(added) {
            sums[column as usize] = added;
        }
    }
    for (&column, &value) in rest.iter().zip(&values[4 * groups.len()..]) {
        sums[column as usize] = with_value(sums[column as usize], value, weight);
    }
    indices.len()
}

impl ColumnMeasures {
    /// The sums of no rows.
    pub fn new(width: usize) -> Self {
        Self {
            counts: Counts::default(),
            columns: vec![Column::EMPTY; width],
            missing: vec![0; width],
            listed: vec![0; width],
        }
    }

    /// The bytes that they take.
    pub fn bytes_for(width: usize) -> u64 {
        (width * (size_of::<Column>() + 16)) as u64
    }

    /// Adds the rows of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.counts.add(&other.counts);
        for (place, column) in self.columns.iter_mut().enumerate() {
            column.merge(&other.columns[place]);
            self.missing[place] += other.missing[place];
            self.listed[place] += other.listed[place];
        }
    }

    /// About the share of the rows that list a `column`.
    pub fn listed_share(&self, column: usize) -> f64 {
        (self.listed[column] as f64 / self.counts.rows as f64).min(1.0)
    }

    /// The statistics, with each gap taken for its column's mean. `epsilons` are those of the columns' types.
    pub fn stats(&self, weights: WeightKind, epsilons: &[f64]) -> ColumnStats {
        let mut stats = ColumnStats::counted(&self.counts, weights);
        for (j, column) in self.columns.iter().enumerate() {
            let mean = column.shift + column.sum / column.weight;
            let deviation =
                if column.low < column.high { (column.scatter() / stats.divisor).sqrt() } else { 0.0 };
            stats.push(mean, deviation, (column.low, column.high), epsilons[j], self.missing[j]);
        }
        stats
    }
}

#[cfg(test)]
mod tests {
    use eigenstream_block::{NumberType, SparseRows, Values};

    use super::*;

    #[test]
    fn parts_merge_to_the_exact_mean_and_deviation_at_any_offset() {
        for offset in [0.0, 3e14] {
            let mut all = ColumnMeasures::new(1);
            for part in [&[1.0, 2.0, f64::NAN][..], &[], &[9.0], &[4.0, 4.0]] {
                let mut own = Measurer::new(1, Missing::Mean);
                own.push(&Block::from_rows(Values::of(&Vec::from_iter(part.iter().map(|x| x + offset))), 1));
                all.merge(&own.finish());
            }
            let stats = all.stats(WeightKind::Counts, &[f64::EPSILON]);
            assert_eq!((stats.mean[0] - offset, stats.missing[0]), (4.0, 1));
            assert!((stats.deviations[0].powi(2) - 38.0 / 5.0).abs() < 1e-13);
        }
    }

    #[test]
    fn unlisted_cells_count_as_zeros() {
        let rows = SparseRows {
            starts: vec![0, 2, 3, 4],
            indices: vec![0, 1, 1, 1],
            values: vec![3.0, 5.0, 5.0, 5.0],
        };
        let mut measures = Measurer::new(3, Missing::Error);
        measures.push(&rows.block(3, NumberType::F64));
        let stats = measures.finish().stats(WeightKind::Counts, &[0.0; 3]);
        assert_eq!((stats.mean, stats.deviations), (vec![1.0, 5.0, 0.0], vec![3_f64.sqrt(), 0.0, 0.0]));
    }
}
