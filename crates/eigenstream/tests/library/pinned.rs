//! Features that are taken from a model, while the columns of the files come and go.

use serde_json::{Value, json};

use crate::reference::{Rows, filled};
use crate::support::{Folder, ROUTES, assert_fails, assert_fits, csv, lines, rows};

/// A model of `c0` to `c3`, and later files that lack `c1` and have a new column. It returns all their rows.
fn changing_table(folder: &Folder) -> Rows {
    let mut x = rows(450, 4);
    folder.save("0.csv", csv(&x[..150], 4));
    folder.fit(&["0.csv"], json!({})).unwrap().save(folder.path("model")).unwrap();
    for (name, part) in ["1.csv", "2.csv"].into_iter().zip(x[150..].chunks(150)) {
        let line = |place, cells: Vec<String>| format!("{},{place},{},{}", cells[3], cells[0], cells[2]);
        folder.save(name, format!("c3,new,c0,c2\n{}", lines(&part.to_vec(), line)));
    }
    for row in &mut x[150..] {
        row[1] = f64::NAN;
    }
    x
}

fn pinned(folder: &Folder, mut options: Value) -> Value {
    options["columns_from"] = json!(folder.path("model"));
    options
}

const ALL: [&str; 3] = ["0.csv", "1.csv", "2.csv"];

#[test]
fn a_feature_that_a_file_lacks_is_missing_there() {
    let folder = Folder::new();
    let x = changing_table(&folder);
    assert_fails(folder.fit(&ALL, json!({})), &["'new'", "<columns_from>"]);
    assert_fails(folder.fit(&ALL, pinned(&folder, json!({}))), &["1.csv", "'c1'", "<missing>"]);
    assert_fits(folder.fit(&ALL, pinned(&folder, json!({"missing": "drop"}))), &x[..150].to_vec());
    for method in ROUTES {
        let options = json!({"missing": "mean", "components": 3, "method": method, "calibrate": true});
        let model = folder.fit(&ALL, pinned(&folder, options));
        assert_eq!(model.as_ref().unwrap().ignored_columns(), ["new"]);
        assert_fits(model, &filled(&x, &[1.0; 450]));
    }
}

#[test]
fn a_feature_that_every_file_lacks_has_to_be_excluded() {
    let folder = Folder::new();
    let x: Rows = changing_table(&folder)[150..].iter().map(|row| vec![row[0], row[2], row[3]]).collect();
    for method in ROUTES {
        let options = json!({"missing": "mean", "components": 2, "method": method});
        assert_fails(
            folder.fit(&ALL[1..], pinned(&folder, options)),
            &["'c1'", "<columns_from>", "<exclude>"],
        );
    }
    assert_fits(folder.fit(&ALL[1..], pinned(&folder, json!({"exclude": "c1"}))), &x);
}

#[test]
fn a_file_with_none_of_the_features_is_refused() {
    let folder = Folder::new();
    changing_table(&folder);
    folder.save("other.csv", "a,b\n1,2\n3,5\n");
    assert_fails(
        folder.fit(&["0.csv", "other.csv"], pinned(&folder, json!({"missing": "mean"}))),
        &["other.csv", "'c0'"],
    );
}
