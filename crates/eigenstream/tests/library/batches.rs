//! Judging the rows of a transform against their model, and a refit against the last one.

use std::collections::BTreeMap;

use eigenstream::{BatchLimits, Dataset, Model, NumberType, Output, OutputReport, Runtime};
use serde_json::json;

use crate::reference::{Rows, variances};
use crate::support::{
    Folder, as_single, assert_close, assert_fails, csv, dense, factors, fit, gaussian, lines, outliers,
    runtimes, sparse,
};

const LIMITS: BatchLimits =
    BatchLimits { max_shift: Some(3.0), max_missing: Some(0.5), max_outliers: Some(0.1) };

fn judged(model: &Model, data: &Dataset, output: Output) -> OutputReport {
    model.transform_each(data, &output.with_batch_limits(LIMITS), drop).unwrap()
}

fn month_and_day() -> (Rows, Rows) {
    let mut month = as_single(&factors(2400, 12, 0.1));
    let day = month.split_off(2000);
    (month, day)
}

#[test]
fn outliers_are_blamed_on_the_features_that_their_scores_name() {
    let (month, mut day) = month_and_day();
    day.iter_mut().step_by(25).for_each(|row| row[7] += 3.0);
    day.iter_mut().step_by(31).flatten().for_each(|value| *value *= 5.0);
    for components in [4, 12] {
        let model = fit(json!({"components": components, "whiten": true}), &month).unwrap();
        for number_type in [NumberType::F32, NumberType::F64] {
            let data = dense(&day, number_type);
            let blamed = |writes_outliers: bool| {
                let report = judged(&model, &data, Output::in_memory().with_outliers(writes_outliers));
                let features = report.batches[0].features.iter();
                BTreeMap::from_iter(
                    features.map(|feature| (feature.name.clone(), feature.outlier_share.unwrap())),
                )
            };
            assert_eq!(blamed(false), blamed(true));
            assert!(blamed(false).values().sum::<f64>() >= 0.06);
        }
    }
}

#[test]
fn a_column_far_from_zero_flags_no_other_sparse_rows() {
    let (mut month, mut day) = month_and_day();
    month.iter_mut().chain(&mut day).for_each(|row| row[0] += 1e8);
    let model = fit(json!({"components": 4}), &month).unwrap();
    let data = sparse(&day, NumberType::F64);
    let share = |writes_outliers| {
        judged(&model, &data, Output::in_memory().with_outliers(writes_outliers)).batches[0].outlier_share
    };
    assert_eq!(share(false), share(true));
}

#[test]
fn the_figures_are_those_of_the_rows() {
    let (month, mut day) = month_and_day();
    day.iter_mut().step_by(8).for_each(|row| row[4] = f64::NAN);
    day.iter_mut().step_by(25).for_each(|row| row[7] += 3.0);
    let statistics = |x: &Rows| {
        let cells = Rows::from_iter(x.iter().map(|row| vec![row[4]]).filter(|cell| !cell[0].is_nan()));
        (cells.concat().iter().sum::<f64>() / cells.len() as f64, variances(&cells)[0].sqrt())
    };
    let ((earlier_mean, earlier), (mean, deviation)) = (statistics(&month), statistics(&day));
    for steps in [
        json!({}),
        json!({"standardize": true, "whiten": true}),
        json!({"rotate": "varimax"}),
        json!({"no_center": true}),
    ] {
        let mut options = steps;
        options["components"] = 4.into();
        options["missing"] = "mean".into();
        let model = fit(options, &month).unwrap();
        for (data, runtime) in
            [dense(&day, NumberType::F32), sparse(&day, NumberType::F64)].iter().zip(runtimes())
        {
            let limits = model.control_limits();
            let flagged = outliers(&model, data)
                .0
                .chunks(2)
                .filter(|pair| pair[0] > limits.t2 || pair[1] > limits.q)
                .count();
            for writes_outliers in [false, true] {
                let report = judged(
                    &model,
                    data,
                    Output::in_memory().with_outliers(writes_outliers).with_runtime(runtime.clone()),
                );
                let batch = &report.batches[0];
                assert_eq!(
                    (batch.rows, batch.outlier_share, report.fault()),
                    (400, Some(flagged as f64 / 400.0), None)
                );
                assert_eq!(batch.features[0].name, "7");
                let feature = batch.features.iter().find(|feature| feature.name == "4").unwrap();
                let found =
                    [feature.mean_shift.unwrap(), feature.deviation_ratio.unwrap(), feature.missing_share];
                assert_close(
                    &found,
                    &[(mean - earlier_mean) / earlier, deviation / earlier, 0.125],
                    1e-6,
                    0.0,
                );
            }
        }
    }
}

