//! Gaps, empty columns and weights, where the grid has no case for them.

use eigenstream::{NumberType, Pca, WeightKind};
use serde_json::json;

use crate::reference::{centred, dot, eigenvalues, filled};
use crate::support::{Folder, assert_close, assert_fails, assert_fits, csv, dense, rows, runtimes};

const ROUTES: [&str; 3] = ["covariance", "gram", "krylov"];

#[test]
fn a_column_that_is_empty_in_one_file_only_is_a_gap() {
    let (folder, mut x) = (Folder::new(), rows(60, 5));
    for row in &mut x[..30] {
        row[1] = f64::NAN;
    }
    folder.save("a.csv", &csv(&x[..30], 5));
    folder.save("b.csv", &csv(&x[30..], 5));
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
    let (folder, gap) = (Folder::new(), f64::NAN);
    folder.save("x.csv", &csv(&[vec![1.0, gap], vec![gap, 2.0], vec![3.0, gap]], 2));
    assert_fails(folder.fit(&["x.csv"], json!({"missing": "drop"})), &["all 3 were dropped"]);
    let empty = dense(&vec![vec![gap; 2]; 5], NumberType::F64);
    assert_fails(Pca::new().with_missing(eigenstream::Missing::Mean).fit(&empty), &["every row"]);
}

#[test]
fn weights_may_span_many_orders() {
    let (x, weights) = (rows(300, 3), Vec::from_iter((0..300).map(|i| 10_f64.powf(-0.04 * f64::from(i)))));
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
