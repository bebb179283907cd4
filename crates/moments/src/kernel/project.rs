//! The general product: packed rows times a packed matrix.

use eigenstream_block::Number;

use super::panels::Panels;
use super::panels::next_tile_vectors;
use crate::simd::{
    InstructionSet, Isa, MAX_LANES, MAX_TILE_COLUMNS, Multiply, Real, Tile, VectorJob, out_of_registers,
};

/// Writes `rows * matrix + bias` to `out`, row after row. `bias` is padded to whole panels. If `rows`
/// are the strip of longer ones from a later column, `first`, their product is added to `out`.
pub(crate) fn multiply<C: Real>(
    set: InstructionSet,
    (rows, first): (&Panels<C>, usize),
    matrix: &Panels<C>,
    bias: &[C],
    out: &mut [C],
) {
    assert!(first + rows.width() <= matrix.rows() && out.len() == rows.rows() * matrix.width());
    set.run(Product { rows, first, matrix, bias, out });
}

struct Product<'a, C> {
    rows: &'a Panels<C>,
    first: usize,
    matrix: &'a Panels<C>,
    bias: &'a [C],
    out: &'a mut [C],
}

impl<C: Real> VectorJob for Product<'_, C> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        self.multiply::<C::Lanes<I>>();
    }
}

impl<C: Real> Product<'_, C> {
    #[inline(always)]
    fn multiply<V: Multiply<Cell = C>>(mut self) {
        assert!(self.rows.lanes == V::LANES && self.matrix.lanes == V::LANES);
        let mut panel = 0;
        let count = self.matrix.count();
        while panel < count {
            let vectors = next_tile_vectors::<V>(count - panel);
            for row in (0..self.rows.rows).step_by(V::TILE_COLUMNS) {
                match vectors {
                    3 => self.tile::<V, 3>(panel, row),
                    2 => self.tile::<V, 2>(panel, row),
                    _ => self.tile::<V, 1>(panel, row),
                }
            }
            panel += vectors;
        }
    }

    /// Multiplies a tile's rows from `row` by `VECTORS` panels of the matrix from `panel`.
    #[inline(always)]
    fn tile<V: Multiply<Cell = C>, const VECTORS: usize>(&mut self, panel: usize, row: usize) {
        let stride = self.matrix.stride;
        let depth = self.rows.width;
        let outputs = self.matrix.width;
        let vectors =
            self.matrix.cells[panel * stride..][..VECTORS * stride][self.first * V::LANES..].as_ptr();
        let mut tile: Tile<V, VECTORS> = [[V::zero(); VECTORS]; MAX_TILE_COLUMNS];
        if self.first == 0 {
            for sums in &mut tile {
                for (index, sum) in sums.iter_mut().enumerate() {
                    *sum = V::read(&self.bias[(panel + index) * V::LANES..]);
                }
            }
        }
        for left in (0..depth).step_by(V::LANES) {
            // Panels have room for a whole tile past their last row; those sums are not stored.
            let start = left / V::LANES * self.rows.stride + row * V::LANES;
            let cells = self.rows.cells[start..][..V::TILE_COLUMNS * V::LANES].as_ptr();
            for lane in 0..V::LANES.min(depth - left) {
                // SAFETY: `left + lane` is a row of the matrix, and the slices above hold the rest.
                unsafe {
                    let vectors = vectors.add((left + lane) * V::LANES);
                    V::add_outer_product(&mut tile, (vectors, stride), (cells.add(lane), V::LANES));
                }
            }
        }

        let sums = out_of_registers(&tile);
        // Starting the tile from `out` instead would keep it out of the registers.
        let adds = self.first > 0;
        for (out, sums) in self.out[row * outputs..].chunks_exact_mut(outputs).zip(&sums[..V::TILE_COLUMNS]) {
            for (index, &sum) in sums.iter().enumerate() {
                store(sum, &mut out[(panel + index) * V::LANES..], adds);
            }
        }
    }
}

/// Writes a `sum` to the start of `out`, or `adds` it there. The last vector of a row may reach past its end.
#[inline(always)]
fn store<V: Multiply<Cell: Real>>(sum: V, out: &mut [V::Cell], adds: bool) {
    if out.len() >= V::LANES {
        let sum = if adds { V::read(out).mul_add(V::splat(V::Cell::of(1.0)), sum) } else { sum };
        return sum.write(out);
    }
    let mut lanes = [V::Cell::default(); MAX_LANES];
    sum.write(&mut lanes);
    // A loop of a fixed length does not become a call of `memcpy`.
    for (lane, &sum) in lanes[..V::LANES].iter().enumerate() {
        if let Some(out) = out.get_mut(lane) {
            *out = if adds { V::Cell::of(out.to_f64() + sum.to_f64()) } else { sum };
        }
    }
}
