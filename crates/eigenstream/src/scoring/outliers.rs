//! Outlier scores: Hotelling's T-squared within the components, and the residual Q outside them.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use arrow_array::{ArrayRef, BooleanArray, Float64Array, StringArray};
use arrow_schema::{DataType, Field};
use eigenstream_block::{Block, Layout, NumberType, Sparse, Values};
use eigenstream_moments::{InstructionSet, Missing, Projected, Projection, Projector, ROUNDING_STEPS};

use super::gaps::{add_multiple, fill_from_the_rest};
use super::residuals::{SparseResiduals, SparseRow, Statistic};
use crate::model::Model;

pub(crate) const FLAG: &str = "outlier";

/// How unusual one row is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Judgement<'a> {
    pub t2: f64,
    pub q: f64,
    pub is_outlier: bool,
    pub top_feature: &'a str,
    /// That feature's place among the model's.
    pub top_place: usize,
}

impl Judgement<'_> {
    pub fn fields() -> [Field; 4] {
        [
            ("t2", DataType::Float64),
            ("q", DataType::Float64),
            (FLAG, DataType::Boolean),
            ("top_feature", DataType::Utf8),
        ]
        .map(|(name, data_type)| Field::new(name, data_type, true))
    }

    /// The columns of [`fields`](Self::fields), for some `rows`.
    pub fn arrays(rows: &[Option<Self>]) -> [ArrayRef; 4] {
        [
            Arc::new(Float64Array::from_iter(rows.iter().map(|row| row.map(|row| row.t2)))),
            Arc::new(Float64Array::from_iter(rows.iter().map(|row| row.map(|row| row.q)))),
            Arc::new(BooleanArray::from_iter(rows.iter().map(|row| row.map(|row| row.is_outlier)))),
            Arc::new(StringArray::from_iter(rows.iter().map(|row| row.map(|row| row.top_feature)))),
        ]
    }
}

#[derive(Debug)]
pub(crate) struct Outliers<'a> {
    /// The model without any rotation.
    model: &'a Model,
    /// The map to that one's scores, if those that are written are turned.
    unturning: Option<Projection>,
    /// For dense rows: from scores to the reconstruction and the gradient of T-squared, in scaled features.
    back: OnceLock<Projection>,
    sparse: OnceLock<SparseResiduals>,
    /// What turns each score into deviations. A direction beyond the rank is part of the residual.
    standards: Vec<f64>,
    /// The features that the fit found constant.
    constant: Vec<usize>,
    /// The epsilon of each feature's stored type, if the rows come as a copy in another.
    pub(crate) epsilons: Vec<f64>,
}

impl<'a> Outliers<'a> {
    pub fn new(model: &'a Model) -> Self {
        let unturning = model.rotation().map(|_| model.unrotated().projection());
        let model = model.unrotated();
        let standard = |(component, &variance): (usize, &f64)| {
            if variance > 0.0 { 1.0 / (variance.sqrt() * model.whitening(component)) } else { 0.0 }
        };
        let constant: HashSet<&String> = model.constant_columns().iter().collect();
        Self {
            model,
            unturning,
            back: OnceLock::new(),
            epsilons: Vec::new(),
            sparse: OnceLock::new(),
            standards: model.explained_variance().iter().enumerate().map(standard).collect(),
            constant: (0..model.n_features())
                .filter(|&j| constant.contains(&model.features().names[j]))
                .collect(),
        }
    }

