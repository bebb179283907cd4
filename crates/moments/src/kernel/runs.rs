//! The product of a sparse matrix with a dense one. The sparse one comes as runs of cells, in an order
//! that keeps the rows of the dense one in the cache.

use eigenstream_block::{Number, Values, prefetch_run, with_number};

use super::gather::{Strides, add_vectors, by_vectors};
use crate::simd::{InstructionSet, Isa, Multiply, Real, VectorJob};

/// The cells that are converted at a time, which then stay in the first-level cache.
const CONVERTED: usize = 256;

/// The cells of a sparse matrix, in runs that each lie in one of its rows.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Runs<'a> {
    /// Each run's row, and where its cells end.
    pub ends: &'a [[u32; 2]],
    /// The column of each cell, in 16 or 32 bits.
    pub indices: Values<'a>,
    pub values: Values<'a>,
}

/// Where a product is added: in the precision of its factors, or in float64.
pub(crate) enum Sums<'a, C> {
    Own(&'a mut [C]),
    Double(&'a mut [f64]),
}

impl Runs<'_> {
    /// Adds these cells times `matrix` to `sums`. Both lie row after row, `depth` wide.
    pub fn add_product<C: Real>(self, set: InstructionSet, matrix: &[C], depth: usize, sums: Sums<'_, C>) {
        set.run(Product {
            runs: self,
            matrix: Strides::of_rows(set, matrix, depth),
            depth,
            sums,
            indices: Vec::new(),
            values: Vec::new(),
        });
    }
}

struct Product<'a, C> {
    runs: Runs<'a>,
    matrix: Strides<'a, C>,
    depth: usize,
    sums: Sums<'a, C>,
    indices: Vec<u32>,
    values: Vec<C>,
}

impl<C: Real> Product<'_, C> {
    #[inline(always)]
    fn convert(&mut self, cells: std::ops::Range<usize>) {
        let indices = self.runs.indices.slice(cells.clone());
        let values = self.runs.values.slice(cells.clone());
        // The cells that follow come from memory while these are multiplied.
        for stored in [indices, values] {
            prefetch_run(stored.bytes().as_ptr_range().end, stored.bytes().len());
        }
        self.indices.resize(cells.len(), 0);
        self.values.resize(cells.len(), C::default());
        if indices.number_type().size() == 2 {
            for (to, from) in self.indices.iter_mut().zip(indices.bytes().as_chunks().0) {
                *to = u16::from_le_bytes(*from).into();
            }
        } else {
            bytemuck::cast_slice_mut(&mut self.indices).copy_from_slice(indices.bytes());
        }
        with_number!(values.number_type(), N => for (to, from) in self.values.iter_mut().zip(values.bytes().as_chunks::<{ size_of::<N>() }>().0) {
            *to = C::of(N::read(from));
        });
    }

    #[inline(always)]
    fn add<V: Multiply<Cell = C>, const N: usize>(&mut self, first: usize) {
        let mut start = 0;
        let mut converted = 0..0;
        let ends = self.runs.ends;
        let matrix = self.matrix.with_vectors_of::<V>();
        for (run, &[row, end]) in ends.iter().enumerate() {
            let end = end as usize;
            if end > converted.end {
                converted = start..end.max(start + CONVERTED).min(self.runs.values.len());
                self.convert(converted.clone());
            }
            let cells = start - converted.start..end - converted.start;
            let at = row as usize * self.depth + first * V::LANES;
            let vectors =
                matrix.unordered_product::<V, N>(first, &self.indices[cells.clone()], &self.values[cells]);
            match &mut self.sums {
                Sums::Own(sums) => {
                    for (vector, sums) in vectors.into_iter().zip(sums[at..].chunks_exact_mut(V::LANES)) {
                        vector.mul_add(V::splat(C::of(1.0)), V::read(sums)).write(sums);
                    }
                }
                Sums::Double(sums) => {
                    // These sums are too many for the cache, so a later run's start their trip now.
                    let later = ends
                        .get(run + 4)
                        .map_or(at, |[row, _]| *row as usize * self.depth + first * V::LANES);
                    prefetch_run(sums.as_ptr().wrapping_add(later), N * V::LANES);
                    add_vectors(vectors, &mut sums[at..]);
                }
            }
            start = end;
        }
    }
}

impl<C: Real> VectorJob for Product<'_, C> {
    #[inline(always)]
    fn run<I: Isa>(mut self) {
        let count = self.depth / C::Lanes::<I>::LANES;
        by_vectors!(count, self.add::<C::Lanes<I>>);
    }
}
