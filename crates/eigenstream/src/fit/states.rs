//! Summing rows into a state that outlives the run, and solving such a state.

use std::sync::Arc;

use eigenstream_moments::{Arithmetic, Moments};

use super::counted::CountedFit;
use super::machine::Next;
use crate::dataset::Dataset;
use crate::error::{Result, require};
use crate::exec::{FitReport, Inputs, LocalExecutor, with_any_cache};
use crate::model::Model;
use crate::options::{Pca, Shard};
use crate::pass::rows::SumsRequest;
use crate::pass::{Partial, Pass};
use crate::plan::{CovariancePlan, Purpose};
use crate::preprocess::Removal;
use crate::preprocess::checked_meaning;
use crate::state::{State, needs_no_factor};

/// What is known beforehand of how well conditioned some rows are.
#[derive(Clone, Copy)]
pub(super) enum Conditioning<'a> {
    Unknown,
    /// They will be added to these sums, which may make up for their lack.
    Beside(&'a Moments),
    /// Their plain sums would lose digits.
    Ill,
}

impl Pca {
    /// Reads `data`, or one shard of it, into a state, and merges in any states among its files.
    pub fn accumulate(&self, data: &Dataset, shard: Option<Shard>) -> Result<(State, FitReport)> {
        self.sum_up(Inputs { shard, ..Inputs::new(&self.options, data)? }, Conditioning::Unknown)
    }

    /// Adds the rows of `data` to `state`, by its features and preprocessing. After an error it is as it was.
    pub fn add_rows(&self, state: &mut State, data: &Dataset) -> Result<()> {
        let (more, report) =
            self.sum_up(self.inputs_after(state, data)?, Conditioning::Beside(&state.moments))?;
        if report.states == 0 { state.add_batch(more) } else { state.merge(more) }
    }

    /// The rows of `data`, as they have to be read to join a `state`.
    pub(super) fn inputs_after<'a>(&self, state: &State, data: &'a Dataset) -> Result<Inputs<'a>> {
        self.options.check_unmeasured()?;
        self.options.check_against(&state.description.recipe)?;
        let mut recipe = state.description.recipe.clone();
        recipe.pipeline.na = data.with_own_markers(&recipe.pipeline).na.and(&self.options.na);
        recipe.meaning = checked_meaning(Some(&data.source), &recipe.pipeline, self.options.logged)?;
        data.source.refuse_repeated_times(&[])?;
        Ok(Inputs::with_recipe(data, recipe.into()))
    }

    /// The state of some `inputs`. Where their plain sums would lose digits it has a triangular factor, which takes a second pass
    /// unless the first rows show the need.
    pub(super) fn sum_up(
        &self,
        mut inputs: Inputs<'_>,
        conditioning: Conditioning<'_>,
    ) -> Result<(State, FitReport)> {
        self.options.check_unmeasured()?;
        self.options.check_rounds(false)?;
        require(self.options.sample.is_none(), "a state holds all rows, so [[sample]] is only for a fit")?;
        require(
            inputs.shard.is_none() || (inputs.states.is_empty() && self.options.cache.is_none()),
            "[[shard]] can't be used with states or with [[cache]]",
        )?;
        if inputs.recipe.pipeline.awaits_covariates() {
            Arc::make_mut(&mut inputs.recipe).pipeline.set_removal(Removal::WhileSumming);
        }
        let pool = self.runtime.pool()?;
        let view = inputs.view();
        let mut local = LocalExecutor::new(self, &pool, inputs, view.clone())?;
        let plan = local.planned(self, |planner| CovariancePlan::new(planner, Purpose::Store))?;
        local.report.plan = Some(plan.summary.clone());
        let expects_factor = plan.factored.is_some()
            && match conditioning {
                Conditioning::Beside(earlier) => earlier.has_factor(),
                // The preview would read a file that the cache may have spared.
                Conditioning::Unknown => self.options.cache.is_none() && local.starts_ill_conditioned()?,
                Conditioning::Ill => false,
            };
        let mut executor = with_any_cache(local)?;
        let mut read = |request: SumsRequest, layout, number| {
            executor
                .answer(&Pass { layout: Some(layout), ..Pass::new(view.clone(), request).numbered(number) })?
                .into_state()
        };
        let with_factor = SumsRequest { arithmetic: Arithmetic::Double, rotation: None, keeps_factor: true };
        let state = match (plan.factored, conditioning) {
            (None, _) => read(plan.first_request(), plan.first, 1)?,
            (Some(layout), Conditioning::Ill) => read(with_factor, layout, 2)?,
            (Some(layout), _) if expects_factor => read(with_factor, layout, 1)?,
            (Some(layout), _) => {
                let earlier = if let Conditioning::Beside(sums) = conditioning { Some(sums) } else { None };
                let mut plain = read(plan.first_request(), plan.first, 1)?;
                if needs_no_factor(&mut plain.moments, earlier) {
                    plain
                } else {
                    drop(plain);
                    read(with_factor, layout, 2)?
                }
            }
        };
        Ok((state, executor.finish()))
    }

    /// Solves a state. It is as exact as a fit of its rows, unless it was kept cheaply from a fit or stored by an earlier
    /// release. [`Model::is_rough`] says whether that has cost digits.
    pub fn fit_state(&self, state: State) -> Result<Model> {
        self.options.check_ungrouped()?;
        self.options.check_rereading(false)?;
        let once = self.clone().with_max_passes(1);
        match CountedFit::open(&once, Partial::Moments(state.into()), &self.runtime.pool()?)? {
            (_, Next::Done(model)) => Ok(*model),
            (_, Next::Read(_)) => unreachable!("only one pass was allowed"),
        }
    }
}
