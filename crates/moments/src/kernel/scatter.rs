//! The symmetric product: adds `Y'Y` of packed rows to a triangle.

use std::ops::Range;

use eigenstream_block::{CACHE_LINE, NumberType, prefetch};
use rayon::prelude::*;

use super::panels::{Panels, next_tile_vectors};
use crate::simd::{Cell, InstructionSet, Isa, MAX_TILE_COLUMNS, Multiply, Tile, VectorJob, out_of_registers};
use crate::triangle::{SIDE, SQUARE, Triangle, TriangleBand, TriangleShape};

/// The rows summed in registers before the sums join the float64 triangle. It bounds the error of
/// float32 sums, and keeps those of 8-bit values exact: 256 * 255^2 < 2^24.
pub(crate) const RUN: usize = 256;
/// Beyond this many columns, the triangle and the packed rows come from memory and not from the cache.
pub(crate) const WIDEST_IN_CACHE: usize = 1024;
/// The panels that stay in the second-level cache while every column passes by.
const RESIDENT_BYTES: usize = 400 << 10;
/// The columns that one task owns when threads share a triangle.
const BAND: usize = 128;

/// Packed rows, with what integers need besides. Each of those lists has one run of rows after another.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a, C> {
    pub panels: &'a Panels<C>,
    /// What a cell of 1 stands for in each padded column, unless the cells are the values themselves.
    pub units: &'a [f64],
    /// Where the kernel [crosses rows](Multiply::add_crossed_products): whether each panel's values are small enough
    /// for that, and the excess of each padded column.
    pub can_cross: &'a [bool],
    pub excess: &'a [i32],
}

impl<'a, C> Operand<'a, C> {
    pub fn of_floats(panels: &'a Panels<C>) -> Self {
        Self { panels, units: &[], can_cross: &[], excess: &[] }
    }
}

/// Adds the product of an `operand` with itself to `triangle`, while fetching `upcoming` into the
/// cache. With `shared`, idle threads of the current pool take bands; the bits stay the same.
pub(crate) fn add_products<C: Cell>(
    set: InstructionSet,
    operand: Operand<'_, C>,
    triangle: &mut Triangle,
    upcoming: &[u8],
    shared: bool,
) {
    let shape = triangle.shape();
    let width = operand.panels.width();
    if !shared {
        return set.run(Band {
            operand,
            shape,
            columns: 0..width,
            entries: triangle.entries_mut(),
            upcoming,
        });
    }
    // One at a time from the tallest, so that the threads finish together.
    triangle.bands_mut(width, BAND).into_iter().par_bridge().for_each(
        |TriangleBand { columns, entries, .. }| {
            set.run(Band { operand, shape, columns, entries, upcoming: &[] })
        },
    );
}

struct Band<'a, C> {
    operand: Operand<'a, C>,
    shape: TriangleShape,
    /// Starts at a multiple of the widest vector.
    columns: Range<usize>,
    /// The triangle from the strip of the first column on.
    entries: &'a mut [f64],
    upcoming: &'a [u8],
}

/// Walks over the rows that will be packed next, so that their trip from memory hides behind the
/// arithmetic.
struct Lookahead {
    next: *const u8,
    pace: usize,
}

impl<C: Cell> VectorJob for Band<'_, C> {
    const MULTIPLIES_PAIRS: bool = matches!(C::TYPE, NumberType::I32);

    #[inline(always)]
    fn run<I: Isa>(self) {
        self.multiply::<C::Lanes<I>>();
    }
}

