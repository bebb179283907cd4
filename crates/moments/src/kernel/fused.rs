//! The two halves of `Y'(Y Q)`, on one strip of the columns of `Y`.

use eigenstream_block::{CACHE_LINE, prefetch};

use super::panels::{Panels, next_tile_vectors};
use crate::simd::{
    Cell, InstructionSet, Isa, MAX_LANES, MAX_TILE_COLUMNS, Multiply, Tile, VectorJob, WIDE_TILE,
};

/// Walks over the strip that comes next, so that its trip from memory hides behind the arithmetic.
#[derive(Clone, Copy)]
pub(crate) struct NextStrip {
    row: *const u8,
    at: usize,
    len: usize,
    stride: usize,
    end: *const u8,
}

impl NextStrip {
    /// The first `len` of every `stride` bytes.
    pub fn new(bytes: &[u8], len: usize, stride: usize) -> Self {
        Self { row: bytes.as_ptr(), at: 0, len, stride, end: bytes.as_ptr_range().end }
    }

    /// Asks for the line that lies so many `bytes` on.
    #[inline(always)]
    fn fetch(&self, bytes: usize) {
        prefetch(self.row.wrapping_add(self.at + bytes));
    }

    #[inline(always)]
    fn advance(&mut self, bytes: usize) {
        self.at += bytes;
        if self.at >= self.len {
            let next = self.row.wrapping_add(self.stride);
            self.row = if next < self.end { next } else { self.row };
            self.at = 0;
        }
    }
}

/// Some columns of some rows. Every tile that starts inside them can be read whole.
#[derive(Clone, Copy)]
pub(crate) struct Strip<'a, C> {
    cells: &'a [C],
    rows: usize,
    width: usize,
    /// The cells from one row to the next, and from one vector's columns to the next's.
    row_stride: usize,
    panel_stride: usize,
}

impl<'a, C: Cell> Strip<'a, C> {
    pub fn packed(panels: &'a Panels<C>) -> Self {
        let Panels { rows, width, lanes, stride, .. } = *panels;
        Self { cells: &panels.cells, rows, width, row_stride: lanes, panel_stride: stride }
    }

    /// Rows as they are stored, `stride` cells apart, if they are whole tiles.
    pub fn stored(
        set: InstructionSet,
        cells: &'a [C],
        (rows, width): (usize, usize),
        stride: usize,
    ) -> Option<Self> {
        let is_whole = rows.is_multiple_of(MAX_TILE_COLUMNS) && width.is_multiple_of(MAX_LANES);
        (is_whole && cells.len() + stride >= rows * stride + width).then_some(Self {
            cells,
            rows,
            width,
            row_stride: stride,
            panel_stride: set.lanes::<C>(),
        })
    }
}

/// Adds `strip * factor`, or `strip' * factor`, to `sums`. Those two lie row after row, `depth` wide.
pub(crate) struct Half<'a, C> {
    pub strip: Strip<'a, C>,
    pub is_transposed: bool,
    pub factor: &'a [C],
    pub depth: usize,
    pub sums: &'a mut [f64],
    pub next: NextStrip,
}

impl<C: Cell> VectorJob for Half<'_, C> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        if self.is_transposed {
            self.multiply::<C::Lanes<I>, true>()
        } else {
            self.multiply::<C::Lanes<I>, false>()
        }
    }
}

