//! Orthogonal matrices that turn some components within their span. Each is returned one row after another.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::svd::{ComputeSvdVectors, svd, svd_scratch};
use faer::{Mat, MatRef, Par};
use rayon::prelude::*;

use crate::dense::{deflate, normalise, product};
use crate::error::SolveError;
use crate::tall::{combine_in_place, inner};

/// R and xeofs stop after as many steps. Only loadings without any simple structure take them all.
const MOST_STEPS: usize = 1000;
/// The iteration ends once a step raises the criterion by less than this share.
const LEAST_GAIN: f64 = 1e-14;

fn by_columns(matrix: MatRef<'_, f64>) -> Vec<f64> {
    matrix.col_iter().flat_map(|column| column.iter().copied()).collect()
}

/// Each row of `weights` times some `vectors` of `width` entries, which lie one after another.
pub fn combine(weights: &[f64], vectors: &[f64], width: usize) -> Vec<f64> {
    let count = vectors.len() / width;
    let weights = MatRef::from_column_major_slice(weights, count, weights.len() / count);
    by_columns(product(MatRef::from_column_major_slice(vectors, width, count), weights).as_ref())
}

/// A matrix of this `order`, drawn evenly from all orthogonal ones.
pub fn random_rotation(order: usize, seed: u64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut rows = Vec::with_capacity(order * order);
    for done in 0..order {
        // This is Box and Muller's draw of a normal number.
        let normal =
            |_| (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
        let mut row: Vec<f64> = (0..order).map(normal).collect();
        deflate(&mut row, MatRef::from_column_major_slice(&rows, order, done));
        normalise(&mut row);
        rows.extend(row);
    }
    rows
}

/// The orthogonal matrix that is nearest to a square one, and the sum of that one's singular values.
fn nearest_rotation(matrix: MatRef<'_, f64>) -> Result<(Mat<f64>, f64), SolveError> {
    let order = matrix.nrows();
    let all = ComputeSvdVectors::Full;
    let mut values = faer::diag::Diag::zeros(order);
    let mut left = Mat::zeros(order, order);
    let mut right = Mat::zeros(order, order);
    let mut scratch =
        MemBuffer::new(svd_scratch::<f64>(order, order, all, all, Par::Seq, Default::default()));
    svd(
        matrix,
        values.as_mut(),
        Some(left.as_mut()),
        Some(right.as_mut()),
        Par::Seq,
        MemStack::new(&mut scratch),
        Default::default(),
    )
    .map_err(|_| SolveError::NoConvergence("svd"))?;
    Ok((product(left.as_ref(), right.transpose()), values.column_vector().sum()))
}

/// The matrix whose rows combine some `loadings` of `width` entries into their varimax rotation, with Kaiser's
/// normalisation. It ends early once it is `cancelled`.
pub fn varimax(loadings: &[f64], width: usize, cancelled: &dyn Fn() -> bool) -> Result<Vec<f64>, SolveError> {
    let count = loadings.len() / width;
    let mut unit = MatRef::from_column_major_slice(loadings, width, count).to_owned();
    let lengths = Vec::from_iter(unit.row_iter().map(|row| row.norm_l2()));
    for column in 0..count {
        for (entry, length) in unit.col_as_slice_mut(column).iter_mut().zip(&lengths) {
            *entry = if *length > 0.0 { *entry / length } else { 0.0 };
        }
    }
    // A constant feature has no loadings, and must not count in the means.
    let varying = lengths.iter().filter(|&&length| length > 0.0).count() as f64;
    let mut rotation = Mat::identity(count, count);
    let mut criterion = 0.0;
    let mut gradient = unit.clone();
    for _ in (0..MOST_STEPS).take_while(|_| count > 1 && !cancelled()) {
        gradient.copy_from(&unit);
        combine_in_place(gradient.as_mut(), rotation.as_ref());
        gradient.par_col_iter_mut().for_each(|column| {
            let mean_square = column.squared_norm_l2() / varying;
            for entry in column.iter_mut() {
                *entry *= *entry * *entry - mean_square;
            }
        });
        let earlier = criterion;
        (rotation, criterion) = nearest_rotation(inner(unit.as_ref(), gradient.as_ref()).as_ref())?;
        if criterion <= earlier * (1.0 + LEAST_GAIN) {
            break;
        }
    }
    Ok(by_columns(rotation.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varimax_finds_a_simple_structure_again() {
        let simple: Vec<f64> = (0..36)
            .map(|place| if place % 12 % 3 == place / 12 { 1.0 + place as f64 / 9.0 } else { 0.0 })
            .collect();
        let mixed = combine(&random_rotation(3, 7), &simple, 12);
        let found = combine(&varimax(&mixed, 12, &|| false).unwrap(), &mixed, 12);
        let sorted = |values: &[f64]| {
            let mut sizes = Vec::from_iter(values.iter().map(|value| value.abs()));
            sizes.sort_by(f64::total_cmp);
            sizes
        };
        assert!(
            sorted(&found).iter().zip(sorted(&simple)).all(|(found, simple)| (found - simple).abs() < 1e-6)
        );
    }
}
