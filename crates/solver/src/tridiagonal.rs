//! The eigenpairs of a symmetric matrix, by Householder reduction. A few come from bisection and inverse
//! iteration, in the memory of that matrix alone, and all come from divide and conquer.

use faer::diag::{DiagMut, DiagRef};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd_scratch, tridiagonal_self_adjoint_evd};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
};
use faer::{Conj, Mat, Par};
use rayon::prelude::*;

use crate::dense::{COLUMNS_PER_TASK, deflate, normalise, seeded_vector, tasks_for, zeros_on_all_threads};
use crate::error::SolveError;
use crate::reduction::{self, PANEL};
use crate::tail::Tail;

/// Values that are bisected together, so that their divisions overlap.
const TOGETHER: usize = 16;
/// Vectors whose values lie within this share of the norm are kept orthogonal explicitly.
const CLUSTER: f64 = 1e-3;

pub(crate) struct Tridiagonal {
    diagonal: Vec<f64>,
    /// `beside[i]` joins rows `i - 1` and `i`; it is 0 at both ends.
    beside: Vec<f64>,
    /// Bounds every eigenvalue's magnitude.
    norm: f64,
    reflectors: Mat<f64>,
    block_factors: Mat<f64>,
}

impl Tridiagonal {
    /// Reduces a matrix, given as its lower triangle.
    pub fn reduce(mut matrix: Mat<f64>) -> Self {
        let order = matrix.nrows();
        let block_factors = reduction::reduce(&mut matrix);
        let diagonal: Vec<f64> = (0..order).map(|i| matrix[(i, i)]).collect();
        let beside: Vec<f64> =
            (0..=order).map(|i| if i % order == 0 { 0.0 } else { matrix[(i, i - 1)] }).collect();
        let norm =
            (0..order).map(|i| diagonal[i].abs() + beside[i].abs() + beside[i + 1].abs()).fold(0.0, f64::max);
        Self { diagonal, beside, norm, reflectors: matrix, block_factors }
    }

    pub fn norm(&self) -> f64 {
        self.norm
    }

    pub fn count_above(&self, threshold: f64) -> usize {
        self.counts_above([threshold])[0] as usize
    }

    /// Sturm counts: the positive pivots of `T - threshold`.
    fn counts_above<const N: usize>(&self, thresholds: [f64; N]) -> [f64; N] {
        let least = self.norm * 1e-100;
        let mut pivots = [1.0; N];
        let mut counts = [0.0; N];
        for (diagonal, beside) in self.diagonal.iter().zip(&self.beside) {
            for lane in 0..N {
                let pivot = diagonal - thresholds[lane] - beside * beside / pivots[lane];
                pivots[lane] = if pivot.abs() < least { -least } else { pivot };
                counts[lane] += if pivots[lane] > 0.0 { 1.0 } else { 0.0 };
            }
        }
        counts
    }

    /// The `count` largest eigenvalues, descending.
    pub fn leading_values(&self, count: usize) -> Vec<f64> {
        self.values_from(0, count)
    }

    /// The `count` eigenvalues that follow the `skipped` largest.
    fn values_from(&self, skipped: usize, count: usize) -> Vec<f64> {
        let mut values = vec![0.0; count];
        values.par_chunks_mut(TOGETHER).enumerate().for_each(|(group, values)| {
            let mut middles = [0.0; TOGETHER];
            let mut reach = 1.01 * self.norm;
            while reach > self.norm * f64::EPSILON / 64.0 {
                reach /= 2.0;
                for (lane, above) in self.counts_above(middles).into_iter().enumerate() {
                    middles[lane] +=
                        if above > (skipped + group * TOGETHER + lane) as f64 { reach } else { -reach };
                }
            }
            values.copy_from_slice(&middles[..values.len()]);
        });
        values
    }

    /// The eigenvalues after the `leading` ones: from the traces of the matrix's powers, unless too
    /// little of those would be left.
    pub fn tail(&self, leading: &[f64]) -> Tail {
        let mut sums = [0.0; 3];
        for (diagonal, beside) in self.diagonal.iter().zip(self.beside.windows(2)) {
            let around = beside[0] * beside[0] + beside[1] * beside[1];
            let terms =
                [*diagonal, diagonal * diagonal + around, diagonal * (diagonal * diagonal + 3.0 * around)];
            for (sum, term) in sums.iter_mut().zip(terms) {
                *sum += term;
            }
        }
        let [sum, squares, cubes] = [1, 2, 3].map(|power| {
            sums[power as usize - 1] - leading.iter().map(|value| value.powi(power)).sum::<f64>()
        });
        if cubes > 1e-10 * sums[2] {
            let next = self.values_from(leading.len(), 1)[0];
            return Tail {
                sum,
                squares: squares / (sum * sum),
                cubes: cubes / sum.powi(3),
                largest: next / sum,
            };
        }
        Tail::of(self.leading_values(self.diagonal.len()).split_off(leading.len()))
    }

