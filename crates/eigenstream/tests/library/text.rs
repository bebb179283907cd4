//! Text as people type it and as small programs write it.

use eigenstream::{Model, Result};
use serde_json::{Value, json};

use crate::reference::Rows;
use crate::support::{Folder, assert_fails, assert_fits, lines, mapped, rows, with_columns};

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
fn matrix_market_is_never_a_table_of_its_entries() {
    let text = "%%MatrixMarket matrix coordinate real general\n3 2 3\n1 1 5\n3\t2\t7\n1 1 1\n";
    for name in ["x.mtx", "x.txt"] {
        assert_fits(fit(name, text, json!({})), &vec![vec![6.0, 0.0], vec![0.0, 0.0], vec![0.0, 7.0]]);
        assert_fails(fit(name, text, json!({"skip_rows": 2})), &["<skip_rows>"]);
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

#[test]
fn a_file_as_people_save_it_is_read_as_the_clean_one() {
    let x = rows(40, 3);
    let header = "größe,b,c\n";
    let rest = body(&x);
    let first = body(&x[..9].to_vec());
    let later = body(&x[9..].to_vec());
    let clean = format!("{header}{rest}");
    let forms = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.trim_end().into(),
        clean.replace(',', " ,  "),
        format!("{header}\n{first}  \n,,\n{later},,\n\n"),
        format!("Survey of 2024\n\n{clean}"),
        format!("Survey,,\nExported,2024-01-31,\n,,\n{clean}"),
        format!("Survey of 2024\n{rest}"),
        rest.clone(),
        clean.replace('\n', ",\n"),
        format!("{header}{}", rest.replace('\n', ",\n")),
        clean.replace('-', "−"),
        format!("size,{header}{}", lines(&x, |_, cells| format!("5\" nail,{}", cells.join(",")))),
    ];
    for text in forms {
        assert_fits(fit("x.csv", &text, json!({})), &x);
    }
}

#[test]
fn the_message_names_the_option_that_helps() {
    let x = rows(40, 3);
    let folder = Folder::new();
    let rest = body(&x);
    let dated = lines(&x, |i, cells| format!("{},{}", cells.join(","), 45300 + i));
    let labelled = lines(&x, |i, cells| format!("item {i},{}", cells.join(",")));
    let cases = [
        (format!("2019,2020,2021\n{rest}").into_bytes(), "header", json!(true)),
        (format!("a,b,c\ncm,kg,s\n{rest}").into(), "header_rows", json!(2)),
        (format!("a,b,c\n-,-,-\n{rest}").into(), "header_rows", json!(2)),
        (format!("a,b,c,OrderDate\n{dated}").into(), "exclude", json!("OrderDate")),
        (format!("left,middle,right\na,b,c\n{rest}").into(), "skip_rows", json!(1)),
        (format!("name,a,b,c\n{labelled}Total,1,2,3\n,,,\n").into(), "skip_footer", json!(1)),
        (format!("a,b,c\n{rest}Source: the archive\n").into(), "skip_footer", json!(1)),
        ([&b"gr\xf6\xdfe,b,c\n"[..], rest.as_bytes()].concat(), "encoding", json!("windows-1252")),
    ];
    for (bytes, option, value) in cases {
        folder.save("x.csv", bytes);
        assert_fails(folder.fit(&["x.csv"], json!({})), &["x.csv", &format!("<{option}>")]);
        assert_fits(folder.fit(&["x.csv"], json!({option: value})), &x);
    }
}

#[test]
fn whole_numbers_and_then_a_fraction() {
    let mut x = mapped(&rows(90_000, 2), |value| (value * 50.0).round());
    let folder = Folder::new();
    let whole = body(&x);
    x.push(vec![2.5, 1.0]);
    for (mark, late) in [(",", "2.5"), (";", "2,5"), (";", "2.5")] {
        let text = format!("a,b\n{whole}").replace(',', mark) + late + mark + "1\n";
        let fit = |text: &str| {
            folder.save("x.csv", text);
            folder.job(&["x.csv"], &json!({}), &Default::default()).and_then(|(pca, data)| pca.fit(&data))
        };
        assert_fits(fit(&text), &x);
        assert_fails(fit(&format!("{text}\n1{mark}2.o\n")), &["line 90004", "'b'", "'2.o'"]);
    }
}

#[test]
fn rows_of_bare_delimiters_are_missing_where_that_is_allowed() {
    let x = rows(40, 3);
    let text = format!("a,b,c\n{},,\n{}", body(&x[..3].to_vec()), body(&x[3..].to_vec()));
    let model = fit("x.csv", &text, json!({"missing": "drop"})).unwrap();
    assert_eq!(model.rows_dropped(), 1);
    assert_fits(Ok(model), &x);
}

#[test]
fn booleans_are_ones_and_zeros() {
    let x = rows(40, 3);
    let text =
        lines(&x, |i, cells| format!("{},{}", cells.join(","), if x[i][0] > 0.0 { "True" } else { "False" }));
    assert_fits(
        fit("x.csv", &format!("a,b,c,flag\n{text}"), json!({})),
        &with_columns(&x, |_, row| [f64::from(row[0] > 0.0)]),
    );
}

#[test]
fn text_beyond_a_limit_is_refused() {
    let folder = Folder::new();
    let cases = [
        ("1".repeat(65 << 20), json!({}), &["64 MiB"][..]),
        (
            format!("a,b,c\n{}\"{}", body(&rows(40, 3)), "x\n".repeat(33 << 20)),
            json!({}),
            &["line 42", "64 MiB"],
        ),
        ("1,".repeat(2_200_000) + "1\n", json!({"delimiter": ","}), &["2097152"]),
    ];
    for (text, options, words) in cases {
        folder.save("x.csv", text);
        assert_fails(
            folder.job(&["x.csv"], &options, &Default::default()).and_then(|(pca, data)| pca.fit(&data)),
            words,
        );
    }
}
