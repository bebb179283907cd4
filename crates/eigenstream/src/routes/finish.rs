//! From what a route found to a model.

use eigenstream_moments::{ColumnStats, Missing, Scale};

use super::route::{SolveContext, Step};
use super::solution::Solution;
use crate::error::Result;
use crate::model::{FitFacts, Model, Preprocessing};
use crate::options::{Count, Method};
use crate::preprocess::Removal;
use crate::preprocess::{ColumnScaling, Recipe};
use crate::state::Description;

const UNESTIMATED_NOTE: &str = "someone lacks over a tenth of the calls, and filling those with means biases the components; [[missing=em]] needs the files, and no cap on the [[passes]]";

impl SolveContext {
    /// Whether EM goes on from a route's solution for rows with this `recipe` and these `stats`.
    pub(super) fn needs_em(&self, recipe: &Recipe, stats: &ColumnStats) -> bool {
        let options = &self.pca.options;
        let by_default = options.passes.is_none() && options.turns_to_em(recipe, stats.row_gaps);
        by_default || (recipe.missing == Missing::Em && stats.has_gaps())
    }

    /// The last step of a route.
    pub(super) fn finish(&self, mut solution: Solution) -> Result<Step> {
        let Solution { description: Description { recipe, .. }, columns, .. } = &solution;
        if self.needs_em(recipe, &columns.stats) && (solution.can_read_again || recipe.missing == Missing::Em)
        {
            return Ok(Step::EstimateGaps(solution.into()));
        } else if self.pca.options.turns_to_em(recipe, columns.stats.row_gaps) {
            solution.note = Some(UNESTIMATED_NOTE.into());
        }
        self.done(solution)
    }

    pub(super) fn done(&self, mut solution: Solution) -> Result<Step> {
        let mut notes = Vec::from_iter(solution.note.take());
        if self.pca.options.components == Some(Count::Auto) {
            notes.extend(solution.drop_noise());
        }
        if self.pca.options.robust {
            solution.inflate(self.consistency);
        }
        Ok(Step::Done(self.model(solution)?, notes))
    }

    fn model(
        &self,
        Solution { description, columns, spectrum, method, passes, gaps, .. }: Solution,
    ) -> Result<Box<Model>> {
        let Description { mut recipe, mut ignored_columns, .. } = description;
        if let Some(fit) = recipe.pipeline.covariate_fit() {
            recipe.pipeline.set_removal(Removal::FromRows(fit.clone()));
        }
        let ColumnScaling { stats, scaling, scale, scale_error, samples, .. } = columns;
        let options = &self.pca.options;
        let names = &recipe.features.names;
        let errors = spectrum.relative_errors.iter();
        let named = |test: &dyn Fn(usize) -> bool| {
            (0..names.len()).filter(|&column| test(column)).map(|column| names[column].clone()).collect()
        };
        let with_gaps = names.iter().zip(&stats.missing).filter(|(_, count)| **count > 0);
        ignored_columns.extend_from_slice(&recipe.empty_columns);
        let facts = FitFacts {
            rows: stats.rows + stats.weightless,
            rows_dropped: stats.dropped,
            rows_trimmed: None,
            ends_at_noise: options.components == Some(Count::Auto),
            meaning: recipe.meaning.clone(),
            symbols: if recipe.symbols.is_empty() {
                Vec::new()
            } else {
                names.iter().map(|name| recipe.symbols.get(name).unwrap_or(name).clone()).collect()
            },
            samples,
            rank: spectrum.rank,
            rank_is_partial: !spectrum.rank_is_whole,
            is_rough: !spectrum.accurate && method != Method::Krylov,
            total_variance: spectrum.total_variance,
            remaining_variance: [spectrum.tail.sum, spectrum.tail.squares, spectrum.tail.cubes],
            next_variance: Some(spectrum.tail.largest_variance()),
            relative_error: errors
                .map(|&error| if error > 0.0 { (error + scale_error).min(1.0) } else { 0.0 })
                .collect(),
            method: method.name().into(),
            solver: spectrum.solver.name().into(),
            passes,
            ignored_columns,
            constant_columns: named(&|column| stats.deviations[column] == 0.0),
            row_counters: named(&|column| counts_rows(&stats, column)),
            deviations: stats.deviations.clone(),
            uncentred_means: if scaling.center { Vec::new() } else { stats.mean.clone() },
            calibration: Vec::new(),
            gaps,
            missing_values: with_gaps.map(|(name, &count)| (name.clone(), count)).collect(),
        };
        // People are scored from the calls that they have, even where the fit could take its gaps for means.
        let missing = if options.fills_genotypes(&recipe) { Missing::Em } else { recipe.missing };
        let preprocessing = Preprocessing {
            center: scaling.center,
            standardize: scaling.scale == Scale::Standard,
            scale: Some(scaling.scale).filter(|scale| !matches!(scale, Scale::None | Scale::Standard)),
            column_weights: !scaling.weights.is_empty(),
            whiten: options.whiten,
            pipeline: recipe.pipeline,
            normalize_output: options.normalize_output,
            missing,
            weights: recipe.weights,
            empty_columns: recipe.empty_columns,
            fill: (missing == Missing::Mean && !scaling.center).then(|| stats.mean.clone()),
        };
        let mean = stats.mean.into_iter().map(|mean| scaling.shift(mean)).collect();
        let tensors = [spectrum.components, mean, scale, spectrum.variances];
        let model = Model::new(recipe.features, preprocessing, facts, options.confidence(), tensors);
        let Some(method) = options.rotate else { return Ok(model.into()) };
        Ok(model.rotated(method, options.seed, &scaling.weights, &|| self.pca.runtime.is_cancelled())?.into())
    }
}

/// Whether a column has the mean and the variance of consecutive whole numbers, one for each row.
fn counts_rows(stats: &ColumnStats, column: usize) -> bool {
    let rows = (stats.rows + stats.weightless + stats.dropped) as f64;
    let mean = stats.mean[column];
    let first = mean - (rows - 1.0) / 2.0;
    let excess = stats.deviations[column].powi(2) / (rows * (rows + 1.0) / 12.0) - 1.0;
    if stats.weight == rows {
        rows >= 8.0 && excess.abs() < 1e-6 && (first - first.round()).abs() < 1e-6 * rows
    } else {
        // Dropped and weighted rows blur both, so only a count from the start is recognised.
        rows >= 50.0 && excess.abs() < 3.0 / rows.sqrt() && first.abs() < rows.sqrt()
    }
}
