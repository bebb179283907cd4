//! Sums of some rows of a dense matrix, each with a factor. That is the product of a sparse row with the matrix.

use super::panels::Panels;
use crate::simd::{InstructionSet, Isa, Multiply, Real, VectorJob};

/// The most vectors that one sweep over a list of rows takes.
pub(super) const VECTORS: usize = 8;
/// With no more vectors than this, each sum would wait for its last addition, so cells take turns between two sets.
const FEW_VECTORS: usize = 2;

/// A matrix, with the cells from one row to the next and from one vector of a row to the next.
#[derive(Clone, Copy)]
pub(crate) struct Strides<'a, C> {
    cells: &'a [C],
    row: usize,
    vector: usize,
}

impl<'a, C: Real> Strides<'a, C> {
    pub fn of_panels(panels: &'a Panels<C>) -> Self {
        Self { cells: &panels.cells, row: panels.lanes, vector: panels.stride }
    }

    /// A matrix that lies row after row, `depth` wide.
    pub fn of_rows(set: InstructionSet, cells: &'a [C], depth: usize) -> Self {
        Self { cells, row: depth, vector: set.lanes::<C>() }
    }

    /// The same for a matrix that lies row after row. A spacing that is a constant makes faster code.
    #[inline(always)]
    pub(super) fn with_vectors_of<V: Multiply>(self) -> Self {
        Self { vector: V::LANES, ..self }
    }

    /// The rows that hold `N` vectors from the `first` on.
    #[inline(always)]
    fn rows<V: Multiply<Cell = C>, const N: usize>(&self, first: usize) -> Rows<'a, C> {
        let cells = &self.cells[first * self.vector..];
        let count = (cells.len() + self.row).saturating_sub((N - 1) * self.vector + V::LANES) / self.row;
        Rows { matrix: Self { cells, ..*self }, count }
    }

    /// One row's product with `N` vectors, from the `first` on. It sums in the order of the cells, as the dense kernels do.
    #[inline(always)]
    fn product<V: Multiply<Cell = C>, const N: usize>(
        &self,
        first: usize,
        indices: &[u32],
        values: &[C],
    ) -> [V; N] {
        let mut sums = [V::zero(); N];
        let rows = self.rows::<V, N>(first);
        for (&index, &value) in indices.iter().zip(values) {
            rows.add(&mut sums, index, value);
        }
        sums
    }

    /// The same in whichever order is the fastest.
    #[inline(always)]
    pub(super) fn unordered_product<V: Multiply<Cell = C>, const N: usize>(
        &self,
        first: usize,
        indices: &[u32],
        values: &[C],
    ) -> [V; N] {
        if N > FEW_VECTORS || indices.is_empty() {
            return self.product::<V, N>(first, indices, values);
        }
        let [mut sums, mut others] = [[V::zero(); N]; 2];
        let rows = self.rows::<V, N>(first);
        // The last cell comes first, times 0 if a pair has it too, since a branch on that could not be foreseen.
        let last = indices.len() - 1;
        rows.add(&mut sums, indices[last], [values[last], C::default()][last % 2]);
        for (indices, values) in indices.as_chunks::<2>().0.iter().zip(values.as_chunks::<2>().0) {
            rows.add(&mut others, indices[0], values[0]);
            rows.add(&mut sums, indices[1], values[1]);
        }
        for (sum, other) in sums.iter_mut().zip(others) {
            *sum = other.mul_add(V::splat(C::of(1.0)), *sum);
        }
        sums
    }
}

/// A matrix, and the `count` of its rows that hold all the vectors of one sweep.
struct Rows<'a, C> {
    matrix: Strides<'a, C>,
    count: usize,
}

impl<C: Real> Rows<'_, C> {
    /// Adds `value` times the row at `index`.
    #[inline(always)]
    fn add<V: Multiply<Cell = C>, const N: usize>(&self, sums: &mut [V; N], index: u32, value: C) {
        assert!((index as usize) < self.count, "an index lies outside the matrix");
        let row = self.matrix.cells.as_ptr().wrapping_add(index as usize * self.matrix.row);
        for (vector, sum) in sums.iter_mut().enumerate() {
            // SAFETY: `count` is of the rows whose last vector lies within the cells.
            *sum = unsafe { V::load(row.add(vector * self.matrix.vector)) }.mul_add(V::splat(value), *sum);
        }
    }
}

#[inline(always)]
pub(super) fn add_vectors<V: Multiply, const N: usize>(vectors: [V; N], to: &mut [f64]) {
    for (index, vector) in vectors.into_iter().enumerate() {
        // SAFETY: the slice holds a whole vector, and a gap of 8 keeps its lanes together.
        unsafe { vector.add_to(to[index * V::LANES..][..V::LANES].as_mut_ptr(), 8) };
    }
}

/// Calls a method for all `count` vectors, a few at a time. It takes their number as a constant, and then
/// the place of the first.
macro_rules! by_vectors {
    ($count:expr, $this:ident . $method:ident ::<$vector:ty>) => {
        let mut first = 0;
        while first < $count {
            let taken = 1 << ($count - first).min($crate::kernel::gather::VECTORS).ilog2();
            match taken {
                1 => $this.$method::<$vector, 1>(first),
                2 => $this.$method::<$vector, 2>(first),
                4 => $this.$method::<$vector, 4>(first),
                _ => $this.$method::<$vector, 8>(first),
            }
            first += taken;
        }
    };
}
pub(super) use by_vectors;

/// Adds one sparse row times `matrix` to `sums`, which are whole vectors.
pub(crate) fn gather<C: Real>(
    set: InstructionSet,
    indices: &[u32],
    values: &[C],
    matrix: Strides<'_, C>,
    sums: &mut [f64],
) {
    set.run(Gather { indices, values, matrix, sums });
}

struct Gather<'a, C> {
    indices: &'a [u32],
    values: &'a [C],
    matrix: Strides<'a, C>,
    sums: &'a mut [f64],
}

impl<C: Real> Gather<'_, C> {
    #[inline(always)]
    fn add<V: Multiply<Cell = C>, const N: usize>(&mut self, first: usize) {
        add_vectors(
            self.matrix.product::<V, N>(first, self.indices, self.values),
            &mut self.sums[first * V::LANES..],
        );
    }
}

impl<C: Real> VectorJob for Gather<'_, C> {
    #[inline(always)]
    fn run<I: Isa>(mut self) {
        let count = self.sums.len() / C::Lanes::<I>::LANES;
        by_vectors!(count, self.add::<C::Lanes<I>>);
    }
}
