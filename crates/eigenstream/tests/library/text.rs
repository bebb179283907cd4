//! Text as people type it and as small programs write it.

use eigenstream::{Model, Result};
use serde_json::{Value, json};

use crate::reference::Rows;
use crate::support::{Folder, assert_fails, assert_fits, lines, rows};

fn fit(name: &str, text: &str, options: Value) -> Result<Model> {
    let folder = Folder::new();
    folder.save(name, text);
    folder.fit(&[name], options)
}

#[test]
fn sample_numbers_in_the_header_never_become_a_row() {
    let x = rows(60, 3);
    let text =
        "gene,10432,10077,10981\n".to_owned() + &lines(&x, |i, cells| format!("g{i},{}", cells.join(",")));
    assert_fails(fit("x.csv", &text, json!({})), &["<header>"]);
    assert_fits(fit("x.csv", &text, json!({"header": true})), &x);
}

#[test]
fn two_stray_quotes_never_swallow_rows() {
    let x = rows(60, 3);
    let word = |i| match i {
        10 => "\"the".into(),
        32 => "end\"".into(),
        _ => format!("w{i}"),
    };
    for mark in [",", "\t"] {
        let text =
            ["word", "a", "b", "c\n"].join(mark) + &lines(&x, |i, cells| word(i) + mark + &cells.join(mark));
        assert_fails(fit("x.txt", &text, json!({})), &["<quote>"]);
        assert_fits(fit("x.txt", &text, json!({"quote": "none"})), &x);
    }
}

#[test]
fn another_quote() {
    let x = rows(60, 3);
    let text = "name,a,b,c\n".to_owned() + &lines(&x, |_, cells| format!("'Doe, J',{}", cells.join(",")));
    assert_fits(fit("x.csv", &text, json!({"quote": "'"})), &x);
}

#[test]
fn a_series_matrix() {
    let x = rows(60, 3);
    let table = lines(&x, |i, cells| format!("\"p{i}\"\t{}", cells.join("\t")));
    let above = "!Series_title\t\"a, b\"\n\n".repeat(30);
    let text =
        format!("{above}!series_matrix_table_begin\nID_REF\tS1\tS2\tS3\n{table}!series_matrix_table_end\n");
    assert_fits(fit("x.txt", &text, json!({})), &x);
}

#[test]
fn fortran_exponents() {
    let x = rows(60, 3);
    assert_fits(fit("x.dat", &lines(&x, |_, cells| cells.join("D+00  ") + "D+00"), json!({})), &x);
}

#[test]
fn marks_that_could_be_either() {
    let text = "a;b\n1,250;3\n2,500;1\n7,125;4\n";
    let scaled =
        |unit: f64| -> Rows { vec![vec![1.25 * unit, 3.0], vec![2.5 * unit, 1.0], vec![7.125 * unit, 4.0]] };
    assert_fails(fit("x.csv", text, json!({})), &["line 2", "'1,250'", "<decimal>"]);
    assert_fits(fit("x.csv", text, json!({"decimal": ","})), &scaled(1.0));
    assert_fits(fit("x.csv", text, json!({"decimal": "."})), &scaled(1e3));
    assert_fails(fit("x.csv", "a\n1,5\n2,25\n3,5\n", json!({})), &["<decimal>"]);
    assert_fits(
        fit("x.csv", "a\n1,5\n2,25\n3,5\n", json!({"delimiter": ";"})),
        &vec![vec![1.5], vec![2.25], vec![3.5]],
    );
}

#[test]
fn matrix_market_is_refused_by_name() {
    let text = "%%MatrixMarket matrix coordinate real general\n3 3 2\n1 1 5\n3 2 7\n";
    for options in [json!({}), json!({"skip_rows": 2})] {
        assert_fails(fit("x.mtx", text, options), &["Matrix Market"]);
    }
}

#[test]
fn libsvm_below_a_title_and_with_weights_after_its_labels() {
    let x = rows(60, 3);
    let entries = |cells: Vec<String>| format!("1:{} 2:{} 3:{}", cells[0], cells[1], cells[2]);
    let titled = "60 3 2\n".to_owned() + &lines(&x, |_, cells| format!("1 {}", entries(cells)));
    assert_fits(fit("x.svm", &titled, json!({"skip_rows": 1})), &x);
    let weighted = lines(&x, |i, cells| format!("1:{} {}", 1 + i % 3, entries(cells)));
    assert_fits(fit("x.svm", &weighted, json!({})), &x);
    let repeated = x.iter().enumerate().flat_map(|(i, row)| vec![row.clone(); 1 + i % 3]).collect();
    assert_fits(fit("x.svm", &weighted, json!({"counts": "weight"})), &repeated);
}
