//! Robust fits, against the plain fit of the rows that belong together.

use eigenstream::{Model, NumberType, Runtime};
use serde_json::json;

use crate::reference::{Rows, dot};
use crate::support::{
    Folder, ROUTES, assert_close, assert_fails, csv, dense, factors, fit, gaussian, lines, mapped, outliers,
    pca, runtimes, sparse, stream, with_columns,
};

/// The `good` rows, and after them a third as many that lie tightly around one point this `far` off.
fn spoilt(good: &Rows, far: f64) -> Rows {
    let mut normal = gaussian(5);
    let centre = Vec::from_iter(good[0].iter().map(|_| 10.0 + far * normal()));
    let bad = (0..good.len() / 3).map(|_| centre.iter().map(|centre| centre + 0.05 * normal()).collect());
    good.iter().cloned().chain(bad).collect()
}

#[track_caller]
fn assert_is_fit_of(model: &Model, expected: &Model) {
    assert_close(model.explained_variance(), expected.explained_variance(), 0.06, 0.0);
    assert!((0..3).all(|j| dot(model.component(j), expected.component(j)).abs() > 0.99));
    assert!((0.97 * expected.rows() as f64..=expected.rows() as f64).contains(&(model.rows() as f64)));
}

#[test]
fn a_quarter_in_one_tight_cluster_is_left_out_on_every_route() {
    for (count, width, far) in [(1500, 8, 4.0), (150, 5, 1e9), (120, 400, 2.0)] {
        let good = factors(count, width, 0.2);
        let x = spoilt(&good, far);
        for (method, runtime) in ROUTES.into_iter().zip(runtimes().into_iter().cycle()) {
            for (data, standardize) in
                [(dense(&x, NumberType::F32), true), (sparse(&x, NumberType::F64), false)]
            {
                let options = json!({"components": 3, "standardize": standardize, "method": method});
                let model = pca(options).with_robust(true).with_runtime(runtime.clone()).fit(&data).unwrap();
                assert_is_fit_of(
                    &model,
                    &fit(json!({"components": 3, "standardize": standardize}), &good).unwrap(),
                );
                assert_eq!(model.rows() + model.rows_trimmed().unwrap(), x.len() as u64);
                let limits = model.control_limits();
                let is_flagged = |pair: &[f64]| pair[0] > limits.t2 || pair[1] > limits.q;
                assert!(outliers(&model, &data).0[2 * count..].chunks(2).all(is_flagged));
            }
        }
    }
}

#[test]
fn clean_rows_give_nearly_the_plain_fit() {
    for (count, width, noise) in [(3000, 10, 0.3), (200, 20, 0.3), (150, 2000, 1.0), (300, 9, 0.0)] {
        let x = factors(count, width, noise);
        for components in [json!(3), json!("auto")] {
            let model = fit(json!({"components": components, "robust": true}), &x).unwrap();
            assert_is_fit_of(&model, &fit(json!({"components": 3}), &x).unwrap());
        }
    }
}

#[test]
fn single_wild_cells_of_any_size_and_in_any_unit() {
    let good = Rows::from_iter(factors(400, 6, 0.3).iter().map(|row| [&row[..5], &[1e-7 * row[5]]].concat()));
    let mut x = good.clone();
    for (column, wild) in [(0, -999.0), (1, 1e300), (5, 1e-4)] {
        x.push(good[column].clone());
        x.last_mut().unwrap()[column] = wild;
    }
    assert_is_fit_of(&fit(json!({"robust": true}), &x).unwrap(), &fit(json!({}), &good).unwrap());
}

#[test]
fn gaps_and_weights_do_not_make_a_row_an_outlier() {
    let mut good = factors(900, 12, 0.1);
    good.iter_mut().step_by(9).enumerate().for_each(|(place, row)| row[place % 12] = f64::NAN);
    for missing in ["drop", "mean", "pairwise", "em"] {
        let options = json!({"components": 3, "missing": missing});
        let model =
            pca(options.clone()).with_robust(true).fit(&dense(&spoilt(&good, 5.0), NumberType::F64)).unwrap();
        assert_is_fit_of(&model, &fit(options, &good).unwrap());
        assert_eq!(model.rows_dropped(), if missing == "drop" { 100 } else { 0 });
    }
    let weighted = |x: &Rows| with_columns(x, |row, _| [(1 + row % 3) as f64]);
    let good = factors(900, 12, 0.1);
    let model =
        fit(json!({"components": 3, "weights": "12", "robust": true}), &weighted(&spoilt(&good, 5.0)))
            .unwrap();
    assert_is_fit_of(&model, &fit(json!({"components": 3, "weights": "12"}), &weighted(&good)).unwrap());
}

#[test]
fn it_is_the_same_on_any_threads_for_a_group_and_on_a_cluster() {
    let good = mapped(&factors(240, 7, 0.2), |value| (value * 1e3).round() / 1e3);
    let x = spoilt(&good, 6.0);
    let options = json!({"components": 3, "robust": true, "calibrate": true});
    let on = |threads| {
        let runtime = Runtime::new().with_threads(threads).with_block_rows(8);
        pca(options.clone()).with_runtime(runtime).fit(&dense(&x, NumberType::F64)).unwrap()
    };
    let model = on(1);
    assert_eq!(model.to_bytes().unwrap(), on(5).to_bytes().unwrap());
    assert!(model.control_limits().t2 < 20.0 && model.is_calibrated());
    assert_eq!(Model::from_bytes(&model.to_bytes().unwrap()).unwrap().rows_trimmed(), model.rows_trimmed());

    let expected = fit(json!({"components": 3}), &good).unwrap();
    let parts = |_| x.chunks(40).map(|part| dense(&part.to_vec(), NumberType::F64)).collect();
    assert_is_fit_of(&crate::clusters::fit(&pca(options), parts).unwrap(), &expected);

    let folder = Folder::new();
    let line = |key: &str, x: &Rows| lines(x, |_, cells| format!("{key},{}", cells.join(",")));
    folder.save("t.csv", format!("key,{}{}{}", csv(&[], 7), line("a", &x), line("b", &good)));
    let options = json!({"components": 3, "robust": true, "group_by": "key"});
    let (pca, data) = folder.job(&["t.csv"], &options, &Runtime::new()).unwrap();
    pca.fit_groups(&data).unwrap().0.iter().for_each(|(_, model)| assert_is_fit_of(model, &expected));
}

#[test]
fn what_it_refuses_and_what_it_bears() {
    assert_fails(pca(json!({"robust": true})).fit(&stream(&factors(50, 4, 1.0), 9)), &["<robust>", "pipes"]);
    assert_fails(fit(json!({"robust": true}), &factors(9, 4, 1.0)), &["at least 10 rows"]);
    for width in [1, 3, 40] {
        assert_eq!(
            fit(json!({"robust": true}), &vec![vec![2.0; width]; 30]).unwrap().rows_trimmed(),
            Some(0)
        );
    }
}
