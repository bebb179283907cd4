//! The packed panels that the kernels read.

use eigenstream_block::CACHE_LINE;

use crate::aligned::{Aligned, LARGE_PANELS};
use crate::simd::{Cell, InstructionSet, MAX_TILE_COLUMNS, Multiply, Real};

/// A matrix cut into panels that are one vector wide, each stored row after row.
#[derive(Debug, Default)]
pub(crate) struct Panels<C> {
    pub(super) cells: Aligned<C>,
    pub(super) lanes: usize,
    pub(super) width: usize,
    pub(super) rows: usize,
    pub(super) stride: usize,
}

impl<C: Cell> Panels<C> {
    /// Sets the shape, leaving the cells with any values. Memory is only ever added.
    pub fn reshape(&mut self, set: InstructionSet, rows: usize, width: usize) {
        let lanes = set.lanes::<C>();
        // Room for a whole tile of rows, and an odd number of lines more, so that the panels
        // start in different cache sets.
        let stride = rows.next_multiple_of(MAX_TILE_COLUMNS) * lanes + 9 * CACHE_LINE / size_of::<C>();
        self.lanes = lanes;
        self.width = width;
        self.rows = rows;
        self.stride = stride;
        if self.cells.len() < self.count() * stride {
            self.cells = Aligned::default();
            self.cells = Aligned::zeros(self.count() * stride, LARGE_PANELS);
        }
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn lanes(&self) -> usize {
        self.lanes
    }

    /// The number of panels.
    pub fn count(&self) -> usize {
        self.width.div_ceil(self.lanes)
    }

    #[inline(always)]
    pub fn panel(&self, index: usize) -> &[C] {
        &self.cells[index * self.stride..][..self.rows * self.lanes]
    }

    #[inline(always)]
    pub fn panel_mut(&mut self, index: usize) -> &mut [C] {
        &mut self.cells[index * self.stride..][..self.rows * self.lanes]
    }

    pub fn cell_mut(&mut self, row: usize, column: usize) -> &mut C {
        let lanes = self.lanes;
        &mut self.panel_mut(column / lanes)[row * lanes + column % lanes]
    }

    /// The cells of one column, from the first row down.
    pub fn column(&self, column: usize) -> impl Iterator<Item = &C> {
        self.panel(column / self.lanes).iter().skip(column % self.lanes).step_by(self.lanes)
    }

    /// Copies one row out, as float64.
    pub fn copy_row(&self, row: usize, to: &mut [f64]) {
        for (index, to) in to.chunks_mut(self.lanes).enumerate() {
            let from = &self.panel(index)[row * self.lanes..];
            for (to, from) in to.iter_mut().zip(from) {
                *to = from.to_f64();
            }
        }
    }
}

impl<C: Real> Panels<C> {
    /// A copy with each row multiplied by its `factor`.
    pub fn with_rows_scaled(&self, set: InstructionSet, factor: impl Fn(usize) -> f64) -> Self {
        let mut copy = Self::default();
        let factors = Vec::from_iter((0..self.rows).map(factor));
        copy.reshape(set, self.rows, self.width);
        for index in 0..self.count() {
            let rows = copy
                .panel_mut(index)
                .chunks_exact_mut(self.lanes)
                .zip(self.panel(index).chunks_exact(self.lanes));
            for ((to, from), factor) in rows.zip(&factors) {
                for (to, from) in to.iter_mut().zip(from) {
                    *to = C::of(from.to_f64() * factor);
                }
            }
        }
        copy
    }
}

/// How many of the `remaining` panels the next tile takes. Four go as two and two, because a tile
/// of one vector waits on its loads.
#[inline(always)]
pub(super) fn next_tile_vectors<V: Multiply>(remaining: usize) -> usize {
    if remaining == 4 && V::TILE_VECTORS == 3 { 2 } else { remaining.min(V::TILE_VECTORS) }
}
