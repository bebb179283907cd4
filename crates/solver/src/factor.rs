//! The factor-and-SVD solve, whose errors follow each column's own scale.
//!
//! With `C = L L'`, the eigenvectors are the columns of `L V` once `V` has made them orthogonal.
//! Multiplying by `V` from the right changes each row of `L` only by its own rounding, so the
//! result is as accurate as the columns are orthogonal. faer's SVD supplies a `V` that is good
//! relative to the largest column, and Jacobi rotations finish the job for the small ones.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::matmul::matmul;
use faer::linalg::svd::{ComputeSvdVectors, svd, svd_scratch};
use faer::{Accum, Mat, MatRef, Par};
use rayon::prelude::*;

use crate::covariance::Covariance;
use crate::dense::{COLUMNS_PER_TASK, add_product, deflate, dot, normalise, product, tasks_for};
use crate::error::SolveError;
use crate::spectrum::Pairs;

/// Columns whose cosine is below this count as orthogonal.
const ORTHOGONAL: f64 = 1e-12;
const MAX_SWEEPS: usize = 40;
/// The share of a score's deviation that may come from larger directions.
const LARGEST_LEAK: f64 = 1e-4;
/// Enough for the widest range of deviations that a covariance holds.
const MAX_OVERLAP_ROUNDS: usize = 10;
/// The columns of the factor that come off the matrix in one product. One at a time, each would wait for memory.
const PANEL: usize = 64;

/// All pairs with a variance, and as many without as `wanted` needs.
pub(crate) fn solve(covariance: &Covariance, wanted: Option<usize>) -> Result<Pairs, SolveError> {
    let Cholesky { factor, order, hidden, discarded } = Cholesky::new(covariance);
    let mut columns = product(factor.as_ref(), right_vectors(&factor, &order)?.as_ref());
    drop(factor);
    orthogonalise(&mut columns)?;

    let mut lengths: Vec<(f64, usize)> =
        (0..columns.ncols()).map(|j| (normalise(columns.col_as_slice_mut(j)), j)).collect();
    lengths.sort_by(|a, b| b.0.total_cmp(&a.0));
    let sorted = Mat::from_fn(columns.nrows(), lengths.len(), |row, j| columns[(row, lengths[j].1)]);
    drop(columns);
    let mut vectors = remove_overlaps(sorted, &lengths.iter().map(|(length, _)| *length).collect::<Vec<_>>());

    let mut values: Vec<f64> = lengths.iter().map(|(length, _)| length * length).collect();
    // One spare, which stands for all that the factor left out when the count is chosen.
    let count = wanted.unwrap_or(0).max(values.len() + 1).min(covariance.order());
    complete(&mut vectors, &order[values.len()..count]);
    values.resize(count, 0.0);
    let relative_error = f64::EPSILON * (8 + covariance.order()) as f64;
    Ok(Pairs { values, vectors, hidden, relative_error, residual: hidden + discarded, ..Pairs::none() })
}

struct Cholesky {
    /// One column for each pivot; the rows are in the covariance's own order.
    factor: Mat<f64>,
    /// The pivots, then the columns that depend on them.
    order: Vec<usize>,
    /// Bounds the variance that the dependent columns may still have had.
    hidden: f64,
    /// The norm of the covariances that were dropped with it.
    discarded: f64,
}

