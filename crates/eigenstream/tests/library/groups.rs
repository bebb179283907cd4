//! A model for each group.

use eigenstream::arrow_array::RecordBatch;
use eigenstream::arrow_array::cast::AsArray;
use eigenstream::arrow_array::types::Float64Type;
use eigenstream::{FitReport, GroupKey, Groups, NumberType, Output, Result, Runtime};
use serde_json::{Value, json};

use crate::reference::Rows;
use crate::support::{
    Folder, ROUTES, assert_close, assert_fails, assert_fits, csv, dense, lines, mapped, nearly_dependent,
    outliers, pca, rows, runtimes,
};

const KEYS: [&str; 3] = ["../a", "b/c", "d"];

fn key(name: &str) -> GroupKey {
    [name].into_iter().collect()
}

/// CSV in which the rows take the `keys` in turn.
fn table(x: &Rows, keys: &[impl AsRef<str>]) -> String {
    format!("key,{}", csv(&[], x[0].len()))
        + &lines(x, |row, cells| format!("{},{}", keys[row % keys.len()].as_ref(), cells.join(",")))
}

fn of_group(x: &Rows, group: usize, count: usize) -> Rows {
    x.iter().skip(group).step_by(count).cloned().collect()
}

fn fit(folder: &Folder, mut options: Value, runtime: &Runtime) -> Result<(Groups, FitReport)> {
    options["group_by"] = options.get("group_by").cloned().unwrap_or("key".into());
    let (pca, data) = folder.job(&["t"], &options, runtime)?;
    pca.fit_groups(&data)
}

/// The first score of each row, and any T-squared.
fn scores(groups: &Groups, folder: &Folder, output: Output) -> Result<(Vec<f64>, Vec<f64>)> {
    let (mut first, mut t2) = (Vec::new(), Vec::new());
    let keep = |batch: RecordBatch| {
        let results = batch.column(0).as_fixed_size_list();
        first.extend(
            results
                .values()
                .as_primitive::<Float64Type>()
                .values()
                .iter()
                .step_by(results.value_length() as usize),
        );
        t2.extend(
            batch
                .column_by_name("t2")
                .iter()
                .flat_map(|column| column.as_primitive::<Float64Type>().values().iter()),
        );
    };
    groups.transform_each(&folder.job(&["t"], &json!({}), &Runtime::new())?.1, &output, keep)?;
    Ok((first, t2))
}

#[test]
fn each_group_gets_the_model_and_the_scores_of_its_own_rows() {
    let mut x = rows(300, 5);
    let folder = Folder::new();
    for (row, cells) in x.iter_mut().enumerate() {
        cells[0] = (row % 4) as f64;
        cells[2] = if row % 3 == 1 || row % 17 == 0 { f64::NAN } else { cells[2] };
    }
    folder.save("t/0.csv", table(&x[..150].to_vec(), &KEYS));
    folder.save("t/1.csv", table(&x[150..].to_vec(), &KEYS));
    let jobs = [
        json!({"missing": "mean", "standardize": true}),
        json!({"missing": "drop", "whiten": true, "normalize": true}),
    ];
    for (mut options, runtime) in
        jobs.into_iter().flat_map(|job| runtimes().map(|runtime| (job.clone(), runtime)))
    {
        options["components"] = 2.into();
        let (fitted, report) = fit(&folder, options.clone(), &runtime).unwrap();
        fitted.save(folder.path("models")).unwrap();
        let groups = Groups::load(folder.path("models")).unwrap();
        assert_eq!(
            (report.passes, groups.iter().len(), folder.path("models").read_dir().unwrap().count()),
            (1, 3, 1)
        );
        let (first, t2) =
            scores(&groups, &folder, Output::in_memory().with_outliers(true).with_runtime(runtime)).unwrap();
        for (group, name) in KEYS.into_iter().enumerate() {
            let data = dense(&of_group(&x, group, 3), NumberType::F64);
            let ours = groups.model(&key(name)).unwrap();
            let alone = pca(options.clone()).fit(&data).unwrap();
            assert_eq!((ours.rows(), ours.n_features()), (alone.rows(), if group == 1 { 4 } else { 5 }));
            assert_close(ours.components(), alone.components(), 0.0, 1e-10);
            let expected = outliers(&alone, &data).0;
            let mut own = Vec::<f64>::new();
            alone
                .transform_each(&data, &Output::in_memory(), |batch| {
                    own.extend(
                        batch.column(0).as_fixed_size_list().values().as_primitive::<Float64Type>().values(),
                    )
                })
                .unwrap();
            for row in (0..100).filter(|row| expected[2 * row] >= 0.0) {
                assert_close(
                    &[first[3 * row + group], t2[3 * row + group]],
                    &[own[2 * row], expected[2 * row]],
                    1e-8,
                    1e-10,
                );
            }
        }
    }
    assert_fails(fit(&folder, json!({}), &Runtime::new()), &["0.csv", "line 2", "c2"]);
}

