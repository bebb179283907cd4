//! A few Householder reflections, which turn some vectors into axes and change the other axes least.

use faer::{Col, ColRef, Mat, MatRef, RowRef};

use crate::dense::{add_product, product};

/// The orthogonal matrix `I - there * back'`.
#[derive(Clone, Debug)]
pub(crate) struct Reflections {
    pub there: Mat<f64>,
    pub back: Mat<f64>,
    /// The column of that matrix which each of the vectors is, but for its sign.
    pub pivots: Vec<usize>,
}

impl Reflections {
    /// For orthonormal `vectors`. Each takes the axis of its largest entry, so that columns in large
    /// units are not mixed into the others.
    pub fn new(vectors: MatRef<'_, f64>) -> Self {
        let (width, count) = vectors.shape();
        let mut there = Mat::zeros(width, count);
        let mut back = Mat::zeros(width, count);
        let mut pivots = Vec::new();
        for (index, vector) in vectors.col_iter().enumerate() {
            let earlier_there = there.subcols(0, index);
            let earlier_back = back.subcols(0, index);
            let mut normal: Col<f64> = vector - combine(earlier_back, earlier_there, vector);
            for &pivot in &pivots {
                normal[pivot] = 0.0;
            }
            let pivot = (0..width)
                .max_by(|&a, &b| normal[a].abs().total_cmp(&normal[b].abs()))
                .expect("there are columns");
            let length = normal.norm_l2();
            normal[pivot] += length.copysign(normal[pivot]);
            normal /= normal.norm_l2();
            let turned = 2.0 * (&normal - combine(earlier_there, earlier_back, normal.as_ref()));
            there.col_mut(index).copy_from(turned);
            back.col_mut(index).copy_from(normal);
            pivots.push(pivot);
        }
        Self { there, back, pivots }
    }

    /// The deviation of the rounding errors that reflecting columns with these `deviations` adds to each new column.
    /// It follows the size of the terms that the column is summed from.
    pub fn jitter(&self, deviations: &[f64]) -> Vec<f64> {
        let size = |column: ColRef<'_, f64>| {
            column.iter().zip(deviations).map(|(entry, deviation)| entry.abs() * deviation).sum()
        };
        let scores: Vec<f64> = self.there.col_iter().map(size).collect();
        let of_column = |(row, deviation): (RowRef<'_, f64>, &f64)| {
            let terms: f64 = row.iter().zip(&scores).map(|(entry, score)| entry.abs() * score).sum();
            (deviation + terms) * f64::EPSILON
        };
        self.back.row_iter().zip(deviations).map(of_column).collect()
    }

    /// The matrix times `vectors`.
    pub fn times(&self, mut vectors: Mat<f64>) -> Mat<f64> {
        let along = product(self.back.transpose(), vectors.as_ref());
        add_product(vectors.as_mut(), self.there.as_ref(), along.as_ref(), -1.0);
        vectors
    }
}

/// `left * right' * vector`. faer's operators would choose their tasks by the number of threads.
fn combine(left: MatRef<'_, f64>, right: MatRef<'_, f64>, vector: ColRef<'_, f64>) -> Col<f64> {
    product(left, product(right.transpose(), vector.as_mat()).as_ref()).col(0).to_owned()
}
