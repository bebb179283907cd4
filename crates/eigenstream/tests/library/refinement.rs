//! Second passes that rotate only some directions, and solves that take out dominant ones.

use eigenstream::{Method, Model, NumberType, Pca, Runtime, Solver};

use crate::reference::{Rows, dot, variances, with_known_spectrum};
use crate::support::{as_single, assert_close, dense, mapped, models, rows, sparse, with_columns};

/// Checks the variances, and that the scores have them.
#[track_caller]
fn assert_finds(model: &Model, x: &Rows, known: &[f64], tolerance: f64) {
    let count = model.n_components();
    assert_close(model.explained_variance(), &known[..count], tolerance, 0.0);
    let scores = model.transform_rows(&x.concat()).unwrap();
    for (component, &variance) in known[..count].iter().enumerate().filter(|(_, variance)| **variance > 0.0) {
        let column: Vec<f64> = scores[component..].iter().step_by(count).copied().collect();
        assert_close(&[dot(&column, &column) / (x.len() - 1) as f64], &[variance], tolerance.max(1e-7), 0.0);
    }
}

#[test]
fn a_few_components_below_dominant_ones_on_both_exact_routes() {
    for dominant in [&[0][..], &[0, 1, 9, 16]] {
        let exponents: Vec<i32> = dominant.iter().copied().chain((0..90).map(|j| 22 + j / 30)).collect();
        let (x, known) = with_known_spectrum(128, 128, &exponents);
        for (method, data) in [Method::Covariance, Method::Gram]
            .into_iter()
            .flat_map(|method| [dense, sparse].map(|data| (method, data)))
        {
            let model =
                Pca::new().with_components(6).with_method(method).fit(&data(&x, NumberType::F64)).unwrap();
            assert_finds(&model, &x, &known, 2e-9);
            assert_eq!((model.passes(), model.solver()), (2, "eigen"));
            assert_close(&[model.noise_variance()], &[known[6..].iter().sum::<f64>() / 122.0], 1e-6, 0.0);
        }
    }
}

#[test]
fn more_components_than_the_rank_of_many_features() {
    let (x, known) = with_known_spectrum(256, 128, &[0, 1, 2]);
    for model in models(Pca::new().with_components(6), &x, NumberType::F64) {
        assert_finds(&model, &x, &known, 1e-9);
        assert!(model.rank() == 3 && model.worst_relative_error() <= 1e-9);
    }
}

#[test]
fn all_components_of_a_low_rank_on_both_exact_routes() {
    let runtime = Runtime::new().with_large_job_arithmetic();
    for (count, width) in [(256, 128), (128, 512)] {
        let (x, known) = with_known_spectrum(count, width, &[0, 0, 1, 2]);
        for (number_type, tolerance) in [(NumberType::F64, 1e-9), (NumberType::F32, 1e-5)] {
            let model = Pca::new().with_runtime(runtime.clone()).fit(&dense(&x, number_type)).unwrap();
            assert_finds(&model, &x, &known, tolerance);
            let is_reflected_at_once = count > width && number_type == NumberType::F64;
            assert_eq!((model.rank(), model.passes()), (4, if is_reflected_at_once { 1 } else { 2 }));
            // The same sums in float64 are enough for float32 values.
            assert!(model.solver() == "eigen" || width > count || number_type == NumberType::F64);
            assert!(model.worst_relative_error() <= tolerance);
            let components = Vec::from_iter(model.components().chunks(width));
            for (a, b) in (0..128 * 128).map(|pair| (pair / 128, pair % 128)) {
                assert!((dot(components[a], components[b]) - f64::from(a == b)).abs() < 1e-12, "{a} {b}");
            }
        }
    }
}

#[test]
fn tiny_directions_below_a_gap_are_found_in_the_second_pass() {
    for tiny in [&[26][..], &[24, 25, 26, 26]] {
        // Each large direction doubles the distinct rows, over which the rounding of the rotation averages out.
        // At 1e-16 of the first variance, 1,024 rows would leave a third of the tolerance as the typical error.
        let exponents = [&[0, 0, 1].repeat(6), tiny].concat();
        let (x, known) = with_known_spectrum(4096, 128, &exponents);
        for model in models(Pca::new(), &x, NumberType::F64) {
            assert_finds(&model, &x, &known, 1e-9);
            assert_eq!((model.rank(), model.passes()), (exponents.len(), 2));
        }
    }
}

