//! Packing a model for the kernels, from features to scores and back.

use eigenstream_block::NumberType;
use eigenstream_moments::{Arithmetic, InstructionSet, Missing, Projection};
use eigenstream_reader::Features;

use super::fitted::Model;
use super::mapping::Mapping;
use crate::accuracy::arithmetic_of_scores;
use crate::preprocess::scale_to_unit;

pub(crate) fn score_features(count: usize) -> Features {
    named_scores(&Vec::from_iter(0..count))
}

pub(crate) fn named_scores(components: &[usize]) -> Features {
    Features::named(components.iter().map(|component| format!("pc{}", component + 1)))
}

impl Model {
    /// From prepared rows to their scores, each multiplied by its `factor`.
    pub(crate) fn projection(&self, factor: impl Fn(usize) -> f64) -> Projection {
        let factors: Vec<f64> = (0..self.n_components()).map(factor).collect();
        let entry = |feature: usize, component: usize| {
            self.component(component)[feature] * factors[component] / self.scale()[feature]
        };
        Projection::new(InstructionSet::best(), self.mean(), &vec![0.0; factors.len()], entry)
            .with_missing(self.missing(), self.fill())
    }

    /// The map to scores that will be stored as `written`.
    pub(crate) fn map_to_scores(&self, written: NumberType) -> Mapping {
        let projection = self.projection(|component| self.whitening(component));
        let arithmetic = arithmetic_of_scores(self.explained_variance(), written);
        Mapping {
            projection: if arithmetic == Arithmetic::Single {
                projection.with_single_precision()
            } else {
                projection
            },
            names: score_features(self.n_components()).names,
            arithmetic,
            afterwards: if self.is_output_normalized() { vec![scale_to_unit] } else { Vec::new() },
        }
    }

    /// The map from the scores of these `components` back to features.
    pub(crate) fn map_to_features(&self, components: &[usize]) -> Mapping {
        let factor = |variance: &f64| if self.is_whitened() { variance.sqrt() } else { 1.0 };
        let factors: Vec<f64> = self.explained_variance().iter().map(factor).collect();
        let entry = |score: usize, feature: usize| {
            let component = components[score];
            self.component(component)[feature] * factors[component] * self.scale()[feature]
        };
        // Null scores are the rows that were dropped, and they stay null.
        let zeros = vec![0.0; components.len()];
        Mapping {
            projection: Projection::new(InstructionSet::best(), &zeros, self.mean(), entry)
                .with_missing(Missing::Drop, &zeros),
            names: self.features().names.clone(),
            arithmetic: Arithmetic::Double,
            afterwards: self.row_pipeline().steps().iter().rev().filter_map(|step| step.inverse()).collect(),
        }
    }

    /// One row of the matrix `A` in `scores = A x + b`.
    pub(crate) fn folded(&self, component: usize) -> impl Iterator<Item = f64> {
        let factor = self.whitening(component);
        self.component(component)
            .iter()
            .zip(self.scale())
            .map(move |(loading, scale)| loading * factor / scale)
    }

    pub(crate) fn matrix(&self) -> impl Iterator<Item = f64> {
        (0..self.n_components()).flat_map(|component| self.folded(component))
    }

    /// The scores of the row that is `origin`.
    pub(crate) fn scores_of(&self, origin: impl Fn(f64) -> f64) -> impl Iterator<Item = f64> {
        (0..self.n_components()).map(move |component| {
            self.folded(component).zip(self.mean()).map(|(entry, &mean)| entry * (origin(mean) - mean)).sum()
        })
    }
}
