//! Matrices of a few long columns. Work is cut into rows by their number alone, so the bits don't
//! depend on the threads.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::solve_lower_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Mat, MatMut, MatRef, Par};
use rayon::prelude::*;

use crate::dense::{COLUMNS_PER_TASK, add_product, product, seeded_vector};
use crate::eigen;
use crate::error::SolveError;

/// The rows of one task, whose piece of a block stays in the cache.
const ROWS: usize = 1024;
/// The most partial sums of an inner product, and the bytes that they may take.
const MOST_SUMS: usize = 32;
const SUMS_BYTES: usize = 8 << 20;
const MAX_ROUNDS: usize = 12;

/// `left' * right`.
pub(crate) fn inner(left: MatRef<'_, f64>, right: MatRef<'_, f64>) -> Mat<f64> {
    sum_over_rows(left, right, |left, right| product(left.transpose(), right))
}

/// The lower triangle of `columns' * columns`, for about half of the work. What lies above it means nothing.
fn lower_inner(columns: MatRef<'_, f64>) -> Mat<f64> {
    sum_over_rows(columns, columns, |piece, _| {
        let mut sums = Mat::zeros(piece.ncols(), piece.ncols());
        sums.par_col_chunks_mut(COLUMNS_PER_TASK).enumerate().for_each(|(index, out)| {
            let first = index * COLUMNS_PER_TASK;
            let right = piece.subcols(first, out.ncols());
            matmul(
                out.get_mut(first.., ..),
                Accum::Add,
                piece.get(.., first..).transpose(),
                right,
                1.0,
                Par::Seq,
            );
        });
        sums
    })
}

/// The sum of what `of_piece` makes of each piece of the rows of two matrices.
fn sum_over_rows(
    left: MatRef<'_, f64>,
    right: MatRef<'_, f64>,
    of_piece: impl Fn(MatRef<'_, f64>, MatRef<'_, f64>) -> Mat<f64> + Sync,
) -> Mat<f64> {
    let tasks = (SUMS_BYTES / (8 * left.ncols() * right.ncols()).max(1)).clamp(1, MOST_SUMS);
    let rows = left.nrows().div_ceil(tasks).max(ROWS);
    let pieces = left.par_row_chunks(rows).zip(right.par_row_chunks(rows));
    let sums: Vec<Mat<f64>> = pieces.map(|(left, right)| of_piece(left, right)).collect();
    sums.into_iter().reduce(|sum, more| sum + more).expect("there are rows")
}

/// `out += factor * left * small`.
pub(crate) fn add_combination(
    out: MatMut<'_, f64>,
    left: MatRef<'_, f64>,
    small: MatRef<'_, f64>,
    factor: f64,
) {
    let pieces = out.par_row_chunks_mut(ROWS).zip(left.par_row_chunks(ROWS));
    pieces.for_each(|(out, left)| matmul(out, Accum::Add, left, small, factor, Par::Seq));
}

/// Replaces the first columns of `matrix` by those of `matrix * small`.
pub(crate) fn combine_in_place(matrix: MatMut<'_, f64>, small: MatRef<'_, f64>) {
    let rows = (ROWS * 128 / small.ncols().max(128)).max(64);
    // A `Mat` is allocated with an alignment, and thousands of those leave glibc's heaps full of holes.
    matrix.par_row_chunks_mut(rows).for_each_init(Vec::new, |cells, piece| {
        cells.resize(piece.nrows() * small.ncols(), 0.0);
        let mut combined = MatMut::from_column_major_slice_mut(cells, piece.nrows(), small.ncols());
        matmul(combined.as_mut(), Accum::Replace, piece.rb(), small, 1.0, Par::Seq);
        piece.subcols_mut(0, small.ncols()).copy_from(combined.as_ref());
    });
}

/// Sets each entry to `entry(row, column)`, a few rows at a time.
pub(crate) fn fill(matrix: MatMut<'_, f64>, entry: impl Fn(usize, usize) -> f64 + Sync) {
    const FEW: usize = 64;
    matrix.par_row_chunks_mut(FEW).enumerate().for_each(|(index, piece)| {
        for (column, cells) in piece.col_iter_mut().enumerate() {
            for (row, cell) in cells.iter_mut().enumerate() {
                *cell = entry(index * FEW + row, column);
            }
        }
    });
}