    /// The judgement of each row of a `block`, which has any such counts of `gaps`, and these `scores` with its gaps at
    /// the mean. A row that was dropped has none, and nor has one without any value.
    pub fn score(
        &self,
        projector: &mut Projector,
        (block, gaps): (&Block<'_>, &[u32]),
        scores: Projected<'_>,
    ) -> Vec<Option<Judgement<'a>>> {
        let mut own = Projector::default();
        let scores = self
            .unturning
            .as_ref()
            .map_or(scores, |map| own.project(map, block).expect("the block was projected before"));
        let limits = self.model.control_limits();
        let rows = bytemuck::cast_slice::<u8, f64>(scores.values.bytes()).chunks_exact(self.standards.len());
        let t2_of = |scores: &[f64]| {
            scores.iter().zip(&self.standards).map(|(score, standard)| (score * standard).powi(2)).sum()
        };
        let mut t2s: Vec<f64> = rows.clone().map(t2_of).collect();
        let mut residuals = self.residuals(projector, block, scores.values, &t2s);
        let is_empty = |row: usize| gaps.get(row).is_some_and(|&count| count as usize == block.width());
        for (row, (scores, &count)) in rows.zip(gaps).enumerate() {
            if count > 0 && !is_empty(row) && self.model.missing().keeps_gaps() {
                (t2s[row], residuals[row]) = self.of_row_with_gaps(block, row, &block.gaps_in(row), scores);
            }
        }
        let names = &self.model.features().names;
        let judge = |(row, (&t2, &(q, top))): (usize, (&f64, &(f64, usize)))| {
            let judgement = Judgement {
                t2,
                q,
                is_outlier: t2 > limits.t2 || q > limits.q,
                top_feature: &names[top],
                top_place: top,
            };
            (scores.dropped.binary_search(&row).is_err() && !is_empty(row)).then_some(judgement)
        };
        t2s.iter().zip(&residuals).enumerate().map(judge).collect()
    }

    /// The Q and the top feature of each row of a `block`, which has these `scores` and `t2s`. They have about as many
    /// digits as the scores do.
    pub fn residuals(
        &self,
        projector: &mut Projector,
        block: &Block<'_>,
        scores: Values<'_>,
        t2s: &[f64],
    ) -> Vec<(f64, usize)> {
        match block.layout() {
            Layout::Sparse(sparse) => self.of_sparse_rows(sparse, scores, t2s),
            _ => self.of_dense_rows(projector, block, scores, t2s),
        }
    }

    /// Whether some feature was constant in the fit.
    pub fn has_constant_features(&self) -> bool {
        !self.constant.is_empty()
    }

    /// The statistic that lies further out, measured by its limit.
    fn worse(&self, t2: f64, q: f64) -> Statistic {
        let limits = self.model.control_limits();
        if q / limits.q > t2 / limits.t2 { Statistic::Q } else { Statistic::TSquared }
    }

    /// A `value` of a constant `column`. The fit took its rounding for nothing, so that must not raise an alarm here.
    fn steadied(&self, column: usize, value: f64, number_type: NumberType) -> f64 {
        let mean = self.model.mean()[column];
        let epsilon = number_type.epsilon().max(*self.epsilons.get(column).unwrap_or(&0.0));
        if (value - mean).abs() <= ROUNDING_STEPS * epsilon * mean.abs() { mean } else { value }
    }

    /// Each row's Q and its top feature.
    fn of_sparse_rows(&self, sparse: Sparse<'_>, scores: Values<'_>, t2s: &[f64]) -> Vec<(f64, usize)> {
        let residuals = self.sparse.get_or_init(|| SparseResiduals::new(self.model));
        let variances = self.model.explained_variance();
        let scaled = |(column, value): (usize, f64)| {
            let is_constant = self.constant.binary_search(&column).is_ok();
            (
                column,
                self.model.scaled(
                    column,
                    if is_constant { self.steadied(column, value, sparse.number_type) } else { value },
                ),
            )
        };
        let of_row = |(row, &t2): (usize, &f64)| {
            let unwhitened =
                |j: usize| scores.get(row * variances.len() + j) * self.standards[j] * variances[j].sqrt();
            let (cells, scores): (Vec<_>, Vec<_>) =
                (sparse.cells(row).map(scaled).collect(), (0..variances.len()).map(unwhitened).collect());
            let row = SparseRow { cells: &cells, scores: &scores, t2 };
            let q = residuals.q(&row);
            (q, residuals.top_feature(&row, self.worse(t2, q), variances))
        };
        // A row that was dropped has no scores.
        t2s.iter().enumerate().map(|row| if row.1.is_nan() { (0.0, 0) } else { of_row(row) }).collect()
    }

