//! The shortcuts of `transform`, against the way that serves any rows.

use eigenstream::{NumberType, Pca};
use serde_json::json;

use crate::reference::Rows;
use crate::support::{assert_close, assert_fails, dense, outliers, pca, rows, sparse};

#[test]
fn one_vector_has_the_bits_that_it_has_among_others() {
    for (width, count) in [(5, 2), (70, 37), (2100, 3)] {
        let x = rows(40, width);
        let model =
            Pca::new().with_components(count).with_whiten(true).fit(&dense(&x, NumberType::F64)).unwrap();
        assert_eq!(
            model.transform_vector(&x[7]).unwrap(),
            model.transform_rows(&x.concat()).unwrap()[7 * count..][..count]
        );
        let single: Vec<f32> = x.concat().iter().map(|&value| value as f32).collect();
        let all = model.transform_rows_f32(&single).unwrap();
        assert_eq!(model.transform_rows_f32(&single[..width]).unwrap(), all[..count]);
        assert_close(
            &all.into_iter().map(f64::from).collect::<Vec<_>>(),
            &model.transform_rows(&single).unwrap(),
            0.0,
            1e-4,
        );
        assert_fails(model.transform_vector(&vec![f64::NAN; width]), &["missing"]);
    }
}

#[test]
fn sparse_rows_have_the_outlier_scores_of_dense_ones() {
    let mut random = fastrand::Rng::with_seed(4);
    // The first columns are nearly always listed, so a row that lacks one has its largest residual there.
    let mut cell = |j: usize| {
        if random.f64() < if j < 3 { 0.95 } else { 2.0 / j as f64 } { 3.0 + random.f64() } else { 0.0 }
    };
    let mut x: Rows = (0..300).map(|_| (0..60).map(&mut cell).collect()).collect();
    x[5] = vec![0.0; 60];
    x[9][20] = f64::NAN;
    let priced: Rows = x.iter().map(|row| [&[row[0] * 1e5], &row[1..]].concat()).collect();
    let cases = [
        (&x, json!({"components": 4, "missing": "mean"})),
        (&x, json!({"components": 20, "missing": "drop", "standardize": true, "whiten": true})),
        (&x, json!({"components": 2, "missing": "mean", "no_center": true})),
        (&priced, json!({"components": 4, "missing": "drop"})),
    ];
    for (x, options) in cases {
        let model = pca(options).fit(&dense(x, NumberType::F64)).unwrap();
        let found = outliers(&model, &sparse(x, NumberType::F64));
        let expected = outliers(&model, &dense(x, NumberType::F64));
        assert_close(&found.0, &expected.0, 1e-8, 1e-9);
        assert_eq!(found.1, expected.1);
    }
}
