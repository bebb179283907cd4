//! The Cholesky factor of some sums of products, which tells how well conditioned they are.

use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Mat, MatMut, MatRef, Par};

/// A column that the earlier ones explain to this share of its squares depends on them.
const DEPENDENT: f64 = 1e-12;
/// The diagonal entry of a dependent column, so that solving with the factor leaves that column out.
const PASSED_OVER: f64 = 1e100;
const PANEL_COLUMNS: usize = 32;

/// The factor, with each column of the rows scaled to length 1.
pub(crate) struct Cholesky {
    lengths: Vec<f64>,
    lower: Mat<f64>,
}

/// The lengths of so many columns, and the lower triangle of their products at length 1. `product` takes a row and a column of that triangle.
pub(crate) fn correlations(order: usize, product: impl Fn(usize, usize) -> f64) -> (Vec<f64>, Mat<f64>) {
    let lengths: Vec<f64> = (0..order).map(|j| product(j, j).max(0.0).sqrt()).collect();
    let inverses: Vec<f64> =
        lengths.iter().map(|&length| if length > 0.0 { 1.0 / length } else { 0.0 }).collect();
    let mut lower = Mat::zeros(order, order);
    for column in 0..order {
        for (row, to) in lower.col_as_slice_mut(column).iter_mut().enumerate().skip(column) {
            *to = product(row, column) * inverses[row] * inverses[column];
        }
    }
    (lengths, lower)
}

impl Cholesky {
    /// The factor of so many columns, whose `product` is as for [`correlations`].
    pub fn new(order: usize, product: impl Fn(usize, usize) -> f64) -> Self {
        let (lengths, mut lower) = correlations(order, product);
        decompose(lower.as_mut());
        Self { lengths, lower }
    }

    fn is_passed_over(&self, column: usize) -> bool {
        self.lower[(column, column)] == PASSED_OVER
    }

    /// About the least eigenvalue of the correlations of the columns that vary, from the `first` on, once the earlier
    /// ones are taken off them. It comes from inverse iteration, so it is a little too high.
    pub fn least_eigenvalue(&self, first: usize) -> f64 {
        let order = self.lengths.len();
        let varying = || (first..order).filter(|&column| self.lengths[column] > 0.0);
        if varying().any(|column| self.is_passed_over(column)) {
            return 0.0;
        }
        let lower: MatRef<'_, f64> = self.lower.get(first.., first..);
        let mut random = fastrand::Rng::with_seed(0);
        let mut vector = Mat::from_fn(lower.nrows(), 1, |_, _| random.f64() - 0.5);
        for _ in 0..6 {
            vector /= vector.norm_l2().max(f64::MIN_POSITIVE);
            solve_lower_triangular_in_place(lower, vector.as_mut(), Par::Seq);
            solve_upper_triangular_in_place(lower.transpose(), vector.as_mut(), Par::Seq);
        }
        if vector.is_all_finite() { (1.0 / vector.norm_l2()).min(1.0) } else { 0.0 }
    }

    /// Rows that have these sums of products.
    pub fn into_rows(mut self) -> Mat<f64> {
        // It is transposed in place, since it may be the largest thing in memory.
        for column in 0..self.lengths.len() {
            let is_kept = !self.is_passed_over(column);
            for row in column..self.lengths.len() {
                let entry = std::mem::take(&mut self.lower[(row, column)]);
                self.lower[(column, row)] = if is_kept { entry * self.lengths[row] } else { 0.0 };
            }
        }
        self.lower
    }
}

/// Replaces a lower triangle by its factor, and passes over the dependent columns. faer's own decomposition
/// can't do that: it stores the pivot that it was told to replace, and later divides by it.
fn decompose(mut rest: MatMut<'_, f64>) {
    while rest.ncols() > 0 {
        let count = rest.ncols().min(PANEL_COLUMNS);
        let (mut panel, later) = rest.split_at_col_mut(count);
        for place in 0..count {
            let (earlier, others) = panel.rb_mut().get_mut(place.., ..).split_at_col_mut(place);
            let earlier = earlier.rb();
            let mut column = others.col_mut(0);
            matmul(column.rb_mut(), Accum::Add, earlier, earlier.row(0).transpose(), -1.0, Par::Seq);
            let pivot = column[0];
            if pivot > DEPENDENT {
                column /= pivot.sqrt();
            } else {
                column.fill(0.0);
                column[0] = PASSED_OVER;
            }
        }
        rest = later.get_mut(count.., ..);
        let below = panel.rb().get(count.., ..);
        let whole = BlockStructure::Rectangular;
        let lower = BlockStructure::TriangularLower;
        triangular::matmul(
            rest.rb_mut(),
            lower,
            Accum::Add,
            below,
            whole,
            below.transpose(),
            whole,
            -1.0,
            Par::Seq,
        );
    }
}
