//! The basis of the iteration, and how each product extends it.

use faer::{Mat, MatMut, MatRef};
use rayon::prelude::*;

use crate::dense::{normalise, product, seeded_vector};
use crate::error::SolveError;
use crate::tall::{combine_in_place, fill, orthonormalise, orthonormalise_beyond};

/// The kernels multiply a multiple of this many vectors.
pub(super) const VECTORS_TOGETHER: usize = 16;
/// No block has fewer vectors than this beyond the pairs that are sought.
const LEAST_SPARE: usize = 4;

/// The size of an iteration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BasisSize {
    /// The entries of a vector.
    pub width: usize,
    /// The vectors that are multiplied together.
    pub block: usize,
    /// The most vectors in the basis. When it is full, its better half is kept.
    pub capacity: usize,
}

impl BasisSize {
    /// The extents that can find `count` pairs, from the fastest to the smallest.
    pub fn options(width: usize, count: usize) -> impl Iterator<Item = Self> {
        // The spare vectors set the gap that convergence and its proof depend on.
        let least = (count + (count / 4).max(8)).next_multiple_of(VECTORS_TOGETHER);
        let shapes = [12, 8, 6, 4, 3, 2].map(|blocks| (least.max(32), blocks)).into_iter().chain([
            (least, 3),
            (least, 2),
            ((count + LEAST_SPARE).next_multiple_of(VECTORS_TOGETHER), 3),
        ]);
        shapes.map(move |(block, blocks)| match block {
            _ if 3 * block > width => Self { width, block: width, capacity: width },
            _ => Self { width, block, capacity: (blocks * block).min(512.max(3 * block)).min(width - block) },
        })
    }

    /// The extent with the fewest spare vectors, if that is narrower than the first of the [`options`](Self::options). It
    /// takes more products, but multiplies fewer vectors in all.
    pub fn lean(width: usize, count: usize) -> Option<Self> {
        let usual = Self::options(width, count).next()?;
        let block = (count + (count / 4).max(LEAST_SPARE)).next_multiple_of(VECTORS_TOGETHER);
        (block < usual.block && usual.block < width).then_some(Self { block, ..usual })
    }

    /// The most pairs that it looks at when their number is not given.
    pub(super) fn most_pairs(&self) -> usize {
        if self.block == self.width { self.width } else { self.block - (self.block / 5).max(8) }
    }

    /// The most bytes that the iteration takes.
    pub fn bytes(&self) -> u64 {
        let columns = self.capacity + self.block;
        8 * (self.width * columns + 14 * columns * columns) as u64 + (10 << 20)
    }

    /// The most bytes that each further thread takes, once it has multiplied a piece of the basis. faer packs the
    /// piece into a buffer that lives as long as the thread.
    pub fn thread_bytes(&self) -> u64 {
        8 * 1024 * (self.capacity + self.block).min(512) as u64
    }
}

/// The state of the iteration.
#[derive(Debug)]
pub struct Krylov {
    pub(super) size: BasisSize,
    /// `V` and then `Q`, by columns. Pages that no block has reached are never touched.
    pub(super) vectors: Vec<f64>,
    /// `H` and `K`.
    pub(super) projected: Mat<f64>,
    pub(super) coupling: Mat<f64>,
    /// The squared rounding error of each entry of `H`, which shows in its asymmetry.
    pub(super) noise: Mat<f64>,
    /// The relative error that was measured in the product with each vector of the basis. An error that
    /// all products share does not show in the asymmetry.
    pub(super) bias: Vec<f64>,
    /// The relative error that the arithmetic of the last product leads one to expect.
    pub(super) epsilon: f64,
    /// How many vectors of `Q`, from the first, the next product takes.
    pub(super) next_count: usize,
    /// The products of the whole block since the last start, and the vectors in all products since then.
    pub(super) whole_steps: usize,
    pub(super) multiplied: usize,
    /// The starts from earlier results. After one, `H` has entries of very different sizes.
    pub(super) refreshes: usize,
}

impl Krylov {
    /// Starts from random vectors, each mixed with what `hint(index, vector)` writes, if it does.
    /// Rows of the data make good hints, and the random half still reaches what they lack.
    pub fn new(size: BasisSize, hint: impl Fn(usize, &mut [f64]) + Sync) -> Result<Self, SolveError> {
        let mut krylov = Self::empty(size, 0);
        krylov.vectors.par_chunks_exact_mut(size.width).take(size.block).enumerate().for_each(
            |(index, vector)| {
                hint(index, vector);
                if !normalise(vector).is_normal() {
                    vector.fill(0.0);
                }
                let mut drawn = seeded_vector(size.width, index);
                normalise(&mut drawn);
                for (entry, drawn) in vector.iter_mut().zip(drawn) {
                    *entry += drawn;
                }
            },
        );
        krylov.begin().map(|()| krylov)
    }

