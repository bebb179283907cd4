//! A model's map in one direction, with its scaling and whitening folded in.

use eigenstream_block::{Block, Layout, UnitRows, Values};
use eigenstream_moments::{InstructionSet, Missing, Projection};

use super::outliers::Outliers;
use super::{ScoreType, score_features};
use crate::model::Model;

/// float32 products keep five digits of a score whose variance is this far below the first.
const SINGLE_SPREAD: f64 = 1e4;

#[derive(Debug)]
pub(crate) struct Mapping {
    pub projection: Projection,
    /// Of the results.
    pub names: Vec<String>,
    pub outliers: Option<Outliers>,
    pub is_single: bool,
    /// Whether each row of results is scaled to length 1.
    pub normalizes: bool,
}

impl Mapping {
    pub fn forward(model: &Model, score_type: ScoreType) -> Self {
        let factors: Vec<f64> =
            (0..model.n_components()).map(|component| model.whitening(component)).collect();
        let entry = |feature: usize, component: usize| {
            model.component(component)[feature] * factors[component] / model.scale()[feature]
        };
        let projection =
            Projection::new(InstructionSet::best(), model.mean(), &vec![0.0; factors.len()], entry)
                .with_missing(model.missing(), model.fill());
        let variances = model.explained_variance();
        let is_even =
            variances.iter().all(|&variance| variance == 0.0 || variance * SINGLE_SPREAD >= variances[0]);
        let is_single = is_even && score_type != ScoreType::F64;
        let projection = if is_single { projection.with_single_precision() } else { projection };
        Self {
            projection,
            names: score_features(factors.len()).names,
            outliers: None,
            is_single,
            normalizes: model.is_output_normalized(),
        }
    }

    /// The results of a projection, after the last step that is not linear.
    pub fn finish<'a>(&self, results: Values<'a>, unit_rows: &'a mut UnitRows) -> Values<'a> {
        let block = Block::from_rows(results, self.names.len());
        match self.normalizes.then(|| unit_rows.of(&block).layout()) {
            Some(Layout::Rows(scaled)) => scaled,
            _ => results,
        }
    }

    /// With outlier scores, which need the scores in float64.
    pub fn forward_with_outliers(model: &Model) -> Self {
        Self { outliers: Some(Outliers::new(model)), ..Self::forward(model, ScoreType::F64) }
    }

    /// From the scores of these `components`.
    pub fn backward(model: &Model, components: &[usize]) -> Self {
        let factor = |variance: &f64| if model.is_whitened() { variance.sqrt() } else { 1.0 };
        let factors: Vec<f64> = model.explained_variance().iter().map(factor).collect();
        let entry = |score: usize, feature: usize| {
            let component = components[score];
            model.component(component)[feature] * factors[component] * model.scale()[feature]
        };
        // Null scores are the rows that were dropped, and they stay null.
        let zeros = vec![0.0; components.len()];
        let projection = Projection::new(InstructionSet::best(), &zeros, model.mean(), entry)
            .with_missing(Missing::Drop, &zeros);
        Self {
            projection,
            names: model.features().names.clone(),
            outliers: None,
            is_single: false,
            normalizes: false,
        }
    }
}
