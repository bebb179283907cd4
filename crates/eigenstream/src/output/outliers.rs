//! Outlier scores: Hotelling's T-squared within the components, and the residual Q outside them.

use std::collections::HashSet;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::{BooleanBuilder, Float64Builder, StringBuilder};
use arrow_schema::{DataType, Field};
use eigenstream_block::Block;
use eigenstream_moments::{InstructionSet, Missing, Projected, Projection, Projector, ROUNDING_STEPS};

use crate::model::{ControlLimits, Model};

pub(super) const FLAG: &str = "outlier";

#[derive(Debug)]
pub(crate) struct Outliers {
    /// From scores to two rows of scaled features: the reconstruction, and the gradient of T-squared.
    back: Projection,
    /// What each squared score adds to T-squared.
    weights: Vec<f64>,
    mean: Vec<f64>,
    fill: Vec<f64>,
    scale: Vec<f64>,
    /// The features that the fit found constant.
    constant: Vec<usize>,
    limits: ControlLimits,
}

impl Outliers {
    pub fn new(model: &Model) -> Self {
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
            mean: model.mean().to_vec(),
            fill: model.fill().to_vec(),
            scale: model.scale().to_vec(),
            constant: (0..width).filter(|&j| constant.contains(&model.features().names[j])).collect(),
            limits: model.control_limits(),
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
        names: &[String],
    ) -> [ArrayRef; 4] {
        let (count, width) = (self.weights.len(), block.width());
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
                let (mean, epsilon) = (self.mean[column], block.column_type(column).epsilon());
                if (cells[column] - mean).abs() <= ROUNDING_STEPS * epsilon * mean.abs() {
                    cells[column] = mean;
                }
            }
            for (column, &stored) in cells.iter().enumerate() {
                let value = (if stored.is_nan() { self.fill[column] } else { stored } - self.mean[column])
                    / self.scale[column];
                let (residual, leverage) = ((value - back[column]).powi(2), value * back[width + column]);
                q += residual;
                top_of_q = if residual > top_of_q.0 { (residual, column) } else { top_of_q };
                top_of_t2 = if leverage > top_of_t2.0 { (leverage, column) } else { top_of_t2 };
            }
            let is_kept = scores.dropped.binary_search(&row).is_err();
            let (_, top) = if q / self.limits.q > t2 / self.limits.t2 { top_of_q } else { top_of_t2 };
            t2s.append_option(is_kept.then_some(t2));
            qs.append_option(is_kept.then_some(q));
            flags.append_option(is_kept.then_some(t2 > self.limits.t2 || q > self.limits.q));
            tops.append_option(is_kept.then(|| &names[top]));
        }
        [Arc::new(t2s.finish()), Arc::new(qs.finish()), Arc::new(flags.finish()), Arc::new(tops.finish())]
    }
}
