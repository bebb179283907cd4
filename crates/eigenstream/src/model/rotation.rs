//! Turning the kept components within their span.
//!
//! A rotated model keeps its principal components too. Outlier scores and drift need those, since they are orthogonal
//! and their scores are uncorrelated.

use eigenstream_solver::{combine, random_rotation, varimax};

use super::facts::Rotated;
use super::fitted::Model;
use crate::error::{Error, Result};
use crate::options::Rotate;
use crate::preprocess::scale_to_unit;

/// A feature whose weight and weighted variance are both below this share of the largest is too faint to steer varimax.
const FAINT: f64 = 1e-5;

fn reciprocal(value: f64) -> f64 {
    if value > 0.0 { 1.0 / value } else { 0.0 }
}

/// A `matrix` with each column multiplied by its factor.
fn scaled_columns(matrix: &[f64], factors: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    matrix.iter().zip(factors.cycle()).map(|(entry, factor)| entry * factor).collect()
}

impl Model {
    fn deviations(&self) -> impl Iterator<Item = f64> + Clone {
        self.variances.iter().map(|variance| variance.sqrt())
    }

    /// The rotation of this model, which has none yet.
    pub(crate) fn rotated(
        self,
        method: Rotate,
        seed: u64,
        weights: &[f64],
        cancelled: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let matrix = match method {
            Rotate::Random => random_rotation(self.variances.len(), seed),
            Rotate::Varimax => self.varimax_matrix(weights, cancelled)?,
        };
        if cancelled() { Err(Error::Cancelled) } else { Ok(self.with_matrix(method, seed, matrix)) }
    }

