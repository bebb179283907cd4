//! Every route, layout, type, step, policy for gaps and kind of weight, at two thread counts and block sizes.

use eigenstream::arrow_array::cast::AsArray;
use eigenstream::arrow_array::types::Float64Type;
use eigenstream::{
    Dataset, FeatureList, Method, Missing, Model, NumberType, Output, Pca, Runtime, ScoreType, WeightKind,
};

use crate::reference::{Rows, centred, dot, eigenvalues, filled, most_variable};
use crate::support::{assert_close, dense, mapped, sparse};

/// Wide enough that the Krylov route really iterates. The weights are one more column.
const WIDTH: usize = 100;
const ROWS: usize = 24;
const KEPT: usize = 3;
/// It stands for a gap among bytes, which have no NaN.
const MARKER: f64 = 255.0;
const LIMIT: f64 = 1.5;
const CHOSEN: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Plain,
    NoCenter,
    Standardize,
    Whiten,
    Normalize,
    RowTotal,
    Log1p,
    /// A list of features, which have the totals of all.
    Listed,
    Clip,
    /// The most variable features of the logarithms, clipped.
    TopVariable,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    is_sparse: bool,
    number_type: NumberType,
    step: Step,
    missing: Missing,
    weights: Option<WeightKind>,
}

fn listed() -> impl Iterator<Item = usize> {
    (1..WIDTH).step_by(2)
}

impl Case {
    /// The features, with NaN in their gaps, and a weight for each row. Both are as the type holds them.
    fn rows(&self) -> (Rows, Vec<f64>) {
        let mut random = fastrand::Rng::with_seed(7);
        let mut cell = |i: usize, j: usize| {
            let value =
                1.0 + 40.0 * random.f64() + if i % 3 == j % 3 { 150.0 / (1 + i % 3) as f64 } else { 0.0 };
            match self.number_type {
                _ if self.missing != Missing::Error && i % 5 == 1 && j % 37 == i % 7 => f64::NAN,
                _ if self.is_sparse && random.u8(..5) > 0 => 0.0,
                NumberType::U8 => value.round(),
                NumberType::F32 => f64::from(value as f32),
                _ => value,
            }
        };
        let rows = (0..ROWS).map(|i| (0..WIDTH).map(|j| cell(i, j)).collect()).collect();
        (rows, (0..ROWS).map(|i| if self.weights.is_some() { ((i + 1) % 4) as f64 } else { 1.0 }).collect())
    }

    fn data(&self) -> Dataset {
        let (mut rows, weights) = self.rows();
        for (row, weight) in rows.iter_mut().zip(weights) {
            row.extend(self.weights.map(|_| weight));
            for gap in row.iter_mut().filter(|value| value.is_nan() && self.number_type == NumberType::U8) {
                *gap = MARKER;
            }
        }
        if self.is_sparse { sparse(&rows, self.number_type) } else { dense(&rows, self.number_type) }
    }

    fn pca(&self) -> Pca {
        let mut pca = Pca::new().with_components(KEPT).with_missing(self.missing);
        if self.number_type == NumberType::U8 && self.missing != Missing::Error {
            pca = pca.with_na([MARKER.to_string()]);
        }
        if let Some(kind) = self.weights {
            pca = pca.with_weights(WIDTH.to_string(), kind);
        }
        match self.step {
            Step::Plain => pca,
            Step::NoCenter => pca.with_center(false),
            Step::Standardize => pca.with_standardize(true),
            Step::Whiten => pca.with_whiten(true),
            Step::Normalize => pca.with_normalize(true),
            Step::RowTotal => pca.with_row_total(50.0),
            Step::Log1p => pca.with_log1p(true),
            Step::Listed => pca
                .with_row_total(50.0)
                .with_features(FeatureList::Names(listed().map(|j| j.to_string()).collect())),
            Step::Clip => pca.with_standardize(true).with_clip(LIMIT),
            Step::TopVariable => {
                pca.with_log1p(true).with_top_variable(CHOSEN).with_standardize(true).with_clip(LIMIT)
            }
        }
    }

    /// The rows that count as the components see them, and their variances.
    fn expected(&self) -> (Rows, Vec<f64>) {
        let (rows, weights) = self.rows();
        let is_kept = |(row, _): &(Vec<f64>, f64)| {
            self.missing != Missing::Drop || !row.iter().any(|value| value.is_nan())
        };
        let (mut rows, weights): (Rows, Vec<f64>) = rows.into_iter().zip(weights).filter(is_kept).unzip();
        let counts = filled(&rows, &weights);
        for row in &mut rows {
            let whole = row.clone();
            for value in row {
                *value = match self.step {
                    Step::Normalize => *value / dot(&whole, &whole).sqrt(),
                    Step::RowTotal | Step::Listed => *value * 50.0 / whole.iter().sum::<f64>(),
                    Step::Log1p | Step::TopVariable => (1.0 + *value).ln(),
                    _ => *value,
                };
            }
        }
        let total: f64 = weights.iter().sum();
        let divisor = total
            - if self.weights == Some(WeightKind::Importance) {
                dot(&weights, &weights) / total
            } else {
                1.0
            };
        rows = filled(&rows, &weights);
        if self.step != Step::NoCenter {
            rows = centred(&rows, &weights);
        }
        let places = match self.step {
            Step::Listed => listed().collect(),
            Step::TopVariable => most_variable(&counts, &weights, CHOSEN),
            _ => Vec::from_iter(0..WIDTH),
        };
        rows = rows.iter().map(|row| places.iter().map(|&j| row[j]).collect()).collect();
        let is_clipped = matches!(self.step, Step::Clip | Step::TopVariable);
        for j in (0..places.len()).filter(|_| is_clipped || self.step == Step::Standardize) {
            let variance =
                rows.iter().zip(&weights).map(|(row, weight)| weight * row[j] * row[j]).sum::<f64>()
                    / divisor;
            for row in rows.iter_mut().filter(|_| variance > 0.0) {
                row[j] /= variance.sqrt();
            }
        }
        if is_clipped {
            rows = centred(&mapped(&rows, |value| value.clamp(-LIMIT, LIMIT)), &weights);
        }
        let variances = eigenvalues(&rows, &weights, divisor);
        (rows, variances)
    }

