//! Counting the eigenvalues above a level without finding any, which takes a fraction of a reduction's time.

use faer::Mat;
use faer::diag::DiagMut;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::lblt::factor::{cholesky_in_place, cholesky_in_place_scratch};

use crate::dense::{normalise, seeded_vector, tasks_for};
use crate::symmetric::SymmetricProduct;

/// The number of eigenvalues of a `matrix`, given as its lower triangle, that exceed a `level`. By Sylvester's law,
/// the shifted matrix has as many positive ones as the blocks of its Bunch-Kaufman factor have.
pub(crate) fn count_above(mut matrix: Mat<f64>, level: f64) -> usize {
    let order = matrix.nrows();
    for index in 0..order {
        matrix[(index, index)] -= level;
    }
    let mut beside = vec![0.0; order];
    let [mut places, mut inverse_places] = [vec![0_usize; order], vec![0; order]];
    let tasks = tasks_for(order);
    let scratch = cholesky_in_place_scratch::<usize, f64>(order, tasks, Default::default());
    cholesky_in_place(
        matrix.as_mut(),
        DiagMut::from_slice_mut(&mut beside),
        &mut places,
        &mut inverse_places,
        tasks,
        MemStack::new(&mut MemBuffer::new(scratch)),
        Default::default(),
    );
    // The pivoting takes two rows together only where they have one eigenvalue of each sign.
    let is_second_of_two = |index: usize| index > 0 && beside[index - 1] != 0.0;
    let is_positive =
        |index: usize| beside[index] != 0.0 || (!is_second_of_two(index) && matrix[(index, index)] > 0.0);
    (0..order).filter(|&index| is_positive(index)).count()
}

/// About the largest eigenvalue of a positive `matrix`, by the power method.
pub(crate) fn rough_norm(matrix: &Mat<f64>) -> f64 {
    const STEPS: usize = 16;
    /// So many steps usually reach this share of the norm, even where the spectrum is flat.
    const REACHED: f64 = 0.9;
    let mut product = SymmetricProduct::new(matrix.nrows());
    let mut vector = seeded_vector(matrix.nrows(), 0);
    let mut length = normalise(&mut vector);
    for _ in 0..STEPS {
        if length > 0.0 {
            vector = product.of_corner(matrix, &vector, |_| {});
            length = normalise(&mut vector);
        }
    }
    length / REACHED
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_counts_and_the_norm_agree_with_the_eigenvalues() {
        for order in [1, 2, 7, 65, 150] {
            let rows = Mat::from_fn(order, order, |row, column| seeded_vector(order, row)[column]);
            let matrix = &rows * rows.transpose();
            let values = matrix.self_adjoint_eigenvalues(faer::Side::Lower).unwrap();
            let norm = values[order - 1];
            assert!((norm..1.2 * norm).contains(&rough_norm(&matrix)), "{order}");
            // A level amid the spectrum leaves a small diagonal, and so needs pivots of two rows.
            for level in [-0.1, 0.003, 0.1, 0.25, 0.6, 1.1].map(|share| share * norm) {
                let expected = values.iter().filter(|&&value| value > level).count();
                assert_eq!(count_above(matrix.clone(), level), expected, "{order} {level}");
            }
        }
    }
}
