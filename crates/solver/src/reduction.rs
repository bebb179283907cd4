//! Householder reduction of a symmetric matrix to tridiagonal form, a panel of columns at a time.
//!
//! This is the method of Dongarra, Hammarling and Sorensen (1989). The rest of the matrix is only read for each column,
//! and is updated once for each panel, by a matrix product. faer's own reduction rewrites it for every column.

use faer::linalg::householder::{make_householder_in_place, upgrade_householder_factor};
use faer::linalg::matmul::matmul;
use faer::{Accum, Col, ColMut, ColRef, Mat, MatMut, MatRef, Par};
use rayon::prelude::*;

use crate::dense::{COLUMNS_PER_TASK, dot};
use crate::symmetric::SymmetricProduct;

/// The reflections of a panel, which are also applied together later.
pub(crate) const PANEL: usize = 32;

/// Reduces a `matrix`, given as its lower triangle, and leaves the reflectors below its two diagonals. Returns the
/// triangular factor of each panel of them, side by side, as faer applies them.
pub(crate) fn reduce(matrix: &mut Mat<f64>) -> Mat<f64> {
    let order = matrix.nrows();
    let mut factors = Mat::zeros(PANEL.min(order), order - 1);
    let mut pending = Pending { pairs: Mat::zeros(order, 2 * PANEL.min(order)), columns: 0 };
    let mut product = SymmetricProduct::new(order);
    for first in (0..order - 1).step_by(PANEL) {
        let count = PANEL.min(order - 1 - first);
        let mut factor = factors.submatrix_mut(0, first, count, count);
        for index in 0..count {
            factor[(index, index)] = pending.reflect(matrix, first + index, &mut product);
        }
        let reflectors = matrix.submatrix(first + 1, first, order - 1 - first, count);
        upgrade_householder_factor(factor, reflectors, count, 1, Par::Seq);
        pending.apply(matrix, first + count);
    }
    factors
}

/// The reflections that the matrix has yet to get. Each takes `v w' + w v'` off it.
struct Pending {
    /// The columns `v` and `w` of each reflection, side by side.
    pairs: Mat<f64>,
    columns: usize,
}

impl Pending {
    fn pairs_from(&self, row: usize) -> MatRef<'_, f64> {
        self.pairs.get(row.., ..self.columns)
    }

    /// Takes off `entries`, which reach down to the last row, each `v` times the `weight` of its `w`, and the reverse.
    fn take_off(&self, entries: ColMut<'_, f64>, weight: impl Fn(usize) -> f64) {
        let pairs = self.pairs_from(self.pairs.nrows() - entries.nrows());
        let weights = Col::from_fn(self.columns, |column| weight(column ^ 1));
        matmul(entries, Accum::Add, pairs, weights, -1.0, Par::Seq);
    }

    /// Finishes a `column` with the reflection `I - v v' / tau`, which clears it below the two diagonals. Returns `tau`.
    fn reflect(&mut self, matrix: &mut Mat<f64>, column: usize, product: &mut SymmetricProduct) -> f64 {
        let below = column + 1;
        self.take_off(matrix.get_mut(column.., column), |index| self.pairs[(column, index)]);
        let (mut head, tail) = matrix.get_mut(below.., column).split_at_row_mut(1);
        let tau = make_householder_in_place(&mut head[0], tail).tau;

        let mut v = matrix.col_as_slice(column)[below..].to_vec();
        v[0] = 1.0;
        let mut w = product.of_corner(matrix, &v, |sums| {
            let mut along = Col::zeros(self.columns);
            let pairs = self.pairs_from(below).transpose();
            matmul(along.as_mut(), Accum::Replace, pairs, ColRef::from_slice(&v), 1.0, Par::Seq);
            self.take_off(ColMut::from_slice_mut(sums), |index| along[index]);
        });
        // Where there was nothing to clear, `tau` is infinite, and so `w` is zero.
        let inverse = tau.recip();
        let excess = 0.5 * inverse * dot(&w, &v);
        for (w, v) in w.iter_mut().zip(&v) {
            *w = inverse * (*w - excess * v);
        }
        for vector in [v, w] {
            self.pairs.col_as_slice_mut(self.columns)[below..].copy_from_slice(&vector);
            self.columns += 1;
        }
        tau
    }

    /// Brings the `matrix` up to date from column `first` on.
    fn apply(&mut self, matrix: &mut Mat<f64>, first: usize) {
        let pieces = matrix.get_mut(.., first..).par_col_chunks_mut(COLUMNS_PER_TASK);
        pieces.enumerate().with_max_len(1).for_each(|(index, piece): (usize, MatMut<'_, f64>)| {
            let top = first + index * COLUMNS_PER_TASK;
            let pairs = self.pairs_from(top);
            let partners = Mat::from_fn(piece.ncols(), self.columns, |row, column| pairs[(row, column ^ 1)]);
            matmul(piece.get_mut(top.., ..), Accum::Add, pairs, partners.transpose(), -1.0, Par::Seq);
        });
        self.columns = 0;
    }
}

#[cfg(test)]
mod tests {
    use crate::dense::seeded_vector;
    use crate::eigen::decompose;

    use super::*;

    /// The orders end before, at and after a panel, and the last has several tasks. Separate blocks leave nothing to clear.
    #[test]
    fn the_reflections_lead_to_orthonormal_eigenvectors() {
        for (order, block) in [(1, 1), (2, 2), (5, 1), (32, 32), (33, 33), (34, 34), (71, 9), (403, 403)] {
            let entries = seeded_vector(order * order, order);
            let entry = |i: usize, j: usize| {
                if i / block == j / block { entries[i.max(j) * order + i.min(j)] } else { 0.0 }
            };
            let lower = Mat::from_fn(order, order, |i, j| if i >= j { entry(i, j) } else { 0.0 });
            let (values, vectors) = decompose(lower).unwrap();
            let rebuilt = &vectors * ColRef::from_slice(&values).as_diagonal() * vectors.transpose();
            assert!((rebuilt - Mat::from_fn(order, order, entry)).norm_max() < 1e-13, "{order}");
            assert!(
                (vectors.transpose() * &vectors - Mat::<f64>::identity(order, order)).norm_max() < 1e-13,
                "{order}"
            );
        }
    }
}
