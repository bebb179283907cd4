//! Estimating the complete data from rows with gaps: pairwise covariances, EM, and scores from the cells that a row has.

use eigenstream::arrow_array::RecordBatch;
use eigenstream::arrow_array::cast::AsArray;
use eigenstream::arrow_array::types::Float64Type;
use eigenstream::{Dataset, Missing, Model, NumberType, Output, OutputReport, Runtime};
use serde_json::json;

use crate::reference::{Rows, dot, eigenvalues, variances};
use crate::support::{
    Folder, ROUTES, assert_close, assert_fails, csv, dense, factors, fit, lines, mapped, models, pca, rows,
    runtimes, sparse, stream, with_columns,
};

fn with_gaps(x: &Rows, mut is_gap: impl FnMut(usize, usize) -> bool) -> Rows {
    let mut x = x.clone();
    for (row, cells) in x.iter_mut().enumerate() {
        cells.iter_mut().enumerate().filter(|(j, _)| is_gap(row, *j)).for_each(|(_, cell)| *cell = f64::NAN);
    }
    x
}

fn at_random(x: &Rows, share: f64) -> Rows {
    let mut random = fastrand::Rng::with_seed(3);
    with_gaps(x, |_, _| random.f64() < share)
}

/// The eigenvalues of a symmetric matrix, which may be negative. The reference takes rows, so it is given the matrix
/// itself, shifted to be positive, and finds the squares.
fn eigenvalues_of(matrix: &Rows) -> Vec<f64> {
    let shift = matrix.iter().map(|row| dot(row, row)).sum::<f64>().sqrt();
    let mut shifted = matrix.clone();
    shifted.iter_mut().enumerate().for_each(|(j, row)| row[j] += shift);
    eigenvalues(&shifted, &vec![1.0; matrix.len()], 1.0).iter().map(|square| square.sqrt() - shift).collect()
}

fn pairwise(x: &Rows) -> Rows {
    let covariance = |a: usize, b: usize| {
        let both = Vec::from_iter(x.iter().filter(|row| !(row[a] + row[b]).is_nan()));
        let [of_a, of_b] = [a, b].map(|j| both.iter().map(|row| row[j]).sum::<f64>() / both.len() as f64);
        both.iter().map(|row| (row[a] - of_a) * (row[b] - of_b)).sum::<f64>() / (both.len() - 1) as f64
    };
    (0..x[0].len()).map(|a| (0..x[0].len()).map(|b| covariance(a, b)).collect()).collect()
}

/// The textbook EM, which conditions on one cell after another. It returns the mean and the unbiased covariance.
fn naive_em(x: &Rows) -> (Vec<f64>, Rows) {
    let (count, width) = (x.len() as f64, x[0].len());
    let mut mean = vec![0.0; width];
    let mut covariance = Rows::from_iter((0..width).map(|a| (0..width).map(|b| f64::from(a == b)).collect()));
    for _ in 0..300 {
        let mut sums = vec![0.0; width];
        let mut products = vec![vec![0.0; width]; width];
        for row in x {
            let mut expected = mean.clone();
            let mut unknown = covariance.clone();
            for known in (0..width).filter(|&j| !row[j].is_nan()) {
                let column = unknown[known].clone();
                let surprise = row[known] - expected[known];
                for a in 0..width {
                    expected[a] += column[a] / column[known] * surprise;
                    (0..width).for_each(|b| unknown[a][b] -= column[a] * column[b] / column[known]);
                }
            }
            for a in 0..width {
                sums[a] += expected[a];
                (0..width).for_each(|b| products[a][b] += expected[a] * expected[b] + unknown[a][b]);
            }
        }
        mean = sums.iter().map(|sum| sum / count).collect();
        covariance = (0..width)
            .map(|a| (0..width).map(|b| products[a][b] / count - mean[a] * mean[b]).collect())
            .collect();
    }
    (mean, mapped(&covariance, |entry| entry * count / (count - 1.0)))
}

fn results(model: &Model, data: &Dataset, output: Output) -> (Vec<f64>, OutputReport) {
    let mut all = Vec::new();
    let keep = |batch: RecordBatch| {
        all.extend_from_slice(
            batch.column(0).as_fixed_size_list().values().as_primitive::<Float64Type>().values(),
        )
    };
    let report = model.transform_each(data, &output, keep).unwrap();
    (all, report)
}

