//! The steps that need only the row itself. They run on each block while it is in the cache.
//!
//! To add one, give it a module that implements [`RowStep`], a field in [`RowPipeline`] and an option.

mod choice;
mod clip;
mod log1p;
mod markers;
mod row_total;
mod step;
mod unit_length;

use std::sync::Arc;

use eigenstream_block::NumberType;
use eigenstream_moments::Missing;
use eigenstream_reader::Features;
use serde::{Deserialize, Serialize};

pub(crate) use self::choice::Choice;
pub(super) use self::choice::{Chooser, ChosenCells};
pub(crate) use self::clip::Clip;
pub(super) use self::clip::{ClippedCells, Clipper};
use self::log1p::Log1p;
pub(crate) use self::markers::Markers;
use self::row_total::ToTotal;
pub(crate) use self::row_total::sum_without_gaps;
pub(crate) use self::step::RowBuffers;
pub(super) use self::step::{Refusal, RowStep};
use self::unit_length::UnitLength;
pub(crate) use self::unit_length::scale_to_unit;
use super::covariates::{CovariateFit, Regression, Removal};
use crate::error::{Error, Result};

/// The steps that each row goes through, in their order. The default does nothing, and costs nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowPipeline {
    #[serde(default, skip_serializing_if = "Markers::is_empty")]
    pub(crate) na: Markers,
    /// The features as they are stored, where tests have left some out or row facts are counted over them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) unfiltered: Option<Arc<Features>>,
    /// Whether a test has counted the rows, so that other rows might leave out other features.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_filtered_by_counts: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) normalize: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) row_total: Option<f64>,
    /// Whether that total is the median of the fitted rows' own. Until a pass has found it, 1 stands in for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) row_total_is_median: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) log1p: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) choice: Option<Choice>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) regress: Option<Regression>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) clip: Option<Clip>,
}

impl RowPipeline {
    /// The steps that compute new values from the row alone. The markers come before them, and the clipping after.
    pub(crate) fn steps(&self) -> Vec<Box<dyn RowStep>> {
        let mut steps: Vec<Box<dyn RowStep>> = Vec::new();
        if self.normalize {
            steps.push(Box::new(UnitLength));
        }
        if let Some(total) = self.row_total {
            steps.push(Box::new(ToTotal { total, is_median: self.row_total_is_median }));
        }
        if self.log1p {
            steps.push(Box::new(Log1p));
        }
        steps
    }

    /// The pipeline that only turns markers into gaps.
    pub(crate) fn markers_only(&self) -> Self {
        Self { na: self.na.clone(), unfiltered: self.unfiltered.clone(), ..Self::default() }
    }

