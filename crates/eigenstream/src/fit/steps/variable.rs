//! The choices of variable features that go by batches, or by the counts as they are stored.

use std::collections::BTreeMap;

use eigenstream_reader::{Logged, first_few};

use super::pending::{PendingStep, Settled, Verdict};
use crate::error::{Error, Result, require};
use crate::pass::rows::TalliesRequest;
use crate::pass::{Partial, Pass, View};
use crate::preprocess::{Recipe, Tallies, Trend, dispersed_within, places_among, ranked_within};
use crate::routes::SolveContext;

/// The choice of `seurat_v3`. One pass finds each batch's trend, and a second sums the counts that it caps.
pub(super) struct ChooseByTrend {
    count: usize,
    has_batches: bool,
    trends: Option<BTreeMap<String, Trend>>,
}

/// The choice of so many features by `seurat`, within batches.
pub(super) struct ChooseByDispersion(pub usize);

/// Leaves out the batches that are too small to have a variance, with a note. It fails unless the rest hold counts.
fn usable(mut tallies: Tallies, settled: &mut Settled, context: &SolveContext) -> Result<Tallies> {
    let small = Vec::from_iter(
        tallies.0.extract_if(.., |_, tally| tally.rows < 2.0).map(|(batch, _)| format!("'{batch}'")),
    );
    if tallies.0.is_empty() {
        let reason =
            "[[top_variable]] needs at least 2 rows, and with [[variable_within]] in one batch".into();
        return Err(Error::TooFewRows { input: context.input.clone(), reason });
    } else if !small.is_empty() {
        let named = first_few(small.into_iter(), 12);
        settled.notes.push(format!(
            "a batch of one row has no variance, so the choice of features leaves out {named}"
        ));
    }
    let mut columns =
        tallies.0.values().flat_map(|tally| tally.columns.iter().zip(&settled.view.recipe.features.names));
    match columns.find(|(column, _)| column.sum < 0.0) {
        Some((_, name)) => Err(Error::Incompatible(format!(
            "[[top_variable]] is for counts, and column '{name}' has a negative mean"
        ))),
        None => Ok(tallies),
    }
}

/// Keeps the features at some `places`, of the `count` that were asked for and that have these `tallies`.
fn choose(
    places: &[usize],
    count: usize,
    tallies: &Tallies,
    settled: &mut Settled,
    context: &SolveContext,
) -> Result<Verdict> {
    if places.is_empty() {
        let reason = "no feature varies, so [[top_variable]] has none to choose".into();
        return Err(Error::TooFewRows { input: context.input.clone(), reason });
    } else if places.len() < count {
        settled
            .notes
            .push(format!("only {} features vary, so those are the most variable ones", places.len()));
    }
    let mut recipe = Recipe::clone(&settled.view.recipe);
    let all = tallies.total(recipe.features.width());
    settled.findings.listed = Some(places.iter().map(|&place| all.columns[place].nonzero / all.rows).sum());
    recipe.choose(places, Some(count));
    // Nothing needs the batches from here on.
    recipe.facts.truncate(recipe.pipeline.covariates().len());
    settled.view.recipe = recipe.into();
    Ok(Verdict::Settled)
}

/// The `tallies` of the inputs of a `recipe`, for just its features.
fn of_features(mut tallies: Tallies, recipe: &Recipe) -> Tallies {
    if let Some(places) = places_among(recipe.inputs(), &recipe.features) {
        tallies.keep(&places);
    }
    tallies
}

impl ChooseByTrend {
    pub fn new(count: usize, has_batches: bool) -> Self {
        Self { count, has_batches, trends: None }
    }

    fn find_trends(&mut self, tallies: Tallies, settled: &mut Settled, context: &SolveContext) -> Result<()> {
        let tallies = usable(of_features(tallies, &settled.view.recipe), settled, context)?;
        self.trends = Some(tallies.0.into_iter().map(|(batch, tally)| (batch, Trend::of(&tally))).collect());
        Ok(())
    }
}

impl PendingStep for ChooseByTrend {
    fn begin(&mut self, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        require(
            !matches!(settled.view.recipe.meaning.logged, Some(Logged::Base(_))),
            "[[variable_by=seurat_v3]] is for counts, and these are logarithms; choose a layer of counts with [[array]]",
        )?;
        if let Some(tallies) = settled.tallies.take() {
            self.find_trends(tallies, settled, context)?;
        }
        Ok(Verdict::NeedsAnotherPass)
    }

    fn pass(&self, view: &View) -> Pass {
        let recipe = &view.recipe;
        let places = places_among(recipe.inputs(), &recipe.features);
        let for_inputs = |caps: Vec<f64>| {
            let Some(places) = &places else { return caps };
            let mut all = vec![0.0; recipe.inputs().width()];
            places.iter().zip(caps).for_each(|(&place, cap)| all[place] = cap);
            all
        };
        let caps = self.trends.as_ref().map(|trends| {
            trends.iter().map(|(batch, trend)| (batch.clone(), for_inputs(trend.caps()))).collect()
        });
        let request = TalliesRequest { has_batches: self.has_batches, caps, ..TalliesRequest::default() };
        Pass::new(view.with_recipe(recipe.without_steps(recipe.inputs())), request)
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        let Some(trends) = &self.trends else {
            return self
                .find_trends(answer.into_rows()?, settled, context)
                .map(|()| Verdict::NeedsAnotherPass);
        };
        let capped = of_features(answer.into_rows()?, &settled.view.recipe);
        let places = ranked_within(&Vec::from_iter(trends.values().zip(capped.0.values())), self.count);
        choose(&places, self.count, &capped, settled, context)
    }

    fn leaves_inputs(&self) -> bool {
        true
    }
}

impl PendingStep for ChooseByDispersion {
    fn pass(&self, view: &View) -> Pass {
        let mut recipe = Recipe::clone(&view.recipe);
        recipe.pipeline.log1p = false;
        let stored_base =
            if let Some(Logged::Base(base)) = recipe.meaning.logged { Some(base) } else { None };
        Pass::new(
            View { may_round: false, ..view.with_recipe(recipe) },
            TalliesRequest { has_batches: true, stored_base, ..TalliesRequest::default() },
        )
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        let tallies = usable(answer.into_rows()?, settled, context)?;
        let places = dispersed_within(&Vec::from_iter(tallies.0.values()), self.0);
        choose(&places, self.0, &tallies, settled, context)
    }
}