    /// The original matrix's eigenvectors for descending `values`.
    pub fn vectors(&self, values: &[f64]) -> Mat<f64> {
        let order = self.diagonal.len();
        let mut vectors = Mat::zeros(order, values.len());
        let mut shift = f64::INFINITY;
        for (index, &value) in values.iter().enumerate() {
            // Equal shifts would magnify the same vector again, and bury the next in its rounding.
            shift = value.min(shift - 4.0 * f64::EPSILON * self.norm);
            let factors = self.factor(shift);
            let first = values.partition_point(|&other| other > value + CLUSTER * self.norm);
            let mut vector = seeded_vector(order, index);
            for _ in 0..3 {
                solve_factored(&factors, &mut vector);
                deflate(&mut vector, vectors.subcols(first, index - first));
                normalise(&mut vector);
            }
            vectors.col_as_slice_mut(index).copy_from_slice(&vector);
        }
        self.turn_back(vectors)
    }

    /// All pairs of the original matrix, descending.
    pub fn all_pairs(&self) -> Result<(Vec<f64>, Mat<f64>), SolveError> {
        let order = self.diagonal.len();
        let tasks = tasks_for(self.diagonal.len());
        let mut values = vec![0.0; order];
        let mut vectors = zeros_on_all_threads(order, order);
        let scratch =
            self_adjoint_evd_scratch::<f64>(order, ComputeEigenvectors::Yes, tasks, Default::default());
        tridiagonal_self_adjoint_evd(
            DiagRef::from_slice(&self.diagonal),
            DiagRef::from_slice(&self.beside[1..]),
            DiagMut::from_slice_mut(&mut values),
            Some(vectors.as_mut()),
            tasks,
            MemStack::new(&mut MemBuffer::new(scratch)),
            Default::default(),
        )
        .map_err(|_| SolveError::NoConvergence("eigen"))?;
        values.reverse();
        for column in 0..order / 2 {
            faer::perm::swap_cols_idx(vectors.as_mut(), column, order - 1 - column);
        }
        Ok((values, self.turn_back(vectors)))
    }

    /// The original matrix's eigenvectors, from those of the tridiagonal one.
    fn turn_back(&self, mut vectors: Mat<f64>) -> Mat<f64> {
        let order = self.diagonal.len();
        let reflectors = self.reflectors.submatrix(1, 0, order - 1, order - 1);
        vectors.subrows_mut(1, order - 1).par_col_chunks_mut(COLUMNS_PER_TASK).for_each(|piece| {
            let mut scratch = MemBuffer::new(reflect_scratch::<f64>(order, PANEL, piece.ncols()));
            reflect(
                reflectors,
                self.block_factors.as_ref(),
                Conj::No,
                piece,
                Par::Seq,
                MemStack::new(&mut scratch),
            );
        });
        vectors
    }

    /// Gaussian elimination of `T - shift` with row swaps.
    fn factor(&self, shift: f64) -> Vec<Elimination> {
        let least = f64::EPSILON * self.norm;
        let mut carried = [self.diagonal[0] - shift, self.beside[1], 0.0];
        let steps = (1..=self.diagonal.len()).map(|next| {
            let fresh = match self.diagonal.get(next) {
                Some(diagonal) => [self.beside[next], diagonal - shift, self.beside[next + 1]],
                None => [0.0; 3],
            };
            let swapped = fresh[0].abs() > carried[0].abs();
            let (top, bottom) = if swapped { (fresh, carried) } else { (carried, fresh) };
            let inverse = 1.0 / top[0].abs().max(least).copysign(top[0]);
            let multiplier = bottom[0] * inverse;
            carried = [bottom[1] - multiplier * top[1], bottom[2] - multiplier * top[2], 0.0];
            Elimination { swapped, multiplier, inverse, right: [top[1], top[2]] }
        });
        steps.collect()
    }
}

/// One row of a tridiagonal matrix's LU factors.
struct Elimination {
    swapped: bool,
    multiplier: f64,
    /// One over the pivot.
    inverse: f64,
    right: [f64; 2],
}

fn solve_factored(factors: &[Elimination], vector: &mut [f64]) {
    for (row, step) in factors[..factors.len() - 1].iter().enumerate() {
        if step.swapped {
            vector.swap(row, row + 1);
        }
        vector[row + 1] -= step.multiplier * vector[row];
    }
    let mut solved = [0.0; 2];
    for (entry, step) in vector.iter_mut().zip(factors).rev() {
        *entry = (*entry - step.right[0] * solved[0] - step.right[1] * solved[1]) * step.inverse;
        solved = [*entry, solved[0]];
    }
}
