//! Scoring a table on several machines.

use eigenstream::{Dataset, Output, Pca, Shard};
use serde_json::json;

use crate::support::{Folder, assert_fails, csv, rows};

#[test]
fn the_last_shard_completes_the_folder() {
    for (scores, count) in [("scores.parquet/", 3), ("scores.csv/", 3), ("scores.npy/", 7)] {
        let x = rows(150, 3);
        let folder = Folder::new();
        for (file, part) in x.chunks(30).enumerate() {
            folder.save(&format!("t/day={file}/p.csv"), csv(part, 3));
        }
        let data = Dataset::open(folder.path("t")).unwrap();
        let models = [2, 3].map(|components| Pca::new().with_components(components).fit(&data).unwrap());
        let score = |model: usize, index| {
            let output = Output::to(folder.path(scores)).with_shard(Shard::new(index, count).unwrap());
            let report = models[model].transform(&data, &output).unwrap();
            assert_eq!(report.is_complete, folder.path(scores).join("_SUCCESS").exists());
            (report.rows, report.is_complete)
        };
        for model in [0, 1] {
            let reports = Vec::from_iter((1..=count).map(|index| score(model, index)));
            assert_eq!(reports.iter().map(|(rows, _)| rows).sum::<u64>(), 150);
            assert_eq!(reports.iter().position(|(_, is_complete)| *is_complete), Some(count as usize - 1));
            assert_eq!(score(model, 1), (0, true));
            assert_eq!(folder.fit(&[scores], json!({})).unwrap().rows(), 150);
        }
        // All shards of the first model have left their markers, but their outputs were replaced since.
        assert!(!score(0, 1).1);
    }
}

#[test]
fn a_shard_needs_a_folder() {
    let folder = Folder::new();
    folder.save("t.csv", csv(&rows(9, 2), 2));
    let data = Dataset::open(folder.path("t.csv")).unwrap();
    let output = Output::to(folder.path("y.csv")).with_shard(Shard::new(0, 2).unwrap());
    assert_fails(Pca::new().fit(&data).unwrap().transform(&data, &output), &["<shard>", "folder"]);
}
