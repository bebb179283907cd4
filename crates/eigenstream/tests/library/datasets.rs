//! Which files make a table.

use eigenstream::Output;
use eigenstream::arrow_array::cast::AsArray;
use eigenstream::arrow_array::types::Float64Type;
use serde_json::{Value, json};

use crate::support::{Folder, assert_close, assert_fails, assert_fits, csv, rows, runtimes};

#[test]
fn transactional_tables_are_refused() {
    let markers = [(".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")];
    for (marker, name) in markers {
        let folder = Folder::new();
        folder.save("t/data/p.csv", csv(&rows(90, 3), 3));
        folder.save(&format!("t/{marker}"), "{}");
        for input in ["t", "t/data", "t/*/*.csv", "."] {
            assert_fails(folder.fit(&[input], json!({})), &[name, "deleted"]);
        }
    }
}

#[test]
fn no_file_counts_twice() {
    let folder = Folder::new();
    folder.save("t/x.csv", csv(&rows(90, 3), 3));
    std::fs::hard_link(folder.path("t/x.csv"), folder.path("link.csv")).unwrap();
    for twin in ["t/x.csv", "t", "./t/x.csv", "link.csv", "t/*.csv"] {
        assert_fails(folder.fit(&["t/x.csv", twin], json!({})), &["twice"]);
    }
}

#[test]
fn a_condition_opens_no_other_file() {
    let x = rows(90, 3);
    let folder = Folder::new();
    for (day, part) in ["2025-12-31", "2026-01-01", "2026-01-10"].into_iter().zip(x.chunks(30)) {
        folder.save(&format!("t/day={day}/hour=9/p.csv"), csv(&part[..10], 3));
        folder.save(&format!("t/day={day}/hour=10/p.csv"), csv(&part[10..], 3));
    }
    folder.save("t/day=2025-12-30/hour=1/p.parquet", "damaged");
    assert_fits(folder.fit(&["t"], json!({"where": "day>=2026-01-01"})), &x[30..].to_vec());
    assert_fits(
        folder.fit(&["t/*/*/*"], json!({"where": ["day=2026-01-10", "hour > 9"]})),
        &x[70..].to_vec(),
    );
    assert_fails(folder.fit(&["t/day=2026-01-10"], json!({"where": "month=1"})), &["month"]);
    assert_fails(folder.fit(&["t"], json!({"where": "day>2027"})), &["<where>"]);
}

/// A folder with 60 rows in each file of these `names`.
fn with_files(names: &[&str]) -> Folder {
    let folder = Folder::new();
    for name in names {
        folder.save(name, csv(&rows(60, 3), 3));
    }
    folder
}

fn rows_in(folder: &Folder, options: Value) -> u64 {
    folder.fit(&["t"], options).unwrap().rows()
}

#[test]
fn a_null_folder_key_passes_no_test() {
    let folder = with_files(&["t/k=NULL/p.csv", "t/k=__HIVE_DEFAULT_PARTITION__/p.csv", "t/k=7/p.csv"]);
    assert_eq!(rows_in(&folder, json!({"where": "k>=1"})), 60);
}

#[test]
fn numbered_parts_are_read_in_order() {
    let x = rows(60, 3);
    let folder = Folder::new();
    for (index, part) in x.chunks(5).enumerate() {
        folder.save(&format!("t/part.{index}.csv"), csv(part, 3));
    }
    let (pca, data) = folder.job(&["t"], &json!({}), &runtimes()[0]).unwrap();
    let model = pca.fit(&data).unwrap();
    let mut scores = Vec::<f64>::new();
    let output = Output::in_memory();
    model
        .transform_each(&data, &output, |batch| {
            scores
                .extend(batch.column(0).as_fixed_size_list().values().as_primitive::<Float64Type>().values())
        })
        .unwrap();
    assert_close(&model.inverse_rows(&scores).unwrap(), &x.concat(), 0.0, 1e-12);
}

#[test]
fn a_streaming_sink_is_read_by_its_log() {
    let folder = with_files(&["t/a.csv", "t/b.csv", "t/c.csv", "t/d.csv"]);
    for (batch, names) in [("9.compact", "ab"), ("8", "a"), ("10", "c")] {
        let entries = names.chars().map(|name| {
            format!("\n{}", json!({"path": format!("file:///moved/{name}.csv"), "action": "add"}))
        });
        folder.save(&format!("t/_spark_metadata/{batch}"), "v1".to_owned() + &entries.collect::<String>());
    }
    assert_eq!((rows_in(&folder, json!({})), rows_in(&folder, json!({"plain_files": true}))), (180, 240));
}

#[test]
fn a_folder_with_commit_markers_is_read_by_them() {
    let folder = Folder::new();
    let names = [11, 22, 33].map(|id| {
        folder.save(&format!("t/_started_{id}"), "");
        folder.save(&format!("t/part-00000-tid-{id}-x-c000.csv"), csv(&rows(id, 3), 3));
        format!("part-00000-tid-{id}-x-c000.csv")
    });
    folder.save("t/_committed_11", json!({"added": [names[0]], "removed": []}).to_string());
    folder.save("t/_committed_22", json!({"added": [names[1]], "removed": [names[0]]}).to_string());
    assert_eq!(rows_in(&folder, json!({})), 22);
}

#[test]
fn a_delta_log_that_cannot_be_read_is_refused_however_the_files_are_named() {
    let files = ["t/day=1/a.csv", "t/day=1/b.csv"];
    let folder = with_files(&files);
    folder.save("t/_delta_log/00000000000000000000.json", "{}");
    for inputs in [&files[..], &["t/day=1"], &["t/*/*.csv"]] {
        assert_fails(folder.fit(inputs, json!({})), &["Delta", "<plain_files>"]);
    }
    assert_eq!(folder.fit(&files, json!({"plain_files": true})).unwrap().rows(), 120);
}
