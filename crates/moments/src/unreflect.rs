//! The sums of some rows, from those of the same rows after a few reflections.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatMut, MatRef, Par};

use crate::state::Moments;

impl Moments {
    /// The sums of the rows `x`, where these are of `(x - shift) (I - there back')` and that matrix is orthogonal.
    /// They are as exact as a plain pass would have left the largest column. Their ranges are only bounds.
    pub fn unreflected(&self, shift: &[f64], there: MatRef<'_, f64>, back: MatRef<'_, f64>) -> Self {
        let width = self.width();
        let scale = &self.frame.scale;
        let remainders = self.remainders();
        // The scatter about the mean, with the mean as one more column.
        let mut matrix = Mat::from_fn(width, width + 1, |a, b| match b < width {
            true => {
                (self.products.get(a.max(b), a.min(b)) - remainders[a] * self.sums[b]) / scale[a] / scale[b]
            }
            false => self.frame.shift[a] + remainders[a] / scale[a],
        });
        let reflect = |matrix: MatMut<'_, f64>| {
            let mut along = Mat::zeros(back.ncols(), matrix.ncols());
            matmul(along.as_mut(), Accum::Add, back.transpose(), matrix.as_ref(), 1.0, Par::Seq);
            matmul(matrix, Accum::Add, there, along.as_ref(), -1.0, Par::Seq);
        };
        reflect(matrix.as_mut());
        reflect(matrix.subcols_mut(0, width).transpose_mut());

        let largest = (0..width).map(|j| matrix[(j, j)]).fold(0.0, f64::max);
        let mut plain = Self { counts: self.counts, observed: self.observed.clone(), ..Self::new(width) };
        let [minima, maxima] = [-1.0, 1.0].map(|side| {
            Vec::from_iter(
                (0..width).map(|j| shift[j] + matrix[(j, width)] + side * matrix[(j, j)].max(0.0).sqrt()),
            )
        });
        plain.extend_range(&minima, &maxima);
        let scale = plain.frame.scale.clone();
        for column in 0..width {
            plain.frame.shift[column] = shift[column] + matrix[(column, width)];
            plain.drift[column] = 4.0 * f64::EPSILON * largest * scale[column] * scale[column];
            for row in column..width {
                plain.products.add_at(row, column, matrix[(row, column)] * scale[row] * scale[column]);
            }
        }
        plain
    }
}
