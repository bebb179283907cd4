//! The products of sparse rows with a few dense columns: gathering matrix rows, and scattering into them.

use std::ops::Range;

use eigenstream_block::{Sparse, prefetch};

use super::panels::Panels;
use crate::aligned::{Aligned, CACHE_LINE};
use crate::simd::{Cell, InstructionSet, Isa, MAX_LANES, Multiply, Real, VectorJob};
use crate::state::add_to;

/// The vectors that one sweep over a row's cells takes.
const VECTORS: usize = 4;
/// The rows of the matrix that stay in the second-level cache while all sparse rows pass by.
const TILE_BYTES: usize = 384 << 10;
/// A row must have about this many cells in a tile to pay for being visited.
const LEAST_RUN: usize = 16;

/// A matrix, with the cells from one row to the next and from one vector of a row to the next.
#[derive(Clone, Copy)]
pub(crate) struct Strides<'a, C> {
    cells: &'a [C],
    row: usize,
    vector: usize,
}

impl<'a, C: Cell> Strides<'a, C> {
    pub fn of_panels(panels: &'a Panels<C>) -> Self {
        Self { cells: &panels.cells, row: panels.lanes, vector: panels.stride }
    }

    /// One row's product with `N` vectors, from the `first` on.
    #[inline(always)]
    fn product<V: Multiply<Cell = C>, const N: usize>(
        &self,
        first: usize,
        indices: &[u32],
        values: &[C],
    ) -> [V; N] {
        let mut sums = [V::zero(); N];
        for (&index, &value) in indices.iter().zip(values) {
            let row = &self.cells[index as usize * self.row + first * self.vector..]
                [..(N - 1) * self.vector + V::LANES];
            for (vector, sum) in sums.iter_mut().enumerate() {
                // SAFETY: the slice reaches the end of the last vector.
                *sum =
                    unsafe { V::load(row.as_ptr().add(vector * self.vector)) }.mul_add(V::splat(value), *sum);
            }
        }
        sums
    }
}

#[inline(always)]
fn add_vectors<V: Multiply, const N: usize>(vectors: [V; N], to: &mut [f64]) {
    for (index, vector) in vectors.into_iter().enumerate() {
        // SAFETY: the slice holds a whole vector, and a gap of 8 keeps its lanes together.
        unsafe { vector.add_to(to[index * V::LANES..][..V::LANES].as_mut_ptr(), 8) };
    }
}

/// Calls a method that takes the number of vectors as a constant.
macro_rules! by_vectors {
    ($count:expr, $this:ident . $method:ident ::<$vector:ty> $arguments:tt) => {
        match $count {
            1 => $this.$method::<$vector, 1> $arguments,
            2 => $this.$method::<$vector, 2> $arguments,
            3 => $this.$method::<$vector, 3> $arguments,
            _ => $this.$method::<$vector, VECTORS> $arguments,
        }
    };
}

/// Adds one sparse row times `matrix` to `sums`, which are whole vectors.
pub(crate) fn gather(
    set: InstructionSet,
    indices: &[u32],
    values: &[f64],
    matrix: Strides<'_, f64>,
    sums: &mut [f64],
) {
    set.run(Gather { indices, values, matrix, sums });
}

struct Gather<'a> {
    indices: &'a [u32],
    values: &'a [f64],
    matrix: Strides<'a, f64>,
    sums: &'a mut [f64],
}

impl Gather<'_> {
    #[inline(always)]
    fn add<V: Multiply<Cell = f64>, const N: usize>(&mut self, first: usize) {
        add_vectors(
            self.matrix.product::<V, N>(first, self.indices, self.values),
            &mut self.sums[first * V::LANES..],
        );
    }
}

impl VectorJob for Gather<'_> {
    #[inline(always)]
    fn run<I: Isa>(mut self) {
        let count = self.sums.len() / I::Double::LANES;
        for first in (0..count).step_by(VECTORS) {
            by_vectors!(count - first, self.add::<I::Double>(first));
        }
    }
}

/// Some packed rows, a factor for each, and the sums that they are added to.
pub(crate) struct RowList<'a, C> {
    pub rows: Vec<u32>,
    pub factors: Vec<C>,
    pub sums: &'a mut [f64],
}

/// Adds the rows of `panels` that each of the `lists` names to that list's sums.
pub(crate) fn add_listed_rows<C: Cell>(
    set: InstructionSet,
    panels: &Panels<C>,
    lists: &mut [RowList<'_, C>],
) {
    set.run(ListedRows { panels, lists });
}

struct ListedRows<'a, 'b, C> {
    panels: &'a Panels<C>,
    lists: &'a mut [RowList<'b, C>],
}