#[test]
fn keys_of_several_columns_folders_and_weights() {
    let mut x = rows(120, 3);
    let folder = Folder::new();
    for (row, cells) in x.iter_mut().enumerate() {
        cells[0] = (row / 2 % 2 + 1) as f64;
    }
    folder.save("t/site=1/p.csv", table(&x, &["7", "8"]));
    folder.save(
        "t/site=NULL/p.csv",
        table(&rows(50, 3).into_iter().map(|row| vec![1.0, row[1], row[2]]).collect(), &["7"]),
    );
    let (groups, _) = fit(&folder, json!({"group_by": "site,key", "counts": "c0"}), &runtimes()[1]).unwrap();
    let repeated: Rows =
        of_group(&x, 1, 2).iter().flat_map(|row| vec![row[1..].to_vec(); row[0] as usize]).collect();
    assert_fits(groups.model(&["1", "8"].into_iter().collect()).cloned(), &repeated);
    assert_eq!(groups.model(&GroupKey(vec![None, Some("7".into())])).unwrap().rows(), 50);
    assert_fails(fit(&folder, json!({"group_by": "kee"}), &Runtime::new()), &["kee", "<group_by>"]);
    assert_fails(folder.fit(&["t"], json!({"group_by": "key"})), &["<group_by>"]);
}

#[test]
fn small_groups_and_new_keys_are_named() {
    let x = rows(90, 3);
    let folder = Folder::new();
    folder.save("t/0.csv", table(&x, &KEYS));
    folder.save("t/1.csv", table(&x[..3].to_vec(), &["lonely", "pair", "pair"]));
    assert_fails(
        fit(&folder, json!({"components": 3}), &Runtime::new()),
        &["'lonely'", "'pair'", "<skip_small_groups>"],
    );
    let (groups, report) = fit(&folder, json!({"skip_small_groups": true}), &Runtime::new()).unwrap();
    assert!(groups.iter().len() == 4 && report.notes.concat().contains("'lonely'"));
    assert_fails(
        scores(&groups, &folder, Output::in_memory()),
        &["1.csv", "line 2", "'lonely'", "<skip_new_groups>"],
    );
    let output = Output::to(folder.path("y.csv")).with_skip_new_groups(true);
    let report =
        groups.transform(&folder.job(&["t"], &json!({}), &Runtime::new()).unwrap().1, &output).unwrap();
    assert_eq!((report.rows, report.rows_without_model, report.rows_dropped), (93, 1, 0));
    assert!(report.notes.concat().contains("'lonely'"));
    assert!(std::fs::read_to_string(folder.path("y.csv")).unwrap().contains("\nlonely,,,\npair,"));
}

