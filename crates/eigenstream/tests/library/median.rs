//! Scaling rows to the median of their totals.

use eigenstream::{Model, NumberType, Runtime};
use serde_json::json;

use crate::reference::Rows;
use crate::support::{
    Folder, assert_fails, assert_fits, csv, dense, mapped, pca, rows, runtimes, sparse, stream,
};

/// The median of the totals that are above 0, by sorting.
fn median(x: &[Vec<f64>]) -> f64 {
    let mut totals = Vec::from_iter(x.iter().map(|row| row.iter().sum::<f64>()).filter(|&total| total > 0.0));
    totals.sort_by(f64::total_cmp);
    (totals[(totals.len() - 1) / 2] + totals[totals.len() / 2]) / 2.0
}

fn scaled(x: &[Vec<f64>], total: f64) -> Rows {
    let scale = |row: &Vec<f64>| {
        Vec::from_iter(row.iter().map(|value| value * total / row.iter().sum::<f64>().max(1e-9)))
    };
    x.iter().map(scale).collect()
}

/// Counts, of which some rows have none.
fn counts(count: usize) -> Rows {
    mapped(&rows(count, 6), |value| (9.0 * value).round().max(0.0))
}

#[test]
fn rows_are_scaled_to_the_median_and_the_model_stores_it() {
    for (count, runtime) in [200, 201].into_iter().zip(runtimes()) {
        let x = counts(count);
        assert!(x.iter().any(|row| row.iter().all(|&value| value == 0.0)));
        for data in [dense(&x, NumberType::F64), sparse(&x, NumberType::F64)] {
            let model = pca(json!({"row_total": "median"})).with_runtime(runtime.clone()).fit(&data).unwrap();
            let stored = Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
            assert_eq!(
                (stored.row_pipeline().row_total(), stored.passes()),
                (Some(median(&x)), model.passes())
            );
            assert_fits(Ok(stored), &scaled(&x, median(&x)));
        }
    }
}

#[test]
fn many_distinct_totals_take_one_more_pass() {
    let x = Rows::from_iter(
        (0..50_000).map(|row| vec![(f64::from(row) * 0.618).fract(), 1.0 + f64::from(row) / 1e6]),
    );
    let fit = |passes: u32| {
        pca(json!({"row_total": "median", "components": 1, "passes": passes}))
            .fit(&dense(&x, NumberType::F64))
    };
    let model = fit(3).unwrap();
    assert_eq!((model.row_pipeline().row_total(), model.passes()), (Some(median(&x)), 3));
    assert_fails(fit(2), &["<passes> must be at least 3"]);
}

#[test]
fn counts_repeat_their_rows_and_dropped_rows_do_not_count() {
    let x = vec![
        vec![5.0, 1.0, 1.0],
        vec![1.0, 2.0, 3.0],
        vec![1.0, 9.0, 1.0],
        vec![0.0, 50.0, 1.0],
        vec![9.0, 70.0, f64::NAN],
    ];
    let total = |kind: &str| {
        let model = pca(json!({"row_total": "median", "missing": "drop", kind: "0"}))
            .fit(&dense(&x, NumberType::F64));
        model.unwrap().row_pipeline().row_total()
    };
    assert_eq!([total("counts"), total("weights")], [Some(2.0), Some(5.0)]);
}

#[test]
fn a_new_median_still_aligns_and_the_cache_keeps_the_totals_of_each_file() {
    let x = counts(300);
    let folder = Folder::new();
    let more = mapped(&x, |value| 3.0 * value);
    let options = json!({"row_total": "median", "components": 2, "cache": folder.path("cache")});
    let fit = || {
        let (pca, data) = folder.job(&["t"], &options, &Runtime::new()).unwrap();
        pca.fit_with_report(&data).unwrap()
    };
    folder.save("t/0.csv", csv(&x, 6));
    let (earlier, _) = fit();
    assert_eq!(fit().1.files_read, 0);
    folder.save("t/1.csv", csv(&more, 6));
    let (later, _) = fit();
    assert_eq!(later.row_pipeline().row_total(), Some(median(&[x, more].concat())));
    assert!(later.align(&earlier).unwrap().1.max_angle_degrees < 1e-4);
}

#[test]
fn it_is_refused_where_the_rows_are_read_once_or_have_no_total() {
    let x = counts(50);
    let pca = pca(json!({"row_total": "median"}));
    assert_fails(pca.fit(&stream(&x, 10)), &["<row_total>", "pipes"]);
    assert_fails(pca.accumulate(&dense(&x, NumberType::F64), None), &["<row_total>", "states"]);
    assert_fails(
        pca.fit(&dense(&mapped(&x, |value| -1.0 - value), NumberType::F64)),
        &["no row has a sum above 0"],
    );
}