impl<C: Cell> ListedRows<'_, '_, C> {
    /// A few panels stay in the cache while all lists pass by.
    #[inline(always)]
    fn add<V: Multiply<Cell = C>, const N: usize>(&mut self, first: usize) {
        let matrix = Strides::of_panels(self.panels);
        for RowList { rows, factors, sums } in self.lists.iter_mut() {
            let mut part = [0.0; VECTORS * MAX_LANES];
            add_vectors(matrix.product::<V, N>(first, rows, factors), &mut part);
            add_to(&mut sums[first * V::LANES..], &part[..N * V::LANES]);
        }
    }
}

impl<C: Cell> VectorJob for ListedRows<'_, '_, C> {
    #[inline(always)]
    fn run<I: Isa>(mut self) {
        let count = self.panels.count();
        for first in (0..count).step_by(VECTORS) {
            by_vectors!(count - first, self.add::<C::Lanes<I>>(first));
        }
    }
}

/// The cells of all rows in some columns.
#[derive(Debug, Default)]
struct Tile<C> {
    ends: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<C>,
}

/// Sparse rows in precision `C`, packed into tiles of columns.
#[derive(Debug, Default)]
pub(crate) struct Tiled<C> {
    /// The values in a row of the dense factors.
    depth: usize,
    width: usize,
    tile_width: usize,
    cells: usize,
    tiles: Vec<Tile<C>>,
}

impl<C: Real> Tiled<C> {
    /// Packs the rows, with each NaN replaced by its column's `fill`.
    pub fn pack(&mut self, sparse: Sparse<'_>, fill: &[f64], depth: usize) {
        let (rows, width) = (sparse.starts.len() - 1, fill.len());
        let cells = sparse.span(0..rows).len();
        let count = (width * depth * size_of::<C>())
            .div_ceil(TILE_BYTES)
            .min((cells / rows.max(1) / LEAST_RUN).max(1));
        let tile_width = width.div_ceil(count);
        (self.depth, self.width, self.tile_width, self.cells) = (depth, width, tile_width, cells);
        self.tiles.resize_with(width.div_ceil(tile_width), Tile::default);
        for tile in &mut self.tiles {
            tile.ends.clear();
            tile.indices.clear();
            tile.values.clear();
        }
        for row in 0..rows {
            let (mut indices, mut values) = sparse.row(row);
            for (tile, right) in self.tiles.iter_mut().zip((tile_width..).step_by(tile_width)) {
                // Counting in whole chunks vectorises, and meets one unforeseen branch for a run.
                let below = |chunk: &[u32]| {
                    chunk.iter().map(|&index| u32::from(index < right as u32)).sum::<u32>() as usize
                };
                let passed =
                    indices.chunks_exact(16).take_while(|chunk| (chunk[15] as usize) < right).count() * 16;
                let len = passed + below(&indices[passed..indices.len().min(passed + 16)]);
                tile.indices.extend_from_slice(indices.split_off(..len).unwrap_or_default());
                tile.values
                    .extend(values.split_off(..len).unwrap_or_default().iter().map(|&value| C::of(value)));
                tile.ends.push(tile.indices.len());
            }
        }
        for tile in self
            .tiles
            .iter_mut()
            .filter(|tile| tile.values.iter().fold(false, |any, value| any | value.to_f32().is_nan()))
        {
            for (value, &column) in
                tile.values.iter_mut().zip(&tile.indices).filter(|(value, _)| value.to_f32().is_nan())
            {
                *value = C::of(fill[column as usize]);
            }
        }
    }
}

impl<C: Cell> Tiled<C> {
    /// Each row's cells in one tile.
    #[inline(always)]
    fn runs(&self, tile: usize) -> impl Iterator<Item = (&[u32], &[C])> {
        let (Tile { ends, indices, values }, mut start) = (&self.tiles[tile], 0);
        ends.iter()
            .map(move |&end| std::mem::replace(&mut start, end)..end)
            .map(|span| (&indices[span.clone()], &values[span]))
    }

    /// Adds the rows times `matrix` to `scores`. Both lie row after row.
    pub fn add_product(&self, set: InstructionSet, matrix: &[C], scores: &mut [f64]) {
        let matrix = Strides { cells: matrix, row: self.depth, vector: set.lanes::<C>() };
        set.run(Forward { rows: self, matrix, scores });
    }

