//! The two directions of a model, and finding the scores among some columns.

use std::borrow::Cow;

use eigenstream_reader::Naming;

use crate::error::{Error, Result};
use crate::model::Model;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    /// From features to scores.
    Forward,
    Backward,
}

impl Direction {
    pub fn check(self, model: &Model) -> Result<()> {
        let complaint =
            "scores at unit length have lost their own, so a model with [[normalize_output]] has no inverse";
        if self == Self::Backward && model.is_output_normalized() {
            Err(Error::Incompatible(complaint.into()))
        } else {
            Ok(())
        }
    }

    /// The name of the list column that the results go in, given that of the input.
    pub fn vector_column<'a>(self, model: &'a Model, input: Option<&'a str>) -> Option<&'a str> {
        match self {
            Self::Forward => input,
            // A shorter vector would put the values at other places.
            Self::Backward if matches!(model.features().naming, Naming::VectorPart { .. }) => None,
            Self::Backward => model.features().vector_column().or(input),
        }
    }
}

/// The components whose scores are among the columns of these `names`, rising.
pub(crate) fn components_among<'a>(
    names: impl Iterator<Item = &'a str>,
    model: &Model,
) -> Result<Vec<usize>> {
    let component = |name: &str| {
        name.strip_prefix("pc").filter(|number| !number.starts_with(['0', '+']))?.parse::<usize>().ok()
    };
    let numbers: std::collections::BTreeSet<usize> = names.filter_map(component).collect();
    match numbers.last() {
        Some(last) if *last > model.n_components() => Err(Error::Incompatible(format!(
            "the scores include pc{last}, and the model has {} components",
            model.n_components()
        ))),
        _ => Ok(numbers.into_iter().map(|number| number - 1).collect()),
    }
}

impl Model {
    /// The model whose transform gives the scores of just these `components`. A random rotation of fewer is another one.
    pub(crate) fn that_gave(&self, components: &[usize]) -> Result<Cow<'_, Self>> {
        let are_the_first =
            components.len() < self.n_components() && components.iter().copied().eq(0..components.len());
        Ok(if are_the_first { Cow::Owned(self.truncated(components.len())?) } else { Cow::Borrowed(self) })
    }
}