#[test]
fn each_fault_names_its_feature_and_what_changed() {
    let (month, day) = month_and_day();
    let model = fit(json!({"components": 3, "standardize": true, "missing": "em"}), &month).unwrap();
    let faults: [(&dyn Fn(usize) -> f64, &str); 4] = [
        (&|row| 1.8 * day[row][2] + 32.0, "its mean moved by +"),
        (&|_| f64::NAN, "missing in 100.0%"),
        (&|_| 10.1, "has become constant"),
        (&|row| day[399 - row][2], "are outliers"),
    ];
    for (cell, words) in faults {
        let mut x = day.clone();
        x.iter_mut().enumerate().for_each(|(row, cells)| cells[2] = cell(row));
        let report = judged(&model, &dense(&x, NumberType::F64), Output::in_memory());
        let message = report.fault().unwrap().to_string();
        assert!(message.contains("'2'") && message.contains(words), "{message}");
        assert_eq!((report.rows, &*report.batches[0].features[0].name), (400, "2"));
    }
    let few = judged(&model, &dense(&vec![day[0].clone(); 3], NumberType::F64), Output::in_memory());
    assert_eq!(few.batches[0].features[0].deviation_ratio, None);
    let filled = Output::in_memory().with_filled(true).with_batch_limits(LIMITS);
    assert_fails(model.transform(&dense(&day, NumberType::F64), &filled), &["<max_shift>", "<filled>"]);
}

#[test]
fn each_group_is_judged_by_its_own_model_and_a_rerun_judges_again() {
    let (month, day) = month_and_day();
    let folder = Folder::new();
    let line = |key: &str, x: &Rows, shift: f64| {
        lines(x, |row, cells| format!("{key},{},{}", x[row][0] + shift, cells[1..].join(",")))
    };
    let table = |x: &Rows, shift| format!("key,{}{}{}", csv(&[], 12), line("a", x, 0.0), line("b", x, shift));
    folder.save("month.csv", table(&month, 100.0));
    folder.save("day/part.csv", table(&day, 0.0));
    let (pca, data) =
        folder.job(&["month.csv"], &json!({"components": 3, "group_by": "key"}), &Runtime::new()).unwrap();
    let (groups, _) = pca.fit_groups(&data).unwrap();
    for runtime in runtimes() {
        let output = Output::to(folder.path("scores/")).with_batch_limits(LIMITS).with_runtime(runtime);
        let report = groups.transform(&Dataset::open(folder.path("day")).unwrap(), &output).unwrap();
        assert_eq!(
            Vec::from_iter(report.batches.iter().map(|batch| (batch.rows, batch.fault.is_some()))),
            [(400, false), (400, true)]
        );
        assert!(
            report.fault().unwrap().to_string().contains("'c0' changed")
                && folder.path("scores/_SUCCESS").exists()
        );
    }
}

#[test]
fn a_near_tie_at_the_last_component_is_no_significant_turn() {
    let model = |deviations: [f64; 4], seed| {
        let mut normal = gaussian(seed);
        let x = Rows::from_iter((0..2000).map(|_| deviations.map(|deviation| deviation * normal()).into()));
        Model::from_bytes(&fit(json!({"components": 2}), &x).unwrap().to_bytes().unwrap()).unwrap()
    };
    let earlier = model([9.0, 2.04, 1.96, 1.5], 1);
    let angles = |now: Model| {
        let drift = now.align(&earlier).unwrap().1;
        [drift.max_angle_degrees > 45.0, drift.significant_angle_degrees > 3.0]
    };
    assert_eq!(angles(model([9.0, 1.96, 2.04, 1.5], 2)), [true, false]);
    assert_eq!(angles(model([9.0, 2.0, 2.0, 5.0], 2)), [true, true]);
    assert_eq!(angles(model([1.5, 2.04, 1.96, 9.0], 2)), [true, true]);
}
