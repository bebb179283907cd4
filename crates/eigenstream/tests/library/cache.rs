//! What the cache reuses, and what it must not.

use std::fs::{self, File};
use std::path::PathBuf;
use std::time::SystemTime;

use eigenstream::{FitReport, Model, Runtime};
use serde_json::{Value, json};

use crate::support::{Folder, assert_fits, csv, lines, mapped, rows, runtimes};

/// Fits the folder `t`, with a cache inside it, which must never be taken for data.
fn cached(folder: &Folder, mut options: Value, runtime: &Runtime) -> (Model, FitReport) {
    options["cache"] = json!(folder.path("t/cache"));
    let (pca, data) = folder.job(&["t"], &options, runtime).unwrap();
    pca.fit_with_report(&data).unwrap()
}

fn entries(folder: &Folder) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder.path("t/cache")).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "eigenstream-cache")).collect()
}

fn set_modified(path: &PathBuf, time: SystemTime) {
    File::options().write(true).open(path).unwrap().set_modified(time).unwrap();
}

#[test]
#[cfg(unix)]
fn a_rewrite_with_the_same_size_and_time_is_noticed() {
    for runtime in runtimes() {
        let mut x = rows(300, 3);
        let folder = Folder::new();
        folder.save("t/x.csv", csv(&x, 3));
        cached(&folder, json!({}), &runtime);
        let before = fs::metadata(folder.path("t/x.csv")).unwrap();
        x[7].swap(0, 2);
        folder.save("t/x.csv", csv(&x, 3));
        set_modified(&folder.path("t/x.csv"), before.modified().unwrap());
        assert_eq!(fs::metadata(folder.path("t/x.csv")).unwrap().len(), before.len());
        assert_fits(Ok(cached(&folder, json!({}), &runtime).0), &x);
    }
}

#[test]
fn options_invalidate_only_what_they_must() {
    let solving = [
        json!({"components": 1}),
        json!({"standardize": true, "whiten": true}),
        json!({"no_center": true}),
        json!({"solver": "svd"}),
    ];
    let summing = [
        json!({"exclude": "a"}),
        json!({"weights": "a"}),
        json!({"missing": "mean"}),
        json!({"skip_footer": 9}),
        json!({"log1p": true}),
        json!({"row_total": 5}),
        json!({"row_total": 6}),
    ];
    for runtime in runtimes() {
        let folder = Folder::new();
        folder.save(
            "t/x.csv",
            &("a;b;c\n".to_owned() + &lines(&mapped(&rows(300, 3), f64::abs), |_, cells| cells.join(";"))),
        );
        cached(&folder, json!({}), &runtime);
        assert_eq!(cached(&folder, json!({}), &runtime.clone().with_threads(5)).1.files_reused, 1);
        for options in &solving {
            assert_eq!(cached(&folder, options.clone(), &runtime).1.files_reused, 1, "{options}");
        }
        for options in &summing {
            let (model, report) = cached(&folder, options.clone(), &runtime);
            let (pca, data) = folder.job(&["t"], options, &runtime).unwrap();
            assert_eq!(report.files_read, 1, "{options}");
            assert_eq!(model.explained_variance(), pca.fit(&data).unwrap().explained_variance());
        }
    }
}

#[test]
fn damaged_entries_are_made_again_and_unused_ones_removed() {
    for runtime in runtimes() {
        let folder = Folder::new();
        for (day, part) in rows(800, 3).chunks(200).enumerate() {
            folder.save(&format!("t/day={day}/x.csv"), csv(part, 3));
        }
        let expected = cached(&folder, json!({}), &runtime).0;
        let [flipped, emptied, replaced, whole] = entries(&folder).try_into().unwrap();
        let mut bytes = fs::read(&flipped).unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        fs::write(flipped, bytes).unwrap();
        fs::write(emptied, "").unwrap();
        fs::copy(whole, replaced).unwrap();
        let (model, report) = cached(&folder, json!({}), &runtime);
        assert_eq!((report.files_read, model.explained_variance()), (3, expected.explained_variance()));

        cached(&folder, json!({"where": "day=0"}), &runtime);
        assert_eq!(entries(&folder).len(), 4);
        folder.save("t/cache/_notes.txt", "mine");
        for path in entries(&folder).iter().chain([&folder.path("t/cache/_notes.txt")]) {
            set_modified(path, SystemTime::UNIX_EPOCH);
        }
        cached(&folder, json!({"where": "day=0"}), &runtime);
        assert!(entries(&folder).len() == 1 && folder.path("t/cache/_notes.txt").exists());
    }
}

#[test]
fn many_small_files_give_the_same_bits_with_any_threads_and_any_part_in_the_cache() {
    let mut x = rows(1400, 3);
    let folder = Folder::new();
    let raw = json!({"raw": "f64", "width": 3});
    let save = |x: &[Vec<f64>], file: usize| {
        let bytes = x[10 * file..][..10].iter().flatten().flat_map(|value| value.to_le_bytes());
        folder.save(&format!("t/{file:03}.bin"), Vec::from_iter(bytes));
    };
    for file in 0..140 {
        save(&x, file);
    }
    cached(&folder, raw.clone(), &Runtime::new());
    for (file, threads) in [(0, 1), (77, 2), (139, 7)] {
        x[10 * file][1] += 1.0;
        save(&x, file);
        let (model, report) = cached(&folder, raw.clone(), &Runtime::new().with_threads(threads));
        assert_eq!((report.files_read, report.files_reused, report.rows_reused), (1, 139, 1390));
        let (pca, data) = folder.job(&["t/*.bin"], &raw, &Runtime::new().with_threads(3)).unwrap();
        assert_eq!(model.components(), pca.fit(&data).unwrap().components());
        assert_fits(Ok(model), &x);
    }
}