    /// Each row's Q and its top feature. The residual is formed cell by cell, which cancels no digits.
    fn of_dense_rows(
        &self,
        projector: &mut Projector,
        block: &Block<'_>,
        scores: Values<'_>,
        t2s: &[f64],
    ) -> Vec<(f64, usize)> {
        let width = block.width();
        let map = self.back.get_or_init(|| match scores.number_type() {
            NumberType::F32 => self.map_back().with_single_precision(),
            _ => self.map_back(),
        });
        let all_back = projector
            .project(map, &Block::from_rows(scores, self.standards.len()))
            .expect("the scores were checked to be finite")
            .values;
        let mut cells = Vec::new();
        let mut back = Vec::new();
        let of_row = |(row, &t2): (usize, &f64)| {
            self.scale_row(block, row, &mut cells);
            back.clear();
            all_back.slice(2 * width * row..2 * width * (row + 1)).widen_into(&mut back);
            self.residual(&cells, &back, t2)
        };
        t2s.iter().enumerate().map(of_row).collect()
    }

    /// Puts the scaled values of one row in place of the `cells`.
    fn scale_row(&self, block: &Block<'_>, row: usize, cells: &mut Vec<f64>) {
        cells.clear();
        block.copy_row(row, cells);
        for &column in &self.constant {
            cells[column] = self.steadied(column, cells[column], block.column_type(column));
        }
        for (column, cell) in cells.iter_mut().enumerate() {
            *cell = self.model.scaled(column, *cell);
        }
    }

    /// The Q and the top feature of some scaled `values`. `back` is their reconstruction, and then the gradient of `t2`.
    fn residual(&self, values: &[f64], back: &[f64], t2: f64) -> (f64, usize) {
        let (reconstruction, gradient) = back.split_at(values.len());
        let squares = values.iter().zip(reconstruction).map(|(value, fitted)| (value - fitted).powi(2));
        let q = squares.clone().sum();
        let top = match self.worse(t2, q) {
            Statistic::Q => place_of_largest(squares),
            Statistic::TSquared => {
                place_of_largest(values.iter().zip(gradient).map(|(value, slope)| value * slope))
            }
        };
        (q, top)
    }

    /// The T-squared, Q and top feature of a row whose `scores` had its `gaps` filled with means.
    fn of_row_with_gaps(
        &self,
        block: &Block<'_>,
        row: usize,
        gaps: &[usize],
        scores: &[f64],
    ) -> (f64, (f64, usize)) {
        let variances = self.model.explained_variance().iter().take_while(|&&variance| variance > 0.0);
        let unwhitened = |(j, variance): (usize, &f64)| scores[j] * self.standards[j] * variance.sqrt();
        let mut values = Vec::new();
        let mut scores = Vec::from_iter(variances.clone().enumerate().map(unwhitened));
        self.scale_row(block, row, &mut values);
        fill_from_the_rest(self.model, gaps, &mut values, &mut scores);

        let mut t2 = 0.0;
        let mut back = vec![0.0; 2 * values.len()];
        let (reconstruction, gradient) = back.split_at_mut(values.len());
        for (j, (score, variance)) in scores.iter().zip(variances).enumerate() {
            add_multiple(reconstruction, *score, self.model.component(j));
            add_multiple(gradient, score / variance, self.model.component(j));
            t2 += score * (score / variance);
        }
        // A cell that the row does not have can't be what is unusual about it.
        for &gap in gaps {
            gradient[gap] = 0.0;
        }
        (t2, self.residual(&values, &back, t2))
    }

    fn map_back(&self) -> Projection {
        let variances = self.model.explained_variance();
        let width = self.model.n_features();
        let of_component = |(variance, standard): (&f64, &f64)| {
            let deviation = variance.sqrt();
            [standard * deviation, if deviation > 0.0 { standard / deviation } else { 0.0 }]
        };
        let factors = Vec::from_iter(variances.iter().zip(&self.standards).map(of_component));
        let components = self.model.components();
        let entry = |component: usize, output: usize| {
            let half = usize::from(output >= width);
            components[component * width + output - half * width] * factors[component][half]
        };
        let zeros = vec![0.0; variances.len()];
        Projection::new(InstructionSet::best(), &zeros, &vec![0.0; 2 * width], entry)
            .with_missing(Missing::Drop, &zeros)
    }
}

/// The first place that has the largest of some `values`.
fn place_of_largest(values: impl Iterator<Item = f64>) -> usize {
    let larger = |top: (usize, f64), next: (usize, f64)| if next.1 > top.1 { next } else { top };
    values.enumerate().fold((0, f64::MIN), larger).0
}
