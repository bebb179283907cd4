//! Rows that can be read only once get the answer of a file, by every way that they can come.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use eigenstream::{Missing, Model, NumberType, Pca, Runtime, Stage, State, WeightKind};

use crate::reference::{Rows, centred, eigenvalues, filled, standardized, variances, with_known_spectrum};
use crate::support::{assert_close, dense, mapped, rows, runtimes, sparse, stream, with_columns};

/// The model of `x` from a stream, from pushes, from added data sets, and from stored states that are merged.
fn every_way(pca: &Pca, x: &Rows) -> Vec<Model> {
    let mut models = Vec::new();
    let width = x[0].len();
    for (runtime, part_rows) in runtimes().into_iter().zip([700, 37]) {
        let pca = pca.clone().with_runtime(runtime);
        let parts: Vec<Rows> =
            [&x[..3]].into_iter().chain(x[3..].chunks(part_rows)).map(<[_]>::to_vec).collect();
        models.push(pca.fit(&stream(x, part_rows)).unwrap());

        let mut accumulator = pca.accumulator();
        for part in &parts {
            accumulator.push_rows(&part.concat(), width).unwrap();
        }
        let mut added = pca.accumulate(&sparse(&parts[0], NumberType::F64), None).unwrap().0;
        let stored = |part: &Rows| {
            State::from_bytes(
                &pca.accumulate(&dense(part, NumberType::F64), None).unwrap().0.to_bytes().unwrap(),
            )
            .unwrap()
        };
        let mut merged = stored(&parts[0]);
        for part in &parts[1..] {
            pca.add_rows(&mut added, &sparse(part, NumberType::F64)).unwrap();
            merged.merge(stored(part)).unwrap();
        }
        models.extend(
            [accumulator.into_state().unwrap(), added, merged].map(|state| pca.fit_state(state).unwrap()),
        );
    }
    models
}

#[track_caller]
fn assert_exact(pca: Pca, x: &Rows, expected: &[f64]) {
    for model in every_way(&pca, x) {
        assert_close(model.explained_variance(), &expected[..model.n_components()], 1e-8, 0.0);
        assert!(model.passes() == 1 && !model.is_rough());
    }
}

fn with_sentinel(count: usize, width: usize, place: usize) -> Rows {
    let mut x = rows(count, width);
    x[place].fill(-9_999_999.0);
    x
}

#[test]
fn a_sentinel_row_anywhere() {
    for place in [0, 40, 2500] {
        let x = with_sentinel(2600, 5, place);
        assert_exact(Pca::new(), &x, &variances(&x));
    }
}

#[test]
fn a_spectrum_that_falls_to_the_least_that_is_promised() {
    let (x, known) = with_known_spectrum(2048, 8, &[0, 1, 5, 10, 14, 18, 22, 25]);
    assert_exact(Pca::new(), &x, &known);
}

#[test]
fn a_mean_that_steps_after_well_conditioned_rows() {
    let mut x = rows(2600, 5);
    for value in x[1500..].iter_mut().flatten() {
        *value += 1e6;
    }
    assert_exact(Pca::new(), &x, &variances(&x));
    assert_exact(Pca::new().with_standardize(true), &x, &variances(&standardized(&x)));
    assert_exact(Pca::new().with_center(false), &x, &eigenvalues(&x, &[1.0; 2600], 2599.0));
}

#[test]
fn gaps_are_filled_with_the_final_mean() {
    let mut x =
        with_columns(&with_sentinel(1500, 3, 900), |place, _| [(place as f64).sin(), (place as f64).cos()]);
    for place in (5..1500).step_by(7) {
        x[place][3 + place % 2] = f64::NAN;
    }
    assert_exact(Pca::new().with_missing(Missing::Mean), &x, &variances(&filled(&x, &[1.0; 1500])));
    let whole: Rows = x.iter().filter(|row| !row.iter().any(|value| value.is_nan())).cloned().collect();
    assert_exact(Pca::new().with_missing(Missing::Drop), &x, &variances(&whole));
}

#[test]
fn counted_rows() {
    let x = with_sentinel(1500, 4, 901);
    let counts = Vec::from_iter((0..1500).map(|place| f64::from(place % 3)));
    let model = Pca::new()
        .with_weights("c4", WeightKind::Counts)
        .fit(&stream(&with_columns(&x, |place, _| [counts[place]]), 100));
    assert_close(
        model.unwrap().explained_variance(),
        &eigenvalues(&centred(&x, &counts), &counts, 1499.0),
        1e-8,
        0.0,
    );
}

#[test]
fn a_repeated_column_has_no_variance_of_its_own() {
    let x = with_columns(&rows(1500, 4), |_, row| [row[1]]);
    assert_exact(Pca::new(), &x, &[&variances(&x)[..4], &[0.0]].concat());
}