#[test]
fn large_columns_need_neither_a_second_pass_nor_the_svd() {
    let x: Rows = rows(150, 70)
        .into_iter()
        .map(|row| [&row[..60], &[row[60] * 1e7, row[61] * 1e4], &row[62..]].concat())
        .collect();
    for model in models(Pca::new().with_components(5), &x, NumberType::F64) {
        assert_finds(&model, &x, &variances(&x), 1e-9);
        assert_eq!((model.passes(), model.solver(), model.rank()), (1, "eigen", 70));
    }
}

#[test]
fn a_few_tiny_or_absent_directions_among_many() {
    for last in [&[][..], &[25], &[12, 18, 24]] {
        let exponents: Vec<i32> = (0..27).map(|j| j / 9).chain(last.iter().copied()).collect();
        let (x, known) = with_known_spectrum(1024, 32, &exponents);
        for pca in [Pca::new(), Pca::new().with_variance(1.0), Pca::new().with_components(29)] {
            for model in models(pca, &x, NumberType::F64) {
                assert_finds(&model, &x, &known, 1e-9);
                assert_eq!((model.passes(), model.rank()), (2, exponents.len()));
            }
        }
    }
}

#[test]
fn float32_products_then_a_second_pass_for_the_small_directions() {
    let runtime = Runtime::new().with_large_job_arithmetic();
    for share in [0.0, 3e-4, 1e-3, 1e-2] {
        let x =
            as_single(&with_columns(&rows(900, 20), |place, row| [row[3] + share * (place as f64).sin()]));
        let model = Pca::new().with_runtime(runtime.clone()).fit(&dense(&x, NumberType::F32)).unwrap();
        let mut known = variances(&x);
        known[20] = if share == 0.0 { 0.0 } else { known[20] };
        assert_finds(&model, &x, &known, 1e-5);
        assert!(model.passes() == 2 || share > 0.0);
    }
}

/// Such spectra have few enough large directions to be reflected, and most of them far below those.
#[test]
fn all_components_of_smooth_rows_on_both_exact_routes_and_from_a_state() {
    for (dominant, noise) in [(&[0, 2, 4, 6, 8, 10][..], 16), (&[0], 20), (&[0, 0, 1, 12], 22)] {
        let exponents = Vec::from_iter(dominant.iter().copied().chain([noise; 120]));
        for (count, width) in [(1024, 128), (128, 1024)] {
            let (x, known) = with_known_spectrum(count, width, &exponents);
            let model = Pca::new().fit(&dense(&x, NumberType::F64)).unwrap();
            assert_finds(&model, &x, &known, 2e-9);
            assert_eq!((model.rank(), model.passes()), (exponents.len(), 2));
        }
        let (x, known) = with_known_spectrum(1024, 128, &exponents);
        let (state, _) = Pca::new().accumulate(&dense(&x, NumberType::F64), None).unwrap();
        assert_finds(&Pca::new().fit_state(state).unwrap(), &x, &known, 2e-9);
    }
}

#[test]
fn a_preview_spares_random_walks_a_pass_in_float32() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut steps = || Vec::from_iter((0..128).map(|_| f64::from(random.i32(-500..=500)) / 64.0));
    let noise: Rows = (0..600).map(|_| steps()).collect();
    let walk = |steps: &Vec<f64>| (1..=steps.len()).map(|end| steps[..end].iter().sum()).collect();
    let walks: Rows = noise.iter().map(walk).collect();
    let pca = Pca::new().with_runtime(Runtime::new().with_large_job_arithmetic());
    for (x, arithmetic) in [(noise, "float32"), (walks, "float64")] {
        let data = dense(&x, NumberType::F32);
        assert_eq!(pca.plan(&data).unwrap().arithmetic, arithmetic);
        let model = pca.fit(&data).unwrap();
        assert_close(model.explained_variance(), &variances(&x), 1e-5, 0.0);
        assert_eq!(model.passes(), 1);
    }
}

#[test]
fn many_loadings_of_the_gram_route_are_orthonormal() {
    for step in [1000, 20] {
        let (x, known) = with_known_spectrum(256, 1024, &Vec::from_iter((0..255).map(|j| j / step)));
        let model = Pca::new().with_components(255).fit(&dense(&x, NumberType::F64)).unwrap();
        assert_close(model.explained_variance(), &known[..255], 1e-9, 0.0);
        let components = Vec::from_iter(model.components().chunks(1024));
        for (a, b) in (0..255 * 255).map(|pair| (pair / 255, pair % 255)) {
            assert_close(&[dot(components[a], components[b])], &[f64::from(a == b)], 0.0, 1e-12);
        }
    }
}