    /// Its rows are sorted and signed as components are. Those beyond the rank stay as they were.
    fn varimax_matrix(&self, weights: &[f64], cancelled: &dyn Fn() -> bool) -> Result<Vec<f64>> {
        let width = self.n_features();
        let count = self.variances.len();
        let real = self.variances.partition_point(|&variance| variance > 0.0);
        let mut rows: Vec<(f64, Vec<f64>)> = Vec::new();
        if real > 0 {
            // Kaiser's normalisation would give a full say to a constant feature, whose loadings are only rounding, and
            // to the cells at a pole, whose weight is about 0.
            let variance = |feature: usize| (self.facts.deviations[feature] / self.scale[feature]).powi(2);
            let heaviest = weights.iter().copied().fold(0.0, f64::max);
            let widest = (0..width).map(variance).fold(0.0, f64::max);
            let is_flat = |feature: usize| {
                let is_light = weights.get(feature).is_some_and(|&weight| weight < FAINT * heaviest);
                (self.is_centered() && variance(feature) == 0.0)
                    || (is_light && variance(feature) < FAINT * widest)
            };
            let loading = |place: usize| {
                if is_flat(place % width) {
                    0.0
                } else {
                    self.components[place] * (self.variances[place / width] / self.variances[0]).sqrt()
                }
            };
            let loadings = Vec::from_iter((0..real * width).map(loading));
            let matrix = varimax(&loadings, width, cancelled)?;
            for (row, turned) in matrix.chunks(real).zip(combine(&matrix, &loadings, width).chunks(width)) {
                let largest = turned
                    .iter()
                    .copied()
                    .reduce(|a, b| if b.abs() > a.abs() { b } else { a })
                    .unwrap_or(1.0);
                let entries = row
                    .iter()
                    .map(|entry| entry * largest.signum())
                    .chain(std::iter::repeat(0.0))
                    .take(count);
                rows.push((turned.iter().map(|entry| entry * entry).sum(), entries.collect()));
            }
        }
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));
        let unturned = (real * count..count * count).map(|place| f64::from(place / count == place % count));
        Ok(rows.into_iter().flat_map(|(_, row)| row).chain(unturned).collect())
    }

    /// The model whose scores are turned by this `matrix`, in place of any other.
    pub(super) fn with_matrix(mut self, method: Rotate, seed: u64, matrix: Vec<f64>) -> Self {
        let width = self.n_features();
        let count = self.variances.len();
        let shown = (method == Rotate::Varimax).then(|| {
            let mut weights = scaled_columns(&matrix, self.deviations());
            let variances = Vec::from_iter(
                weights.chunks(count).map(|row| row.iter().map(|entry| entry * entry).sum::<f64>()),
            );
            for ((row, unturned), &variance) in
                weights.chunks_mut(count).zip(matrix.chunks(count)).zip(&variances)
            {
                if variance > 0.0 { scale_to_unit(row) } else { row.copy_from_slice(unturned) }
            }
            (combine(&weights, &self.components, width), variances)
        });
        self.rotation = Some(Rotated { method, seed, matrix, axes: Vec::new(), shown });
        let axes = combine(&self.mixing().expect("it was just rotated"), &self.components, width);
        self.rotation = self.rotation.map(|rotated| Rotated { axes, ..rotated });
        self
    }

    /// For each score, what each unwhitened principal score adds to it, if the model is rotated.
    pub(super) fn mixing(&self) -> Option<Vec<f64>> {
        let Rotated { matrix, shown, .. } = self.rotation.as_ref()?;
        if shown.is_none() && !self.is_whitened() {
            return Some(matrix.clone());
        }
        let mut mixing = scaled_columns(matrix, self.deviations().map(reciprocal));
        // Varimax turns the whitened scores, and then gives each the variance of its loadings.
        for (row, variance) in mixing
            .chunks_mut(self.variances.len())
            .zip(self.explained_variance())
            .filter(|_| !self.is_whitened())
        {
            for entry in row {
                *entry *= variance.sqrt();
            }
        }
        Some(mixing)
    }

    /// For each score, what it adds to each scaled feature, where that is not a multiple of its component.
    pub(super) fn turned_back(&self) -> Option<Vec<f64>> {
        let Rotated { matrix, axes, .. } =
            self.rotation.as_ref().filter(|rotated| rotated.shown.is_none())?;
        Some(if self.is_whitened() {
            combine(&scaled_columns(matrix, self.deviations()), &self.components, self.n_features())
        } else {
            axes.clone()
        })
    }

    /// The scores of rows that have these unwhitened `principal` ones, one row after another.
    pub(crate) fn scores_from(&self, principal: &[f64]) -> Vec<f64> {
        let count = self.variances.len();
        let own = self.n_components();
        let mut scores = match self.mixing() {
            Some(mixing) => combine(
                principal,
                &Vec::from_iter((0..count * own).map(|place| mixing[place % own * count + place / own])),
                own,
            ),
            None => scaled_columns(principal, (0..count).map(|component| self.whitening(component))),
        };
        for row in scores.chunks_exact_mut(own).filter(|_| self.is_output_normalized()) {
            scale_to_unit(row);
        }
        scores
    }

    /// The standard deviation of a score, before any scaling of its row.
    pub(crate) fn score_deviation(&self, score: usize) -> f64 {
        match &self.rotation {
            Some(Rotated { matrix, shown: None, .. }) => {
                let row = matrix[score * self.variances.len()..].iter().zip(self.deviations()).enumerate();
                row.map(|(component, (entry, deviation))| entry * deviation * self.whitening(component))
                    .fold(0.0, f64::hypot)
            }
            _ => self.explained_variance()[score].sqrt() * self.whitening(score),
        }
    }

    /// How its components were turned.
    pub fn rotation(&self) -> Option<Rotate> {
        self.rotation.as_ref().map(|rotated| rotated.method)
    }

    /// The same model with its principal components as they were found.
    pub fn unrotated(&self) -> &Self {
        if self.rotation.is_none() {
            self
        } else {
            self.principal
                .get_or_init(|| self.principal_part(self.variances.len(), self.limits.confidence).into())
        }
    }
}