#[test]
fn an_ill_conditioned_group_is_read_again() {
    let x = nearly_dependent();
    let folder = Folder::new();
    folder.save("t/0.csv", table(&x, &["hard"]));
    folder.save("t/1.csv", table(&rows(50, 3), &["easy"]));
    for (options, passes) in [(json!({}), 2), (json!({"passes": 1}), 1)] {
        let (groups, report) = fit(&folder, options, &runtimes()[1]).unwrap();
        assert_eq!((report.passes, groups.model(&key("easy")).unwrap().passes()), (passes, 1));
        assert_fits(groups.model(&key("hard")).cloned(), &x);
    }
}

#[test]
fn more_passes_keep_many_groups_within_the_budget() {
    let x = rows(3000, 100);
    let folder = Folder::new();
    let keys = Vec::from_iter((0..200).map(|group| format!("g{group}")));
    folder.save("t/0.csv", table(&x[..1600].to_vec(), &keys));
    folder.save("t/1.csv", table(&x[1600..].to_vec(), &keys));
    let runtime = |threads| Runtime::new().with_memory(72 << 20).with_threads(threads);
    let (tight, report) = fit(&folder, json!({"components": 2}), &runtime(1)).unwrap();
    assert!(report.passes > 1 && tight.iter().len() == 200);
    assert_eq!(
        tight.to_bytes().unwrap(),
        fit(&folder, json!({"components": 2}), &runtime(3)).unwrap().0.to_bytes().unwrap()
    );
    let (cached, _) =
        fit(&folder, json!({"components": 2, "cache": folder.path("cache")}), &runtime(2)).unwrap();
    for group in [0, 99, 199] {
        assert_fits(tight.model(&key(&keys[group])).cloned(), &of_group(&x, group, 200));
        assert_fits(cached.model(&key(&keys[group])).cloned(), &of_group(&x, group, 200));
    }
    assert_fails(fit(&folder, json!({"components": 2, "passes": 1}), &runtime(1)), &["<memory>"]);
}

#[test]
fn the_cache_alignment_and_calibration() {
    let x = rows(1800, 3);
    let folder = Folder::new();
    let options =
        json!({"components": 2, "cache": folder.path("cache"), "calibrate": true, "confidence": 0.95});
    folder.save("t/0.csv", table(&x[..900].to_vec(), &KEYS));
    let (earlier, _) = fit(&folder, options.clone(), &Runtime::new()).unwrap();
    folder.save("t/1.csv", table(&x[900..].to_vec(), &["../a", "b/c", "new"]));
    let (mut groups, report) = fit(&folder, options, &Runtime::new()).unwrap();
    assert_eq!((report.files_reused, report.files_read), (1, 1));
    assert_fits(groups.model(&key("b/c")).cloned(), &of_group(&x, 1, 3));
    assert_eq!(Vec::from_iter(groups.align(&earlier).unwrap().into_keys()), KEYS.map(key));
    let data = folder.job(&["t"], &json!({}), &Runtime::new()).unwrap().1;
    let flagged = groups
        .transform_each(&data, &Output::in_memory().with_outliers(true), drop)
        .unwrap()
        .outliers
        .unwrap();
    assert!((82..=94).contains(&flagged), "{flagged}");
}

/// Counts with a gap here and there, a column that one group lacks, and a weight in the first column.
fn counts(count: usize, width: usize) -> Rows {
    let mut x = mapped(&rows(count, width), |value| (40.0 * value.powi(2)).round());
    for (row, cells) in x.iter_mut().enumerate() {
        cells[0] = (row % 4) as f64;
        cells[1] += 1.0;
        cells[5] = if row % 3 == 1 { f64::NAN } else { cells[5] };
        cells[7] = if row % 23 == 0 { f64::NAN } else { cells[7] };
    }
    x
}

