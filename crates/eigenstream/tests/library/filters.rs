//! Choosing rows by their columns.

use eigenstream::{Output, Result, Runtime, Stale, State};
use serde_json::{Value, json};

use crate::reference::Rows;
use crate::support::{Folder, assert_fails, assert_fits, lines, rows, runtimes};

/// Row `i` has the day `i / 20 + 1`, one of three devices, and the load `i`.
fn table(x: &Rows, first: usize) -> String {
    let line = |row: usize, cells: Vec<String>| {
        let row = first + row;
        format!("2026-03-{:02},{},{row},{}", row / 20 + 1, ["p1", "p01", "p2"][row % 3], cells.join(","))
    };
    "day,device,load,a,b\n".to_owned() + &lines(x, line)
}

#[test]
fn tests_of_columns_lists_and_tuples() {
    let x = rows(200, 2);
    let folder = Folder::new();
    folder.save("site=x/t.csv", table(&x, 0));
    type Passes = fn(usize) -> bool;
    let cases: [(Value, Passes); 6] = [
        (json!("load>=110"), |row| row >= 110),
        (json!(["device=p1", "day<2026-3-5"]), |row| row % 3 == 0 && row < 80),
        (json!("device not in p1,p2"), |row| row % 3 == 1),
        (json!("load in 3,5.0,8,13,1000"), |row| [3, 5, 8, 13].contains(&row)),
        (json!("day,load>2026-03-02,30"), |row| row > 30),
        (json!("site,load<x,50"), |row| row < 50),
    ];
    for (test, passes) in cases {
        let kept: Rows = (0..200).filter(|&row| passes(row)).map(|row| x[row].clone()).collect();
        for method in ["covariance", "gram", "krylov"] {
            assert_fits(
                folder.fit(
                    &["site=x"],
                    json!({"where": test, "exclude": "load", "method": method, "components": 2}),
                ),
                &kept,
            );
        }
    }
    assert_eq!(folder.fit(&["site=x"], json!({"where": "load<50", "sample": 20})).unwrap().rows(), 20);
    assert_fails(folder.fit(&["site=x"], json!({"where": "load>high"})), &["load", "a number", "high"]);
    assert_fails(folder.fit(&["site=x"], json!({"where": "lode>1"})), &["lode", "t.csv"]);
}

#[test]
fn numbers_are_read_as_the_file_spells_them() {
    let folder = Folder::new();
    folder.save("t.csv", "load;a\n1,5;1\n2,5;2\n-999;9\nNA;9\n0,25;6\n7;9\n");
    let model = folder.fit(&["t.csv"], json!({"where": "load<=2.5", "na": "-999", "columns": "a"})).unwrap();
    assert_eq!((model.rows(), model.mean()), (3, &[3.0][..]));
}

#[test]
fn the_cache_and_states_know_their_filter() {
    let x = rows(60, 2);
    let folder = Folder::new();
    folder.save("t.csv", table(&x, 0));
    for day in [1, 2, 1] {
        let options =
            json!({"where": format!("day=2026-03-0{day}"), "exclude": "load", "cache": folder.path("cache")});
        assert_fits(folder.fit(&["t.csv"], options.clone()), &x[20 * day - 20..20 * day].to_vec());
        folder.accumulate(&["t.csv"], options, &format!("{day}.state")).unwrap();
    }
    assert_fits(folder.fit(&["1.state", "2.state"], json!({})), &x[..40].to_vec());
    folder
        .accumulate(&["t.csv"], json!({"where": "day>=2026-03-02", "exclude": "load"}), "later.state")
        .unwrap();
    assert_fails(
        State::load(folder.path("2.state")).unwrap().merge(State::load(folder.path("later.state")).unwrap()),
        &["twice"],
    );
    assert_fails(folder.fit(&["1.state"], json!({"where": "load>3"})), &["<where>", "state"]);
}

struct Job(Folder, &'static str);

impl Job {
    fn score(&self, tests: &[&str], change: impl Fn(Output) -> Output) -> Result<u64> {
        let (pca, data) = self.0.job(&["first.csv"], &json!({"exclude": "load"}), &Runtime::new())?;
        let model = pca.fit(&data)?;
        let (_, data) = self.0.job(&["t"], &json!({"where": tests}), &Runtime::new())?;
        model
            .transform(&data, &change(Output::to(self.0.path(self.1)).with_runtime(runtimes()[1].clone())))?;
        self.0.fit(&[self.1], json!({"components": 1})).map(|scores| scores.rows())
    }
}

#[test]
fn scoring_one_day_neither_erases_nor_doubles_another() {
    let removing = |output: Output| output.with_stale(Stale::Remove);
    for scores in ["scores.parquet/", "scores.csv/", "scores.npy/"] {
        let x = rows(80, 2);
        let job = Job(Folder::new(), scores);
        job.0.save("first.csv", table(&x, 0));
        job.0.save("t/a.csv", table(&x[..40].to_vec(), 0));
        let counts = ["day=2026-03-01", "day=2026-03-02", "day=2026-03-02"]
            .map(|test| job.score(&[test], |output| output).unwrap());
        assert_eq!(counts, [20, 40, 40]);
        assert_fails(job.score(&["day=2026-03-09"], |output| output), &["no row passes"]);
        assert_fails(job.score(&["day>=2026-03-02"], |output| output), &["same rows", "<stale>"]);
        assert_fails(job.score(&["load>=30"], removing), &["may share rows"]);

        // A compaction moves both days into a new file, beside two more.
        std::fs::remove_file(job.0.path("t/a.csv")).unwrap();
        job.0.save("t/b.csv", table(&x, 0));
        assert_eq!(job.score(&["day>=2026-03-03", "day<2026-03-04"], removing).unwrap(), 60);
        assert_fails(job.score(&["day=2026-03-02"], |output| output), &["no longer there"]);
        assert_eq!(job.score(&["day=2026-03-02"], removing).unwrap(), 60);
        assert_eq!(job.score(&[], removing).unwrap(), 80);
    }
}

#[test]
fn scores_made_without_a_filter_stay_if_they_lack_the_day() {
    let x = rows(60, 2);
    let job = Job(Folder::new(), "scores.parquet/");
    job.0.save("first.csv", table(&x, 0));
    job.0.save("t/a.csv", table(&x[..40].to_vec(), 0));
    job.score(&[], |output| output).unwrap();
    std::fs::remove_file(job.0.path("t/a.csv")).unwrap();
    job.0.save("t/b.csv", table(&x, 0));
    assert_eq!(job.score(&["day=2026-03-03"], |output| output.with_stale(Stale::Remove)).unwrap(), 60);
    assert_fails(
        job.score(&["day=2026-03-02"], |output| output.with_stale(Stale::Remove)),
        &["a.parquet", "may share rows"],
    );
}
