//! Outlier scores: Hotelling's T-squared within the components, and the residual Q outside them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::{BooleanBuilder, Float64Builder, StringBuilder};
use arrow_schema::{DataType, Field};
use eigenstream_block::Block;
use eigenstream_moments::{InstructionSet, Missing, Projected, Projection, Projector, ROUNDING_STEPS};

use crate::model::Model;

pub(super) const FLAG: &str = "outlier";

#[derive(Debug)]
pub(crate) struct Outliers<'a> {
    model: &'a Model,
    /// From scores to two rows of scaled features: the reconstruction, and the gradient of T-squared.
    back: Projection,
    /// What each squared score adds to T-squared.
    weights: Vec<f64>,

    /// The features that the fit found constant.
    constant: Vec<usize>,
}

impl<'a> Outliers<'a> {
    pub fn new(model: &'a Model) -> Self {
        let (variances, width) = (model.explained_variance(), model.n_features());
        // What turns a score into deviations. A direction beyond the rank is part of the residual.
        let standard = |component: usize| {
            if variances[component] > 0.0 {
                1.0 / (variances[component].sqrt() * model.whitening(component))
            } else {
                0.0
            }
        };
        let standards: Vec<f64> = (0..variances.len()).map(standard).collect();
        let entry = |component: usize, output: usize| {
            let deviation = variances[component].sqrt();
            let factor = if output < width || deviation == 0.0 { deviation } else { 1.0 / deviation };
            model.component(component)[output % width] * standards[component] * factor
        };
        let zeros = vec![0.0; variances.len()];
        let constant: HashSet<&String> = model.constant_columns().iter().collect();
        Self {
            back: Projection::new(InstructionSet::best(), &zeros, &vec![0.0; 2 * width], entry)
                .with_missing(Missing::Drop, &zeros),
            weights: standards,
            model,
            constant: (0..width).filter(|&j| constant.contains(&model.features().names[j])).collect(),
        }
    }

    pub fn fields() -> [Field; 4] {
        [
            ("t2", DataType::Float64),
            ("q", DataType::Float64),
            (FLAG, DataType::Boolean),
            ("top_feature", DataType::Utf8),
        ]
        .map(|(name, data_type)| Field::new(name, data_type, true))
    }

    /// The columns of [`fields`](Self::fields). The residual is formed cell by cell, since taking
    /// the scores' length from the row's would cancel its digits.
    pub fn score(
        &self,
        projector: &mut Projector,
        block: &Block<'_>,
        scores: Projected<'_>,
    ) -> [ArrayRef; 4] {
        let (count, width, limits) = (self.weights.len(), block.width(), self.model.control_limits());
        let back = projector
            .project(&self.back, &Block::from_rows(scores.values, count))
            .expect("the scores were checked to be finite");
        let (mut t2s, mut qs, mut flags, mut tops) =
            (Float64Builder::new(), Float64Builder::new(), BooleanBuilder::new(), StringBuilder::new());
        let mut cells = Vec::new();
        let rows = bytemuck::cast_slice::<u8, f64>(back.values.bytes()).chunks_exact(2 * width);
        for (row, (back, scores_in_row)) in
            rows.zip(bytemuck::cast_slice::<u8, f64>(scores.values.bytes()).chunks_exact(count)).enumerate()
        {
            let t2: f64 =
                scores_in_row.iter().zip(&self.weights).map(|(score, weight)| (score * weight).powi(2)).sum();
            let (mut q, mut top_of_q, mut top_of_t2) = (0.0, (f64::MIN, 0), (f64::MIN, 0));
            cells.clear();
            block.copy_row(row, &mut cells);
            // The fit took these columns' rounding for nothing, so it must not raise an alarm here.
            for &column in &self.constant {
                let (mean, epsilon) = (self.model.mean()[column], block.column_type(column).epsilon());
                if (cells[column] - mean).abs() <= ROUNDING_STEPS * epsilon * mean.abs() {
                    cells[column] = mean;
                }
            }
            for (column, &stored) in cells.iter().enumerate() {
                let value = self.model.scaled(column, stored);
                let (residual, leverage) = ((value - back[column]).powi(2), value * back[width + column]);
                q += residual;
                top_of_q = if residual > top_of_q.0 { (residual, column) } else { top_of_q };
                top_of_t2 = if leverage > top_of_t2.0 { (leverage, column) } else { top_of_t2 };
            }
            let is_kept = scores.dropped.binary_search(&row).is_err();
            let (_, top) = if q / limits.q > t2 / limits.t2 { top_of_q } else { top_of_t2 };
            t2s.append_option(is_kept.then_some(t2));
            qs.append_option(is_kept.then_some(q));
            flags.append_option(is_kept.then_some(t2 > limits.t2 || q > limits.q));
            tops.append_option(is_kept.then(|| &self.model.features().names[top]));
        }
        [Arc::new(t2s.finish()), Arc::new(qs.finish()), Arc::new(flags.finish()), Arc::new(tops.finish())]
    }
}
