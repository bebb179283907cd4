//! The library as an ETL program uses it, and seeded properties of splitting, ordering and merging.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use eigenstream::arrow_array::cast::AsArray;
use eigenstream::arrow_array::types::Float32Type;
use eigenstream::arrow_array::{ArrayRef, Float64Array, Int32Array, ListArray, RecordBatch};
use eigenstream::{
    CancelToken, Dataset, Error, ErrorKind, Fault, Model, NumberType, OpenOptions, Output, Pca, Place,
    RawLayout, Runtime, Stage, State, WeightKind,
};
use fastrand::Rng;

use crate::support::assert_close;

/// Correlated rows, in units and at offsets that vary widely from column to column.
fn random_rows(random: &mut Rng, rows: usize, width: usize) -> Vec<Vec<f64>> {
    let units: Vec<f64> = (0..width).map(|_| 10f64.powi(random.i32(-3..4))).collect();
    let offsets: Vec<f64> = (0..width).map(|_| 10f64.powi(random.i32(0..8))).collect();
    let row = |_| {
        let shared = random.f64();
        (0..width).map(|j| (random.f64() + shared + offsets[j]) * units[j]).collect()
    };
    (0..rows).map(row).collect()
}

fn random_parts<'a>(random: &mut Rng, mut rows: &'a [Vec<f64>]) -> Vec<&'a [Vec<f64>]> {
    let mut parts = Vec::new();
    while !rows.is_empty() {
        let most = [2, 30, 700][random.usize(..3)].min(rows.len());
        parts.push(rows.split_off(..random.usize(..=most)).unwrap());
    }
    parts
}

fn state_of(pca: &Pca, rows: &[Vec<f64>], width: usize) -> State {
    let mut accumulator = pca.accumulator();
    accumulator.push_rows(&rows.concat(), width).unwrap();
    accumulator.into_state().unwrap()
}

fn write_raw(folder: &Path, parts: &[&[Vec<f64>]], width: usize) -> Dataset {
    let write = |(index, part): (usize, &&[Vec<f64>])| {
        let path = folder.join(format!("{index}.bin"));
        std::fs::write(
            &path,
            part.concat().iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>(),
        )
        .unwrap();
        path
    };
    let options = OpenOptions {
        raw: Some(RawLayout { number_type: NumberType::F64, width }),
        ..OpenOptions::default()
    };
    Dataset::open_all(
        parts.iter().enumerate().map(write).collect::<Vec<PathBuf>>(),
        &options,
        &Runtime::new(),
    )
    .unwrap()
}

#[track_caller]
fn assert_same_model(found: &Model, expected: &Model) {
    assert_eq!((found.rows(), found.rank()), (expected.rows(), expected.rank()));
    assert_close(found.explained_variance(), expected.explained_variance(), 1e-11, 0.0);
    assert_close(found.mean(), expected.mean(), 1e-14, 0.0);
    assert_close(found.components(), expected.components(), 0.0, 1e-8);
}

#[test]
fn splitting_ordering_and_merging_do_not_change_the_answer() {
    for seed in 0..100 {
        let mut random = Rng::with_seed(seed);
        let (count, width) = (random.usize(100..1500), random.usize(1..20));
        let pca = Pca::new().with_standardize(seed % 3 == 0);
        let mut rows = random_rows(&mut random, count, width);
        let whole = pca.fit_state(state_of(&pca, &rows, width)).unwrap();

        if seed % 2 == 0 {
            random.shuffle(&mut rows)
        } else {
            rows.sort_by(|a, b| a[0].total_cmp(&b[0]))
        }
        let mut states: Vec<State> =
            random_parts(&mut random, &rows).into_iter().map(|part| state_of(&pca, part, width)).collect();
        while states.len() > 1 {
            let taken = states.swap_remove(random.usize(..states.len()));
            let into = random.usize(..states.len());
            states[into].merge(State::from_bytes(&taken.to_bytes().unwrap()).unwrap()).unwrap();
        }
        assert_same_model(&pca.fit_state(states.remove(0)).unwrap(), &whole);
    }
}

#[test]
fn files_blocks_and_threads_do_not_change_the_answer() {
    for seed in 0..30 {
        let mut random = Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let (count, width) = (random.usize(100..1500), random.usize(1..20));
        let rows = random_rows(&mut random, count, width);
        let data = write_raw(folder.path(), &random_parts(&mut random, &rows), width);
        let runtime = Runtime::new().with_block_rows(random.usize(1..300));
        let on = |threads| Pca::new().with_runtime(runtime.clone().with_threads(threads)).fit(&data).unwrap();
        assert_same_model(&on(1), &Pca::new().fit_state(state_of(&Pca::new(), &rows, width)).unwrap());
        assert_eq!(on(1).to_bytes().unwrap(), on(random.usize(2..12)).to_bytes().unwrap());
    }
}

