//! The mean and the deviation of each column, from one pass that needs no centre beforehand.
//!
//! Some steps can't run without them: the choice of the most variable features, and clipping.

use eigenstream_block::{Block, Layout};
use serde::{Deserialize, Serialize};

use crate::counts::{Counts, WeightKind};
use crate::stats::ColumnStats;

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
        let (weight, ours) = (self.weight + other.weight, self.sum / self.weight);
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
    /// Of sparse rows, they hold just the listed cells.
    columns: Vec<Column>,
    /// The weight and the number of each column's gaps.
    gaps: Vec<(f64, u64)>,
}

impl ColumnMeasures {
    /// The sums of no rows.
    pub fn new(width: usize) -> Self {
        Self { counts: Counts::default(), columns: vec![Column::EMPTY; width], gaps: vec![(0.0, 0); width] }
    }

    /// The bytes that they take.
    pub fn bytes_for(width: usize) -> u64 {
        (width * (size_of::<Column>() + size_of::<(f64, u64)>())) as u64
    }

    /// Adds the rows of a screened block.
    pub fn push(&mut self, block: &Block<'_>) {
        let mut cells = Vec::new();
        for row in 0..block.rows() {
            let weight = block.weights().map_or(1.0, |weights| weights.get(row));
            if let Layout::Sparse(sparse) = block.layout() {
                self.add_cells(sparse.cells(row), weight);
            } else {
                cells.clear();
                block.copy_row(row, &mut cells);
                self.add_cells(cells.iter().copied().enumerate(), weight);
            }
        }
        self.counts.add(&Counts::of(block, 0..block.rows()));
    }

    fn add_cells(&mut self, cells: impl Iterator<Item = (usize, f64)>, weight: f64) {
        for (column, value) in cells {
            if value.is_nan() {
                self.gaps[column] = (self.gaps[column].0 + weight, self.gaps[column].1 + 1);
            } else {
                self.columns[column].add(value, weight);
            }
        }
    }

    /// Adds the rows of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.counts.add(&other.counts);
        for (ours, theirs) in self.columns.iter_mut().zip(&other.columns) {
            ours.merge(theirs);
        }
        for (ours, theirs) in self.gaps.iter_mut().zip(&other.gaps) {
            *ours = (ours.0 + theirs.0, ours.1 + theirs.1);
        }
    }

    /// The share of the rows that list a `column`.
    pub fn listed_share(&self, column: usize) -> f64 {
        (self.columns[column].weight + self.gaps[column].0) / self.counts.weight
    }

    /// The statistics, with each gap taken for its column's mean. `epsilons` are those of the columns' types.
    pub fn stats(&self, weights: WeightKind, epsilons: &[f64]) -> ColumnStats {
        let mut stats = ColumnStats::counted(&self.counts, weights);
        for (j, mut column) in self.columns.iter().copied().enumerate() {
            // Sums of weights in two orders differ by their rounding.
            let unlisted = Some(self.counts.weight - column.weight - self.gaps[j].0);
            if let Some(weight) = unlisted.filter(|&weight| weight > 1e-12 * self.counts.weight) {
                column.merge(&Column { weight, low: 0.0, high: 0.0, ..Column::EMPTY });
            }
            let mean = column.shift + column.sum / column.weight;
            let deviation =
                if column.low < column.high { (column.scatter() / stats.divisor).sqrt() } else { 0.0 };
            stats.push(mean, deviation, (column.low, column.high), epsilons[j], self.gaps[j].1);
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
                let mut own = ColumnMeasures::new(1);
                own.push(&Block::from_rows(Values::of(&Vec::from_iter(part.iter().map(|x| x + offset))), 1));
                all.merge(&own);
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
        let mut measures = ColumnMeasures::new(3);
        measures.push(&rows.block(3, NumberType::F64));
        let stats = measures.stats(WeightKind::Counts, &[0.0; 3]);
        assert_eq!((stats.mean, stats.deviations), (vec![1.0, 5.0, 0.0], vec![3_f64.sqrt(), 0.0, 0.0]));
    }
}