    /// What it does to a row, in order and in words.
    pub fn words(&self) -> Vec<&'static str> {
        let markers = (!self.na.is_empty()).then_some("markers taken for missing");
        let choice = self
            .choice
            .as_ref()
            .map(|choice| choice.top_variable.map_or("listed features", |_| "the most variable features"));
        markers
            .into_iter()
            .chain(self.steps().iter().map(|step| step.words()))
            .chain(choice)
            .chain(self.regress.as_ref().map(|_| "covariates taken off"))
            .collect()
    }

    /// The columns and row facts that are taken off the features.
    pub fn covariates(&self) -> &[String] {
        self.regress.as_ref().map_or(&[], |regress| &regress.covariates)
    }

    /// How those come off.
    pub(crate) fn removal(&self) -> Option<&Removal> {
        Some(&self.regress.as_ref()?.removal)
    }

    /// Changes how they come off, if there are any.
    pub(crate) fn set_removal(&mut self, removal: Removal) {
        if let Some(regress) = &mut self.regress {
            regress.removal = removal;
        }
    }

    pub(crate) fn covariate_fit(&self) -> Option<&Arc<CovariateFit>> {
        self.regress.as_ref()?.fit()
    }

    pub(crate) fn coefficient_bytes(&self) -> u64 {
        self.covariate_fit().map_or(0, |fit| size_of_val(&fit.coefficients[..]) as u64)
    }

    /// Whether a pass has still to fit the covariates.
    pub(crate) fn awaits_covariates(&self) -> bool {
        matches!(self.removal(), Some(Removal::Later))
    }

    /// Whether sparse rows become dense.
    pub(crate) fn makes_rows_dense(&self) -> bool {
        matches!(self.removal(), Some(Removal::FromRows(_)))
    }

    /// Its markers and the steps that compute from the row alone, under the names of their options.
    pub fn settings(&self) -> serde_json::Map<String, serde_json::Value> {
        let Self { normalize, row_total, row_total_is_median, log1p, .. } = *self;
        let plain =
            Self { na: self.na.clone(), normalize, row_total, row_total_is_median, log1p, ..Self::default() };
        serde_json::to_value(plain).and_then(serde_json::from_value).expect("it is a struct")
    }

    /// The features that the model's were chosen from, if there was a choice.
    pub fn inputs(&self) -> Option<&Features> {
        self.choice.as_ref().map(|choice| &*choice.inputs)
    }

    /// How many of the most variable features were asked for.
    pub fn top_variable(&self) -> Option<usize> {
        self.choice.as_ref()?.top_variable
    }

    /// The sum that each row is scaled to.
    pub fn row_total(&self) -> Option<f64> {
        self.row_total
    }

    /// The limit of the scaled values.
    pub fn clip(&self) -> Option<f64> {
        self.clip.as_ref().map(|clip| clip.limit)
    }

    /// Whether a step has come from a pass over the rows, so that it suits no others.
    pub(crate) fn is_measured(&self) -> bool {
        self.clip.is_some()
            || self.top_variable().is_some()
            || self.row_total_is_median
            || self.is_filtered_by_counts
            || self.covariate_fit().is_some()
    }

    pub(crate) fn has_row_size(&self) -> bool {
        self.steps().iter().any(|step| step.needs_whole_row())
    }

    /// The type of every value afterwards, or nothing if the values keep their own.
    pub(crate) fn computed_type(&self, is_single_precision: impl FnOnce() -> bool) -> Option<NumberType> {
        let steps = self.steps();
        let stays_single = || steps.iter().all(|step| step.keeps_single_precision()) && is_single_precision();
        match () {
            _ if self.clip.is_some() => Some(NumberType::F64),
            _ if steps.is_empty() && self.regress.is_none() => None,
            _ => Some(if stays_single() { NumberType::F32 } else { NumberType::F64 }),
        }
    }

    /// Whether it has steps after which float32 rows may be float32 again.
    pub(crate) fn can_round(&self) -> bool {
        self.computed_type(|| true) == Some(NumberType::F32)
    }

    /// The options that ask for its steps, as a message mentions them.
    pub(crate) fn options(&self) -> Vec<String> {
        let regress =
            self.regress.as_ref().map(|regress| format!("[[regress]] {}", regress.covariates.join(",")));
        self.steps().iter().map(|step| step.option()).chain(regress).collect()
    }

    /// Fails if gaps are to be kept after a step that can't do without their values.
    pub(crate) fn check_missing(&self, missing: Missing) -> Result<()> {
        match self.steps().iter().find(|step| missing.keeps_gaps() && step.needs_whole_row()) {
            Some(step) => Err(Error::InvalidOption(format!(
                "a row with gaps has no size, so {} can't be used with {}",
                step.option(),
                missing_option(missing)
            ))),
            None => Ok(()),
        }
    }

    /// The earliest format version that can store these steps, with this policy for `missing` values.
    pub(crate) fn format_version(&self, missing: Missing) -> u32 {
        let of_others =
            if self.na.is_empty() && self.choice.is_none() && self.clip.is_none() { 1 } else { 3 };
        let of_policy = if missing.estimates_gaps() || self.regress.is_some() || self.unfiltered.is_some() {
            4
        } else {
            1
        };
        self.steps().iter().map(|step| step.format_version()).fold(of_policy.max(of_others), u32::max)
    }
}

/// The option that asks for a policy, as a message mentions it.
pub(crate) fn missing_option(missing: Missing) -> String {
    format!("[[missing={missing:?}]]").to_lowercase()
}
