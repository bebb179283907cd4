//! The lower triangle of a symmetric matrix, laid out as the kernel writes it.

use std::ops::Range;

use crate::aligned::{Aligned, LARGE_STATE};

/// Entries lie in squares of this side, each by columns.
pub(crate) const SIDE: usize = 8;
pub(crate) const SQUARE: usize = SIDE * SIDE;
/// The width is padded to a multiple of this, the most lanes in a vector.
const PADDING: usize = 16;

/// A strip is `SIDE` columns, from the padded diagonal down, one square after another. So a register
/// tile adds into consecutive memory, and a range of strips is a slice that one task can own.
/// Entries above the diagonal or beyond the width hold nothing of use.
#[derive(Clone, Debug)]
pub(crate) struct Triangle {
    shape: TriangleShape,
    entries: Aligned<f64>,
}

/// Where a triangle's entries lie.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TriangleShape {
    padded: usize,
}

impl TriangleShape {
    pub fn new(width: usize) -> Self {
        Self { padded: width.next_multiple_of(PADDING) }
    }

    pub fn len(self) -> usize {
        self.strip_start(self.padded)
    }

    /// The index of the first entry of the strip that holds `column`.
    #[inline(always)]
    pub fn strip_start(self, column: usize) -> usize {
        let top = column / PADDING * PADDING;
        let before = top * (2 * self.padded + PADDING - top) / 2;
        before + (column - top) / SIDE * SIDE * (self.padded - top)
    }

    #[inline(always)]
    pub fn index(self, row: usize, column: usize) -> usize {
        let below = row - column / PADDING * PADDING;
        self.strip_start(column) + below / SIDE * SQUARE + column % SIDE * SIDE + row % SIDE
    }
}

/// Some whole strips of a triangle.
pub(crate) struct TriangleBand<'a> {
    shape: TriangleShape,
    pub columns: Range<usize>,
    /// The index in the whole triangle of the first of its `entries`.
    start: usize,
    pub entries: &'a mut [f64],
}

impl TriangleBand<'_> {
    /// Adds `factor` times some cells of a sparse row, from the diagonal on, to a `column`.
    pub fn add_cells(&mut self, column: usize, indices: &[u32], values: &[f64], factor: f64) {
        let down = |row: usize| row / SIDE * SQUARE + row % SIDE;
        let origin = (self.shape.index(column, column) - self.start).wrapping_sub(down(column));
        for (&row, value) in indices.iter().zip(values) {
            self.entries[origin.wrapping_add(down(row as usize))] += factor * value;
        }
    }

    /// Moves the entries of a whole padded `column` out of `sums`, which are 0 above the diagonal, and adds them.
    pub fn drain_column(&mut self, column: usize, sums: &mut [f64]) {
        let top = column / SIDE * SIDE;
        let from_top = &mut self.entries[self.shape.index(top, column) - self.start..];
        let runs = from_top.as_chunks_mut::<SIDE>().0.iter_mut().step_by(SIDE);
        for (run, sums) in runs.zip(sums[top..].as_chunks_mut::<SIDE>().0) {
            for (entry, sum) in run.iter_mut().zip(sums) {
                *entry += std::mem::take(sum);
            }
        }
    }
}

impl Triangle {
    pub fn zeros(width: usize) -> Self {
        let shape = TriangleShape::new(width);
        Self { shape, entries: Aligned::zeros(shape.len(), LARGE_STATE) }
    }

    pub fn shape(&self) -> TriangleShape {
        self.shape
    }

    pub fn entries_mut(&mut self) -> &mut [f64] {
        &mut self.entries
    }

    /// The entry at `row >= column`.
    #[inline(always)]
    pub fn get(&self, row: usize, column: usize) -> f64 {
        self.entries[self.shape.index(row, column)]
    }

    /// Appends the entries of `column` from the diagonal down to the row before `end`.
    pub fn append_column(&self, column: usize, end: usize, to: &mut Vec<f64>) {
        for top in (column / SIDE * SIDE..end).step_by(SIDE) {
            let run = &self.entries[self.shape.index(top, column)..][..SIDE];
            to.extend_from_slice(&run[column.max(top) - top..SIDE.min(end - top)]);
        }
    }

    /// Copies the first entries of the diagonal.
    pub fn copy_diagonal(&self, to: &mut [f64]) {
        for (strip, to) in to.chunks_mut(SIDE).enumerate() {
            let square = &self.entries[self.shape.index(strip * SIDE, strip * SIDE)..][..SQUARE];
            for (to, from) in to.iter_mut().zip(square.iter().step_by(SIDE + 1)) {
                *to = *from;
            }
        }
    }

    /// Adds to an entry, named from either side of the diagonal.
    pub fn add_at(&mut self, a: usize, b: usize, amount: f64) {
        let index = self.shape.index(a.max(b), a.min(b));
        self.entries[index] += amount;
    }

    /// The triangle as bands of so many `columns` each, a multiple of [`SIDE`], which threads can change apart.
    pub fn bands_mut(&mut self, width: usize, columns: usize) -> Vec<TriangleBand<'_>> {
        let shape = self.shape;
        let mut rest = &mut self.entries[..];
        let band = |left: usize| {
            let right = width.min(left + columns);
            let start = shape.strip_start(left);
            let len = shape.strip_start(right.next_multiple_of(SIDE)) - start;
            let entries = rest.split_off_mut(..len).expect("the triangle is so wide");
            TriangleBand { shape, columns: left..right, start, entries }
        };
        (0..width).step_by(columns).map(band).collect()
    }

    pub fn add(&mut self, other: &Self) {
        for (entry, addend) in self.entries.iter_mut().zip(other.entries.iter()) {
            *entry += addend;
        }
    }

    /// Subtracts `a b' + b a'`.
    pub fn subtract_outer(&mut self, a: &[f64], b: &[f64]) {
        let (a, b) = (self.pad(a), self.pad(b));
        self.for_each_run(|top, column, run| {
            let a_run = &a[top..top + SIDE];
            let b_run = &b[top..top + SIDE];
            for lane in 0..SIDE {
                run[lane] -= a_run[lane] * b[column] + b_run[lane] * a[column];
            }
        });
    }

    /// Multiplies each row and each column by its factor.
    pub fn scale(&mut self, factors: &[f64]) {
        let factors = self.pad(factors);
        self.for_each_run(|top, column, run| {
            for (entry, factor) in run.iter_mut().zip(&factors[top..]) {
                *entry = *entry * factor * factors[column];
            }
        });
    }

    fn pad(&self, values: &[f64]) -> Vec<f64> {
        let mut padded = values.to_vec();
        padded.resize(self.shape.padded, 0.0);
        padded
    }

    /// Visits each column of each square, with its top row and its column, in memory order.
    #[inline(always)]
    fn for_each_run(&mut self, mut visit: impl FnMut(usize, usize, &mut [f64; SIDE])) {
        let mut squares = self.entries.as_chunks_mut::<SIDE>().0.chunks_exact_mut(SIDE);
        for left in (0..self.shape.padded).step_by(SIDE) {
            let tops = (left / PADDING * PADDING..self.shape.padded).step_by(SIDE);
            for (top, square) in tops.zip(&mut squares) {
                for (offset, run) in square.iter_mut().enumerate() {
                    visit(top, left + offset, run);
                }
            }
        }
    }
}
