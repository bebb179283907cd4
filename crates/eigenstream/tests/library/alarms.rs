//! Calibrated outlier limits, rows with gaps, and the drift of single features.

use eigenstream::{Model, NumberType, Pca};
use serde_json::json;

use crate::reference::Rows;
use crate::support::{
    ROUTES, assert_close, assert_fails, dense, outliers, pca, rows, sparse, stream, with_columns,
};

/// Eight sensors that follow two factors, all with heavy tails.
fn sensors(count: usize, seed: u64) -> Rows {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut row = || {
        let size = 1.0 / random.f64().powf(0.2);
        let mut draw = || size * (random.f64() + random.f64() - 1.0);
        let (a, b) = (draw(), draw());
        (0..8).map(|j| 4.0 * a + f64::from(j - 3) * b + draw()).collect()
    };
    (0..count).map(|_| row()).collect()
}

fn flagged_share(model: &Model, x: &Rows) -> f64 {
    let limits = model.control_limits();
    let (scores, _) = outliers(model, &dense(x, NumberType::F64));
    scores.chunks(2).filter(|row| row[0] > limits.t2 || row[1] > limits.q).count() as f64 / x.len() as f64
}

#[test]
fn calibrated_limits_keep_their_rate_where_gaussian_ones_do_not() {
    let x = dense(&sensors(30_000, 1), NumberType::F64);
    let new = sensors(30_000, 2);
    assert!(flagged_share(&Pca::new().with_components(2).fit(&x).unwrap(), &new) > 0.025);
    let fitted = Pca::new().with_components(2).with_calibrate(true).fit(&x).unwrap();
    let model = Model::from_bytes(&fitted.to_bytes().unwrap()).unwrap();
    assert_eq!(model.control_limits(), fitted.control_limits());
    assert_close(&[flagged_share(&model, &new)], &[0.01], 0.25, 0.0);
    assert_close(&[flagged_share(&model.with_confidence(0.95).unwrap(), &new)], &[0.05], 0.12, 0.0);
    assert_fails(model.with_confidence(0.999_999), &["too few rows", "<confidence>"]);
    assert!(model.is_calibrated() && !model.truncated(1).unwrap().is_calibrated());
}

#[test]
fn every_route_flags_the_same_share_of_the_fitted_rows() {
    let x = sensors(400, 3);
    for (method, count) in ROUTES.into_iter().zip([8, 2, 2]) {
        let options = json!({"components": count, "method": method, "calibrate": true, "confidence": 0.9});
        let share = flagged_share(&pca(options).fit(&dense(&x, NumberType::F64)).unwrap(), &x);
        assert!((0.0949..=0.1).contains(&share), "{method}: {share}");
    }
}

#[test]
fn counted_rows_calibrate_as_repeated_ones() {
    let x = sensors(900, 4);
    let repeated: Rows = x.iter().enumerate().flat_map(|(place, row)| vec![row.clone(); place % 3]).collect();
    let counted = with_columns(&x, |place, _| [(place % 3) as f64]);
    let [found, expected] = [(counted, json!("8")), (repeated, json!(null))].map(|(x, counts)| {
        let model = pca(json!({"components": 2, "calibrate": true, "counts": counts}))
            .fit(&dense(&x, NumberType::F64));
        model.unwrap().control_limits()
    });
    assert_close(&[found.t2, found.q], &[expected.t2, expected.q], 1e-9, 0.0);
}

#[test]
fn calibrating_is_refused_without_the_rows() {
    let x = sensors(200, 5);
    let pca = Pca::new().with_calibrate(true);
    assert_fails(pca.fit(&stream(&x, 50)), &["<calibrate>", "pipes"]);
    assert_fails(pca.fit_state(Pca::new().accumulate(&stream(&x, 50), None).unwrap().0), &["<calibrate>"]);
    assert_fails(pca.fit(&dense(&x[..60].to_vec(), NumberType::F64)), &["60 rows", "<confidence>"]);
}

#[test]
fn gaps_take_the_values_that_make_their_row_likeliest() {
    let x = sensors(500, 6);
    for options in
        [json!({"components": 2}), json!({"components": 3, "standardize": true, "whiten": true}), json!({})]
    {
        let model = pca(options).fit(&dense(&x, NumberType::F64)).unwrap();
        let model = model.with_missing(eigenstream::Missing::Mean).unwrap();
        let scores = |row: &Vec<f64>| outliers(&model, &dense(&vec![row.clone()], NumberType::F64)).0;
        let distance = |row: &Vec<f64>| {
            let scores = scores(row);
            scores[0] + if model.n_components() < 8 { scores[1] / model.noise_variance() } else { 0.0 }
        };
        // The distance is a parabola in each cell, so three values find its lowest point.
        let (mut filled, mut row) = (x[0].clone(), x[0].clone());
        for gap in [1, 6].into_iter().cycle().take(40) {
            let [low, middle, high] = [-1.0, 0.0, 1.0].map(|value| {
                filled[gap] = value;
                distance(&filled)
            });
            filled[gap] = (low - high) / (2.0 * (low + high - 2.0 * middle));
            row[gap] = f64::NAN;
        }
        assert_close(&scores(&row), &scores(&filled), 1e-6, 1e-12);
        assert_close(
            &outliers(&model, &sparse(&vec![row], NumberType::F64)).0,
            &scores(&filled),
            1e-6,
            1e-12,
        );
    }
}

#[test]
fn a_feature_in_new_units_is_the_most_changed() {
    let before = with_columns(&rows(300, 4), |_, _| [7.0, 7.0]);
    let mut after = before.clone();
    for row in &mut after {
        row[2] = 1.8 * row[2] + 32.0;
        row[5] = 8.0;
    }
    let column: Vec<f64> = before.iter().map(|row| row[2]).collect();
    let mean = column.iter().sum::<f64>() / 300.0;
    let deviation = (column.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / 299.0).sqrt();
    for options in [json!({}), json!({"standardize": true}), json!({"no_center": true})] {
        let [earlier, model] =
            [&before, &after].map(|x| pca(options.clone()).fit(&dense(x, NumberType::F64)).unwrap());
        let features =
            model.align(&Model::from_bytes(&earlier.to_bytes().unwrap()).unwrap()).unwrap().1.features;
        assert_eq!((&*features[0].name, features[0].mean_shift, &*features[1].name), ("5", f64::MAX, "2"));
        assert_close(
            &[features[1].mean_shift, features[1].deviation_ratio],
            &[(0.8 * mean + 32.0) / deviation, 1.8],
            1e-9,
            0.0,
        );
        assert!(features.len() == 6 && features[2].size() < 1e-12);
    }
}