#[test]
fn a_dependence_that_outlasts_a_trend_and_new_gaps_and_then_loosens() {
    let mut x = with_columns(&rows(9000, 4), |place, row| {
        let loose = if place < 7000 { 0.0 } else { 1e-5 * (place as f64).sin() };
        [row[1] - 2.0 * row[2] + loose, (place as f64).powi(2) / 1e6]
    });
    for place in (4000..9000).step_by(7) {
        x[place][3] = f64::NAN;
    }
    assert_exact(Pca::new().with_missing(Missing::Mean), &x, &variances(&filled(&x, &[1.0; 9000])));
}

#[test]
fn first_rows_that_are_ill_conditioned_spare_the_plain_pass() {
    let (x, known) = with_known_spectrum(8192, 8, &[0, 1, 5, 10, 14, 18, 22, 25]);
    let passes = Arc::new(AtomicU32::new(0));
    let counted = passes.clone();
    let runtime = Runtime::new().with_progress(move |progress| {
        if let Stage::Pass(number) = progress.stage {
            counted.fetch_max(number, Ordering::Relaxed);
        }
    });
    let (state, _) = Pca::new().with_runtime(runtime).accumulate(&dense(&x, NumberType::F64), None).unwrap();
    assert_eq!(passes.load(Ordering::Relaxed), 1);
    assert_close(Pca::new().fit_state(state).unwrap().explained_variance(), &known, 1e-8, 0.0);
}

#[test]
fn a_few_components_of_many_features() {
    let (x, known) = with_known_spectrum(
        256,
        128,
        &Vec::from_iter((0..100).map(|j| if j == 0 { 0 } else { 20 + j / 20 })),
    );
    let pca = Pca::new().with_components(4);
    assert_close(pca.fit(&stream(&x, 50)).unwrap().explained_variance(), &known[..4], 1e-8, 0.0);
}

#[test]
fn dependent_and_constant_counts_before_a_sentinel_among_many_features() {
    let mut x = mapped(&rows(1300, 75), |value| (9.0 * value).round());
    for row in &mut x {
        (row[3], row[40]) = (7.0, row[5] + row[6]);
    }
    x[1250] = mapped(&x[1250..1251].to_vec(), |value| 999.5 * value).remove(0);
    x[1250][3] = 7.0;
    assert_exact(Pca::new(), &x, &[&variances(&x)[..73], &[0.0; 2]].concat());
}

#[test]
fn states_of_one_row_each() {
    let x = with_sentinel(12, 70, 4);
    let pca = Pca::new().with_components(11);
    let state = |row: &Vec<f64>| pca.accumulate(&dense(&vec![row.clone()], NumberType::F64), None).unwrap().0;
    let mut merged = state(&x[0]);
    for row in &x[1..] {
        merged.merge(state(row)).unwrap();
    }
    assert_close(pca.fit_state(merged).unwrap().explained_variance(), &variances(&x)[..11], 1e-8, 0.0);
}

#[test]
fn only_ill_conditioned_sums_keep_a_factor() {
    let size = |x: &Rows| Pca::new().accumulate(&stream(x, 100), None).unwrap().0.to_bytes().unwrap().len();
    assert!(size(&rows(1500, 20)) + 8 * 20 * 20 <= size(&with_sentinel(1500, 20, 700)));
}

#[test]
fn sums_that_were_kept_from_a_fit_stay_exact() {
    let x = with_sentinel(1500, 5, 700);
    let first = dense(&x[..1000].to_vec(), NumberType::F64);
    let later = dense(&x[1000..].to_vec(), NumberType::F64);
    for keep in [Pca::fit_keeping_state, Pca::fit_keeping_cheap_state] {
        let pca = Pca::new();
        let mut state = keep(&pca, &first).unwrap().2.unwrap();
        pca.add_rows(&mut state, &later).unwrap();
        let model = pca.fit_state(state).unwrap();
        assert!(!model.is_rough());
        assert_close(model.explained_variance(), &variances(&x), 1e-9, 0.0);
    }
}

#[test]
fn sums_of_a_fit_that_could_not_read_again_say_when_they_are_approximate() {
    let x = with_sentinel(1500, 5, 700);
    let pca = Pca::new().with_max_passes(1);
    let (_, _, state) = pca.fit_keeping_state(&dense(&x[..1000].to_vec(), NumberType::F64)).unwrap();
    let mut state = state.unwrap();
    pca.add_rows(&mut state, &dense(&x[1000..].to_vec(), NumberType::F64)).unwrap();
    let model = pca.fit_state(state).unwrap();
    assert!(model.is_rough() && model.notes()[0].to_string().contains("relative_error"));
    for ((found, expected), error) in
        model.explained_variance().iter().zip(variances(&x)).zip(model.relative_error())
    {
        assert!((found / expected - 1.0).abs() <= error.max(1e-12));
    }
}
