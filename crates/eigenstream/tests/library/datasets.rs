//! Which files make a table.

use serde_json::json;

use crate::support::{Folder, assert_fails, assert_fits, csv, rows};

#[test]
fn transactional_tables_are_refused() {
    let markers = [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
    ];
    for (marker, name) in markers {
        let folder = Folder::new();
        folder.save("t/data/p.csv", &csv(&rows(90, 3), 3));
        folder.save(&format!("t/{marker}"), "{}");
        for input in ["t", "t/data", "t/*/*.csv", "."] {
            assert_fails(folder.fit(&[input], json!({})), &[name, "deleted"]);
        }
    }
}

#[test]
fn no_file_counts_twice() {
    let folder = Folder::new();
    folder.save("t/x.csv", &csv(&rows(90, 3), 3));
    std::fs::hard_link(folder.path("t/x.csv"), folder.path("link.csv")).unwrap();
    for twin in ["t/x.csv", "t", "./t/x.csv", "link.csv", "t/*.csv"] {
        assert_fails(folder.fit(&["t/x.csv", twin], json!({})), &["twice"]);
    }
}

#[test]
fn a_condition_opens_no_other_file() {
    let (x, folder) = (rows(90, 3), Folder::new());
    for (day, part) in ["2025-12-31", "2026-01-01", "2026-01-10"].into_iter().zip(x.chunks(30)) {
        folder.save(&format!("t/day={day}/hour=9/p.csv"), &csv(&part[..10], 3));
        folder.save(&format!("t/day={day}/hour=10/p.csv"), &csv(&part[10..], 3));
    }
    folder.save("t/day=2025-12-30/hour=1/p.parquet", "damaged");
    assert_fits(folder.fit(&["t"], json!({"where": "day>=2026-01-01"})), &x[30..].to_vec());
    assert_fits(
        folder.fit(&["t/*/*/*"], json!({"where": ["day=2026-01-10", "hour > 9"]})),
        &x[70..].to_vec(),
    );
    assert_fails(folder.fit(&["t"], json!({"where": "month=1"})), &["month"]);
    assert_fails(folder.fit(&["t"], json!({"where": "day>2027"})), &["<where>"]);
}
