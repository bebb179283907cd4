//! Making inputs, and comparing results.

use std::fmt::Debug;
use std::path::PathBuf;
use std::sync::Arc;

use eigenstream::arrow_array::cast::AsArray;
use eigenstream::arrow_array::types::Float64Type;
use eigenstream::arrow_array::{ArrayRef, Float64Array, RecordBatch, RecordBatchIterator};
use eigenstream::{Dataset, InMemory, Model, NumberType, Options, Output, Pca, Result, Runtime, SharedArray};
use serde_json::Value;

use crate::reference::Rows;

#[track_caller]
pub fn assert_close(found: &[f64], expected: &[f64], relative: f64, absolute: f64) {
    assert_eq!(found.len(), expected.len());
    assert!(
        found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= absolute + relative * b.abs()),
        "{found:?} is not {expected:?}"
    );
}

/// Checks that `outcome` is an error that says all these `words`, with options spelt as `<name>`.
#[track_caller]
pub fn assert_fails(outcome: Result<impl Debug>, words: &[&str]) {
    let message = outcome.unwrap_err().message().spelt(|option| format!("<{}>", option.name));
    assert!(words.iter().all(|words| message.contains(words)), "{message}");
}

/// Correlated rows with three decimals, so that text holds them exactly.
pub fn rows(count: usize, width: usize) -> Rows {
    let mut random = fastrand::Rng::with_seed((count * width) as u64);
    let mut row = || {
        let shared = random.i32(-900..900);
        (0..width).map(|_| f64::from(shared + random.i32(-500..500)) / 1e3).collect()
    };
    (0..count).map(|_| row()).collect()
}