impl Cholesky {
    /// Pivots on the largest remaining variance, so that the factor is graded, but judges dependence
    /// on the correlations, so that units don't matter.
    fn new(covariance: &Covariance) -> Self {
        let size = covariance.order();
        let deviations = &covariance.deviations;
        let variance = |j: usize| deviations[j] * deviations[j];
        let blur = |j: usize| covariance.crowding() * covariance.uncertainty[j];
        let mut factor = Mat::<f64>::zeros(size, covariance.rank_limit);
        let mut remaining = vec![1.0; size];
        let mut open = vec![true; size];
        let (mut order, mut dependent) = (Vec::new(), Vec::new());
        let mut discarded = 0.0;
        // The lower triangle of the correlations, less the products of the factor's finished panels.
        let mut unexplained = covariance.lower(&remaining);
        loop {
            let full = order.len() == covariance.rank_limit;
            for j in 0..size {
                if open[j] && (full || remaining[j] * variance(j) <= blur(j)) {
                    open[j] = false;
                    dependent.push(j);
                }
            }
            let largest = |&a: &usize, &b: &usize| {
                (remaining[a] * variance(a)).total_cmp(&(remaining[b] * variance(b)))
            };
            let Some(pivot) = (0..size).rev().filter(|&j| open[j]).max_by(largest) else { break };
            let step = order.len();
            let first = step / PANEL * PANEL;
            if step == first && step > 0 {
                subtract_products(&mut unexplained, factor.subcols(step - PANEL, PANEL));
            }
            let column = factor.col_as_slice_mut(step);
            for (j, entry) in column[..pivot].iter_mut().enumerate() {
                *entry = unexplained[(pivot, j)];
            }
            column[pivot..].copy_from_slice(&unexplained.col_as_slice(pivot)[pivot..]);
            let (done, rest) = factor.get_mut(.., first..).split_at_col_mut(step - first);
            matmul(
                rest.col_mut(0),
                Accum::Add,
                done.as_ref(),
                done.as_ref().row(pivot).transpose(),
                -1.0,
                Par::Seq,
            );

            let column = factor.col_as_slice_mut(step);
            let root = remaining[pivot].sqrt();
            // A dependent column's rounding would swamp a pivot in smaller units, so their covariance is
            // dropped. With a larger pivot it stays, since it can be far more than that rounding.
            let pivot_variance = remaining[pivot] * variance(pivot);
            for &j in dependent.iter().filter(|&&j| blur(j) > pivot_variance) {
                discarded += column[j].powi(2) * variance(j) * variance(pivot);
                column[j] = 0.0;
            }
            for &earlier in &order {
                column[earlier] = 0.0;
            }
            for (j, entry) in column.iter_mut().enumerate() {
                *entry /= root;
                remaining[j] -= *entry * *entry;
            }
            (column[pivot], open[pivot]) = (root, false);
            order.push(pivot);
        }
        factor.truncate(size, order.len());
        for step in 0..order.len() {
            for (entry, deviation) in factor.col_as_slice_mut(step).iter_mut().zip(deviations) {
                *entry *= deviation;
            }
        }
        let hidden =
            dependent.iter().map(|&j| remaining[j].abs() * variance(j) + covariance.uncertainty[j]).sum();
        order.append(&mut dependent);
        Self { factor, order, hidden, discarded: (2.0 * discarded).sqrt() }
    }
}

/// Takes `panel * panel'` off a `lower` triangle.
fn subtract_products(lower: &mut Mat<f64>, panel: MatRef<'_, f64>) {
    lower.par_col_chunks_mut(COLUMNS_PER_TASK).enumerate().for_each(|(index, columns)| {
        let top = index * COLUMNS_PER_TASK;
        let across = panel.subrows(top, columns.ncols()).transpose();
        matmul(columns.get_mut(top.., ..), Accum::Add, panel.get(top.., ..), across, -1.0, Par::Seq);
    });
}

fn right_vectors(factor: &Mat<f64>, order: &[usize]) -> Result<Mat<f64>, SolveError> {
    let rows = factor.nrows();
    let columns = factor.ncols();
    let tasks = tasks_for(factor.ncols());
    let graded = Mat::from_fn(rows, columns, |row, column| factor[(order[row], column)]);
    let mut values = Diag::zeros(columns);
    let mut right = Mat::zeros(columns, columns);
    let need = svd_scratch::<f64>(
        rows,
        columns,
        ComputeSvdVectors::No,
        ComputeSvdVectors::Full,
        tasks,
        Default::default(),
    );
    let mut scratch = MemBuffer::new(need);
    svd(
        graded.as_ref(),
        values.as_mut(),
        None,
        Some(right.as_mut()),
        tasks,
        MemStack::new(&mut scratch),
        Default::default(),
    )
    .map_err(|_| SolveError::NoConvergence("svd"))?;
    Ok(right)
}

