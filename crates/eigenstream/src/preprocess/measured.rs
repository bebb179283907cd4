//! The steps that need a pass of their own before a route can start: the choice of the most variable features, and clipping.

use eigenstream_moments::{ColumnMeasures, ColumnStats, Omitted, RowGaps, Scaling};
use eigenstream_reader::Logged;
use eigenstream_solver::SolveError;
use serde::{Deserialize, Serialize};

use super::recipe::Recipe;
use super::scaling::{check_enough, check_scalable, divisors};
use super::steps::Clip;
use super::variable::most_variable;
use crate::error::{Error, Result};

/// What the options ask of that pass.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Measuring {
    pub top_variable: Option<usize>,
    pub clip: Option<f64>,
}

/// Its result for some rows.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct MeasuredColumns {
    /// Of the prepared rows, but before any logarithm if features are to be chosen.
    pub(crate) first: ColumnMeasures,
    /// Of those logarithms, if they are to be clipped.
    pub(crate) logarithms: Option<ColumnMeasures>,
    pub(crate) omitted: Omitted,
    /// The epsilon of each column's type.
    pub(crate) epsilons: Vec<f64>,
}

/// A recipe with those steps in it, and what else the pass has shown.
pub(crate) struct MeasuredSteps {
    pub recipe: Recipe,
    /// The mean number of cells that a prepared row lists, if the rows are sparse.
    pub listed: f64,
    /// The gaps of each input and of the rows, which the routes may no longer see.
    pub missing_values: Vec<(String, u64)>,
    pub row_gaps: RowGaps,
    pub note: Option<String>,
}

impl Measuring {
    /// The `recipe` with steps that take as much memory as those that the pass will settle, for planning ahead of it.
    pub fn stand_in(self, recipe: &Recipe) -> Recipe {
        let mut recipe = recipe.clone();
        if let Some(count) = self.top_variable {
            recipe.choose(&Vec::from_iter(0..count.min(recipe.features.width())), Some(count));
        }
        let width = recipe.features.width();
        recipe.pipeline.clip = self.clip.map(|limit| Clip {
            limit,
            is_centred: true,
            mean: vec![0.0; width],
            scale: vec![1.0; width],
        });
        recipe
    }
}

impl MeasuredColumns {
    pub(crate) fn merge(&mut self, later: Self) -> Result<()> {
        self.first.merge(&later.first);
        if let Some((ours, theirs)) = self.logarithms.as_mut().zip(later.logarithms.as_ref()) {
            ours.merge(theirs);
        }
        self.omitted.merge(&later.omitted);
        for (ours, theirs) in self.epsilons.iter_mut().zip(&later.epsilons) {
            *ours = ours.max(*theirs);
        }
        Ok(())
    }

    fn stats(
        &self,
        measures: &ColumnMeasures,
        recipe: &Recipe,
        input: Option<String>,
    ) -> Result<ColumnStats> {
        let mut stats = measures.stats(recipe.weight_kind(), &self.epsilons);
        stats.add_omitted(&self.omitted);
        check_enough(&stats, recipe, input)?;
        if recipe.missing.estimates_gaps() {
            stats.deviations = (0..stats.mean.len()).map(|column| stats.observed_deviation(column)).collect();
        }
        if stats.deviations.iter().all(|deviation| deviation.is_finite()) {
            Ok(stats)
        } else {
            Err(SolveError::OutOfRange.into())
        }
    }

    /// Adds the steps to the `recipe` that was measured. The `scaling` has no weights, since those come after clipping.
    pub(crate) fn settle(
        &self,
        recipe: &Recipe,
        asked: Measuring,
        scaling: &Scaling,
        input: Option<String>,
    ) -> Result<MeasuredSteps> {
        let stats = self.stats(&self.first, recipe, input.clone())?;
        let names = &recipe.features.names;
        let mut settled = recipe.clone();
        let mut places = Vec::from_iter(0..names.len());
        let mut note = None;
        if let Some(count) = asked.top_variable {
            if let Some(column) = stats.mean.iter().position(|&mean| mean < 0.0) {
                return Err(Error::Incompatible(format!(
                    "[[top_variable]] is for counts, and column '{}' has a negative mean",
                    names[column]
                )));
            }
            let tie;
            (places, tie) = most_variable(&stats.mean, &stats.deviations, count);
            // Logarithms come from an analysis in scanpy, whose genes are the ones meant, and rounding decides its ties.
            if let (Some(tie), Some(Logged::Base(_))) = (tie, recipe.meaning.logged) {
                return Err(Error::Incompatible(format!(
                    "{} genes tie for the last places of [[top_variable]], so scanpy's choice from these logarithms is open; ask for {}, which takes them all, or give its choice with [[mask_var]]",
                    tie.len(),
                    tie.end
                )));
            }
            if places.is_empty() {
                return Err(Error::TooFewRows {
                    input,
                    reason: "no feature varies, so [[top_variable]] has none to choose".into(),
                });
            }
            note = (places.len() < count)
                .then(|| format!("only {} features vary, so those are the most variable ones", places.len()));
            settled.choose(&places, Some(count));
        }
        if let Some(limit) = asked.clip {
            let stats = self.stats(self.logarithms.as_ref().unwrap_or(&self.first), recipe, None)?;
            let chosen = |values: &[f64]| Vec::from_iter(places.iter().map(|&place| values[place]));
            let stats =
                ColumnStats { mean: chosen(&stats.mean), deviations: chosen(&stats.deviations), ..stats };
            check_scalable(&stats, scaling, &settled)?;
            settled.pipeline.clip = Some(Clip {
                limit,
                is_centred: scaling.center,
                scale: divisors(scaling, &stats),
                mean: stats.mean,
            });
        }
        let moves_zeros =
            |column: usize| settled.pipeline.clip.as_ref().is_some_and(|clip| clip.moves_zeros(column));
        let share = |(column, &place): (usize, &usize)| {
            if moves_zeros(column) { 1.0 } else { self.first.listed_share(place) }
        };
        let listed = places.iter().enumerate().map(share).sum();
        let with_gaps = names.iter().zip(stats.missing).filter(|(_, count)| *count > 0);
        Ok(MeasuredSteps {
            recipe: settled,
            listed,
            missing_values: with_gaps.map(|(name, count)| (name.clone(), count)).collect(),
            row_gaps: stats.row_gaps,
            note,
        })
    }
}
