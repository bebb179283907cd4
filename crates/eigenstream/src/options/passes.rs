//! The passes that the options ask for before a route can start.

use eigenstream_moments::Missing;

use super::fit::FitOptions;
use super::names::{Method, RowTotal, VariableBy};
use crate::error::{Result, require};
use crate::preprocess::Measuring;

/// Up to this many features the covariance route is always taken, and it fits the covariates in its own pass.
const FEW_FEATURES: usize = 256;

impl FitOptions {
    /// The choice and the clipping that need each column measured before the route, if there are any.
    pub(crate) fn measuring(&self) -> Option<Measuring> {
        let Self { top_variable, clip, .. } = *self;
        (top_variable.is_some() || clip.is_some()).then_some(Measuring { top_variable, clip })
    }

    /// What each of the least passes before the route is for, where the covariates need one or not.
    pub(crate) fn passes_before(&self, awaits_covariates: bool) -> Vec<String> {
        let only = |is_asked: bool, purpose: &'static str| is_asked.then_some(purpose);
        let filter =
            only(!self.feature_filter().counted.is_empty(), "count each feature's values for its tests");
        let median = only(self.row_total == Some(RowTotal::Median), "find the median of the rows' totals");
        let choice = only(self.top_variable.is_some(), "choose the most variable features");
        let clip = only(self.clip.is_some(), "measure each feature for the clipping");
        let mut passes = match self.variable_by {
            Some(VariableBy::SeuratV3) => {
                vec![[filter, Some("fit the trend of the variances")], [choice, median]]
            }
            _ => vec![[filter, None], [median, None], [choice, None]],
        };
        let is_clip_measured_with_choice = choice.is_some()
            && self.prune.is_none()
            && self.variable_by != Some(VariableBy::SeuratV3)
            && self.variable_within.is_none();
        let prune = only(self.prune.is_some(), "prune the variants for linkage");
        if choice.is_some() {
            passes.push([prune, None]);
        } else {
            passes[0][1] = prune;
        }
        match passes.last_mut() {
            _ if awaits_covariates => passes.push([Some("fit the covariates"), clip]),
            Some(last) if is_clip_measured_with_choice => last[1] = clip,
            _ => passes.push([clip, None]),
        }
        passes.push([only(self.robust, "find the rows that belong together"), None]);
        let spelt =
            passes.into_iter().map(|purposes| Vec::from_iter(purposes.into_iter().flatten()).join(", and "));
        spelt.filter(|purposes| !purposes.is_empty()).collect()
    }

    /// The least passes that the steps take before the route. Covariates alone may need none.
    pub(crate) fn measuring_passes(&self) -> u32 {
        self.passes_before(false).len() as u32
    }

    /// Whether rows of this `width`, with this policy for `missing` values, have their covariates fitted while they
    /// are summed, even if they could be read again.
    pub(crate) fn regresses_while_summing(&self, width: usize, missing: Missing) -> bool {
        let is_summed = self
            .method
            .map_or(width <= FEW_FEATURES || self.passes == Some(1), |method| method == Method::Covariance);
        is_summed && !missing.keeps_gaps() && self.measuring_passes() == 0 && self.sample.is_none()
    }

    /// Refuses the steps that take a pass of their own, for a job that can't read all its rows beforehand.
    pub(crate) fn check_unmeasured(&self) -> Result<()> {
        let refuse = |is_asked: bool, subject: &str, advice: &str| {
            require(
                !is_asked,
                &format!(
                    "{subject} all rows before the fit does, so it can't be used with pipes, states or added rows{advice}"
                ),
            )
        };
        refuse(self.top_variable.is_some(), "[[top_variable]] reads", "; [[features]] can")?;
        refuse(self.clip.is_some(), "[[clip]] reads", "")?;
        refuse(self.prune.is_some(), "[[prune]] reads", "; [[features]] can")?;
        refuse(self.robust, "[[robust]] reads", "")?;
        refuse(self.row_total == Some(RowTotal::Median), "[[row_total=median]] reads", "; give a number")?;
        refuse(
            !self.feature_filter().counted.is_empty(),
            "a test of nonzero, missing or maf in [[where_feature]] counts",
            "; [[exclude_features]] can",
        )
    }
}
