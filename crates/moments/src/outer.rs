//! The products of sparse rows with themselves, added to a triangle one column after another.
//!
//! Row by row, nearly every product would miss the cache. By columns, the products of one column gather in a short
//! vector, and the triangle is swept once for thousands of rows.

use eigenstream_block::{Sparse, prefetch_run};

use rayon::prelude::*;

use crate::triangle::{SIDE, Triangle, TriangleBand};

/// The rows of a column lie far apart, so each is fetched this many before its turn.
const AHEAD: usize = 3;
/// The processor's own prefetcher takes over after so many of its cells.
const FETCHED_CELLS: usize = 32;
/// The columns that one task owns when threads share a triangle.
const BAND: usize = 64;

/// The buffers for that.
#[derive(Debug, Default)]
pub(crate) struct OuterProducts {
    /// Where each column's cells end among the `cells`.
    ends: Vec<usize>,
    /// The row of each cell, and its place among the cells of all rows.
    cells: Vec<(u32, u32)>,
}

impl OuterProducts {
    /// Adds each of the `rows` of this `width` times itself and its `weight`. They have fewer than 2^32 cells. With
    /// `shared`, idle threads of the current pool take bands; the bits stay the same.
    pub fn add(
        &mut self,
        triangle: &mut Triangle,
        rows: Sparse<'_>,
        width: usize,
        weight: impl Fn(usize) -> f64 + Sync,
        shared: bool,
    ) {
        self.sort_by_columns(rows, width);
        let add_band = |band| self.add_band(band, rows, width, &weight);
        if shared {
            triangle.bands_mut(width, BAND).into_iter().par_bridge().for_each(add_band);
        } else {
            triangle.bands_mut(width, width.next_multiple_of(SIDE)).into_iter().for_each(add_band);
        }
    }

    fn add_band(
        &self,
        mut band: TriangleBand<'_>,
        rows: Sparse<'_>,
        width: usize,
        weight: impl Fn(usize) -> f64,
    ) {
        // One column of the triangle, which is all zeros between two uses.
        let mut sums = vec![0.0; width.next_multiple_of(SIDE)];
        for column in band.columns.clone() {
            let start = column.checked_sub(1).map_or(0, |before| self.ends[before]);
            let cells = &self.cells[start..self.ends[column]];
            // A column with few products is not worth a sweep.
            let is_direct = cells.len() * rows.indices.len() / (rows.starts.len() - 1) < width / 4;
            for (rank, &(row, place)) in cells.iter().enumerate() {
                if let Some(&(_, ahead)) = cells.get(rank + AHEAD) {
                    prefetch_run(rows.indices[ahead as usize..].as_ptr(), FETCHED_CELLS);
                    prefetch_run(rows.values[ahead as usize..].as_ptr(), FETCHED_CELLS);
                }
                let tail = place as usize..rows.starts[row as usize + 1];
                let indices = &rows.indices[tail.clone()];
                let values = &rows.values[tail];
                match values[0] * weight(row as usize) {
                    factor if is_direct => band.add_cells(column, indices, values, factor),
                    factor => scatter(&mut sums, indices, values, factor),
                }
            }
            if !is_direct {
                band.drain_column(column, &mut sums);
            }
        }
    }

    fn sort_by_columns(&mut self, rows: Sparse<'_>, width: usize) {
        self.ends.clear();
        self.ends.resize(width, 0);
        for &column in rows.indices {
            self.ends[column as usize] += 1;
        }
        let mut before = 0;
        for next in &mut self.ends {
            before += std::mem::replace(next, before);
        }
        self.cells.resize(before, (0, 0));
        for row in 0..rows.starts.len() - 1 {
            for (&column, place) in rows.row(row).0.iter().zip(rows.starts[row] as u32..) {
                self.cells[self.ends[column as usize]] = (row as u32, place);
                self.ends[column as usize] += 1;
            }
        }
    }
}

/// Adds `factor` times some `values` to the `sums` at their `indices`, which all differ.
#[inline(always)]
fn scatter(sums: &mut [f64], indices: &[u32], values: &[f64], factor: f64) {
    let (index_groups, last_indices) = indices.as_chunks::<4>();
    let (value_groups, last_values) = values.as_chunks::<4>();
    for (&indices, values) in index_groups.iter().zip(value_groups) {
        // All four are read before any is written, so that no read waits to learn where a write goes.
        let added: [f64; 4] =
            std::array::from_fn(|lane| sums[indices[lane] as usize] + factor * values[lane]);
        for (index, sum) in indices.into_iter().zip(added) {
            sums[index as usize] = sum;
        }
    }
    for (&index, value) in last_indices.iter().zip(last_values) {
        sums[index as usize] += factor * value;
    }
}