/// Makes `block` orthonormal, and orthogonal to the orthonormal `basis`. Returns `A` and `B` such
/// that the old block is `basis * A + block * B`. A column that vanishes is drawn at random.
pub(crate) fn orthonormalise(
    basis: MatRef<'_, f64>,
    block: MatMut<'_, f64>,
    seed: usize,
) -> Result<[Mat<f64>; 2], SolveError> {
    orthonormalise_beyond(basis, 0, block, seed)
}

/// The same for a block with little along the `distant` first columns of the basis, which the first round passes over.
pub(crate) fn orthonormalise_beyond(
    basis: MatRef<'_, f64>,
    distant: usize,
    mut block: MatMut<'_, f64>,
    seed: usize,
) -> Result<[Mat<f64>; 2], SolveError> {
    let count = block.ncols();
    let mut along = Mat::zeros(basis.ncols(), count);
    let mut within = Mat::<f64>::identity(count, count);
    for round in 0..MAX_ROUNDS {
        let first = if round == 0 { distant } else { 0 };
        let overlaps = inner(basis.get(.., first..), block.rb());
        add_combination(block.rb_mut(), basis.get(.., first..), overlaps.as_ref(), -1.0);
        add_product(along.get_mut(first.., ..), overlaps.as_ref(), within.as_ref(), 1.0);
        let gram = inner(block.rb(), block.rb());
        let lengths: Vec<f64> = (0..count).map(|j| gram[(j, j)].sqrt()).collect();
        let removed = |j: usize| overlaps.col(j).norm_l2();
        let vanished: Vec<usize> =
            (0..count).filter(|&j| lengths[j] <= (1e-14 * removed(j)).max(1e-140)).collect();
        for &j in &vanished {
            let drawn = seeded_vector(block.nrows(), (seed * MAX_ROUNDS + round) * count + j);
            block.rb_mut().col_mut(j).copy_from(faer::ColRef::from_slice(&drawn));
            within.row_mut(j).fill(0.0);
        }
        if !vanished.is_empty() {
            continue;
        }
        let (values, axes) =
            eigen::decompose(Mat::from_fn(count, count, |a, b| gram[(a, b)] / lengths[a] / lengths[b]))?;
        let roots: Vec<f64> = values.iter().map(|value| value.max(1e-14).sqrt()).collect();
        combine_in_place(
            block.rb_mut(),
            Mat::from_fn(count, count, |a, b| axes[(a, b)] / lengths[a] / roots[b]).as_ref(),
        );
        within = product(
            Mat::from_fn(count, count, |b, a| axes[(a, b)] * lengths[a] * roots[b]).as_ref(),
            within.as_ref(),
        );
        // The basis's own error passes to the block in proportion to what was removed. Unless that
        // is far less than what is left, it grows with every block.
        if first == 0 && values[count - 1] > 0.05 && (0..count).all(|j| removed(j) < 1e-3 * lengths[j]) {
            return Ok([along, within]);
        }
    }
    Err(SolveError::NoConvergence("orthogonalising"))
}

/// Takes from each nearly orthogonal column its overlap with the earlier ones, and scales it to length 1.
/// The columns of any `companion` are combined in the same way.
pub(crate) fn orthonormalise_in_order(
    columns: MatMut<'_, f64>,
    companion: Option<MatMut<'_, f64>>,
) -> Result<(), SolveError> {
    let mut factor = lower_inner(columns.rb());
    let count = columns.ncols();
    let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<f64>(count, Par::Seq, Default::default()));
    cholesky_in_place(
        factor.as_mut(),
        Default::default(),
        Par::Seq,
        MemStack::new(&mut scratch),
        Default::default(),
    )
    .map_err(|_| SolveError::NoConvergence("orthogonalising"))?;
    let solve = |matrix: MatMut<'_, f64>| {
        matrix.par_row_chunks_mut(ROWS).for_each(|piece| {
            solve_lower_triangular_in_place(factor.as_ref(), piece.transpose_mut(), Par::Seq)
        });
    };
    solve(columns);
    if let Some(companion) = companion {
        solve(companion);
    }
    Ok(())
}