impl<C: Cell> Half<'_, C> {
    /// The strip must have been made for this `set`.
    pub fn add(self, set: InstructionSet) {
        set.run(self);
    }

    #[inline(always)]
    fn multiply<V: Multiply<Cell = C>, const TRANSPOSED: bool>(mut self) {
        let Strip { rows, width, row_stride, panel_stride, .. } = self.strip;
        let shape = if TRANSPOSED { (width, rows) } else { (rows, width) };
        assert!(
            row_stride.min(panel_stride) == V::LANES
                && self.depth.is_multiple_of(V::LANES)
                && self.factor.len() == shape.1 * self.depth
        );
        let mut vector = 0;
        let count = self.depth / V::LANES;
        while vector < count {
            let vectors = next_tile_vectors::<V>(count - vector);
            // A wide tile must not cross from one panel into the next.
            let can_widen =
                vectors == 2 && V::TILE_COLUMNS < WIDE_TILE && (!TRANSPOSED || panel_stride == V::LANES);
            let widened = if can_widen { shape.0 / (2 * WIDE_TILE) * (2 * WIDE_TILE) } else { 0 };
            // Two tiles side by side find the strip's cells in the nearest cache.
            let taken = if vectors == 2 && count - vector == 4 { 4 } else { vectors };
            let firsts = (vector..vector + taken).step_by(vectors);
            for top in (0..widened).step_by(WIDE_TILE) {
                for first in firsts.clone() {
                    self.tile::<V, 2, TRANSPOSED, true>(first, top, shape);
                }
            }
            for top in (widened..shape.0).step_by(V::TILE_COLUMNS) {
                for first in firsts.clone() {
                    match vectors {
                        3 => self.tile::<V, 3, TRANSPOSED, false>(first, top, shape),
                        2 => self.tile::<V, 2, TRANSPOSED, false>(first, top, shape),
                        _ => self.tile::<V, 1, TRANSPOSED, false>(first, top, shape),
                    }
                }
            }
            vector += taken;
        }
    }

    /// Adds to the rows of the sums from `top` on, in `VECTORS` vectors from the `first`.
    #[inline(always)]
    fn tile<V: Multiply<Cell = C>, const VECTORS: usize, const TRANSPOSED: bool, const WIDE: bool>(
        &mut self,
        first: usize,
        top: usize,
        (outer, inner): (usize, usize),
    ) {
        let Strip { cells, row_stride, panel_stride, .. } = self.strip;
        let depth = self.depth;
        let columns = if WIDE { WIDE_TILE } else { V::TILE_COLUMNS };
        // The first cell; the cells between a tile's own, between steps, and between runs of steps.
        let (origin, spacing, step, run) = match TRANSPOSED {
            true => (top / V::LANES * panel_stride + top % V::LANES, 1, row_stride, V::LANES * row_stride),
            false => (top * row_stride, row_stride, 1, panel_stride),
        };
        let mut cells = cells[origin..].as_ptr();
        let mut factor = self.factor[first * V::LANES..].as_ptr();
        let mut next = self.next;
        // Asking for the next strip faster than this one is used up would fill the queues, and stall the arithmetic.
        let used = 2 * columns * VECTORS * V::LANES * next.len;
        let pace = (used * 9 / 8).div_ceil(depth * self.strip.width).min(CACHE_LINE);
        let mut tile: Tile<V, VECTORS> = [[V::zero(); VECTORS]; MAX_TILE_COLUMNS];
        // These sums come from memory, and the next tile's start their trip now.
        let mut following = self.sums.as_ptr().wrapping_add((top + columns) * depth);
        // SAFETY: the factor has a row for each step, as `multiply` checked, and a strip holds every
        // tile that starts in it.
        unsafe {
            for _ in 0..inner / V::LANES {
                for pair in 0..V::LANES / 2 {
                    next.fetch(pair * pace);
                    add_step::<V, VECTORS, WIDE>(
                        &mut tile,
                        (factor, V::LANES),
                        (cells.add(2 * pair * step), spacing),
                    );
                    add_step::<V, VECTORS, WIDE>(
                        &mut tile,
                        (factor.add(depth), V::LANES),
                        (cells.add((2 * pair + 1) * step), spacing),
                    );
                    factor = factor.wrapping_add(2 * depth);
                }
                next.advance(V::LANES / 2 * pace);
                cells = cells.wrapping_add(run);
                if TRANSPOSED {
                    prefetch(following.cast());
                    prefetch(following.wrapping_add(8).cast());
                    following = following.wrapping_add(V::LANES);
                }
            }
            for rest in 0..inner % V::LANES {
                add_step::<V, VECTORS, WIDE>(
                    &mut tile,
                    (factor.add(rest * depth), V::LANES),
                    (cells.add(rest * step), spacing),
                );
            }
        }
        self.next = next;
        for (offset, vectors) in tile[..columns].iter().enumerate() {
            if top + offset < outer {
                let sums =
                    self.sums[(top + offset) * depth + first * V::LANES..][..VECTORS * V::LANES].as_mut_ptr();
                for (index, vector) in vectors.iter().enumerate() {
                    // SAFETY: the slice holds these vectors, and a gap of 8 keeps their lanes together.
                    unsafe { vector.add_to(sums.add(index * V::LANES), 8) };
                }
            }
        }
    }
}

/// # Safety
/// As for [`Multiply::add_outer_product`], with the cells of a wide tile if it is `WIDE`.
#[inline(always)]
unsafe fn add_step<V: Multiply, const VECTORS: usize, const WIDE: bool>(
    tile: &mut Tile<V, VECTORS>,
    vectors: (*const V::Cell, usize),
    cells: (*const V::Cell, usize),
) {
    // SAFETY: the caller vouches for it.
    unsafe {
        if WIDE {
            V::add_wide_product(tile, vectors, cells)
        } else {
            V::add_outer_product(tile, vectors, cells)
        }
    }
}
