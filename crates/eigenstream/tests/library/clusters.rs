//! Every route through bytes, as a cluster runs it.

use eigenstream::{Dataset, Model, NumberType, Partial, Pca, Result, Turn};
use serde_json::json;

use crate::reference::Rows;
use crate::support::{
    ROUTES, assert_close, assert_fails, assert_fits, dense, mapped, nearly_dependent, pca, rows, sparse,
    with_columns,
};

fn add(total: &mut Option<Partial>, answer: Option<Partial>) -> Result<()> {
    let sent = Partial::from_bytes(&answer.expect("there are rows").to_bytes())?;
    match total {
        Some(total) => total.merge(sent)?,
        None => *total = Some(sent),
    }
    Ok(())
}

/// Fits the parts that `parts` gives for each pass, counted from 0.
pub fn fit(pca: &Pca, parts: impl Fn(usize) -> Vec<Dataset>) -> Result<Model> {
    let mut fit = pca.distributed_fit();
    let mut answer = None;
    let mut splitting = (Vec::new(), 0);
    for pass in 0.. {
        match fit.next(answer.take())? {
            Turn::Done(model) => return Ok(*model),
            Turn::Split(request, count) => splitting = (request, count),
            Turn::Read(request) => {
                for part in parts(pass) {
                    let mut own = None;
                    pca.answer(&request, &part, &mut own)?;
                    add(&mut answer, own)?;
                }
            }
            Turn::ReadColumns(request) => {
                let pieces = parts(pass)
                    .iter()
                    .map(|part| pca.split(&splitting.0, part))
                    .collect::<Result<Vec<_>>>()?;
                for index in 0..splitting.1 {
                    add(
                        &mut answer,
                        pca.answer_columns(&request, pieces.iter().map(|pieces| &pieces[index]))?,
                    )?;
                }
            }
        }
    }
    unreachable!()
}

fn in_parts(x: &Rows, open: fn(&Rows, NumberType) -> Dataset, number_type: NumberType) -> Vec<Dataset> {
    x.chunks(x.len() / 3 - 1).map(|part| open(&part.to_vec(), number_type)).collect()
}

#[test]
fn the_second_pass_travels_too() {
    let x = nearly_dependent();
    let model = fit(&Pca::new(), |_| in_parts(&x, dense, NumberType::F64)).unwrap();
    assert_eq!(model.passes(), 2);
    assert_fits(Ok(model), &x);
    assert_fails(Pca::new().answer(b"no request", &dense(&x, NumberType::F64), &mut None), &["damaged"]);
}

#[test]
fn every_route_gives_the_model_of_one_machine() {
    let mut x = mapped(&rows(60, 90), |value| if value > 0.5 { value } else { 0.0 });
    for (place, row) in x.iter_mut().enumerate() {
        row[0] = f64::from(place as u8 % 4);
        row[7] = f64::NAN;
        row[50] = if place % 11 == 3 { f64::NAN } else { row[50] };
    }
    let jobs = [
        json!({"missing": "drop"}),
        json!({"missing": "mean", "standardize": true, "log1p": true}),
        json!({"missing": "drop", "weights": "0", "no_center": true, "row_total": 5}),
        json!({"missing": "drop", "row_total": "median", "log1p": true}),
        json!({"missing": "mean", "log1p": true, "top_variable": 30, "standardize": true, "clip": 2}),
    ];
    for (method, mut options) in ROUTES.into_iter().flat_map(|method| jobs.clone().map(|job| (method, job))) {
        options["method"] = method.into();
        options["components"] = 4.into();
        for (open, number_type) in
            [(dense as fn(&_, _) -> _, NumberType::F64), (sparse, NumberType::F64), (dense, NumberType::F32)]
        {
            let pca = pca(options.clone());
            let ours = fit(&pca, |_| in_parts(&x, open, number_type)).unwrap();
            let local = pca.fit(&open(&x, number_type)).unwrap();
            let tolerance = if number_type == NumberType::F32 { 1e-5 } else { 1e-9 };
            assert_eq!(
                (ours.method(), ours.rows(), ours.rows_dropped()),
                (method, local.rows(), local.rows_dropped()),
                "{options}"
            );
            assert_eq!(
                (ours.features(), ours.missing_values()),
                (local.features(), local.missing_values()),
                "{options}"
            );
            assert_close(ours.explained_variance(), local.explained_variance(), tolerance, 0.0);
            assert_close(ours.components(), local.components(), 0.0, tolerance.sqrt());
        }
    }
}

#[test]
fn wide_rows_choose_their_route() {
    let x = rows(30, 6000);
    let model = fit(&Pca::new().with_components(3), |_| in_parts(&x, dense, NumberType::F64)).unwrap();
    assert_eq!((model.method(), model.passes()), ("gram", 3));
    assert_close(
        model.components(),
        Pca::new().with_components(3).fit(&dense(&x, NumberType::F64)).unwrap().components(),
        0.0,
        1e-9,
    );
}

#[test]
fn rows_that_change_their_order_are_refused() {
    let x = rows(30, 40);
    let parts = |pass| {
        in_parts(
            &if pass < 3 { x.clone() } else { x.iter().rev().cloned().collect() },
            dense,
            NumberType::F64,
        )
    };
    assert_fails(fit(&pca(json!({"method": "gram"})), parts), &["order"]);
    assert_fails(fit(&pca(json!({"method": "gram", "passes": 2})), parts), &["<passes>"]);
}

#[test]
fn a_cluster_calibrates_as_one_machine_does() {
    let x = rows(600, 5);
    let pca = pca(json!({"components": 2, "calibrate": true, "confidence": 0.95}));
    let ours = fit(&pca, |_| in_parts(&x, dense, NumberType::F64)).unwrap().control_limits();
    let local = pca.fit(&dense(&x, NumberType::F64)).unwrap().control_limits();
    assert_close(&[ours.t2, ours.q], &[local.t2, local.q], 1e-9, 0.0);
}

/// The last column is the row's place in its part. A sample of the same places in ten parts would sum to a multiple of 10.
#[test]
fn a_sample_takes_other_places_in_each_part() {
    let x = rows(1000, 3);
    let parts = |_| {
        let numbered = |part: &[Vec<f64>]| with_columns(&part.to_vec(), |place, _| [place as f64]);
        Vec::from_iter(x.chunks(100).map(|part| dense(&numbered(part), NumberType::F64)))
    };
    let sums = ROUTES.map(|method| {
        let model = fit(&pca(json!({"components": 1, "sample": 200, "method": method})), parts).unwrap();
        assert_eq!(model.rows(), 200);
        (200.0 * model.mean()[3]).round() as u64
    });
    assert!(sums.iter().all(|&sum| sum == sums[0] && sum % 10 != 0), "{sums:?}");
}
