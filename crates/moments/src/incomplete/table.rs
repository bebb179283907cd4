//! A matrix with a row for each feature, and its products with just the rows at some gaps.

use serde::{Deserialize, Serialize};

use crate::aligned::{Aligned, LARGE_PANELS, resident};
use crate::kernel::{Strides, gather};
use crate::simd::InstructionSet;

/// Each row is padded with zeros to a multiple of this, which is whole vectors on any processor.
const PADDING: usize = 8;
/// The rows that are copied out together for a product, and then stay in the cache through it.
pub(super) const PIECE: usize = 128;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Table {
    cells: Aligned<f64>,
    /// The length of a padded row.
    pub depth: usize,
}

impl Table {
    pub fn new(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Self {
        let depth = padded(columns);
        let mut cells = Aligned::zeros(rows * depth, LARGE_PANELS);
        for (row, cells) in cells.chunks_exact_mut(depth).enumerate() {
            for (column, cell) in cells[..columns].iter_mut().enumerate() {
                *cell = entry(row, column);
            }
        }
        Self { cells, depth }
    }

    pub fn bytes_for(rows: usize, columns: usize) -> u64 {
        resident(8 * rows * padded(columns), LARGE_PANELS) as u64
    }

    #[inline(always)]
    pub fn row(&self, row: u32) -> &[f64] {
        &self.cells[row as usize * self.depth..][..self.depth]
    }

    /// Sets the first places of `to` to the product of each of some `rows` with a padded `vector`.
    pub fn times(&self, set: InstructionSet, rows: &[u32], vector: &[f64], to: &mut [f64]) {
        set.vectorised(
            #[inline(always)]
            || {
                for (to, &row) in to.iter_mut().zip(rows) {
                    *to = dot(self.row(row), vector);
                }
            },
        );
    }

    /// Copies the first `columns` of some `rows` to the start of each of the `places`, times a `factor` for each row.
    /// The columns are rounded up as the rows are padded.
    #[inline(always)]
    pub fn copy_rows<'a>(
        &self,
        (rows, columns): (&[u32], usize),
        factor: impl Fn(u32) -> f64,
        places: impl Iterator<Item = &'a mut [f64]>,
    ) {
        for (&row, to) in rows.iter().zip(places) {
            let factor = factor(row);
            let from = self.row(row)[..padded(columns)].as_chunks::<PADDING>().0;
            for (to, from) in to.as_chunks_mut::<PADDING>().0.iter_mut().zip(from) {
                *to = from.map(|entry| entry * factor);
            }
        }
    }

    /// Adds some `rows`, each times its factor, to padded `sums`.
    pub fn add_rows(&self, set: InstructionSet, rows: &[u32], factors: &[f64], sums: &mut [f64]) {
        gather(set, rows, factors, Strides::of_rows(set, &self.cells, self.depth), &mut sums[..self.depth]);
    }
}

/// The length of a row of so many `columns`.
#[inline(always)]
pub(super) fn padded(columns: usize) -> usize {
    columns.next_multiple_of(PADDING)
}

/// The product of two padded vectors, as far as the shorter one goes.
#[inline(always)]
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    let mut sums = [0.0; PADDING];
    for (a, b) in a.as_chunks::<PADDING>().0.iter().zip(b.as_chunks::<PADDING>().0) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    let halves: [f64; 4] = std::array::from_fn(|lane| sums[lane] + sums[lane + 4]);
    (halves[0] + halves[2]) + (halves[1] + halves[3])
}
