//! Which components stand above the noise, and how far their variances would differ in another sample.

use eigenstream::{Model, NumberType};
use serde_json::json;

use crate::reference::{Rows, dot, variances};
use crate::support::{ROUTES, assert_close, dense, factors, fit, gaussian, models, pca, sparse};

/// Factors with these `deviations`, along random axes, above a noise of 1 in each column.
fn planted(count: usize, width: usize, deviations: &[f64], seed: u64) -> Rows {
    let mut normal = gaussian(1);
    let loading = |deviation: &f64| deviation * normal() / (width as f64).sqrt();
    let entries = Vec::from_iter(deviations.iter().cycle().take(width * deviations.len()).map(loading));
    let mut normal = gaussian(seed + 2);
    let mut row = || {
        let scores = Vec::from_iter(deviations.iter().map(|_| normal()));
        (0..width).map(|j| dot(&entries[j * scores.len()..][..scores.len()], &scores) + normal()).collect()
    };
    (0..count).map(|_| row()).collect()
}

#[test]
fn every_route_keeps_the_same_components_exactly() {
    for (count, width) in [(400, 30), (60, 300), (200, 200)] {
        let x = planted(count, width, &[20.0, 12.0, 8.0, 6.0], 0);
        let expected = fit(json!({"components": 5}), &x).unwrap();
        for method in ROUTES {
            let pca = pca(json!({"components": "auto", "method": method}));
            let of_sparse = pca.fit(&sparse(&x, NumberType::F64)).unwrap();
            for model in models(pca, &x, NumberType::F64).iter().chain([&of_sparse]) {
                assert_close(model.explained_variance(), &expected.explained_variance()[..4], 2e-9, 0.0);
                assert_close(&[model.noise_edge()], &expected.explained_variance()[4..], 0.05, 0.0);
                assert!(method != "covariance" || model.passes() == 1);
            }
        }
    }
}

#[test]
fn an_iteration_widens_its_block_until_it_reaches_the_noise() {
    let x = planted(500, 400, &[15.0; 70], 0);
    assert_eq!(fit(json!({"components": "auto", "method": "krylov"}), &x).unwrap().n_components(), 70);
}

#[test]
fn noise_alone_keeps_one_component_and_says_so() {
    for ((count, width), method) in [(300, 20), (30, 400), (150, 150)].into_iter().zip(ROUTES) {
        for (deviations, standardize) in [(&[][..], false), (&[], true), (&[9.0], true)] {
            let data = dense(&planted(count, width, deviations, 0), NumberType::F64);
            let options = json!({"components": "auto", "method": method, "standardize": standardize});
            let (model, report) = pca(options).fit_with_report(&data).unwrap();
            let says_so = report.notes.iter().any(|note| note.contains("above the noise"));
            assert_eq!((model.n_components(), says_so), (1, deviations.is_empty()));
        }
    }
}

#[test]
fn a_smooth_spectrum_is_told_from_white_noise() {
    let mut normal = gaussian(0);
    let x = Rows::from_iter((0..5000).map(|_| (1..=20).map(|j| f64::from(j).sqrt() * normal()).collect()));
    let (model, report) =
        pca(json!({"components": "auto"})).fit_with_report(&dense(&x, NumberType::F64)).unwrap();
    assert!(model.n_components() == 1 && report.notes[0].contains("smoothly"));
}

#[test]
fn the_noise_need_not_be_white_and_a_feature_of_its_own_is_no_factor() {
    let mut x = factors(3000, 24, 0.2);
    assert_eq!(fit(json!({"components": "auto"}), &x).unwrap().n_components(), 3);
    let mut normal = gaussian(0);
    x.iter_mut().for_each(|row| row.push(1e3 * normal()));
    let count = |standardize: bool| {
        fit(json!({"components": "auto", "standardize": standardize}), &x).unwrap().n_components()
    };
    assert_eq!([count(true), count(false)], [3, 4]);
}

#[test]
fn rows_without_noise_keep_their_rank_and_gaps_change_nothing() {
    let x = factors(100, 12, 0.0);
    assert_close(
        fit(json!({"components": "auto"}), &x).unwrap().explained_variance(),
        &variances(&x)[..3],
        1e-9,
        0.0,
    );
    for (count, width, missing) in [(900, 20, "em"), (80, 400, "em")] {
        let mut x = planted(count, width, &[30.0, 20.0, 15.0], 0);
        x.iter_mut().enumerate().for_each(|(row, cells)| cells[row * 7 % width] = f64::NAN);
        assert_eq!(
            fit(json!({"components": "auto", "missing": missing}), &x).unwrap().n_components(),
            3,
            "{missing} {width}"
        );
    }
}

#[test]
fn standard_errors_are_the_spread_of_repeated_samples() {
    let cases = [(200, 8, [9.0, 4.0], false), (200, 8, [9.0, 4.0], true), (60, 600, [9.0, 5.5], false)];
    for (count, width, deviations, standardize) in cases {
        let of_sample = |seed| {
            fit(
                json!({"components": 2, "standardize": standardize}),
                &planted(count, width, &deviations, seed),
            )
        };
        let models = Vec::from_iter((0..150).map(|seed| of_sample(seed).unwrap()));
        for component in 0..2 {
            let of_each = |figure: &dyn Fn(&Model) -> f64| {
                Rows::from_iter(models.iter().map(|model| vec![figure(model)]))
            };
            let spread = variances(&of_each(&|model| model.explained_variance()[component]))[0].sqrt();
            let stated = of_each(&|model| model.standard_error()[component]).concat();
            assert_close(&[stated.iter().sum::<f64>() / 150.0], &[spread], 0.2, 0.0);
        }
    }
}
