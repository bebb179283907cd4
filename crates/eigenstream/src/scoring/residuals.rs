//! The residuals of sparse rows, at a cost in proportion to their cells.
//!
//! A row's residual is dense. But its length follows from those of the row and of its scores, and a
//! feature that the row does not list can have a large part in it only if its mean or its loadings are large.

use crate::model::Model;

/// Below this share of the squares that it is the difference of, Q is summed feature by feature.
const LEAST_SHARE: f64 = 1e-6;

/// What a feature's part is measured in.
#[derive(Clone, Copy)]
pub(crate) enum Statistic {
    Q,
    TSquared,
}

#[derive(Debug)]
pub(crate) struct SparseResiduals {
    /// The loadings, one feature after another.
    loadings: Vec<f64>,
    /// The scaled value of each feature's zeros, and the sum of their squares.
    zeros: Vec<f64>,
    zeros_squared: f64,
    /// For each statistic, the features by the most part that they can have unlisted, with that bound
    /// for a T-squared of 0. The largest come first.
    bounds: [Vec<(f64, usize)>; 2],
}

/// One row: its listed features with their scaled values, and its scores without whitening.
pub(crate) struct SparseRow<'a> {
    pub cells: &'a [(usize, f64)],
    pub scores: &'a [f64],
    pub t2: f64,
}

impl SparseResiduals {
    pub fn new(model: &Model) -> Self {
        let variances = model.explained_variance();
        let features = 0..model.n_features();
        let loadings: Vec<f64> = features
            .clone()
            .flat_map(|feature| {
                (0..variances.len()).map(move |component| model.component(component)[feature])
            })
            .collect();
        let zeros: Vec<f64> = features.map(|feature| model.scaled(feature, 0.0)).collect();
        // Both bounds are Cauchy and Schwarz's, with each score in units of its deviation.
        let ranked = |power: i32, bound: fn(f64, f64) -> f64| {
            let spread = |row: &[f64]| {
                row.iter()
                    .zip(variances)
                    .filter(|(_, variance)| **variance > 0.0)
                    .map(|(loading, variance)| loading * loading * variance.powi(power))
                    .sum()
            };
            let mut bounds: Vec<(f64, usize)> = loadings
                .chunks_exact(variances.len())
                .zip(&zeros)
                .map(|(row, &zero)| bound(zero, spread(row)))
                .zip(0..)
                .collect();
            bounds.sort_by(|a, b| b.0.total_cmp(&a.0));
            bounds
        };
        let bounds = [
            ranked(1, |zero, spread| zero * zero + spread),
            ranked(-1, |zero, spread| zero.abs() * spread.sqrt()),
        ];
        Self { zeros_squared: zeros.iter().map(|zero| zero * zero).sum(), loadings, zeros, bounds }
    }

    fn along(&self, feature: usize, weights: &[f64]) -> f64 {
        self.loadings[feature * weights.len()..]
            .iter()
            .zip(weights)
            .map(|(loading, weight)| loading * weight)
            .sum()
    }

    /// The squared length of the row's residual.
    pub fn q(&self, SparseRow { cells, scores, .. }: &SparseRow<'_>) -> f64 {
        let listed: f64 = cells.iter().map(|(_, value)| value * value).sum();
        let replaced: f64 = cells.iter().map(|&(feature, _)| self.zeros[feature].powi(2)).sum();
        let q =
            listed + (self.zeros_squared - replaced) - scores.iter().map(|score| score * score).sum::<f64>();
        if q >= LEAST_SHARE * (listed + self.zeros_squared) {
            return q;
        }
        let mut values = self.zeros.clone();
        for &(feature, value) in cells.iter() {
            values[feature] = value;
        }
        values.iter().enumerate().map(|(feature, value)| (value - self.along(feature, scores)).powi(2)).sum()
    }

    /// The feature with the largest part in a `statistic` of the row; the first, among equals.
    pub fn top_feature(
        &self,
        SparseRow { cells, scores, t2 }: &SparseRow<'_>,
        statistic: Statistic,
        variances: &[f64],
    ) -> usize {
        let gradient: Vec<f64> = scores
            .iter()
            .zip(variances)
            .map(|(score, &variance)| if variance > 0.0 { score / variance } else { 0.0 })
            .collect();
        let (part, growth): (&dyn Fn(usize, f64) -> f64, f64) = match statistic {
            Statistic::Q => (&|feature, value| (value - self.along(feature, scores)).powi(2), 1.0 + t2),
            Statistic::TSquared => (&|feature, value| value * self.along(feature, &gradient), t2.sqrt()),
        };
        let larger = |top: (f64, usize), next: (f64, usize)| {
            if next.0 > top.0 || (next.0 == top.0 && next.1 < top.1) { next } else { top }
        };
        let mut top =
            cells.iter().map(|&(feature, value)| (part(feature, value), feature)).fold((f64::MIN, 0), larger);
        for &(bound, feature) in &self.bounds[statistic as usize] {
            if bound * growth <= top.0 {
                break;
            } else if cells.binary_search_by_key(&feature, |cell| cell.0).is_err() {
                top = larger(top, (part(feature, self.zeros[feature]), feature));
            }
        }
        top.1
    }
}