#[test]
fn every_step_and_route_fits_and_scores_a_group_as_if_it_were_alone() {
    let x = counts(240, 60);
    let folder = Folder::new();
    folder.save("t/0.csv", table(&x[..90].to_vec(), &KEYS));
    folder.save("t/1.csv", table(&x[90..].to_vec(), &KEYS));
    let steps = [
        json!({"missing": "mean", "standardize": true, "clip": 1.5}),
        json!({"missing": "drop", "row_total": "median", "log1p": true, "top_variable": 50, "clip": 3}),
        json!({"missing": "drop", "counts": "c0", "row_total": "median"}),
        json!({"missing": "mean", "sample": 50}),
        json!({"missing": "drop", "calibrate": true, "confidence": 0.9}),
    ];
    for (index, method) in ROUTES.into_iter().enumerate() {
        for (mut options, runtime) in
            steps.clone().into_iter().zip(runtimes().into_iter().cycle().skip(index))
        {
            options["method"] = method.into();
            options["components"] = 3.into();
            fit(&folder, options.clone(), &runtime).unwrap().0.save(folder.path("models")).unwrap();
            let groups = Groups::load(folder.path("models")).unwrap();
            let (first, _) = scores(&groups, &folder, Output::in_memory().with_runtime(runtime)).unwrap();
            for (group, name) in KEYS.into_iter().enumerate() {
                options["where"] = format!("key={name}").into();
                let (pca, data) = folder.job(&["t"], &options, &Runtime::new()).unwrap();
                let ours = groups.model(&key(name)).unwrap();
                let alone = pca.fit(&data).unwrap();
                assert_eq!(
                    (ours.method(), ours.rows(), ours.features()),
                    (method, alone.rows(), alone.features()),
                    "{options}"
                );
                assert_eq!(ours.row_pipeline().row_total(), alone.row_pipeline().row_total());
                assert_close(ours.explained_variance(), alone.explained_variance(), 1e-8, 0.0);
                assert_close(&[ours.control_limits().t2], &[alone.control_limits().t2], 1e-3, 0.0);
                let mut expected = Vec::<f64>::new();
                let keep = |batch: RecordBatch| {
                    let all =
                        batch.column(0).as_fixed_size_list().values().as_primitive::<Float64Type>().values();
                    expected.extend(all.iter().step_by(3));
                };
                alone.transform_each(&data, &Output::in_memory(), keep).unwrap();
                for (ours, expected) in
                    first.iter().skip(group).step_by(3).zip(expected).filter(|(_, score)| !score.is_nan())
                {
                    assert_close(&[*ours], &[expected], 1e-3, 1e-3);
                }
            }
            options["where"] = Value::Null;
        }
    }
}

#[test]
fn the_cache_gives_groups_the_bits_of_a_fresh_fit() {
    let folder = Folder::new();
    for (file, part) in counts(1200, 8).chunks(60).enumerate() {
        folder.save(&format!("t/{file}.csv"), table(&part.to_vec(), &KEYS));
    }
    for mut options in
        [json!({"missing": "drop"}), json!({"missing": "drop", "row_total": "median", "clip": 2})]
    {
        let fresh = fit(&folder, options.clone(), &Runtime::new()).unwrap().0.to_bytes().unwrap();
        options["cache"] = json!(folder.path("cache"));
        for files_read in [20, 0] {
            let (cached, report) = fit(&folder, options.clone(), &Runtime::new().with_threads(3)).unwrap();
            assert!(
                cached.to_bytes().unwrap() == fresh && report.files_read == files_read,
                "{options} {report:?}"
            );
        }
    }
}

#[test]
fn a_budget_in_which_groups_would_take_endless_turns_is_refused_with_one_that_serves() {
    let folder = Folder::new();
    let keys = Vec::from_iter((0..1500).map(|group| format!("g{group}")));
    folder.save("t/0.csv", table(&rows(4500, 60), &keys));
    let within =
        |bytes| fit(&folder, json!({"components": 1}), &Runtime::new().with_memory(bytes).with_threads(2));
    let mut budget = 30 << 20;
    let mut refusals = 0;
    let report = loop {
        match within(budget) {
            Err(eigenstream::Error::Memory { needed, .. }) => (budget, refusals) = (needed, refusals + 1),
            outcome => break outcome.unwrap().1,
        }
    };
    assert!((1..=3).contains(&refusals) && (2..=32).contains(&report.passes), "{refusals} {report:?}");
}
