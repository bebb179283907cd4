//! Small helpers over faer.

use std::mem::MaybeUninit;

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatMut, MatRef, Par};
use rayon::prelude::*;

/// The columns of a product that one task computes.
pub(crate) const COLUMNS_PER_TASK: usize = 64;

/// The parallelism for a decomposition. faer's sums depend on the number of tasks, so it is a
/// function of the matrix and never of the thread count.
pub(crate) fn tasks_for(order: usize) -> Par {
    if order < 512 { Par::Seq } else { Par::rayon((order / 256).next_power_of_two().min(32)) }
}

/// `left * right`, in fixed pieces.
pub(crate) fn product(left: MatRef<'_, f64>, right: MatRef<'_, f64>) -> Mat<f64> {
    let mut out = Mat::zeros(left.nrows(), right.ncols());
    add_product(out.as_mut(), left, right, 1.0);
    out
}

/// `out += factor * left * right`, in fixed pieces.
pub(crate) fn add_product(out: MatMut<'_, f64>, left: MatRef<'_, f64>, right: MatRef<'_, f64>, factor: f64) {
    let pieces = out.par_col_chunks_mut(COLUMNS_PER_TASK).zip(right.par_col_chunks(COLUMNS_PER_TASK));
    pieces.for_each(|(out, right)| matmul(out, Accum::Add, left, right, factor, Par::Seq));
}

pub(crate) fn dot(a: &[f64], b: &[f64]) -> f64 {
    faer::ColRef::from_slice(a).transpose() * faer::ColRef::from_slice(b)
}

/// `to += factor * from`.
pub(crate) fn add_scaled(to: &mut [f64], factor: f64, from: &[f64]) {
    for (to, from) in to.iter_mut().zip(from) {
        *to += factor * from;
    }
}

/// Scales to unit length, and returns the length that it had.
pub(crate) fn normalise(vector: &mut [f64]) -> f64 {
    let length = faer::ColRef::from_slice(vector).norm_l2();
    for entry in vector.iter_mut() {
        *entry /= length;
    }
    length
}

/// A matrix of zeros. The first touch of a large one's pages takes long, so the threads share it.
pub(crate) fn zeros_on_all_threads(rows: usize, columns: usize) -> Mat<f64> {
    /// A smaller matrix is filled before a thread could wake.
    const SHARED_CELLS: usize = 1 << 18;
    if rows * columns < SHARED_CELLS {
        return Mat::zeros(rows, columns);
    }
    let mut matrix = Mat::<f64>::with_capacity(rows, columns);
    let stride = matrix.col_stride() as usize;
    // SAFETY: the matrix owns room for `columns` columns that lie `stride` apart, and nothing else refers to that room.
    let room = unsafe {
        std::slice::from_raw_parts_mut(matrix.as_ptr_mut().cast::<MaybeUninit<f64>>(), stride * columns)
    };
    room.par_chunks_mut(stride * COLUMNS_PER_TASK).for_each(|cells| cells.fill(MaybeUninit::new(0.0)));
    // SAFETY: these dimensions are within the capacity, and every cell of them was just written.
    unsafe { matrix.set_dims(rows, columns) };
    matrix
}

/// Removes from `vector` its parts along the orthonormal `basis`; twice, since once leaves a
/// remainder that matters when most of the vector goes.
pub(crate) fn deflate(vector: &mut [f64], basis: MatRef<'_, f64>) {
    let mut along = faer::Col::<f64>::zeros(basis.ncols());
    let mut vector = faer::ColMut::from_slice_mut(vector);
    for _ in 0..2 {
        matmul(along.as_mut(), Accum::Replace, basis.transpose(), vector.as_ref(), 1.0, Par::Seq);
        matmul(vector.as_mut(), Accum::Add, basis, along.as_ref(), -1.0, Par::Seq);
    }
}

/// A start for an iteration, the same in every run.
pub(crate) fn seeded_vector(len: usize, seed: usize) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..len).map(|_| random.f64() - 0.5).collect()
}

/// The mean of per-column `variances` along a unit `vector`.
pub(crate) fn along(vector: &[f64], variances: &[f64]) -> f64 {
    // Several sums, so that no addition waits for the last.
    let mut sums = [0.0; 8];
    let len = vector.len().min(variances.len());
    let (groups, rest) = vector[..len].as_chunks::<8>();
    let (more, last) = variances[..len].as_chunks::<8>();
    let mut add = |entries: &[f64], variances: &[f64]| {
        for (sum, (entry, variance)) in sums.iter_mut().zip(entries.iter().zip(variances)) {
            *sum += entry * entry * variance;
        }
    };
    for (entries, variances) in groups.iter().zip(more) {
        add(entries, variances);
    }
    add(rest, last);
    sums.iter().sum()
}