/// Smooth rows with a faint noise, in an order that shows their directions at once.
fn smooth(dominant: &[i32], noise: Option<i32>) -> (Rows, Vec<f64>) {
    let faint = noise.into_iter().flat_map(|exponent| std::iter::repeat_n(exponent, 128 - dominant.len()));
    let (mut x, known) =
        with_known_spectrum(1024, 128, &Vec::from_iter(dominant.iter().copied().chain(faint)));
    fastrand::Rng::with_seed(1).shuffle(&mut x);
    (x, known)
}

fn as_a_large_job() -> Pca {
    Pca::new().with_runtime(Runtime::new().with_large_job_arithmetic())
}

#[test]
fn directions_that_dominate_the_first_rows_spare_the_second_pass() {
    for (dominant, noise) in [(&[0, 2, 4, 6, 8, 10][..], Some(16)), (&[0], Some(20)), (&[0, 1, 5], None)] {
        let (x, known) = smooth(dominant, noise);
        for pca in [as_a_large_job(), as_a_large_job().with_components(12)] {
            let (model, _, state) = pca.fit_keeping_state(&dense(&x, NumberType::F64)).unwrap();
            assert_finds(&model, &x, &known, 2e-9);
            assert_eq!(
                (model.rank(), model.passes()),
                (known.iter().filter(|&&value| value > 0.0).count(), 1)
            );
            // The state has the sums of a plain pass, whose errors are those of the first variance.
            let of_state = pca.fit_state(state.unwrap()).unwrap();
            let count = model.n_components();
            assert_close(of_state.explained_variance(), &known[..count], 0.0, 1e-14 * known[0]);
        }
    }
}

#[test]
fn later_rows_that_are_unlike_the_first_still_give_exact_variances() {
    let (x, _) = smooth(&[0, 2, 4], Some(18));
    let other_shapes =
        |row: usize, column: usize| if row > 500 { ((row * (column % 7)) as f64).sin() } else { 0.0 };
    let one_far_cell = |row: usize, column: usize| if (row, column) == (700, 5) { 1e9 } else { 0.0 };
    for (added, passes) in [(&other_shapes as &dyn Fn(usize, usize) -> f64, 2..=2), (&one_far_cell, 2..=3)] {
        let changed = |(row, cells): (usize, &Vec<f64>)| (0..128).map(|j| cells[j] + added(row, j)).collect();
        let data = dense(&x.iter().enumerate().map(changed).collect(), NumberType::F64);
        let [model, unreflected] = [as_a_large_job(), Pca::new()].map(|pca| pca.fit(&data).unwrap());
        let first = unreflected.explained_variance()[0];
        assert_close(model.explained_variance(), unreflected.explained_variance(), 4e-9, 1e-25 * first);
        assert_close(model.mean(), unreflected.mean(), 1e-12, 1e-12);
        assert!(passes.contains(&model.passes()));
    }
}

/// The eigensolver alone would leave these variances with too few digits, and the sums have enough.
#[test]
fn all_components_far_below_a_few_need_neither_a_second_pass_nor_the_svd() {
    for small in [[10, 10, 10], [8, 9, 10]] {
        let exponents = Vec::from_iter([0, 1].into_iter().chain(small.into_iter().cycle().take(254)));
        let (x, known) = with_known_spectrum(512, 256, &exponents);
        let model = Pca::new().fit(&dense(&x, NumberType::F64)).unwrap();
        assert_finds(&model, &x, &known, 1e-9);
        assert_eq!((model.passes(), model.solver(), model.rank()), (1, "eigen", 256));
        let blurred =
            Pca::new().with_max_passes(1).with_solver(Solver::Eigen).fit(&dense(&x, NumberType::F64));
        assert!(model.worst_relative_error() <= 1e-9 && blurred.unwrap().worst_relative_error() > 1e-9);
    }
}

#[test]
fn an_iteration_on_sparse_rows_with_a_steady_column() {
    // The means are small enough to come off the products in the first case, and not in the second.
    for steady in [3.0, 1e6] {
        let thinned =
            mapped(&rows(400, 120), |value| if (value * 1e3).fract().abs() < 0.1 { value } else { 0.0 });
        let x = with_columns(&thinned, |place, _| [steady + (place as f64).sin()]);
        let pca = Pca::new().with_components(5).with_method(Method::Krylov);
        assert_finds(&pca.fit(&sparse(&x, NumberType::F64)).unwrap(), &x, &variances(&x), 1e-9);
    }
}