/// One-sided Jacobi, on just the pairs that one matrix product shows to need it.
fn orthogonalise(columns: &mut Mat<f64>) -> Result<(), SolveError> {
    for _ in 0..MAX_SWEEPS {
        let gram = product(columns.transpose(), columns.as_ref());
        let lengths: Vec<f64> = (0..gram.ncols()).map(|j| gram[(j, j)].sqrt()).collect();
        let mut settled = true;
        for a in 0..gram.ncols() {
            for b in
                (a + 1..gram.ncols()).filter(|&b| gram[(b, a)].abs() > ORTHOGONAL * lengths[a] * lengths[b])
            {
                rotate(columns, a, b);
                settled = false;
            }
        }
        if settled {
            return Ok(());
        }
    }
    Err(SolveError::NoConvergence("svd"))
}

fn rotate(columns: &mut Mat<f64>, a: usize, b: usize) {
    let (first, second) = columns.two_cols_mut(a, b);
    let [first, second] = [first, second]
        .map(|column| column.try_as_col_major_mut().expect("a Mat is by columns").as_slice_mut());
    let overlap = 2.0 * dot(first, second);
    let gap = dot(second, second) - dot(first, first);
    if overlap == 0.0 {
        return;
    }
    let tangent = overlap / (gap + gap.hypot(overlap).copysign(gap));
    let cosine = 1.0 / tangent.hypot(1.0);
    let sine = cosine * tangent;
    for (x, y) in first.iter_mut().zip(second) {
        (*x, *y) = (cosine * *x - sine * *y, sine * *x + cosine * *y);
    }
}

/// Takes from each nearly orthonormal column its overlap with the earlier ones.
///
/// An overlap lets the earlier direction's deviation, given in `lengths`, into the later one's scores.
/// Each round gains up to 16 digits, so columns in very different units need several.
fn remove_overlaps(mut vectors: Mat<f64>, lengths: &[f64]) -> Mat<f64> {
    let is_graded = lengths.last().is_some_and(|last| last * LARGEST_LEAK < 1e3 * f64::EPSILON * lengths[0]);
    for round in 0..if is_graded { MAX_OVERLAP_ROUNDS } else { 1 } {
        let mut overlaps = product(vectors.transpose(), vectors.as_ref());
        let leaks =
            |j: usize| (0..j).any(|i| overlaps[(i, j)].abs() * lengths[i] > LARGEST_LEAK * lengths[j]);
        if round > 0 && !(0..lengths.len()).any(leaks) {
            break;
        }
        for j in 0..overlaps.ncols() {
            overlaps.col_as_slice_mut(j)[j..].fill(0.0);
        }
        let mut corrected = vectors.clone();
        add_product(corrected.as_mut(), vectors.as_ref(), overlaps.as_ref(), -1.0);
        vectors = corrected;
    }
    vectors
}

/// Adds an orthonormal column for each dependent column's axis. Those axes and the factor form a
/// triangular matrix, so they are independent.
fn complete(vectors: &mut Mat<f64>, axes: &[usize]) {
    let (size, known) = (vectors.nrows(), vectors.ncols());
    vectors.resize_with(size, known + axes.len(), |_, _| 0.0);
    for (index, &axis) in (known..).zip(axes) {
        let mut vector = vec![0.0; size];
        vector[axis] = 1.0;
        deflate(&mut vector, vectors.subcols(0, index));
        normalise(&mut vector);
        vectors.col_as_slice_mut(index).copy_from_slice(&vector);
    }
}
