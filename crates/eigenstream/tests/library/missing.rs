//! Gaps, empty columns and weights, where the grid has no case for them.

use eigenstream::{NumberType, Pca, WeightKind};
use serde_json::json;

use crate::reference::{Rows, centred, dot, eigenvalues, filled, variances};
use crate::support::{
    Folder, ROUTES, assert_close, assert_fails, assert_fits, csv, dense, mapped, models, pca, rows, runtimes,
    stream, with_columns,
};

#[test]
fn a_column_that_is_empty_in_one_file_only_is_a_gap() {
    let folder = Folder::new();
    let mut x = rows(60, 5);
    for row in &mut x[..30] {
        row[1] = f64::NAN;
    }
    folder.save("a.csv", csv(&x[..30], 5));
    folder.save("b.csv", csv(&x[30..], 5));
    for (method, files) in
        ROUTES.into_iter().flat_map(|method| [(method, ["a.csv", "b.csv"]), (method, ["b.csv", "a.csv"])])
    {
        let fit =
            |missing| folder.fit(&files, json!({"components": 2, "method": method, "missing": missing}));
        assert_fails(fit("error"), &["a.csv", "c1", "missing"]);
        assert_fits(fit("drop"), &x[30..].to_vec());
        assert_fits(fit("mean"), &filled(&x, &[1.0; 60]));
    }
    for missing in ["error", "drop", "mean"] {
        for name in ["a", "b"] {
            folder
                .accumulate(
                    &[&format!("{name}.csv")],
                    json!({"missing": missing}),
                    &format!("{name}.{missing}"),
                )
                .unwrap();
        }
    }
    assert_fails(folder.fit(&["*.error"], json!({})), &["missing"]);
    assert_fits(folder.fit(&["*.drop"], json!({})), &x[30..].to_vec());
    assert_fits(folder.fit(&["*.mean"], json!({})), &filled(&x, &[1.0; 60]));
}

#[test]
fn nothing_left_is_an_error_with_its_cause() {
    let folder = Folder::new();
    let gap = f64::NAN;
    folder.save("x.csv", csv(&[vec![1.0, gap], vec![gap, 2.0], vec![3.0, gap]], 2));
    assert_fails(folder.fit(&["x.csv"], json!({"missing": "drop"})), &["all 3 were dropped"]);
    let empty = dense(&vec![vec![gap; 2]; 5], NumberType::F64);
    assert_fails(Pca::new().with_missing(eigenstream::Missing::Mean).fit(&empty), &["every row"]);
}

#[test]
fn weights_may_span_many_orders() {
    let x = rows(300, 3);
    let weights = Vec::from_iter((0..300).map(|i| 10_f64.powf(-0.04 * f64::from(i))));
    let total: f64 = weights.iter().sum();
    let expected = eigenvalues(&centred(&x, &weights), &weights, total - dot(&weights, &weights) / total);
    for (scale, runtime) in
        [1e-100, 1.0, 1e100].into_iter().flat_map(|scale| runtimes().map(|runtime| (scale, runtime)))
    {
        let weighted =
            x.iter().zip(&weights).map(|(row, weight)| [&row[..], &[weight * scale]].concat()).collect();
        let pca = Pca::new().with_weights("3", WeightKind::Importance).with_runtime(runtime);
        assert_close(
            pca.fit(&dense(&weighted, NumberType::F64)).unwrap().explained_variance(),
            &expected,
            1e-9,
            0.0,
        );
    }
}

#[test]
fn a_bad_weight_is_named_with_its_row() {
    let fit = |kind, weight: &dyn Fn(usize) -> f64| {
        let weighted =
            rows(50, 2).into_iter().enumerate().map(|(i, row)| vec![row[0], row[1], weight(i)]).collect();
        Pca::new().with_weights("2", kind).fit(&dense(&weighted, NumberType::F64))
    };
    for bad in [-1.0, f64::INFINITY, f64::NAN] {
        assert_fails(fit(WeightKind::Importance, &|i| if i == 33 { bad } else { 1.0 }), &["index 33", "'2'"]);
    }
    assert_fails(fit(WeightKind::Counts, &|i| if i == 2 { 0.5 } else { 1.0 }), &["index 2", "<weights>"]);
    assert_fails(fit(WeightKind::Importance, &|_| 0.0), &["weights"]);
}

