//! The steps that need only the row itself. They run on each block while it is in the cache.
//!
//! To add one, give it a module that implements [`RowStep`], a field in [`RowPipeline`] and an option.

mod log1p;
mod markers;
mod row_total;
mod step;
mod unit_length;

use eigenstream_block::{Block, NumberType};
use eigenstream_moments::Missing;
use eigenstream_reader::{Problem, ReadError};
use serde::{Deserialize, Serialize};

use self::log1p::Log1p;
pub(crate) use self::markers::Markers;
use self::row_total::RowTotal;
pub(crate) use self::step::RowBuffers;
use self::step::{Refusal, RowStep};
use self::unit_length::UnitLength;
pub(crate) use self::unit_length::scale_to_unit;
use crate::error::{Error, Result};

/// The steps that each row goes through, in their order. The default does nothing, and costs nothing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowPipeline {
    #[serde(default, skip_serializing_if = "Markers::is_empty")]
    pub(crate) na: Markers,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) normalize: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) row_total: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) log1p: bool,
}

impl RowPipeline {
    /// The steps that compute new values. The markers come before them all.
    pub(crate) fn steps(&self) -> Vec<Box<dyn RowStep>> {
        let mut steps: Vec<Box<dyn RowStep>> = Vec::new();
        if self.normalize {
            steps.push(Box::new(UnitLength));
        }
        if let Some(total) = self.row_total {
            steps.push(Box::new(RowTotal(total)));
        }
        if self.log1p {
            steps.push(Box::new(Log1p));
        }
        steps
    }

    /// What it does to a row, in order and in words.
    pub fn words(&self) -> Vec<&'static str> {
        let markers = (!self.na.is_empty()).then_some("markers taken for missing");
        markers.into_iter().chain(self.steps().iter().map(|step| step.words())).collect()
    }

    /// Calls `visit` with the prepared rows of `block`, whose columns have these `names`.
    pub(crate) fn apply<R>(
        &self,
        block: &Block<'_>,
        names: &[String],
        buffers: &mut RowBuffers,
        visit: impl FnOnce(&Block<'_>) -> Result<R>,
    ) -> Result<R> {
        let steps = self.steps();
        self.na.apply(block, |block| {
            let Some(number_type) = self.computed_type(|| block.all_types(NumberType::is_narrow_float))
            else {
                return visit(block);
            };
            match buffers.rewrite(block, number_type, |row| steps.iter().try_for_each(|step| step.apply(row)))
            {
                Ok(prepared) => visit(&prepared),
                Err((row, Refusal { column, complaint })) => {
                    let (origin, column) = (block.origin(), column.map(|column| names[column].clone()));
                    let problem = Problem::Row { place: origin.place(row), column, complaint };
                    Err(ReadError { file: origin.file.map(Into::into), problem }.into())
                }
            }
        })
    }

    /// The type of every value afterwards, or nothing if the values keep their own.
    pub(crate) fn computed_type(&self, is_single_precision: impl FnOnce() -> bool) -> Option<NumberType> {
        let steps = self.steps();
        let stays_single = || steps.iter().all(|step| step.keeps_single_precision()) && is_single_precision();
        (!steps.is_empty()).then(|| if stays_single() { NumberType::F32 } else { NumberType::F64 })
    }

    /// How many copies of a block the steps can make.
    pub(crate) fn copies(&self) -> u64 {
        u64::from(self.na.has_numbers()) + u64::from(!self.steps().is_empty())
    }

    /// The options that ask for its steps, as a message mentions them.
    pub(crate) fn options(&self) -> Vec<String> {
        self.steps().iter().map(|step| step.option()).collect()
    }

    /// Fails if gaps are to be filled after a step that can't do without their values.
    pub(crate) fn check_missing(&self, missing: Missing) -> Result<()> {
        match self.steps().iter().find(|step| missing == Missing::Mean && step.needs_whole_row()) {
            Some(step) => Err(Error::InvalidOption(format!(
                "a row with gaps has no size, so {} can't be used with [[missing=mean]]",
                step.option()
            ))),
            None => Ok(()),
        }
    }

    /// The earliest format version that can store these steps.
    pub(crate) fn format_version(&self) -> u32 {
        self.steps()
            .iter()
            .map(|step| step.format_version())
            .fold(if self.na.is_empty() { 1 } else { 3 }, u32::max)
    }
}