#[test]
fn pairwise_covariances_from_files_pipes_and_counts() {
    let x = at_random(&mapped(&factors(300, 7, 0.5), |value| value + 1e5), 0.3);
    let expected = &eigenvalues_of(&pairwise(&x))[..3];
    let pca = pca(json!({"missing": "pairwise", "components": 3}));
    let from_once = [pca.fit(&stream(&x, 11)).unwrap(), pca.fit(&sparse(&x, NumberType::F64)).unwrap()];
    for model in models(pca, &x, NumberType::F64).iter().chain(&from_once) {
        assert_close(model.explained_variance(), expected, 1e-9, 0.0);
        assert_eq!(model.passes(), 1);
        let present = Vec::from_iter(x.iter().map(|row| row[0]).filter(|cell| !cell.is_nan()));
        assert_close(&model.mean()[..1], &[present.iter().sum::<f64>() / present.len() as f64], 1e-13, 0.0);
    }
    let counted = with_columns(&x, |row, _| [(row % 3) as f64]);
    let repeated =
        Rows::from_iter(x.iter().enumerate().flat_map(|(row, cells)| vec![cells.clone(); row % 3]));
    let model = fit(json!({"missing": "pairwise", "components": 3, "counts": "7"}), &counted).unwrap();
    assert_close(model.explained_variance(), &eigenvalues_of(&pairwise(&repeated))[..3], 1e-9, 0.0);
}

#[test]
fn negative_variances_are_reported_and_never_kept() {
    let x = at_random(&factors(60, 9, 0.01), 0.4);
    let expected = eigenvalues_of(&pairwise(&x));
    let negative = Vec::from_iter(expected.iter().copied().filter(|&value| value < 0.0));
    let model = fit(json!({"missing": "pairwise"}), &x).unwrap();
    let model = Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
    assert_close(
        model.explained_variance(),
        &Vec::from_iter(expected.iter().map(|value| value.max(0.0))),
        1e-9,
        0.0,
    );
    assert_eq!((model.gaps().negative_variances, model.rank()), (negative.len(), 9 - negative.len()));
    assert_close(&[model.gaps().negative_variance_sum], &[negative.iter().sum()], 1e-9, 0.0);
    assert!(negative.len() > 1 && model.notes()[0].to_string().contains("negative variances"));
}

#[test]
fn a_pair_that_never_meets_is_named_and_em_goes_on() {
    let complete = factors(2000, 12, 0.1);
    let x = with_gaps(&complete, |row, column| column == 1 + 2 * (row % 2));
    assert_fails(fit(json!({"missing": "pairwise"}), &x), &["both '1' and '3'", "<missing>"]);
    let model = fit(json!({"missing": "em", "components": 3}), &x).unwrap();
    assert_close(model.explained_variance(), &variances(&complete)[..3], 0.01, 0.0);
    let lone = with_gaps(&complete, |row, column| column == 2 && row > 0);
    assert_fails(fit(json!({"missing": "pairwise"}), &lone), &["'2' has fewer than 2 values"]);
}

#[test]
fn em_finds_the_most_likely_gaussian_after_every_route() {
    let x = at_random(&mapped(&factors(600, 5, 0.3), |value| (value - 9.0).max(0.0)), 0.25);
    let x = Rows::from_iter(x.into_iter().filter(|row| row.iter().any(|cell| !cell.is_nan())));
    let (mean, covariance) = naive_em(&x);
    for (method, runtime) in ROUTES.into_iter().zip(runtimes().into_iter().cycle()) {
        for data in [dense(&x, NumberType::F64), sparse(&x, NumberType::F64)] {
            let options = json!({"missing": "em", "components": 4, "method": method, "tol": 1e-8});
            let model = pca(options).with_runtime(runtime.clone()).fit(&data).unwrap();
            assert_close(model.explained_variance(), &eigenvalues_of(&covariance)[..4], 1e-6, 0.0);
            assert_close(model.mean(), &mean, 1e-6, 0.0);
            assert!(model.gaps().rounds > 2 && model.gaps().last_change < Some(1e-8));
        }
    }
    let standardized = fit(json!({"missing": "em", "standardize": true}), &x).unwrap();
    assert_close(standardized.scale(), &Vec::from_iter((0..5).map(|j| covariance[j][j].sqrt())), 1e-3, 0.0);
}

