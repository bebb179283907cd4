//! States, shards, distributed fits and the cache: the ways in which sums leave a run and come back.

use eigenstream::{NumberType, Pca, Runtime, Shard, State};
use serde_json::json;

use crate::reference::variances;
use crate::support::{
    Folder, as_single, assert_close, assert_fails, assert_fits, csv, dense, lines, rows, runtimes,
    with_columns,
};

#[test]
fn states_merge_in_any_column_order_and_beside_files() {
    let folder = Folder::new();
    let x = rows(600, 4);
    folder.save("a.csv", csv(&x[..1], 4));
    let reversed =
        lines(&x[1..400].to_vec(), |_, cells| cells.into_iter().rev().collect::<Vec<_>>().join(","));
    folder.save("b.csv", format!("c3,c2,c1,c0\n{reversed}"));
    folder.save("c.csv", csv(&x[400..], 4));
    for name in ["a", "b", "c"] {
        folder.accumulate(&[&format!("{name}.csv")], json!({}), &format!("{name}.state")).unwrap();
    }
    folder.accumulate(&["*.state"], json!({}), "all").unwrap();
    let all = State::load(folder.path("all")).unwrap();
    assert_eq!((all.rows(), all.sources().len()), (600, 3));
    assert_fits(folder.fit(&["all"], json!({"components": 2})), &x);
    assert_fits(folder.fit(&["b.state", "a.csv", "c.csv"], json!({})), &x);
}

#[test]
fn states_that_do_not_belong_together_are_refused() {
    let folder = Folder::new();
    let x = rows(60, 4);
    folder.save("a.csv", csv(&x[..30], 4));
    folder.save("b.csv", csv(&x[30..], 4));
    folder.accumulate(&["a.csv"], json!({}), "a").unwrap();
    for (options, words) in [
        (json!({"exclude": "c2"}), "'c2'"),
        (json!({"missing": "drop"}), "<missing>"),
        (json!({"normalize": true}), "<normalize>"),
    ] {
        folder.accumulate(&["b.csv"], options.clone(), "b").unwrap();
        assert_fails(folder.fit(&["a", "b"], json!({})), &[words]);
        assert!(folder.fit(&["a"], options).is_err());
    }
    assert_fails(folder.fit(&["a", "a.csv"], json!({})), &["a.csv", "twice"]);
    std::fs::rename(folder.path("a.csv"), folder.path("moved.csv")).unwrap();
    assert_fails(folder.fit(&["a", "moved.csv"], json!({})), &["twice"]);
    folder.save("a.csv", csv(&x[..20], 4));
    assert_fails(folder.fit(&["a", "a.csv"], json!({})), &["two versions"]);
}

#[test]
fn shards_cover_each_row_once_however_they_are_numbered() {
    let folder = Folder::new();
    let x = rows(600, 4);
    for (index, part) in x.chunks(150).enumerate() {
        folder.save(&format!("t/{index}.csv"), csv(part, 4));
    }
    for (runtime, numbers) in runtimes().iter().zip([0..3, 1..4]) {
        let (pca, data) = folder.job(&["t"], &json!({}), runtime).unwrap();
        let shard = |index, count| pca.accumulate(&data, Some(Shard::new(index, count).unwrap())).unwrap().0;
        let mut all = shard(numbers.start, 3);
        assert!((1..600).contains(&all.rows()));
        assert_fails(all.merge(shard(0, 2)), &["shard counts"]);
        for index in numbers.skip(1) {
            all.merge(shard(index, 3)).unwrap();
        }
        assert_fits(pca.fit_state(all), &x);
    }
}

#[test]
fn the_cache_answers_every_route_with_the_same_bits() {
    let folder = Folder::new();
    let x = rows(40, 120);
    std::fs::write(
        folder.path("x.bin"),
        x.concat().iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>(),
    )
    .unwrap();
    for method in ["gram", "krylov"] {
        let fit = |cache: Option<_>| {
            let options =
                json!({"raw": "f64", "width": 120, "components": 3, "method": method, "cache": cache});
            let (pca, data) = folder.job(&["x.bin"], &options, &Runtime::new()).unwrap();
            pca.fit_with_report(&data).unwrap()
        };
        let fresh = fit(None);
        let first = fit(Some(folder.path("cache")));
        let second = fit(Some(folder.path("cache")));
        assert_close(fresh.0.explained_variance(), &variances(&x)[..3], 1e-9, 0.0);
        assert_eq!(
            (first.1.files_read, second.1.files_read, second.1.passes_reused),
            (1, 0, fresh.0.passes())
        );
        assert_eq!(second.0.to_bytes().unwrap(), fresh.0.to_bytes().unwrap());
    }
}

#[test]
fn float32_rows_of_a_state_are_multiplied_in_float64() {
    let x = as_single(&with_columns(&rows(2000, 5), |place, row| [row[0] + 1e-3 * (place as f64).sin()]));
    let pca = Pca::new().with_runtime(Runtime::new().with_large_job_arithmetic());
    let model = pca.fit_state(pca.accumulate(&dense(&x, NumberType::F32), None).unwrap().0).unwrap();
    assert_close(model.explained_variance(), &variances(&x), 1e-7, 0.0);
    assert!(model.worst_relative_error() < 1e-7);
}
