//! Fitting the covariates before a route starts.

use std::sync::Arc;

use eigenstream_moments::Scaling;

use super::pending::{PendingStep, Settled, Verdict};
use crate::error::Result;
use crate::options::{FitOptions, Method};
use crate::pass::rows::{CovariatesRequest, SummedCovariates};
use crate::pass::{Partial, Pass, View};
use crate::plan::iterated_pairs;
use crate::preprocess::{Clip, CovariateSums, Design, Recipe, Removal, Solved};
use crate::routes::SolveContext;

/// Up to this many features, sparse rows that keep their covariates can always take the covariance route.
const WIDEST_SUMMED: usize = 4096;
/// Up to this many wide rows, the Gram route may be the best, which needs their residuals.
const MOST_GRAM_ROWS: u64 = 2048;
/// The share of each deviation that has to be left for dense rows to keep their covariates.
const LEAST_LEFT: f64 = 0.3;

/// One pass fits them. Where they leave next to nothing of a feature, a second pass fits them to the residuals, and so
/// shows how much that is.
#[derive(Default)]
pub(super) struct FitCovariates {
    first: Option<(SummedCovariates, Solved)>,
}

impl PendingStep for FitCovariates {
    fn pass(&self, view: &View) -> Pass {
        let mut recipe = Recipe::clone(&view.recipe);
        let mut design = Design::new(recipe.pipeline.covariates());
        if let Some((_, solved)) = &self.first {
            design = solved.fit.design.clone();
            recipe.pipeline.set_removal(Removal::FromRows(solved.fit.clone().into()));
        }
        // Without other steps, float32 rows come as they are stored.
        let may_round = view.may_round && self.first.is_none() && recipe.pipeline.steps().is_empty();
        Pass::new(View { may_round, ..view.with_recipe(recipe) }, CovariatesRequest(design))
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        let summed: SummedCovariates = answer.into_rows()?;
        let latest = summed.sums.solve();
        let features = 0..summed.sums.width();
        let (summed, mut solved) = match self.first.take() {
            None if features.clone().any(|feature| latest.has_cancelled(feature)) => {
                self.first = Some((summed, latest));
                return Ok(Verdict::NeedsAnotherPass);
            }
            None => (summed, latest),
            Some((summed, mut solved)) => {
                solved.fit.refine(&latest.fit);
                (summed, Solved { left: latest.left, ..solved })
            }
        };
        let deviation = |feature: usize| (solved.left[feature] / solved.weights[feature]).sqrt();
        let constant = features
            .filter(|&feature| solved.is_rounding(feature, deviation(feature), summed.epsilons[feature]));
        solved.fit.constant = constant.collect();

        let options = &context.pca.options;
        let mut recipe = Recipe::clone(&settled.view.recipe);
        // The deviations of rows with gaps or weights are left to the step that measures columns.
        let is_plain = !summed.sums.has_gaps() && recipe.weights.is_none() && summed.rows > 1;
        if let Some(limit) = options.clip.filter(|_| is_plain) {
            recipe.pipeline.clip = Some(clip(limit, &solved, &options.unweighted_scaling(&recipe.features)));
        }
        let is_clip_known = options.clip.is_none() || is_plain;
        let listed = summed.listed.map(|listed| listed as f64 / summed.rows as f64);
        settled.findings.listed = listed.or(settled.findings.listed);
        let is_sparse = listed.is_some_and(|listed| !settled.gains_by_spreading(listed));
        let is_iterated = listed.is_none() && is_best_iterated(options, &summed, &solved);
        if (is_sparse || is_iterated) && is_clip_known && can_keep_fit(options, &summed.sums, &solved) {
            settled.explained = options.clip.is_none().then(|| summed.sums.explained(&solved).into());
            settled.may_spread = false;
            settled.view.may_round &= is_iterated;
            recipe.pipeline.set_removal(Removal::FromProducts(solved.fit.into()));
        } else {
            recipe.pipeline.set_removal(Removal::FromRows(Arc::new(solved.fit)));
        }
        settled.view.recipe = recipe.into();
        Ok(Verdict::Settled)
    }
}

/// The clipping at a `limit` of the residuals of a `solved` fit, which are scaled so.
fn clip(limit: f64, Solved { fit, left, weights, .. }: &Solved, scaling: &Scaling) -> Clip {
    let divisor = |(feature, &mean): (usize, &f64)| {
        let left = if fit.constant.binary_search(&feature).is_ok() { 0.0 } else { left[feature] };
        scaling.divisor(feature, mean, (left / (weights[feature] - 1.0)).sqrt())
    };
    Clip {
        limit,
        is_centred: true,
        mean: fit.means().into(),
        scale: fit.means().iter().enumerate().map(divisor).collect(),
    }
}

/// Whether a route can take a `solved` fit off the products of the rows, and keep enough digits.
fn can_keep_fit(options: &FitOptions, sums: &CovariateSums, solved: &Solved) -> bool {
    let can_iterate = options.clip.is_none() && iterated_pairs(options).is_some();
    let has_route = match options.method {
        Some(Method::Covariance) => true,
        Some(Method::Gram) => false,
        Some(Method::Krylov) => can_iterate,
        None => can_iterate || sums.width() <= WIDEST_SUMMED,
    };
    let keeps_digits =
        |feature| !solved.has_cancelled(feature) || solved.fit.constant.binary_search(&feature).is_ok();
    let keeps_gaps = options.missing.is_some_and(|missing| missing.keeps_gaps());
    has_route && !keeps_gaps && !options.robust && sums.weight() > 0.0 && (0..sums.width()).all(keeps_digits)
}

/// Whether dense rows will be iterated on, and their `solved` fit leaves so much of them that float32 products can lose it.
/// That spares each pass a copy of the rows.
fn is_best_iterated(options: &FitOptions, summed: &SummedCovariates, solved: &Solved) -> bool {
    let is_large = summed.sums.width() > WIDEST_SUMMED && summed.rows > MOST_GRAM_ROWS;
    let is_iterated = options.method.map_or(is_large, |method| method == Method::Krylov);
    is_iterated
        && options.clip.is_none()
        && !summed.sums.has_gaps()
        && summed.sums.explained(solved).shares.iter().all(|&share| share >= LEAST_LEFT)
}