    fn check(&self) {
        println!("{self:?}");
        let (data, pca) = (self.data(), self.pca());
        if self.missing == Missing::Mean
            && matches!(self.step, Step::Normalize | Step::RowTotal | Step::Listed)
        {
            return crate::support::assert_fails(pca.fit(&data), &["<missing>"]);
        }
        let (rows, variances) = self.expected();
        let tiny = Runtime::new().with_block_rows(5).with_large_job_arithmetic();
        for method in [Method::Covariance, Method::Gram, Method::Krylov] {
            let tolerance = match method {
                _ if self.number_type == NumberType::F32 => 1e-5,
                Method::Krylov => 1e-6,
                _ => 1e-9,
            };
            for runtime in [Runtime::new(), tiny.clone()] {
                let fit = |threads| {
                    pca.clone()
                        .with_method(method)
                        .with_runtime(runtime.clone().with_threads(threads))
                        .fit(&data)
                        .unwrap()
                };
                let model = fit(1);
                assert_eq!(model.to_bytes().unwrap(), fit(3).to_bytes().unwrap());
                assert_close(model.explained_variance(), &variances[..KEPT], tolerance, 0.0);
                assert_close(&[model.total_variance()], &[variances.iter().sum()], tolerance, 0.0);
                self.check_scores(&model, &data, &rows, runtime);
            }
        }
    }

    fn check_scores(&self, model: &Model, data: &Dataset, rows: &Rows, runtime: Runtime) {
        let output = Output::in_memory().with_score_type(ScoreType::F64).with_runtime(runtime);
        let mut found = Vec::new();
        let report = model.transform_each(data, &output, |batch| {
            for scores in batch.column(0).as_fixed_size_list().iter().flatten() {
                found.extend_from_slice(scores.as_primitive::<Float64Type>().values());
            }
        });
        assert_eq!(report.unwrap().rows_dropped as usize, ROWS - rows.len());
        let deviation =
            |k: usize| if self.step == Step::Whiten { model.explained_variance()[k].sqrt() } else { 1.0 };
        let expected: Vec<f64> = rows
            .iter()
            .flat_map(|row| (0..KEPT).map(|k| dot(row, model.component(k)) / deviation(k)))
            .collect();
        assert_close(&found, &expected, 0.0, 1e-5 * model.explained_variance()[0].sqrt() / deviation(0));
    }
}

fn check_all(is_sparse: bool, number_type: NumberType) {
    use Step::*;
    for step in [Plain, NoCenter, Standardize, Whiten, Normalize, RowTotal, Log1p, Listed, Clip, TopVariable]
    {
        for missing in [Missing::Error, Missing::Drop, Missing::Mean] {
            for weights in [None, Some(WeightKind::Counts), Some(WeightKind::Importance)] {
                Case { is_sparse, number_type, step, missing, weights }.check();
            }
        }
    }
}

#[test]
fn dense_bytes() {
    check_all(false, NumberType::U8);
}

#[test]
fn dense_float32() {
    check_all(false, NumberType::F32);
}

#[test]
fn dense_float64() {
    check_all(false, NumberType::F64);
}

#[test]
fn sparse_bytes() {
    check_all(true, NumberType::U8);
}

#[test]
fn sparse_float32() {
    check_all(true, NumberType::F32);
}

#[test]
fn sparse_float64() {
    check_all(true, NumberType::F64);
}

#[test]
fn the_plan_of_a_dry_run_is_the_one_that_runs_and_tiny_blocks_keep_its_arithmetic() {
    let case = Case {
        is_sparse: false,
        number_type: NumberType::F32,
        step: Step::Plain,
        missing: Missing::Error,
        weights: None,
    };
    for method in [Method::Covariance, Method::Gram, Method::Krylov] {
        let [usual, tiny] = crate::support::runtimes().map(|runtime| {
            let pca = case.pca().with_method(method).with_runtime(runtime);
            let data = case.data();
            let plan = pca.plan(&data).unwrap();
            assert_eq!(Some(&plan), pca.fit_with_report(&data).unwrap().1.plan.as_ref());
            plan.arithmetic
        });
        assert_eq!(usual, tiny);
    }
}
