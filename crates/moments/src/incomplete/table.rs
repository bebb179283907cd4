//! A matrix with a row for each feature, and its products with just the rows at some gaps.

use serde::{Deserialize, Serialize};

use crate::aligned::{Aligned, LARGE_PANELS};
use crate::kernel::{Strides, gather};
use crate::simd::{InstructionSet, Isa, VectorJob};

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
        let depth = columns.next_multiple_of(PADDING);
        let mut cells = Aligned::zeros(rows * depth, LARGE_PANELS);
        for (row, cells) in cells.chunks_exact_mut(depth).enumerate() {
            for (column, cell) in cells[..columns].iter_mut().enumerate() {
                *cell = entry(row, column);
            }
        }
        Self { cells, depth }
    }

    pub fn bytes_for(rows: usize, columns: usize) -> u64 {
        crate::aligned::resident(8 * rows * columns.next_multiple_of(PADDING), LARGE_PANELS) as u64
    }

    #[inline(always)]
    pub fn row(&self, row: u32) -> &[f64] {
        &self.cells[row as usize * self.depth..][..self.depth]
    }

    /// Sets `to` to the product of each of some `rows` with a padded `vector`.
    pub fn times(&self, set: InstructionSet, rows: &[u32], vector: &[f64], to: &mut Vec<f64>) {
        to.resize(rows.len(), 0.0);
        set.run(Dots { table: self, rows, vector: &vector[..self.depth], to });
    }

    /// Adds some `rows`, each times its factor, to padded `sums`.
    pub fn add_rows(&self, set: InstructionSet, rows: &[u32], factors: &[f64], sums: &mut [f64]) {
        gather(set, rows, factors, Strides::of_rows(set, &self.cells, self.depth), &mut sums[..self.depth]);
    }
}

struct Dots<'a> {
    table: &'a Table,
    rows: &'a [u32],
    vector: &'a [f64],
    to: &'a mut [f64],
}

impl VectorJob for Dots<'_> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        let vector = self.vector.as_chunks::<PADDING>().0;
        for (to, &row) in self.to.iter_mut().zip(self.rows) {
            let mut sums = [0.0; PADDING];
            for (entries, factors) in self.table.row(row).as_chunks::<PADDING>().0.iter().zip(vector) {
                sums = std::array::from_fn(|lane| sums[lane] + entries[lane] * factors[lane]);
            }
            let halves: [f64; 4] = std::array::from_fn(|lane| sums[lane] + sums[lane + 4]);
            *to = (halves[0] + halves[2]) + (halves[1] + halves[3]);
        }
    }
}
