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

/// The lines of a clean file of `x`, without its header.
fn body(x: &Rows) -> String {
    lines(x, |_, cells| cells.join(","))
}

#[test]
fn a_numeric_column_never_turns_into_text() {
    let rest = body(&rows(40, 3));
    for (header, line) in [("a,b,c\n", "line 2"), ("", "line 1")] {
        let with_first =
            |cell: &str, options| fit("x.csv", &format!("{header}1.5,{cell},3\n{rest}"), options);
        for cell in ["NA", "", "#N/A", "null"] {
            assert_fails(with_first(cell, json!({})), &[line, "<missing>"]);
            assert_eq!(with_first(cell, json!({"missing": "drop"})).unwrap().rows_dropped(), 1);
        }
        for cell in ["2.o", "#DIV/0!", "n.d.", "12%"] {
            assert_fails(with_first(cell, json!({})), &[line, cell]);
        }
        let percentages = header.to_owned() + &rest.replace('\n', "%\n");
        assert_fails(fit("x.csv", &percentages, json!({})), &["not a plain number"]);
        let words_first = header.to_owned() + &"1.5,n.d.,3\n".repeat(60) + &rest;
        assert_fails(fit("x.csv", &words_first, json!({})), &["n.d."]);
    }
}

#[test]
fn more_spellings_of_missing() {
    let x = rows(40, 3);
    let text = format!("a,b,c\n1,-999,3\n{}n.d.,1,2\n", body(&x));
    assert_fits(fit("x.csv", &text, json!({"na": ["-999", "n.d."], "missing": "drop"})), &x);
}

#[test]
fn malformed_text_is_named_by_its_line() {
    let rest = body(&rows(40, 3));
    for (line, words) in
        [("1,2", "2 fields"), ("1,2,3,4", "4 fields"), ("\"1,2,3", "never closed"), ("a,b,c", "'a'")]
    {
        assert_fails(fit("x.csv", &format!("a,b,c\n{rest}{line}\n{rest}"), json!({})), &["line 42", words]);
    }
    assert_fails(fit("x.csv", &format!("a,b,c\n{rest}1,2\n"), json!({})), &["line 42", "2 fields"]);
    assert_fails(fit("x.csv", &format!("a,b,a\n{rest}"), json!({})), &["more than once"]);
    for text in ["", "\n\n", "a,b,c"] {
        assert_fails(fit("x.csv", text, json!({})), &["no rows"]);
    }
}