/// Draws from the standard Gaussian distribution.
pub fn gaussian(seed: u64) -> impl FnMut() -> f64 {
    let mut random = fastrand::Rng::with_seed(seed);
    move || (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

/// Rows of three factors, with a `noise` that differs by column.
pub fn factors(count: usize, width: usize, noise: f64) -> Rows {
    let mut random = fastrand::Rng::with_seed(7);
    let mut normal = || (0..4).map(|_| random.f64() - 0.5).sum::<f64>() * 3_f64.sqrt();
    let loadings = Rows::from_iter((0..width).map(|_| vec![2.0 * normal(), 1.4 * normal(), normal()]));
    let mut row = || {
        let scores = [normal(), normal(), normal()];
        let cell = |(j, loadings): (usize, &Vec<f64>)| {
            10.0 + crate::reference::dot(loadings, &scores) + noise * (1 + j % 3) as f64 * normal()
        };
        loadings.iter().enumerate().map(cell).collect()
    };
    (0..count).map(|_| row()).collect()
}

/// The fit of float64 rows by some named `options`.
pub fn fit(options: Value, x: &Rows) -> Result<Model> {
    pca(options).fit(&dense(x, NumberType::F64))
}

/// Rows whose last variance is far below what one pass resolves.
pub fn nearly_dependent() -> Rows {
    rows(400, 3).into_iter().map(|row| vec![row[0], row[1], row[0] + row[1] + 1e-5 * row[2]]).collect()
}

pub const ROUTES: [&str; 3] = ["covariance", "gram", "krylov"];

/// The fit that some named `options` ask for.
pub fn pca(options: Value) -> Pca {
    Options::from_values(options.as_object().unwrap()).unwrap().fit.into()
}

/// The models of these rows at both block sizes.
pub fn models(pca: Pca, rows: &Rows, number_type: NumberType) -> [Model; 2] {
    runtimes().map(|runtime| pca.clone().with_runtime(runtime).fit(&dense(rows, number_type)).unwrap())
}

/// The rows as float32 holds them.
pub fn as_single(rows: &Rows) -> Rows {
    mapped(rows, |value| f64::from(value as f32))
}

/// The rows with the values that `more` gives for each place put after their own.
pub fn with_columns<const N: usize>(rows: &Rows, more: impl Fn(usize, &[f64]) -> [f64; N]) -> Rows {
    rows.iter().enumerate().map(|(place, row)| [&row[..], &more(place, row)].concat()).collect()
}

/// The rows as a stream of Arrow batches, which can be read only once.
pub fn stream(rows: &Rows, batch_rows: usize) -> Dataset {
    let batch = |rows: &[Vec<f64>]| {
        let column = |j: usize| {
            (
                format!("c{j}"),
                Arc::new(Float64Array::from_iter_values(rows.iter().map(|row| row[j]))) as ArrayRef,
            )
        };
        RecordBatch::try_from_iter((0..rows[0].len()).map(column)).unwrap()
    };
    let batches: Vec<RecordBatch> = rows.chunks(batch_rows).map(batch).collect();
    let reader = Box::new(RecordBatchIterator::new(batches.clone().into_iter().map(Ok), batches[0].schema()));
    Dataset::in_memory(InMemory::Batches { reader, again: None, rows: None }, None).unwrap()
}

pub fn mapped(rows: &Rows, change: impl Fn(f64) -> f64) -> Rows {
    rows.iter().map(|row| row.iter().copied().map(&change).collect()).collect()
}

/// The usual block size, and one that puts a boundary everywhere.
pub fn runtimes() -> [Runtime; 2] {
    [Runtime::new(), Runtime::new().with_block_rows(5)]
}

fn shared(values: impl Iterator<Item = f64>, number_type: NumberType) -> SharedArray {
    let bytes: Vec<u8> = match number_type {
        NumberType::U8 => values.map(|value| value as u8).collect(),
        NumberType::I16 => values.flat_map(|value| (value as i16).to_le_bytes()).collect(),
        NumberType::I64 => values.flat_map(|value| (value as i64).to_le_bytes()).collect(),
        NumberType::U32 => values.flat_map(|value| (value as u32).to_le_bytes()).collect(),
        NumberType::F32 => values.flat_map(|value| (value as f32).to_le_bytes()).collect(),
        _ => values.flat_map(f64::to_le_bytes).collect(),
    };
    SharedArray::new(bytes, number_type)
}

pub fn dense(rows: &Rows, number_type: NumberType) -> Dataset {
    let values = shared(rows.iter().flatten().copied(), number_type);
    Dataset::in_memory(InMemory::Matrix { values, width: rows[0].len(), by_columns: false }, None).unwrap()
}

pub fn sparse(rows: &Rows, number_type: NumberType) -> Dataset {
    let mut starts = vec![0.0];
    let mut cells = Vec::new();
    for row in rows {
        cells.extend(row.iter().enumerate().filter(|(_, value)| **value != 0.0));
        starts.push(cells.len() as f64);
    }
    let arrays = [
        shared(starts.into_iter(), NumberType::U32),
        shared(cells.iter().map(|(column, _)| *column as f64), NumberType::U32),
        shared(cells.iter().map(|(_, value)| **value), number_type),
    ];
    Dataset::in_memory(InMemory::Csr { arrays, width: rows[0].len() }, None).unwrap()
}

/// A line of text for each row, as `line` writes it from its place and its cells.
pub fn lines(rows: &Rows, line: impl Fn(usize, Vec<String>) -> String) -> String {
    rows.iter()
        .enumerate()
        .map(|(place, row)| line(place, row.iter().map(f64::to_string).collect()) + "\n")
        .collect()
}

/// CSV with the columns `c0`, `c1`, and so on.
pub fn csv(rows: &[Vec<f64>], width: usize) -> String {
    let names: Vec<String> = (0..width).map(|j| format!("c{j}")).collect();
    names.join(",") + "\n" + &lines(&rows.to_vec(), |_, cells| cells.join(","))
}

/// A temporary folder of inputs.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn save(&self, name: &str, text: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    /// The fit and the data set that some named `options` make of the files of these `names`.
    pub fn job(&self, names: &[&str], options: &Value, runtime: &Runtime) -> Result<(Pca, Dataset)> {
        let options = Options::from_values(options.as_object().unwrap())?;
        let data =
            Dataset::open_all(names.iter().map(|name| self.path(name)), &options.open_options()?, runtime)?;
        Ok((Pca::from(options.fit).with_runtime(runtime.clone()), data))
    }

    /// Fits at both block sizes, which must agree.
    pub fn fit(&self, names: &[&str], options: Value) -> Result<Model> {
        let [usual, tiny] = runtimes()
            .map(|runtime| self.job(names, &options, &runtime).and_then(|(pca, data)| pca.fit(&data)));
        match (&usual, &tiny) {
            (Ok(usual), Ok(tiny)) => {
                assert_close(tiny.explained_variance(), usual.explained_variance(), 1e-6, 0.0)
            }
            _ => assert_eq!(
                usual.as_ref().err().map(ToString::to_string),
                tiny.err().map(|error| error.to_string())
            ),
        }
        usual
    }

    /// Sums the files of these `names` into the state `to`.
    pub fn accumulate(&self, names: &[&str], options: Value, to: &str) -> Result<()> {
        let (pca, data) = self.job(names, &options, &runtimes()[1])?;
        pca.accumulate(&data, None)?.0.save(self.path(to))
    }
}

/// Checks that a fit found the variances of these `rows`, as many as it kept.
#[track_caller]
pub fn assert_fits(model: Result<Model>, rows: &Rows) {
    let model = model.unwrap();
    assert_close(
        model.explained_variance(),
        &crate::reference::variances(rows)[..model.n_components()],
        1e-9,
        0.0,
    );
}

/// Each row's T-squared and Q, and its top feature.
pub fn outliers(model: &Model, data: &Dataset) -> (Vec<f64>, Vec<String>) {
    let (mut numbers, mut names) = (Vec::new(), Vec::new());
    let output = Output::in_memory().with_outliers(true);
    let keep = |batch: eigenstream::arrow_array::RecordBatch| {
        let [t2, q] = [1, 2].map(|column| batch.column(column).as_primitive::<Float64Type>());
        numbers.extend(t2.iter().zip(q).flat_map(|(t2, q)| [t2.unwrap_or(-1.0), q.unwrap_or(-1.0)]));
        names.extend(
            batch.column(4).as_string::<i32>().iter().map(|name| name.unwrap_or_default().to_owned()),
        );
    };
    model.transform_each(data, &output, keep).unwrap();
    (numbers, names)
}
