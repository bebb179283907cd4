//! The steps that need statistics of the rows. Each asks for passes until it is settled, and is then part of the view.

use std::collections::VecDeque;

use eigenstream_moments::Missing;

use super::robust::trim_for;
use crate::error::{Error, Result};
use crate::options::{FitOptions, RowTotal};
use crate::pass::rows::{
    Draw, EMPTY_COLUMNS_NOTE, EmptyColumns, EmptyColumnsRequest, MeasuresRequest, Median, RowTotals,
    RowTotalsRequest, SampleRequest, SampledRows, SampledRowsRequest,
};
use crate::pass::{Partial, Pass, View};
use crate::preprocess::{MeasuredColumns, Measuring, Recipe};
use crate::profile::Findings;
use crate::routes::SolveContext;

/// What the steps so far have made of the rows.
pub(super) struct Settled {
    pub view: View,
    pub findings: Findings,
    /// The gaps of each input and the rows without any value, where the route will no longer see them all.
    pub gaps: Option<(Vec<(String, u64)>, u64)>,
    /// In a robust fit, the rows before any were trimmed, and the factor that makes up for the trimming.
    pub trimming: Option<(u64, f64)>,
    pub notes: Vec<String>,
}

pub(super) enum Verdict {
    Settled,
    NeedsAnotherPass,
}

pub(super) trait PendingStep: Send {
    /// The pass that it needs next, of rows that the earlier steps leave as this `view`.
    fn pass(&self, view: &View) -> Pass;

    /// Takes the `answer` to that pass.
    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict>;

    /// Whether its passes count among those that a model states, and that the options can cap.
    fn is_counted(&self) -> bool {
        true
    }
}

/// The steps that the `options` ask for and that are not `settled` yet, in their order. A wide route that can't
/// preview its rows `needs_columns` to be known, as the measured steps do.
pub(super) fn pending_steps(
    options: &FitOptions,
    settled: &Settled,
    needs_columns: bool,
) -> VecDeque<Box<dyn PendingStep>> {
    let mut steps = VecDeque::<Box<dyn PendingStep>>::new();
    let to_draw = options.sample.filter(|_| settled.view.sample.is_none());
    if let Some(count) = to_draw {
        steps.push_back(Box::new(DrawSample(SampleRequest { count, seed: options.seed })));
    }
    // A sample may lack all values of a column that has some.
    let are_columns_known = settled.findings.are_columns_known && to_draw.is_none();
    if !are_columns_known && (needs_columns || options.measuring_passes() > 0) {
        steps.push_back(Box::new(LeaveOutEmptyColumns));
    }
    if options.row_total == Some(RowTotal::Median) {
        steps.push_back(Box::new(MedianTotal(RowTotalsRequest::ALL)));
    }
    if let Some(asked) = options.measuring() {
        steps.push_back(Box::new(MeasureColumns(asked)));
    }
    if options.robust {
        steps.push_back(Box::new(FindTrim(SampledRowsRequest { seed: options.seed })));
    }
    steps
}

/// Finds the rows of a sample, where the files can't skip to them.
struct DrawSample(SampleRequest);

impl PendingStep for DrawSample {
    fn pass(&self, view: &View) -> Pass {
        Pass::new(view.clone(), self.0)
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, _: &SolveContext) -> Result<Verdict> {
        let (sample, rows) = answer.into_rows::<Draw>()?.into_sample();
        settled.view.sample = sample;
        settled.findings.rows = Some(rows);
        Ok(Verdict::Settled)
    }

    fn is_counted(&self) -> bool {
        false
    }
}

/// Its pass ends as soon as each column has shown a value, which is mostly at the first row.
struct LeaveOutEmptyColumns;

impl PendingStep for LeaveOutEmptyColumns {
    fn pass(&self, view: &View) -> Pass {
        Pass::new(view.clone(), EmptyColumnsRequest)
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        if let Some(recipe) =
            answer.into_rows::<EmptyColumns>()?.left_out_of(&settled.view.recipe, &context.pca.options)?
        {
            settled.view.recipe = recipe.into();
            settled.notes.push(EMPTY_COLUMNS_NOTE.into());
        }
        settled.findings.are_columns_known = true;
        Ok(Verdict::Settled)
    }

    fn is_counted(&self) -> bool {
        false
    }
}

/// Finds the median of the rows' totals, which they are then scaled to.
struct MedianTotal(RowTotalsRequest);

impl PendingStep for MedianTotal {
    fn pass(&self, view: &View) -> Pass {
        Pass::new(view.with_recipe(view.recipe.without_steps(view.recipe.inputs())), self.0)
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        match answer.into_rows::<RowTotals>()?.median() {
            Median::Within(narrower) => {
                self.0 = narrower;
                Ok(Verdict::NeedsAnotherPass)
            }
            Median::Is(total) if RowTotal::RANGE.contains(&total) => {
                let mut recipe = Recipe::clone(&settled.view.recipe);
                recipe.pipeline.row_total = Some(total);
                settled.view.recipe = recipe.into();
                Ok(Verdict::Settled)
            }
            Median::Is(total) => Err(Error::Incompatible(format!(
                "the median of the rows' sums is {total:e}, and [[row_total]] must be from 1e-100 to 1e100; give a number"
            ))),
            Median::Absent => Err(Error::TooFewRows {
                input: context.input.clone(),
                reason: "no row has a sum above 0, so [[row_total=median]] has no value".into(),
            }),
        }
    }
}

/// Measures each column, to choose the most variable features and to clip them.
struct MeasureColumns(Measuring);

impl PendingStep for MeasureColumns {
    fn pass(&self, view: &View) -> Pass {
        let (request, recipe) = MeasuresRequest::new(self.0, &view.recipe);
        Pass::new(View { may_round: false, ..view.with_recipe(recipe) }, request)
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        let recipe = &settled.view.recipe;
        let scaling = context.pca.options.unweighted_scaling(&recipe.features);
        let mut found =
            answer.into_rows::<MeasuredColumns>()?.settle(recipe, self.0, &scaling, context.input.clone())?;
        // Clipping fills the gaps, after which nothing could estimate them.
        if found.recipe.pipeline.clip.is_some() && context.pca.options.turns_to_em(recipe, found.row_gaps) {
            found.recipe.missing = Missing::Em;
        }
        settled.view.recipe = found.recipe.into();
        settled.findings.listed = Some(found.listed);
        settled.gaps = Some((found.missing_values, found.row_gaps.empty));
        settled.notes.extend(found.note);
        Ok(Verdict::Settled)
    }
}

/// Finds from a sample which rows belong together. The route sees only those.
struct FindTrim(SampledRowsRequest);

impl PendingStep for FindTrim {
    fn pass(&self, view: &View) -> Pass {
        Pass::new(view.clone(), self.0)
    }

    fn absorb(&mut self, answer: Partial, settled: &mut Settled, context: &SolveContext) -> Result<Verdict> {
        let sample = answer.into_rows::<SampledRows>()?;
        let seen = sample.seen;
        let (trim, consistency) = trim_for(sample.into_cells(), &settled.view.recipe, context)?;
        settled.view.trim = Some(trim.into());
        settled.trimming = Some((seen, consistency));
        Ok(Verdict::Settled)
    }
}
