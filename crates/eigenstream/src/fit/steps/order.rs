//! The order of the steps, and which of them share a pass.

use std::collections::VecDeque;

use super::covariates::FitCovariates;
use super::empty_columns::LeaveOutEmptyColumns;
use super::filter::FilterFeatures;
use super::measure::MeasureColumns;
use super::median::MedianTotal;
use super::pending::{PendingStep, Settled, Verdict};
use super::prune::PruneVariants;
use super::sample::DrawSample;
use super::trim::FindTrim;
use super::variable::{ChooseByDispersion, ChooseByTrend};
use crate::error::{Result, unasked};
use crate::options::{FitOptions, RowTotal, VariableBy};
use crate::pass::rows::{
    RowTotalsRequest, SampleRequest, SampledRowsRequest, StatesTogether, TogetherRequest,
};
use crate::pass::{Partial, Pass, Request, View};
use crate::preprocess::Measuring;
use crate::routes::SolveContext;

/// The steps that are not settled yet.
#[derive(Default)]
pub(in crate::fit) struct Steps {
    queue: VecDeque<Box<dyn PendingStep>>,
    /// How many of them wait for the answer to the last pass.
    waiting: usize,
}

impl Steps {
    /// The steps that the `options` ask for and that are not `settled` yet. A wide route that can't preview its rows
    /// `needs_columns` to be known, as the measured steps do.
    pub fn new(options: &FitOptions, settled: &mut Settled, needs_columns: bool) -> Self {
        let mut queue = VecDeque::<Box<dyn PendingStep>>::new();
        if let Some(count) = options.sample.filter(|_| settled.view.sample.is_none()) {
            queue.push_back(Box::new(DrawSample(SampleRequest { count, seed: options.seed })));
            // A sample may lack all values of a column that has some.
            settled.findings.are_columns_known = false;
        }
        let filter = options.feature_filter();
        // The sweep that opens genotypes has mostly tested and pruned them already.
        let is_swept = settled.view.recipe.pipeline.is_filtered_by_counts;
        if !filter.counted.is_empty() && !is_swept {
            let has_batches =
                options.variable_by == Some(VariableBy::SeuratV3) && options.variable_within.is_some();
            queue.push_back(Box::new(FilterFeatures { filter, has_batches }));
        }
        let awaits_covariates = settled.view.recipe.pipeline.awaits_covariates();
        if needs_columns || awaits_covariates || options.measuring_passes() > 0 {
            queue.push_back(Box::new(LeaveOutEmptyColumns));
        }
        let has_batches = options.variable_within.is_some();
        let by_trend = options.top_variable.filter(|_| options.variable_by == Some(VariableBy::SeuratV3));
        queue.extend(by_trend.map(|count| Box::new(ChooseByTrend::new(count, has_batches)) as _));
        if options.row_total == Some(RowTotal::Median) {
            queue.push_back(Box::new(MedianTotal(RowTotalsRequest::ALL)));
        }
        let by_dispersion = options.top_variable.filter(|_| by_trend.is_none());
        queue.extend(
            by_dispersion.filter(|_| has_batches).map(|count| Box::new(ChooseByDispersion(count)) as _),
        );

        let measuring =
            Measuring { top_variable: by_dispersion.filter(|_| !has_batches), clip: options.clip };
        let measure = |asked: Measuring| {
            (asked.top_variable.is_some() || asked.clip.is_some())
                .then(|| Box::new(MeasureColumns(asked)) as _)
        };
        let pruning = options.pruning().filter(|_| !is_swept);
        if awaits_covariates || pruning.is_some() {
            queue.extend(measure(Measuring { clip: None, ..measuring }));
            queue.extend(pruning.map(|pruning| Box::new(PruneVariants::new(pruning)) as _));
            queue.extend(awaits_covariates.then(|| Box::new(FitCovariates::default()) as _));
            queue.extend(measure(Measuring { top_variable: None, ..measuring }));
        } else {
            queue.extend(measure(measuring));
        }
        if options.robust {
            queue.push_back(Box::new(FindTrim(SampledRowsRequest { seed: options.seed })));
        }
        Self { queue, waiting: 0 }
    }

    /// The pass that each would start with on this `view`.
    pub fn first_passes(&self, view: &View) -> impl Iterator<Item = Pass> {
        self.queue.iter().map(|step| step.pass(view))
    }

    /// Gives any `answer` to the steps that asked for it. It returns the next pass, and whether that counts as one.
    pub fn next(
        &mut self,
        answer: Option<Partial>,
        settled: &mut Settled,
        context: &SolveContext,
    ) -> Result<Option<(Pass, bool)>> {
        let answers = match answer {
            Some(answer) if self.waiting > 1 => {
                answer.into_rows::<StatesTogether>()?.0.into_iter().map(Partial::Rows).collect()
            }
            answer => Vec::from_iter(answer),
        };
        let mut place = 0;
        for answer in answers {
            match self.queue.get_mut(place).ok_or_else(unasked)?.absorb(answer, settled, context)? {
                Verdict::Settled => drop(self.queue.remove(place)),
                Verdict::NeedsAnotherPass => place += 1,
            }
        }
        while let Some(step) = self.queue.front_mut() {
            match step.begin(settled, context)? {
                Verdict::Settled => drop(self.queue.pop_front()),
                Verdict::NeedsAnotherPass => break,
            }
        }
        let Some(first) = self.queue.front() else { return Ok(None) };
        let pass = first.pass(&settled.view);
        let second = self.queue.get(1).filter(|_| first.leaves_inputs()).map(|step| step.pass(&settled.view));
        let (request, waiting) = match (pass.request, second.filter(|second| second.view == pass.view)) {
            (Request::Rows(ours), Some(Pass { request: Request::Rows(theirs), .. }))
                if self.queue[1].leaves_inputs() =>
            {
                (TogetherRequest(vec![ours, theirs]).into(), 2)
            }
            (request, _) => (request, 1),
        };
        self.waiting = waiting;
        Ok(Some((Pass::new(pass.view, request), first.is_counted())))
    }
}
