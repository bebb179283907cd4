//! The symmetric product: adds `Y'Y` of packed rows to a triangle.

use std::ops::Range;

use eigenstream_block::{CACHE_LINE, prefetch};
use rayon::prelude::*;

use super::panels::{Panels, next_tile_vectors};
use crate::simd::{Cell, InstructionSet, Isa, MAX_TILE_COLUMNS, Multiply, Tile, VectorJob};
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

/// Adds the product of `panels` with themselves to `triangle`, while fetching `upcoming` into the
/// cache. With `shared`, idle threads of the current pool take bands; the bits stay the same. `units`
/// is empty, or has what a cell of 1 stands for in each padded column of each run of rows.
pub(crate) fn add_products<C: Cell>(
    set: InstructionSet,
    (panels, units): (&Panels<C>, &[f64]),
    triangle: &mut Triangle,
    upcoming: &[u8],
    shared: bool,
) {
    let shape = triangle.shape();
    let width = panels.width();
    if !shared {
        return set.run(Band {
            panels,
            units,
            shape,
            columns: 0..width,
            entries: triangle.entries_mut(),
            upcoming,
        });
    }
    // One at a time from the tallest, so that the threads finish together.
    triangle.bands_mut(width, BAND).into_iter().par_bridge().for_each(
        |TriangleBand { columns, entries, .. }| {
            set.run(Band { panels, units, shape, columns, entries, upcoming: &[] })
        },
    );
}

struct Band<'a, C> {
    panels: &'a Panels<C>,
    units: &'a [f64],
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
    #[inline(always)]
    fn run<I: Isa>(self) {
        self.multiply::<C::Lanes<I>>();
    }
}

impl<C: Cell> Band<'_, C> {
    #[inline(always)]
    fn multiply<V: Multiply<Cell = C>>(mut self) {
        assert_eq!(self.panels.lanes, V::LANES);
        let rows = self.panels.rows;
        let count = self.panels.count();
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
                if self.panels.width > WIDEST_IN_CACHE {
                    // This many panels don't fit the cache together, so the next comes from memory.
                    let tiles = V::LANES / V::TILE_COLUMNS * (end - group).div_ceil(V::TILE_VECTORS);
                    let next =
                        self.panels.cells.as_ptr().wrapping_add((left / V::LANES + 1) * self.panels.stride);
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
        let Panels { cells, stride, .. } = self.panels;
        let first = rows.start * V::LANES;
        let vectors = cells[panel * stride..][..VECTORS * stride][first..].as_ptr();
        let factors = self.panels.panel(column / V::LANES)[first + column % V::LANES..].as_ptr();
        let corner = self.shape.index(panel * V::LANES, column) - self.shape.strip_start(self.columns.start);
        let squares = if rows.start == 0 { (VECTORS * V::LANES).div_ceil(SIDE) } else { 0 };
        for square in 0..squares {
            for offset in 0..V::TILE_COLUMNS {
                prefetch(self.entries.as_ptr().wrapping_add(corner + square * SQUARE + offset * SIDE).cast());
            }
        }

        let mut tile: Tile<V, VECTORS> = [[V::zero(); VECTORS]; MAX_TILE_COLUMNS];
        let mut at = 0;
        let end = rows.len() * V::LANES;
        let mut next = lookahead.next;
        // SAFETY: `rows` lie inside each panel, and the slices above checked that the panels exist.
        // A tile's columns lie in one panel, since `TILE_COLUMNS` divides `LANES`.
        unsafe {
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
        // The loops below index the tile as an array. Without this copy, the loop above would store it at every row.
        let mut sums: Tile<V, VECTORS> = [[V::zero(); VECTORS]; MAX_TILE_COLUMNS];
        for column in 0..V::TILE_COLUMNS {
            for index in 0..VECTORS {
                sums[column][index] = tile[column][index];
            }
        }
        let tile = sums;

        // A vector shorter than a square's side may start halfway down it.
        let inset = panel * V::LANES % SIDE;
        let place = |row: usize| (inset + row) / SIDE * SQUARE + (inset + row) % SIDE;
        let len = place(VECTORS * V::LANES - 1) + (V::TILE_COLUMNS - 1) * SIDE + 1;
        let entries = self.entries[corner - inset..][..len].as_mut_ptr();
        if C::TYPE.is_float() || self.units.is_empty() {
            for (offset, column) in tile[..V::TILE_COLUMNS].iter().enumerate() {
                for (index, sums) in column.iter().enumerate() {
                    // SAFETY: `len` reaches the last row of the last column.
                    unsafe { sums.add_to(entries.add(place(index * V::LANES) + offset * SIDE), SQUARE) };
                }
            }
            return;
        }
        let units = &self.units[rows.start / RUN * self.panels.count() * V::LANES..];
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
