//! The product of a symmetric matrix with one vector, which reads each entry of the lower triangle once.

use std::ops::Range;

use faer::Mat;
use pulp::{Arch, Simd, WithSimd};
use rayon::prelude::*;

use crate::dense::add_scaled;

/// The columns that share each load of the vector and of the sums.
const GROUP: usize = 4;
/// A task has at least this many entries, which take longer than handing it to another thread.
const TASK_ENTRIES: usize = 1 << 15;
const MOST_TASKS: usize = 32;

/// The buffers of such products.
pub(crate) struct SymmetricProduct {
    /// The vector, with zeros above the corner.
    padded: Mat<f64>,
    /// A column for each task.
    sums: Mat<f64>,
}

impl SymmetricProduct {
    pub fn new(order: usize) -> Self {
        Self { padded: Mat::zeros(order, 1), sums: Mat::zeros(order, task_count(order)) }
    }

    /// The product of a `vector` with the bottom right corner of a `matrix` that is as large, and whatever `add_more` adds to
    /// that while the other tasks run. The bits don't depend on the threads.
    pub fn of_corner(
        &mut self,
        matrix: &Mat<f64>,
        vector: &[f64],
        add_more: impl Fn(&mut [f64]) + Sync,
    ) -> Vec<f64> {
        let order = matrix.nrows();
        let corner = order - vector.len();
        // Starting a little early keeps every load aligned, and the zeros in the vector make up for it.
        let first = corner / GROUP * GROUP;
        let padded = self.padded.col_as_slice_mut(0);
        padded[first..corner].fill(0.0);
        padded[corner..].copy_from_slice(vector);

        // Each task gets the same area of the triangle.
        let tasks = task_count(order - first);
        let start = |task: usize| {
            let share = 1.0 - (1.0 - task as f64 / tasks as f64).sqrt();
            order.min(first + (((order - first) as f64 * share) as usize).next_multiple_of(GROUP))
        };
        self.sums.get_mut(.., ..tasks).par_col_iter_mut().enumerate().for_each(|(task, sums)| {
            let sums = sums.try_as_col_major_mut().expect("columns are contiguous").as_slice_mut();
            sums[start(task)..].fill(0.0);
            // The first task is the one that starts at once.
            if task == 0 {
                add_more(&mut sums[corner..]);
            }
            Arch::new().dispatch(Band {
                matrix,
                columns: start(task)..start(task + 1),
                vector: padded,
                sums,
            });
        });
        let mut product = self.sums.col_as_slice(0)[corner..].to_vec();
        for task in 1..tasks {
            add_scaled(
                &mut product[start(task) - corner..],
                1.0,
                &self.sums.col_as_slice(task)[start(task)..],
            );
        }
        product
    }
}

fn task_count(order: usize) -> usize {
    1 << (order * order / 2 / TASK_ENTRIES).clamp(1, MOST_TASKS).ilog2()
}

/// Adds to the `sums` what some `columns` of the triangle give, and what the rows that mirror them give.
struct Band<'a> {
    matrix: &'a Mat<f64>,
    columns: Range<usize>,
    vector: &'a [f64],
    sums: &'a mut [f64],
}

impl WithSimd for Band<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(mut self, simd: S) {
        let order = self.matrix.nrows();
        for left in self.columns.clone().step_by(GROUP) {
            let group = left..order.min(left + GROUP);
            let vectorised = if group.end < order { self.add_below(simd, left) } else { 0 };
            for column in group.clone() {
                let entries = self.matrix.col_as_slice(column);
                self.sums[column] += entries[column] * self.vector[column];
                for row in (column + 1..group.end).chain(group.end + vectorised..order) {
                    self.sums[row] += entries[row] * self.vector[column];
                    self.sums[column] += entries[row] * self.vector[row];
                }
            }
        }
    }
}

impl Band<'_> {
    /// Takes the rows below the group of columns from `left`, as far as they fill whole registers. Returns how many those are.
    #[inline(always)]
    fn add_below<S: Simd>(&mut self, simd: S, left: usize) -> usize {
        let top = left + GROUP;
        let (vector, rest) = S::as_simd_f64s(&self.vector[top..]);
        let sums = &mut S::as_mut_simd_f64s(&mut self.sums[top..]).0[..vector.len()];
        let mut columns = [vector; GROUP];
        let mut factors = [simd.splat_f64s(0.0); GROUP];
        let mut dots = factors;
        for index in 0..GROUP {
            columns[index] =
                &S::as_simd_f64s(&self.matrix.col_as_slice(left + index)[top..]).0[..vector.len()];
            factors[index] = simd.splat_f64s(self.vector[left + index]);
        }
        for row in 0..vector.len() {
            let mut sum = sums[row];
            for index in 0..GROUP {
                sum = simd.mul_add_e_f64s(columns[index][row], factors[index], sum);
                dots[index] = simd.mul_add_e_f64s(columns[index][row], vector[row], dots[index]);
            }
            sums[row] = sum;
        }
        for (sum, dot) in self.sums[left..top].iter_mut().zip(dots) {
            *sum += simd.reduce_sum_f64s(dot);
        }
        self.vector.len() - top - rest.len()
    }
}