    /// Adds the transposed rows times `scores` to `products`. Both lie row after row.
    pub fn add_transposed_product(
        &self,
        set: InstructionSet,
        scores: &[C],
        scratch: &mut Aligned<C>,
        products: &mut [f64],
    ) {
        set.run(Backward { rows: self, scores, scratch, products });
    }
}

struct Forward<'a, C> {
    rows: &'a Tiled<C>,
    matrix: Strides<'a, C>,
    scores: &'a mut [f64],
}

impl<C: Cell> Forward<'_, C> {
    #[inline(always)]
    fn add<V: Multiply<Cell = C>, const N: usize>(&mut self, tile: usize, first: usize) {
        let matrix = Strides { vector: V::LANES, ..self.matrix };
        for ((indices, values), scores) in
            self.rows.runs(tile).zip(self.scores.chunks_exact_mut(self.rows.depth))
        {
            add_vectors(matrix.product::<V, N>(first, indices, values), &mut scores[first * V::LANES..]);
        }
    }
}

impl<C: Cell> VectorJob for Forward<'_, C> {
    #[inline(always)]
    fn run<I: Isa>(mut self) {
        let count = self.rows.depth / C::Lanes::<I>::LANES;
        for tile in 0..self.rows.tiles.len() {
            // In order, the tile's rows of the matrix come far faster than one by one as cells ask for them.
            let Tiled { depth, tile_width, cells, width, .. } = *self.rows;
            let rows = self.matrix.cells[tile * tile_width * depth..].iter().take(if cells > 4 * width {
                tile_width * depth
            } else {
                0
            });
            for cell in rows.step_by(CACHE_LINE / size_of::<C>()) {
                prefetch(std::ptr::from_ref(cell).cast());
            }
            for first in (0..count).step_by(VECTORS) {
                by_vectors!(count - first, self.add::<C::Lanes<I>>(tile, first));
            }
        }
    }
}

struct Backward<'a, C> {
    rows: &'a Tiled<C>,
    scores: &'a [C],
    /// One tile's sums in `C`; empty where they go straight to the products.
    scratch: &'a mut Aligned<C>,
    products: &'a mut [f64],
}

impl<C: Cell> Backward<'_, C> {
    #[inline(always)]
    fn add<V: Multiply<Cell = C>, const N: usize>(&mut self, tile: usize, first: usize) {
        let (depth, left, scratch) = (self.rows.depth, tile * self.rows.tile_width, &mut self.scratch[..]);
        let within: Range<usize> = first * V::LANES..(first + N) * V::LANES;
        for ((indices, values), scores) in self.rows.runs(tile).zip(self.scores.chunks_exact(depth)) {
            let mut factors = [V::zero(); N];
            for (vector, factor) in factors.iter_mut().enumerate() {
                *factor = V::read(&scores[within.start + vector * V::LANES..]);
            }
            for (&index, &value) in indices.iter().zip(values) {
                let mut products = factors;
                if scratch.is_empty() {
                    for product in &mut products {
                        *product = product.mul_add(V::splat(value), V::zero());
                    }
                    add_vectors(products, &mut self.products[index as usize * depth + within.start..]);
                    continue;
                }
                let sums = &mut scratch[(index as usize - left) * depth + within.start..][..within.len()];
                for (sums, factor) in sums.chunks_exact_mut(V::LANES).zip(products) {
                    factor.mul_add(V::splat(value), V::read(sums)).write(sums);
                }
            }
        }
    }
}

impl<C: Cell> VectorJob for Backward<'_, C> {
    #[inline(always)]
    fn run<I: Isa>(mut self) {
        let Tiled { depth, width, tile_width, cells, .. } = *self.rows;
        // Sums in float32 halve the traffic, but each has to be carried over at the end.
        let uses_scratch = size_of::<C>() == 4 && cells >= 4 * width && tile_width * depth <= TILE_BYTES;
        let len = if uses_scratch { tile_width * depth } else { 0 };
        if self.scratch.len() != len {
            *self.scratch = Aligned::zeros(len, usize::MAX);
        }
        let count = depth / C::Lanes::<I>::LANES;
        for tile in 0..self.rows.tiles.len() {
            for first in (0..count).step_by(VECTORS) {
                by_vectors!(count - first, self.add::<C::Lanes<I>>(tile, first));
            }
            for (image, sum) in
                self.products[tile * tile_width * depth..].iter_mut().zip(self.scratch.iter_mut())
            {
                *image += std::mem::take(sum).to_f64();
            }
        }
    }
}
