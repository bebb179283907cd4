//! Numbers that break other tools, where the right answer is known in closed form.

use eigenstream::{Model, NumberType, Pca, Solver};
use serde_json::json;

use crate::reference::{Rows, variances};
use crate::support::{Folder, assert_close, assert_fails, assert_fits, csv, dense, mapped, rows, runtimes};

/// The models of these rows at both block sizes.
fn models(pca: Pca, rows: &Rows, number_type: NumberType) -> [Model; 2] {
    runtimes().map(|runtime| pca.clone().with_runtime(runtime).fit(&dense(rows, number_type)).unwrap())
}

#[test]
fn float32_at_any_offset() {
    let points = vec![vec![3.0, 3.0], vec![-3.0, -3.0], vec![1.0, -1.0], vec![-1.0, 1.0]];
    for offset in [0.0, 100.0, 1e4, 1e6, 1e7, -1.6e7] {
        for model in models(Pca::new(), &mapped(&points, |value| value + offset), NumberType::F32) {
            assert_close(model.explained_variance(), &[12.0, 4.0 / 3.0], 1e-6, 0.0);
        }
    }
}

#[test]
fn float64_at_any_scale() {
    let x = rows(3000, 5);
    for scale in [1e-150, 1e-30, 1e30, 3e152] {
        let expected: Vec<f64> = variances(&x).iter().map(|variance| variance * scale * scale).collect();
        for model in models(Pca::new(), &mapped(&x, |value| value * scale), NumberType::F64) {
            assert_close(model.explained_variance(), &expected, 1e-9, 0.0);
        }
    }
}

#[test]
fn variances_that_float64_cannot_hold_need_standardizing() {
    let x = rows(50, 3);
    let huge = dense(&mapped(&x, |value| value * 1e200), NumberType::F64);
    assert_fails(Pca::new().fit(&huge), &["<standardize>"]);
    let deviation = |j: usize| variances(&x.iter().map(|row| vec![row[j]]).collect())[0].sqrt();
    let standardized = x.iter().map(|row| (0..3).map(|j| row[j] / deviation(j)).collect()).collect();
    assert_fits(Pca::new().with_standardize(true).fit(&huge), &standardized);
}

#[test]
fn a_tiny_column_beside_dependent_ones() {
    let x = rows(400, 3).iter().map(|row| vec![row[0], row[1], row[0] + row[1], row[2] * 1e-20]).collect();
    for model in models(Pca::new(), &x, NumberType::F64) {
        assert_eq!((model.rank(), model.explained_variance()[3]), (3, 0.0));
        assert!((1e-42..1e-40).contains(&model.explained_variance()[2]));
    }
}

#[test]
fn empty_and_short_files_and_idle_threads() {
    let (x, folder) = (rows(11, 6), Folder::new());
    for (name, range) in [0..0, 0..1, 1..1, 1..9, 9..11].into_iter().enumerate() {
        folder.save(&format!("t/{name}.csv"), &csv(&x[range], 6));
    }
    for runtime in runtimes() {
        let (pca, data) = folder.job(&["t"], &json!({"components": 5}), &runtime.with_threads(40)).unwrap();
        assert_fits(pca.fit(&data), &x);
    }
}

#[test]
fn the_first_of_tied_loadings_is_positive() {
    let (x, half) = (rows(90, 2).iter().map(|row| vec![row[0], -row[1]]).collect(), 0.5_f64.sqrt());
    for solver in [Solver::Auto, Solver::Eigen, Solver::Svd, Solver::Gradient(Default::default())] {
        for model in models(Pca::new().with_standardize(true).with_solver(solver), &x, NumberType::F64) {
            assert_close(model.components(), &[half, -half, half, half], 1e-9, 0.0);
        }
    }
}