#[test]
fn a_marker_matches_as_the_type_of_its_column_stores_it() {
    let whole = mapped(&rows(60, 5), |value| (value * 10.0 + 100.0).round());
    for (number_type, marker) in [
        (NumberType::F32, -99.9),
        (NumberType::I16, -32768.0),
        (NumberType::U8, 255.0),
        (NumberType::F32, 1e20),
    ] {
        let mut x = whole.clone();
        x[0][2] = marker;
        for model in models(pca(json!({"na": marker.to_string(), "missing": "drop"})), &x, number_type) {
            assert_fits(Ok(model), &whole[1..].to_vec());
        }
    }
}

#[test]
fn merged_states_keep_the_markers_of_each() {
    let state = |marker: &str| {
        Pca::new().with_na([marker]).accumulate(&dense(&rows(60, 5), NumberType::F64), None).unwrap().0
    };
    let mut both = state("9999");
    both.merge(state("-999")).unwrap();
    assert_eq!(Pca::new().fit_state(both).unwrap().na(), ["-999", "9999"]);
}

#[test]
fn an_empty_column_in_a_stream_in_states_and_in_the_cache() {
    let x = rows(60, 5);
    let with_empty: Rows =
        x.iter().map(|row| [&row[..1], &[f64::NAN], &row[1..], &[f64::NAN]].concat()).collect();
    for missing in ["error", "drop", "mean"] {
        let folder = Folder::new();
        let options = json!({"missing": missing});
        assert_fits(pca(options.clone()).fit(&stream(&with_empty, 7)), &x);
        for (name, part) in with_empty.chunks(30).enumerate() {
            folder.save(&format!("in/{name}.csv"), csv(part, 7));
            folder
                .accumulate(&[&format!("in/{name}.csv")], options.clone(), &format!("{name}.state"))
                .unwrap();
        }
        assert_fits(folder.fit(&["*.state"], json!({})), &x);
        for _ in 0..2 {
            assert_fits(folder.fit(&["in"], json!({"missing": missing, "cache": folder.path("cache")})), &x);
        }
    }
}

#[test]
fn an_empty_column_that_was_asked_for_is_an_error() {
    let x = rows(60, 3);
    let folder = Folder::new();
    folder.save("x.csv", csv(&with_columns(&x, |_, _| [f64::NAN]), 4));
    folder.save("full.csv", csv(&rows(60, 4), 4));
    assert_fails(folder.fit(&["x.csv"], json!({"columns": "c0,c1,c3"})), &["'c3'"]);
    assert_fits(folder.fit(&["x.csv"], json!({"columns": "*"})), &x);
    let [model, previous] = ["x.csv", "full.csv"].map(|name| folder.fit(&[name], json!({})).unwrap());
    assert_fails(model.align(&previous), &["c3"]);
}

#[test]
fn the_second_pass_keeps_gaps_and_counts() {
    let gappy = |place: usize, row: &[f64]| {
        [
            row[0] + row[1] + 1e-5 * (place as f64).sin(),
            if place.is_multiple_of(7) { f64::NAN } else { (place as f64).cos() },
        ]
    };
    let x = with_columns(&rows(1200, 3), gappy);
    let repeated: Rows = x.iter().enumerate().flat_map(|(place, row)| vec![row.clone(); place % 3]).collect();
    let whole = repeated.iter().filter(|row| !row[4].is_nan()).cloned().collect();
    for (missing, expected) in [("drop", whole), ("mean", filled(&repeated, &[1.0; 1200]))] {
        let counted = with_columns(&x, |place, _| [(place % 3) as f64]);
        for model in models(pca(json!({"counts": "5", "missing": missing})), &counted, NumberType::F64) {
            assert_close(model.explained_variance(), &variances(&expected), 1e-9, 0.0);
            assert_eq!(model.passes(), 2);
        }
    }
}