#[test]
fn factors_find_the_variances_of_complete_wide_rows() {
    let complete = factors(120, 500, 0.2);
    let late = with_gaps(&complete, |row, column| row < 60 && column % 2 == 0);
    for steps in [json!({}), json!({"standardize": true}), json!({"no_center": true}), json!({"log1p": true})]
    {
        let mut options = steps.clone();
        options["components"] = 3.into();
        let shifted = |x: &Rows| mapped(x, |value| value + 20.0);
        let expected = fit(options.clone(), &shifted(&complete)).unwrap();
        options["missing"] = "em".into();
        for (x, runtime) in [at_random(&complete, 0.4), late.clone()].iter().zip(runtimes()) {
            for data in [dense(&shifted(x), NumberType::F32), sparse(&shifted(x), NumberType::F64)] {
                let model = pca(options.clone()).with_runtime(runtime.clone()).fit(&data).unwrap();
                assert_close(model.explained_variance(), expected.explained_variance(), 0.02, 0.0);
                assert_close(&[model.total_variance()], &[expected.total_variance()], 0.02, 0.0);
                assert!(dot(model.component(0), expected.component(0)) > 0.995);
            }
        }
    }
}

#[test]
fn counts_are_repeated_rows_under_both_models() {
    for (count, width) in [(200, 6), (60, 300)] {
        let x = at_random(&factors(count, width, 0.3), 0.2);
        let counted = with_columns(&x, |row, _| [(1 + row % 2) as f64]);
        let repeated =
            Rows::from_iter(x.iter().enumerate().flat_map(|(row, cells)| vec![cells.clone(); 1 + row % 2]));
        let expected = fit(json!({"missing": "em", "components": 2}), &repeated).unwrap();
        let model =
            fit(json!({"missing": "em", "components": 2, "counts": width.to_string()}), &counted).unwrap();
        assert_close(model.explained_variance(), expected.explained_variance(), 5e-3, 0.0);
    }
}

#[test]
fn em_is_the_same_on_any_threads_for_a_group_and_on_a_cluster() {
    for (count, width) in [(300, 6), (45, 300)] {
        let x = mapped(&at_random(&factors(count, width, 0.3), 0.3), |value| (value * 1e3).round() / 1e3);
        let options = json!({"missing": "em", "components": 2});
        let on = |threads| {
            let runtime = Runtime::new().with_threads(threads).with_block_rows(8);
            pca(options.clone()).with_runtime(runtime).fit(&dense(&x, NumberType::F64)).unwrap()
        };
        let model = on(1);
        assert_eq!(model.to_bytes().unwrap(), on(5).to_bytes().unwrap());

        let parts = |_| x.chunks(20).map(|part| dense(&part.to_vec(), NumberType::F64)).collect();
        let on_cluster = crate::clusters::fit(&pca(options.clone()), parts).unwrap();
        assert_close(on_cluster.explained_variance(), model.explained_variance(), 4e-3, 0.0);

        let folder = Folder::new();
        let line = |key: &str, x: &Rows| lines(x, |_, cells| format!("{key},{}", cells.join(",")));
        folder.save(
            "t.csv",
            format!("key,{}{}{}", csv(&[], width), line("a", &x), line("b", &rows(30, width))),
        );
        let options = json!({"missing": "em", "components": 2, "group_by": "key"});
        let (pca, data) = folder.job(&["t.csv"], &options, &Runtime::new()).unwrap();
        let (groups, _) = pca.fit_groups(&data).unwrap();
        let [with_gaps, complete] = [0, 1].map(|place| groups.iter().nth(place).unwrap().1);
        assert_close(with_gaps.explained_variance(), model.explained_variance(), 4e-3, 0.0);
        assert_close(complete.explained_variance(), &variances(&rows(30, width))[..2], 1e-9, 0.0);
    }
}

#[test]
fn em_needs_its_rounds() {
    let x = at_random(&factors(300, 6, 0.3), 0.4);
    assert_fails(pca(json!({"missing": "em"})).fit(&stream(&x, 50)), &["<missing>", "pipes"]);
    assert_fails(pca(json!({"missing": "em"})).accumulate(&dense(&x, NumberType::F64), None), &["states"]);
    assert_fails(fit(json!({"missing": "em", "passes": 2}), &x), &["two rounds", "<passes>"]);
    assert_fails(fit(json!({"missing": "em", "passes": 4}), &x), &["not settled in 3 rounds"]);
    let normalized = pca(json!({"normalize": true})).with_missing(Missing::Em);
    assert_fails(normalized.fit(&dense(&x, NumberType::F64)), &["no size"]);
}