impl<C: Cell> Band<'_, C> {
    #[inline(always)]
    fn multiply<V: Multiply<Cell = C>>(mut self) {
        let panels = self.operand.panels;
        assert_eq!(panels.lanes, V::LANES);
        let rows = panels.rows;
        let count = panels.count();
        let panel_bytes = rows.max(1) * V::LANES * size_of::<C>();
        let resident = (RESIDENT_BYTES / panel_bytes / V::TILE_VECTORS).max(1) * V::TILE_VECTORS;
        let tiles = self.columns.len().div_ceil(V::TILE_COLUMNS) * (count + 1) / (2 * V::TILE_VECTORS);
        let pace = self.upcoming.len().div_ceil(tiles.max(1) * rows.div_ceil(2).max(1));
        // With few columns the product is too short to hide the trip, and packing does that itself.
        let mut lookahead =
            Lookahead { next: self.upcoming.as_ptr(), pace: if pace > CACHE_LINE { 0 } else { pace } };

        for group in (self.columns.start / V::LANES..count).step_by(resident) {
            let end = (group + resident).min(count);
            let right = self.columns.end.min(end * V::LANES);
            for left in (self.columns.start..right).step_by(V::LANES) {
                if panels.width > WIDEST_IN_CACHE {
                    // This many panels don't fit the cache together, so the next comes from memory.
                    let tiles = V::LANES / V::TILE_COLUMNS * (end - group).div_ceil(V::TILE_VECTORS);
                    let next = panels.cells.as_ptr().wrapping_add((left / V::LANES + 1) * panels.stride);
                    lookahead = Lookahead { next: next.cast(), pace: panel_bytes.div_ceil(tiles * rows / 2) };
                }
                for start in (0..rows).step_by(RUN) {
                    let run = start..rows.min(start + RUN);
                    for column in (left..right.min(left + V::LANES)).step_by(V::TILE_COLUMNS) {
                        let mut panel = group.max(left / V::LANES);
                        while panel < end {
                            let vectors = next_tile_vectors::<V>(end - panel);
                            match vectors {
                                3 => self.tile::<V, 3>(panel, column, run.clone(), &mut lookahead),
                                2 => self.tile::<V, 2>(panel, column, run.clone(), &mut lookahead),
                                _ => self.tile::<V, 1>(panel, column, run.clone(), &mut lookahead),
                            }
                            panel += vectors;
                        }
                    }
                }
            }
        }
    }

    /// Multiplies `VECTORS` panels from `panel` by a tile's columns from `column`, over `rows`.
    #[inline(always)]
    fn tile<V: Multiply<Cell = C>, const VECTORS: usize>(
        &mut self,
        panel: usize,
        column: usize,
        rows: Range<usize>,
        lookahead: &mut Lookahead,
    ) {
        let panels = self.operand.panels;
        let Panels { cells, stride, .. } = panels;
        let first = rows.start * V::LANES;
        let vectors = cells[panel * stride..][..VECTORS * stride][first..].as_ptr();
        let factors = panels.panel(column / V::LANES)[first + column % V::LANES..].as_ptr();
        let corner = self.shape.index(panel * V::LANES, column) - self.shape.strip_start(self.columns.start);
        let squares = if rows.start == 0 { (VECTORS * V::LANES).div_ceil(SIDE) } else { 0 };
        for square in 0..squares {
            for offset in 0..V::TILE_COLUMNS {
                prefetch(self.entries.as_ptr().wrapping_add(corner + square * SQUARE + offset * SIDE).cast());
            }
        }

        let earlier_panels = rows.start / RUN * panels.count();
        let run_start = earlier_panels * V::LANES;
        let crosses = V::CROSSES_ROWS && {
            let can_cross = &self.operand.can_cross[earlier_panels..];
            can_cross[column / V::LANES] && !can_cross[panel..][..VECTORS].contains(&false)
        };
        let mut tile: Tile<V, VECTORS> = [[V::zero(); VECTORS]; MAX_TILE_COLUMNS];
        let mut at = 0;
        let end = rows.len() * V::LANES;
        let mut next = lookahead.next;
        // SAFETY: `rows` lie inside each panel, and the slices above checked that the panels exist.
        // A tile's columns lie in one panel, since `TILE_COLUMNS` divides `LANES`.
        unsafe {
            while crosses && at + V::LANES < end {
                prefetch(next);
                next = next.wrapping_add(lookahead.pace);
                V::add_crossed_products(&mut tile, (vectors.add(at), *stride), factors.add(at));
                at += 2 * V::LANES;
            }
            while at + V::LANES < end {
                prefetch(next);
                next = next.wrapping_add(lookahead.pace);
                V::add_outer_product(&mut tile, (vectors.add(at), *stride), (factors.add(at), 1));
                at += V::LANES;
                V::add_outer_product(&mut tile, (vectors.add(at), *stride), (factors.add(at), 1));
                at += V::LANES;
            }
            if at < end {
                V::add_outer_product(&mut tile, (vectors.add(at), *stride), (factors.add(at), 1));
            }
        }
        lookahead.next = next;
        let mut tile = out_of_registers(&tile);
        if crosses {
            let excess = &self.operand.excess[run_start..];
            for (offset, sums) in tile[..V::TILE_COLUMNS].iter_mut().enumerate() {
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = sum.less_excess(&excess[(panel + index) * V::LANES..], excess[column + offset]);
                }
            }
        }

        // A vector shorter than a square's side may start halfway down it.
        let inset = panel * V::LANES % SIDE;
        let place = |row: usize| (inset + row) / SIDE * SQUARE + (inset + row) % SIDE;
        let len = place(VECTORS * V::LANES - 1) + (V::TILE_COLUMNS - 1) * SIDE + 1;
        let entries = self.entries[corner - inset..][..len].as_mut_ptr();
        if C::TYPE.is_float() || self.operand.units.is_empty() {
            for (offset, column) in tile[..V::TILE_COLUMNS].iter().enumerate() {
                for (index, sums) in column.iter().enumerate() {
                    // SAFETY: `len` reaches the last row of the last column.
                    unsafe { sums.add_to(entries.add(place(index * V::LANES) + offset * SIDE), SQUARE) };
                }
            }
            return;
        }
        let units = &self.operand.units[run_start..];
        let down = &units[panel * V::LANES..][..VECTORS * V::LANES];
        let across = &units[column..][..V::TILE_COLUMNS];
        for (offset, column) in tile[..V::TILE_COLUMNS].iter().enumerate() {
            for (index, sums) in column.iter().enumerate() {
                let to = entries.wrapping_add(place(index * V::LANES) + offset * SIDE);
                // SAFETY: as above.
                unsafe { sums.add_scaled_to(to, SQUARE, &down[index * V::LANES..], across[offset]) };
            }
        }
    }
}
