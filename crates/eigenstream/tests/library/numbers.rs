//! Numbers that break other tools, where the right answer is known in closed form.

use eigenstream::{NumberType, Pca, Solver};
use serde_json::json;

use crate::reference::{standardized, variances};
use crate::support::{
    Folder, as_single, assert_close, assert_fails, assert_fits, csv, dense, mapped, models, rows, runtimes,
    with_columns,
};

fn solvers() -> [Solver; 4] {
    [Solver::Auto, Solver::Eigen, Solver::Svd, Solver::Gradient(Default::default())]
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
    assert_fits(Pca::new().with_standardize(true).fit(&huge), &standardized(&x));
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
fn variances_that_fall_to_rounding_just_after_the_kept_ones() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut draw =
            |count: usize, size: f64| Vec::from_iter((0..count).map(|_| size * (random.f64() - 0.5)));
        let axes = [1.0, 2e-2, 6e-4].map(|size| draw(31, size));
        let units = draw(31, 6.0);
        let mut row = || {
            let scores = draw(3, 1.0);
            let noise = draw(31, 3e-8);
            let cell = |j: usize| {
                (noise[j] + (0..3).map(|axis| scores[axis] * axes[axis][j]).sum::<f64>()) * units[j].exp()
            };
            (0..31).map(cell).collect()
        };
        let x = (0..20).map(|_| row()).collect();
        assert_fits(
            Pca::new().with_components(3).with_solver(Solver::Svd).fit(&dense(&x, NumberType::F64)),
            &x,
        );
    }
}

#[test]
fn empty_and_short_files_and_idle_threads() {
    let x = rows(11, 6);
    let folder = Folder::new();
    for (name, range) in [0..0, 0..1, 1..1, 1..9, 9..11].into_iter().enumerate() {
        folder.save(&format!("t/{name}.csv"), csv(&x[range], 6));
    }
    for runtime in runtimes() {
        let (pca, data) = folder.job(&["t"], &json!({"components": 5}), &runtime.with_threads(40)).unwrap();
        assert_fits(pca.fit(&data), &x);
    }
}

#[test]
fn the_first_of_tied_loadings_is_positive() {
    let x = rows(90, 2).iter().map(|row| vec![row[0], -row[1]]).collect();
    let half = 0.5_f64.sqrt();
    for solver in solvers() {
        for model in models(Pca::new().with_standardize(true).with_solver(solver), &x, NumberType::F64) {
            assert_close(model.components(), &[half, -half, half, half], 1e-9, 0.0);
        }
    }
}

#[test]
fn nothing_varies() {
    for model in
        models(Pca::new().with_variance(0.9).with_whiten(true), &vec![vec![7.0; 3]; 9], NumberType::F64)
    {
        assert_eq!((model.rank(), model.explained_variance()), (0, &[0.0][..]));
        let output = eigenstream::Output::in_memory().with_outliers(true);
        let report =
            model.transform_each(&dense(&vec![vec![7.0; 3]; 9], NumberType::F64), &output, drop).unwrap();
        assert_eq!(report.outliers, Some(0));
    }
}

#[test]
fn a_column_that_varies_only_by_rounding_is_constant() {
    let small = as_single(&mapped(&rows(400, 1), |value| value * 8.0));
    for model in models(
        Pca::new(),
        &with_columns(&small, |_, row| [8_388_608.0 + f64::from(row[0] > 0.0)]),
        NumberType::F32,
    ) {
        assert_close(model.explained_variance(), &[variances(&small)[0], 0.0], 1e-5, 0.0);
        assert_eq!(model.constant_columns(), ["1"]);
    }
}

#[test]
fn few_rows_and_every_component() {
    for (solver, (count, width)) in solvers()
        .into_iter()
        .flat_map(|solver| [(2, 7), (3, 7), (2, 8), (3, 8), (2, 9), (3, 9)].map(|shape| (solver, shape)))
    {
        let x = as_single(&mapped(&rows(count, width), |value| value + 30.0));
        for model in models(Pca::new().with_solver(solver), &x, NumberType::F32) {
            assert_close(
                model.explained_variance(),
                &[&variances(&x)[..count - 1], &[0.0]].concat(),
                1e-5,
                0.0,
            );
        }
    }
}

#[test]
fn points_on_a_line_come_back_from_one_component() {
    let x = (-2..3).map(|place| vec![f64::from(place); 2]).collect();
    for solver in solvers() {
        for model in models(Pca::new().with_components(1).with_solver(solver), &x, NumberType::F64) {
            assert_eq!(model.rank(), 1);
            assert_close(
                &model.inverse_rows(&model.transform_rows(&x.concat()).unwrap()).unwrap(),
                &x.concat(),
                0.0,
                1e-11,
            );
        }
    }
}
