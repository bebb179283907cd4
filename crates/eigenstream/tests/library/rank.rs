//! Which directions are real and which are rounding, and how well the errors are estimated, on every route.

use eigenstream::{NumberType, Pca};
use serde_json::json;

use crate::reference::{Rows, dot, standardized, variances};
use crate::support::{ROUTES, as_single, assert_close, dense, mapped, models, pca, rows, with_columns};

#[test]
fn clocks_that_tick_once_hide_no_other_direction() {
    let x = as_single(&rows(300, 6));
    for (method, tick) in ROUTES.into_iter().flat_map(|method| [(method, 1), (method, 150)]) {
        // A float32 time in seconds moves by one step of its type.
        let with_clocks = with_columns(&x, |place, _| [if place < tick { 1.7e9 } else { 1.7e9 + 128.0 }; 2]);
        for (standardize, expected) in [(false, variances(&x)), (true, variances(&standardized(&x)))] {
            let pca = pca(json!({"components": 6, "method": method, "standardize": standardize}));
            for model in models(pca, &with_clocks, NumberType::F32) {
                assert_close(model.explained_variance(), &expected, 1e-5, 0.0);
                assert_eq!(model.constant_columns(), ["6", "7"]);
            }
        }
    }
}

#[test]
fn a_sum_that_is_rounded_among_equal_values_is_constant() {
    let x = rows(300, 5);
    let with_sum = with_columns(&x, |place, _| [if place % 7 == 0 { 0.1 + 0.2 } else { 0.3 }]);
    for method in ROUTES {
        for model in models(
            pca(json!({"components": 5, "method": method, "standardize": true})),
            &with_sum,
            NumberType::F64,
        ) {
            assert_close(model.explained_variance(), &variances(&standardized(&x)), 1e-9, 0.0);
        }
    }
}

#[test]
fn the_rounding_of_large_columns_leaves_small_directions_alone() {
    let scaled = |row: &Vec<f64>| {
        row.iter()
            .enumerate()
            .map(|(j, value)| if j < 2 { value * 1013.7 + 1e6 } else { value * 0.1 })
            .collect()
    };
    let x = as_single(&rows(200, 5).iter().map(scaled).collect());
    let with_sum = as_single(&with_columns(&x, |_, row| [row[0] + row[1]]));
    for method in ["covariance", "gram"] {
        for model in models(pca(json!({"method": method})), &with_sum, NumberType::F32) {
            // The sum's rounding is about as large as the three small directions, and is the only one to go.
            assert_eq!(model.rank(), 5);
            assert_close(&model.explained_variance()[..2], &variances(&with_sum)[..2], 1e-5, 0.0);
            assert_close(&model.explained_variance()[2..5], &variances(&x)[2..], 0.1, 0.0);
        }
    }
}

#[test]
fn layer_normalised_rows_with_dead_columns_whiten_to_one_or_zero() {
    let normalised = |row: &Vec<f64>| {
        let mean = row[2..].iter().sum::<f64>() / 38.0;
        let live =
            row[2..].iter().zip(0..).map(|(value, j)| (value - mean) * (2.0 + f64::from(j) / 6.0) + 0.1);
        [row[0] * 1e-32, row[1] * 3e-31].into_iter().chain(live).collect()
    };
    for count in [60, 2000] {
        let x = as_single(&rows(count, 40).iter().map(normalised).collect());
        for model in models(Pca::new().with_whiten(true), &x, NumberType::F32) {
            let scores = model.transform_rows(&x.concat()).unwrap();
            let column = |j: usize| scores[j..].iter().step_by(40).copied().collect::<Vec<f64>>();
            let live: Vec<f64> = (0..40)
                .map(|j| dot(&column(j), &column(j)) / (count - 1) as f64)
                .filter(|&variance| variance > 0.0)
                .collect();
            assert!(live.len() >= 37);
            assert_close(&live, &vec![1.0; live.len()], 2e-2, 0.0);
        }
    }
}

#[test]
fn the_iteration_owns_up_to_its_error_after_a_far_first_row() {
    for (far, (noise, count)) in
        [30.0, 127.0, 4000.0].into_iter().flat_map(|far| [(far, (0.0, 1)), (far, (1.0, 3))])
    {
        // The rows span few directions, so that the reference can work on those alone.
        let mut few: Rows = mapped(&rows(2000, 8), |value| value * noise);
        few[0].fill(far);
        let few = as_single(&few);
        let x: Rows = few.iter().map(|row| row.repeat(25)).collect();
        let model =
            pca(json!({"components": count, "method": "krylov"})).fit(&dense(&x, NumberType::F32)).unwrap();
        // The reference adds the far row last, or its own sums would lose more than the fit's.
        let expected = variances(&few.into_iter().rev().collect());
        for ((found, expected), estimate) in
            model.explained_variance().iter().zip(expected).zip(model.relative_error())
        {
            let error = (found / (25.0 * expected) - 1.0).abs();
            assert!(
                error <= (estimate + 1e-13).min(1e-6),
                "{error:e} against {estimate:e}, with a row of {far}"
            );
        }
    }
}

#[test]
fn the_last_kept_component_is_compared_with_the_next() {
    let sign = |place: usize, bit: usize| if place >> bit & 1 == 1 { 1.0 } else { -1.0 };
    let row = |place: usize| {
        [9.0, 5.0, 4.999, 1.0, 0.5, 0.2]
            .iter()
            .enumerate()
            .map(|(bit, size)| size * sign(place, bit))
            .collect()
    };
    let x: Rows = (0..512).map(row).collect();
    for method in ROUTES {
        let model = pca(json!({"components": 2, "method": method})).fit(&dense(&x, NumberType::F64)).unwrap();
        let (_, drift) = model.align(&model).unwrap();
        assert!(
            drift.components.iter().map(|component| component.near_tie).eq([false, true]),
            "{method}: {drift:?}"
        );
    }
}

#[test]
fn components_beyond_the_rank_of_wide_rows_are_orthonormal() {
    for leading_zeros in [0, 150] {
        let few = rows(20, 3);
        let x: Rows = few.iter().map(|row| [vec![0.0; leading_zeros], row.repeat(100)].concat()).collect();
        let model = pca(json!({"method": "gram"})).fit(&dense(&x, NumberType::F64)).unwrap();
        assert!(model.rank() == 3 && model.n_components() >= 19);
        let components: Vec<&[f64]> = model.components().chunks(x[0].len()).collect();
        for (i, a) in components.iter().enumerate() {
            for (j, b) in components.iter().enumerate() {
                let overlap: f64 = a.iter().zip(*b).map(|(a, b)| a * b).sum();
                assert!((overlap - f64::from(i == j)).abs() < 1e-13, "{i} and {j}: {overlap}");
            }
        }
    }
}