    fn empty(size: BasisSize, refreshes: usize) -> Self {
        let vectors = vec![0.0; size.width * (size.capacity + size.block)];
        Self {
            size,
            vectors,
            projected: Mat::new(),
            coupling: Mat::zeros(size.block, 0),
            noise: Mat::new(),
            bias: Vec::new(),
            epsilon: 0.0,
            next_count: size.block,
            whole_steps: 0,
            multiplied: 0,
            refreshes,
        }
    }

    /// Forgets the basis, and takes the first columns as the next block.
    fn begin(&mut self) -> Result<(), SolveError> {
        self.projected = Mat::new();
        self.coupling = Mat::zeros(self.size.block, 0);
        self.noise = Mat::new();
        self.next_count = self.size.block;
        self.whole_steps = 0;
        self.multiplied = 0;
        self.bias.clear();
        let (basis, block) = self.columns_mut(self.size.block).split_at_col_mut(0);
        orthonormalise(basis.as_ref(), block, 1).map(drop)
    }

    pub(super) fn columns(&self, count: usize) -> MatRef<'_, f64> {
        MatRef::from_column_major_slice(&self.vectors[..self.size.width * count], self.size.width, count)
    }

    pub(super) fn columns_mut(&mut self, count: usize) -> MatMut<'_, f64> {
        MatMut::from_column_major_slice_mut(
            &mut self.vectors[..self.size.width * count],
            self.size.width,
            count,
        )
    }

    pub(super) fn order(&self) -> usize {
        self.projected.nrows()
    }

    /// The size of the basis.
    pub fn size(&self) -> BasisSize {
        self.size
    }

    /// The relative error of the last product.
    pub fn epsilon(&self) -> f64 {
        self.epsilon
    }

    /// How many vectors to multiply next.
    pub fn next_count(&self) -> usize {
        self.next_count
    }

    pub(crate) fn next_block(&self) -> MatRef<'_, f64> {
        self.columns(self.order() + self.size.block).subcols(self.order(), self.next_count)
    }

    /// The vectors to multiply next, as `entry(row, vector)`.
    pub fn next_vectors(&self) -> impl Fn(usize, usize) -> f64 + Sync {
        let block = self.next_block();
        move |row, vector| block[(row, vector)]
    }

    /// Starts afresh from products that were only approximately those of `C`.
    pub fn start_from(&mut self, images: impl Fn(usize, usize) -> f64 + Sync) -> Result<(), SolveError> {
        let block = self.size.block;
        fill(self.columns_mut(block), |row, vector| {
            Some(images(row, vector)).filter(|entry| entry.abs() < 1e100).unwrap_or(0.0)
        });
        // Products that are approximate may also have lost directions, which a little noise brings back.
        for (index, vector) in self.vectors.chunks_exact_mut(self.size.width).take(block).enumerate() {
            let length = normalise(vector);
            let drawn = seeded_vector(vector.len(), block + index);
            let share = 0.1 / (vector.len() as f64).sqrt();
            for (entry, drawn) in vector.iter_mut().zip(drawn) {
                *entry = if length > 0.0 { *entry } else { 0.0 } + share * drawn;
            }
        }
        self.begin()
    }

    /// Starts afresh from `vectors`, which a polynomial of this `degree` has made of the best ones so far.
    pub(crate) fn restarted_from(
        mut self,
        vectors: MatRef<'_, f64>,
        degree: usize,
    ) -> Result<Self, SolveError> {
        let whole_steps = self.whole_steps + degree;
        let multiplied = self.multiplied + degree * self.size.block;
        self.columns_mut(self.size.block).copy_from(vectors);
        self.begin()?;
        Ok(Self { whole_steps, multiplied, ..self })
    }

    /// Takes in `C` times the next vectors, computed with a relative error of about `epsilon`.
    /// `variances` are those along the same vectors, if they were also found in a more accurate way.
    pub fn absorb(
        &mut self,
        images: impl Fn(usize, usize) -> f64 + Sync,
        epsilon: f64,
        variances: &[f64],
    ) -> Result<(), SolveError> {
        let BasisSize { width, block, capacity } = self.size;
        let count = self.next_count;
        if self.order() + count > capacity {
            self.shrink((capacity / block / 2).max(1) * block)?;
        }
        let old = self.order();
        let order = self.order() + count;
        let seed = 2 + self.multiplied;
        // But for rounding, the product lies along just those vectors that the block is coupled to.
        let distant = self.coupling.col_iter().take_while(|column| column.norm_max() == 0.0).count();
        let (basis, mut fresh) = self.columns_mut(order + block).split_at_col_mut(old + block);
        fill(fresh.as_mut(), images);
        if !fresh.is_all_finite() {
            return Err(SolveError::OutOfRange);
        }
        let [along, within] = if order < width {
            orthonormalise_beyond(basis.as_ref(), distant, fresh, seed)?
        } else {
            [crate::tall::inner(basis.as_ref(), fresh.as_ref()), Mat::zeros(block, block)]
        };
        // Each new entry of `H` is known twice: from this product, and from the other vector's.
        let both = |a: usize, b: usize| {
            let (a, b) = (a.min(b), a.max(b) - old);
            (along[(a, b)], if a < old { self.coupling[(b, a)] } else { along[(old + b, a - old)] })
        };
        let extend = |known: &Mat<f64>, entry: &dyn Fn((f64, f64)) -> f64| {
            Mat::from_fn(order, order, |a, b| if a.max(b) < old { known[(a, b)] } else { entry(both(a, b)) })
        };
        self.projected = extend(&self.projected, &|(one, other)| (one + other) / 2.0);
        self.noise = extend(&self.noise, &|(one, other)| (one - other).powi(2) + (epsilon * one).powi(2));
        // The next block is the vectors that were not multiplied, and then the fresh ones.
        let waiting = block - count;
        self.coupling = Mat::from_fn(block, order, |row, column| match (row < waiting, column < old) {
            (true, true) => self.coupling[(count + row, column)],
            (true, false) => along[(order + row, column - old)],
            (false, true) => 0.0,
            (false, false) => within[(row - waiting, column - old)],
        });
        let bias = |j: usize| match variances.get(j) {
            Some(&variance) if variance > 0.0 => (along[(old + j, j)] / variance - 1.0).abs().min(1.0),
            _ => 0.0,
        };
        self.bias.extend((0..count).map(bias));
        self.whole_steps += usize::from(count == block);
        self.multiplied += count;
        (self.next_count, self.epsilon) = (block, epsilon);
        Ok(())
    }

    /// Cuts the basis down to its `kept` leading Ritz vectors.
    fn shrink(&mut self, kept: usize) -> Result<(), SolveError> {
        let BasisSize { width, block, .. } = self.size;
        let order = self.order();
        let (values, axes) = self.decompose(self.projected.as_ref())?;
        let axes = axes.subcols(0, kept);
        combine_in_place(self.columns_mut(order), axes);
        self.vectors.copy_within(width * order..width * (order + block), width * kept);
        self.projected = Mat::from_fn(kept, kept, |a, b| if a == b { values[a] } else { 0.0 });
        self.coupling = product(self.coupling.as_ref(), axes);
        self.noise = self.noise_between(axes);
        let bias =
            |axis: faer::ColRef<'_, f64>| axis.iter().zip(&self.bias).map(|(a, bias)| a * a * bias).sum();
        self.bias = axes.col_iter().map(bias).collect();
        Ok(())
    }

    /// The noise of `H` in other axes.
    pub(super) fn noise_between(&self, axes: MatRef<'_, f64>) -> Mat<f64> {
        let shares = Mat::from_fn(axes.nrows(), axes.ncols(), |a, b| axes[(a, b)].powi(2));
        product(shares.transpose(), product(self.noise.as_ref(), shares.as_ref()).as_ref())
    }

    /// Starts afresh from the best vectors so far, in a size with at least as large a block. Their
    /// products then have errors that follow each one's own size.
    pub fn refreshed(mut self, size: BasisSize) -> Result<Self, SolveError> {
        let order = self.order();
        let block = self.size.block;
        let (_, axes) = self.decompose(self.projected.as_ref())?;
        combine_in_place(self.columns_mut(order), axes.subcols(0, block));
        let mut best = self.vectors;
        let refreshes = self.refreshes + usize::from(size == self.size);
        best.truncate(size.width * block);
        best.shrink_to_fit();
        let mut krylov = Self::empty(size, refreshes);
        krylov.vectors[..best.len()].copy_from_slice(&best);
        if block < size.block {
            let (known, drawn) = krylov.columns_mut(size.block).split_at_col_mut(block);
            orthonormalise(known.as_ref(), drawn, 1)?;
        }
        Ok(krylov)
    }
}