#[test]
fn a_sliced_batch_of_vectors_gives_the_slices_own_rows() {
    let rows =
        [vec![9.0], vec![3.0, 3.0], vec![-3.0, -3.0], vec![1.0, -1.0], vec![-1.0, 1.0], vec![7.0, 7.0]];
    let vectors =
        ListArray::from_iter_primitive::<Float32Type, _, _>(rows.map(|row| Some(row.into_iter().map(Some))));
    let columns =
        [("id", Arc::new(Int32Array::from_iter_values(0..6)) as ArrayRef), ("e", Arc::new(vectors))];
    let batch = RecordBatch::try_from_iter(columns).unwrap().slice(1, 4);
    let pca = Pca::new();
    let mut accumulator = pca.accumulator();
    accumulator.push_batch(&batch).unwrap();
    let model =
        Model::from_bytes(&pca.fit_state(accumulator.into_state().unwrap()).unwrap().to_bytes().unwrap())
            .unwrap();
    assert_close(model.explained_variance(), &[12.0, 4.0 / 3.0], 1e-14, 0.0);

    let scores = model.transform_batch(&batch).unwrap();
    assert_eq!(scores.column(0), batch.column(0));
    let floats = |batch: &RecordBatch| -> Vec<f64> {
        batch["e"]
            .as_fixed_size_list()
            .values()
            .as_primitive::<Float32Type>()
            .values()
            .iter()
            .map(|&value| value.into())
            .collect()
    };
    assert_close(&floats(&scores)[..2], &model.transform_vector(&[3u8, 3]).unwrap(), 0.0, 1e-6);
    assert_close(
        &floats(&model.inverse_batch(&scores).unwrap()),
        &[3.0, 3.0, -3.0, -3.0, 1.0, -1.0, -1.0, 1.0],
        0.0,
        1e-6,
    );
    assert_close(
        &model.inverse_rows(&model.transform_rows(&[5.0, 1.0]).unwrap()).unwrap(),
        &[5.0, 1.0],
        1e-14,
        0.0,
    );
    assert!(matches!(model.transform_vector(&[1.0; 4]), Err(Error::Incompatible(_))));
}

#[test]
fn batches_match_by_name_and_a_failed_push_adds_nothing() {
    let column = |values: Vec<f64>| Arc::new(Float64Array::from(values)) as ArrayRef;
    let batch = |columns: [(&str, Vec<f64>); 2]| {
        RecordBatch::try_from_iter(columns.map(|(name, values)| (name, column(values)))).unwrap()
    };
    let mut accumulator = Pca::new().accumulator();
    accumulator.push_batch(&batch([("x", vec![1.0, 3.0]), ("y", vec![10.0, 10.0])])).unwrap();
    accumulator.push_batch(&batch([("y", vec![10.0]), ("x", vec![5.0])])).unwrap();

    let late_gap = (0..1000).map(|row| if row == 900 { f64::NAN } else { 1.0 }).collect();
    let error = accumulator.push_batch(&batch([("x", vec![1.0; 1000]), ("y", late_gap)])).unwrap_err();
    assert!(
        matches!(&error, Error::Cell { place: Place::Row(900), column, fault: Fault::Missing, .. } if column == "y")
    );
    assert!(matches!(
        accumulator.push_batch(&batch([("x", vec![1.0]), ("z", vec![1.0])])),
        Err(Error::Read(_))
    ));

    let mut state = accumulator.into_state().unwrap();
    assert!(matches!(state.merge(state.clone()), Err(Error::Incompatible(_))));
    assert_close(Pca::new().fit_state(state).unwrap().explained_variance(), &[4.0, 0.0], 1e-15, 0.0);
}

#[test]
fn counts_stand_for_repeated_rows() {
    let pca = Pca::new().with_weights("n", WeightKind::Counts);
    let mut accumulator = pca.accumulator();
    accumulator.push_weighted_rows(&[1.0, 4.0], 1, &[2.0, 1.0]).unwrap();
    assert_eq!(accumulator.push_rows(&[1.0], 1).unwrap_err().kind(), ErrorKind::Usage);
    assert_close(
        pca.fit_state(accumulator.into_state().unwrap()).unwrap().explained_variance(),
        &[3.0],
        1e-15,
        0.0,
    );
}

#[test]
fn hooks_see_each_stage_and_can_cancel() {
    let folder = tempfile::tempdir().unwrap();
    let data = write_raw(folder.path(), &[&random_rows(&mut Rng::with_seed(0), 500, 3)], 3);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let runtime = Runtime::new().with_progress(move |progress| {
        log.lock().unwrap().push((progress.stage, progress.rows, progress.fraction))
    });
    let model = Pca::new().with_runtime(runtime).fit(&data).unwrap();
    assert!(seen.lock().unwrap().ends_with(&[(Stage::Pass(1), 500, Some(1.0)), (Stage::Solve, 500, None)]));

    let token = CancelToken::default();
    let runtime = Runtime::new().with_cancel_token(token.clone()).with_progress(move |progress| {
        if progress.rows > 0 {
            token.cancel()
        }
    });
    let output = Output::to(folder.path().join("scores.npy")).with_runtime(runtime);
    assert_eq!(model.transform(&data, &output).unwrap_err().kind(), ErrorKind::Cancelled);
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}
