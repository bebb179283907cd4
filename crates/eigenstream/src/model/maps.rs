//! Packing a model for the kernels, from features to scores and back.

use std::collections::HashSet;
use std::sync::Arc;

use eigenstream_block::NumberType;
use eigenstream_moments::{Arithmetic, InstructionSet, Missing, Projection};
use eigenstream_reader::Features;

use super::fitted::Model;
use super::mapping::{Mapping, PresentCells, Relation};
use crate::accuracy::arithmetic_of_scores;
use crate::preprocess::CovariateFit;
use crate::preprocess::scale_to_unit;

pub(crate) fn score_features(count: usize) -> Features {
    named_scores(&Vec::from_iter(0..count))
}

pub(crate) fn named_scores(components: &[usize]) -> Features {
    Features::named(components.iter().map(|component| format!("pc{}", component + 1)))
}

impl Model {
    /// What each scaled feature adds to a score, apart from a common factor, and that factor.
    fn axis(&self, score: usize) -> (&[f64], f64) {
        match &self.rotation {
            Some(rotated) => (&rotated.axes[score * self.n_features()..][..self.n_features()], 1.0),
            None => (self.component(score), self.whitening(score)),
        }
    }

    fn projection_along(&self, axes: &[(&[f64], f64)]) -> Projection {
        let entry =
            |feature: usize, score: usize| axes[score].0[feature] * axes[score].1 / self.scale()[feature];
        Projection::new(InstructionSet::best(), self.mean(), &vec![0.0; axes.len()], entry).with_missing(
            self.missing(),
            &Vec::from_iter((0..self.n_features()).map(|feature| self.fill(feature))),
        )
    }

    /// From prepared rows to their scores, before any scaling of a row of those.
    pub(crate) fn projection(&self) -> Projection {
        self.projection_along(&Vec::from_iter((0..self.n_components()).map(|score| self.axis(score))))
    }

    /// From prepared rows to their principal scores, neither whitened nor turned.
    pub(crate) fn principal_projection(&self) -> Projection {
        self.projection_along(&Vec::from_iter(
            self.components.chunks(self.n_features()).map(|component| (component, 1.0)),
        ))
    }

    /// How its scores follow from the principal ones.
    fn relation(&self) -> Relation {
        match self.mixing() {
            Some(mixing) => Relation::Mixed(self.principal_projection().into(), mixing),
            None => Relation::Scaled(
                (0..self.n_components()).map(|component| self.whitening(component)).collect(),
            ),
        }
    }

    /// The map to scores that will be stored as `written`.
    pub(crate) fn map_to_scores(&self, written: NumberType) -> Mapping {
        let projection = self.projection();
        // A row's gaps are found from its scores, and the fainter the noise, the more of their digits that takes.
        let noise = self.missing().estimates_gaps().then(|| self.noise_of_gaps());
        let arithmetic = arithmetic_of_scores(&[&self.variances, noise.as_slice()].concat(), written);
        Mapping {
            projection: if arithmetic == Arithmetic::Single {
                projection.with_single_precision()
            } else {
                projection
            },
            names: score_features(self.n_components()).names,
            covariates: None,
            arithmetic,
            present_cells: self.gap_scorer().map(|scorer| PresentCells { scorer, relation: self.relation() }),
            afterwards: if self.is_output_normalized() { vec![scale_to_unit] } else { Vec::new() },
        }
    }

    /// The same, made once. For a few hundred rows, packing the model takes as long as their products.
    pub(crate) fn kept_map_to_scores(&self, written: NumberType) -> &Arc<Mapping> {
        let kept = if written == NumberType::F64 { &self.forward } else { &self.forward_single };
        kept.get_or_init(|| self.map_to_scores(written).into())
    }

    /// The map to scores of rows that keep their covariates, and so stay sparse.
    pub(crate) fn map_past_covariates(&self) -> Mapping {
        let scores = |row: &[f64]| {
            (0..self.n_components())
                .map(|score| self.folded(score).zip(row).map(|(entry, value)| entry * value).sum())
                .collect()
        };
        let covariates = self.row_pipeline().covariate_fit().map(|fit| (fit.mapped(scores), self.missing()));
        Mapping { covariates, ..self.map_to_scores(NumberType::F64) }
    }

    /// What a map back to features takes off its results, so that they have their covariates' part again.
    pub(crate) fn covariates_put_back(&self) -> Option<(CovariateFit, Missing)> {
        let negated = |row: &[f64]| row.iter().map(|value| -value).collect();
        Some((self.row_pipeline().covariate_fit()?.mapped(negated), Missing::Drop))
    }

    /// The map from the scores of these `components` back to features. Each score counts in steps of this `unit`.
    pub(crate) fn map_to_features(&self, components: &[usize], unit: f64) -> Mapping {
        let turned = self.turned_back();
        let factor = |variance: &f64| {
            unit * if self.is_whitened() && turned.is_none() { variance.sqrt() } else { 1.0 }
        };
        let factors: Vec<f64> = self.explained_variance().iter().map(factor).collect();
        let axes = turned.as_deref().unwrap_or(self.components());
        let width = self.n_features();
        let entry = |score: usize, feature: usize| {
            axes[components[score] * width + feature] * factors[components[score]] * self.scale()[feature]
        };
        // Null scores are the rows that were dropped, and they stay null.
        let zeros = vec![0.0; components.len()];
        Mapping {
            projection: Projection::new(InstructionSet::best(), &zeros, self.mean(), entry)
                .with_missing(Missing::Drop, &zeros),
            names: self.features().names.clone(),
            covariates: None,
            arithmetic: Arithmetic::Double,
            present_cells: None,
            afterwards: self.row_pipeline().steps().iter().rev().filter_map(|step| step.inverse()).collect(),
        }
    }

    /// One row of the matrix `A` in `scores = A x + b`.
    pub(crate) fn folded(&self, component: usize) -> impl Iterator<Item = f64> {
        let (axis, factor) = self.axis(component);
        axis.iter().zip(self.scale()).map(move |(loading, scale)| loading * factor / scale)
    }

    pub(crate) fn matrix(&self) -> impl Iterator<Item = f64> {
        (0..self.n_components()).flat_map(|component| self.folded(component))
    }

    /// The same with a column for each input feature, which is 0 for one that was not chosen.
    pub(crate) fn matrix_of_inputs(&self) -> Vec<f64> {
        let inputs = self.input_features();
        let chosen = HashSet::<&String>::from_iter(&self.features.names);
        let is_chosen = Vec::from_iter(inputs.names.iter().map(|name| chosen.contains(name)));
        let mut entries = self.matrix();
        let cells = is_chosen.iter().cycle().take(self.n_components() * inputs.width());
        cells.map(|&is_chosen| is_chosen.then(|| entries.next()).flatten().unwrap_or(0.0)).collect()
    }

    /// The scores of the row that is `origin`.
    pub(crate) fn scores_of(&self, origin: impl Fn(f64) -> f64) -> impl Iterator<Item = f64> {
        (0..self.n_components()).map(move |component| {
            self.folded(component).zip(self.mean()).map(|(entry, &mean)| entry * (origin(mean) - mean)).sum()
        })
    }
}
