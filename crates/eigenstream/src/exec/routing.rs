//! Planning a route on this machine, which can preview its rows and copy them to a spill file.

use eigenstream_reader::Sample;

use super::executor::{Executor, RouteOrder, RoutePlanner};
use super::local::LocalExecutor;
use super::report::FitReport;
use crate::error::Result;
use crate::pass::rows::{EMPTY_COLUMNS_NOTE, EmptyColumns, EmptyColumnsRequest};
use crate::pass::{Partial, Pass, View};
use crate::plan::{CovariancePlan, FitPlan};
use crate::profile::{Findings, InputProfile};

impl Executor for LocalExecutor<'_> {
    fn answer(&mut self, pass: &Pass) -> Result<Partial> {
        self.answer_keeping(pass, None)
    }

    fn finish(self: Box<Self>) -> FitReport {
        self.into_report()
    }
}

impl RoutePlanner for LocalExecutor<'_> {
    fn plan_route(&mut self, order: RouteOrder<'_>) -> Result<(FitPlan, View)> {
        self.bind(order.view)?;
        if !self.profile().is_spilled {
            self.note(order.findings);
        }
        let mut plan = self.plan_after_preview(order)?;
        if plan.spill().is_some() && self.gains_by_seeking_empty_columns(order) {
            self.leave_out_empty_columns(order.findings)?;
            plan = self.plan_after_preview(order)?;
        }
        if let Some(spill) = plan.spill().filter(|_| !self.profile().is_spilled) {
            // Only now is the shape known, and it may suit another route.
            self.spill(&spill)?;
            plan = self.planned(order.pca, |planner| planner.choose(order.method))?;
        }
        self.report.plan = Some(plan.summary().clone());
        Ok((plan, self.rows.view.clone()))
    }

    fn sample_of(&self, count: u64, fitted: u64, seed: u64) -> Option<Sample> {
        self.inputs.data.sample_of(count, self.inputs.data.rows().or(Some(fitted)), seed)
    }

    fn are_sparse(&self) -> bool {
        self.profile().shape.listed.is_some()
    }
}

impl LocalExecutor<'_> {
    /// The plan for an `order`, made again where the first rows show a need or a gain.
    pub fn plan_after_preview(&mut self, RouteOrder { pca, method, .. }: RouteOrder<'_>) -> Result<FitPlan> {
        let profile = self.profile();
        pca.options.check_rereading(profile.is_repeatable && !profile.has_states)?;
        match self.planned(pca, |planner| planner.choose(method))? {
            FitPlan::Covariance(CovariancePlan { preview: Some((count, rows)), .. }) => {
                self.preview_spectrum(count, rows)?
            }
            plan @ FitPlan::Covariance(_) => return Ok(plan),
            plan if plan.spill().is_some() || profile.is_spilled || profile.are_columns_known => {
                return Ok(plan);
            }
            _ => self.rows.input.profile.may_have_empty_columns = self.starts_with_empty_column()?,
        }
        self.planned(pca, |planner| planner.choose(method))
    }

    /// Whether a pass that finds the empty columns may spare a copy of the rows, which takes several times as long.
    fn gains_by_seeking_empty_columns(&self, order: RouteOrder<'_>) -> bool {
        let InputProfile { shape, is_repeatable, is_slow, is_spilled, are_columns_known, .. } =
            self.profile();
        // The copy of a slow file finds them by itself, but if gaps are filled it has to be made twice.
        let is_cheaper = !is_slow || order.view.recipe.missing.keeps_gaps();
        let can_read_again =
            is_repeatable && order.pca.options.passes.is_none() && !self.inputs.data.source.is_remote();
        is_cheaper && can_read_again && shape.listed.is_none() && !is_spilled && !are_columns_known
    }

    fn leave_out_empty_columns(&mut self, findings: Findings) -> Result<()> {
        let view = self.rows.view.clone();
        let empty: EmptyColumns = self.answer(&Pass::new(view.clone(), EmptyColumnsRequest))?.into_rows()?;
        if let Some(recipe) = empty.left_out_of(&view.recipe, &self.pca.options)? {
            self.bind(&view.with_recipe(recipe))?;
            self.report.notes.push(EMPTY_COLUMNS_NOTE.into());
        }
        self.rows.input.profile.may_have_empty_columns = false;
        self.note(Findings { are_columns_known: true, ..findings });
        Ok(())
    }
}