#[test]
fn rows_without_any_value_are_counted_under_every_policy_and_on_every_route() {
    let complete = with_columns(&factors(80, 20, 0.3), |_, _| [f64::NAN]);
    let x = with_gaps(&complete, |row, column| row % 20 == 7 || (row == 30 && column < 3));
    let policies = [("drop", 75), ("mean", 80), ("em", 76), ("pairwise", 76)];
    for ((missing, kept), method) in
        policies.into_iter().flat_map(|policy| ROUTES.map(|method| (policy, method)))
    {
        if missing == "pairwise" && method != "covariance" {
            assert_fails(
                pca(json!({"missing": "pairwise"})).with_method(method.parse().unwrap()).fit(&stream(&x, 9)),
                &["<method>"],
            );
            continue;
        }
        for (data, runtime) in
            [dense(&x, NumberType::F64), sparse(&x, NumberType::F64)].iter().zip(runtimes())
        {
            let options = json!({"missing": missing, "method": method, "components": 2});
            let model = pca(options).with_runtime(runtime).fit(data).unwrap();
            let counts = (model.gaps().empty_rows, model.missing_cells(), model.rows());
            assert_eq!(counts, (4, 83, kept), "{missing} on {method}");
            let (scores, report) = results(&model, data, Output::in_memory());
            assert_eq!(
                (report.empty_rows, report.missing_cells, scores[14].is_nan()),
                (4, 83, missing != "mean")
            );
        }
    }
}

#[test]
fn the_mean_says_what_it_has_lost() {
    let complete = factors(4000, 8, 0.3);
    let model = fit(json!({"missing": "mean"}), &at_random(&complete, 0.3)).unwrap();
    let lost = 1.0 - model.total_variance() / variances(&complete).iter().sum::<f64>();
    assert_close(&[model.variance_lost().unwrap()], &[lost], 0.0, 0.01);
    assert_eq!(fit(json!({"missing": "em"}), &at_random(&complete, 0.3)).unwrap().variance_lost(), None);
}

#[test]
fn rows_of_a_low_rank_get_their_own_scores_and_cells_back() {
    let complete = factors(200, 30, 0.0);
    let steps = [
        json!({}),
        json!({"whiten": true, "standardize": true}),
        json!({"rotate": "varimax"}),
        json!({"no_center": true}),
    ];
    for (mut options, share) in steps.into_iter().flat_map(|steps| [(steps.clone(), 0.05), (steps, 0.5)]) {
        options["components"] = (3 + usize::from(options.get("no_center").is_some())).into();
        let model = fit(options, &complete).unwrap().with_missing(Missing::Em).unwrap();
        let x = at_random(&complete, share);
        let expected = model.transform_rows(&complete.concat()).unwrap();
        assert_close(&model.transform_rows(&x.concat()).unwrap(), &expected, 0.0, 1e-5);
        for data in [dense(&x, NumberType::F64), sparse(&x, NumberType::F64)] {
            let (filled, _) = results(&model, &data, Output::in_memory().with_filled(true));
            assert_close(&filled, &complete.concat(), 0.0, 1e-5);
            assert!(
                filled.iter().zip(x.concat()).all(|(&filled, stored)| stored.is_nan() || filled == stored)
            );
        }
    }
}

#[test]
fn gaps_do_not_pull_noisy_rows_toward_zero() {
    let complete = factors(300, 400, 3.0);
    let model = fit(json!({"components": 3}), &complete).unwrap();
    let expected = model.transform_rows(&complete.concat()).unwrap();
    let slope = |missing| {
        let scores =
            model.with_missing(missing).unwrap().transform_rows(&at_random(&complete, 0.8).concat()).unwrap();
        dot(&scores, &expected) / dot(&expected, &expected)
    };
    assert_close(&[slope(Missing::Mean)], &[0.2], 0.0, 0.02);
    // A row of 80 noisy cells is held back by a few percent, on purpose.
    assert!((0.92..=1.0).contains(&slope(Missing::Em)));
}
