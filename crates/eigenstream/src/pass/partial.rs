//! Partial results: what a request gives for some of the data.

use serde::{Deserialize, Serialize};

use super::by_group::GroupStates;
use super::bytes::{decoded, encoded};
use super::columns::ColumnState;
use super::rows::{RowState, Shape};
use crate::error::{Error, Result, unasked};
use crate::state::{Description, State, different_features};

/// The answer to one request for part of the data. Parts merge in their order into the answer for all of it.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Partial {
    /// The sums and the products of the columns.
    Moments(Box<State>),
    #[doc(hidden)]
    Shape(Box<DescribedShape>),
    #[doc(hidden)]
    Rows(RowState),
    #[doc(hidden)]
    Columns(ColumnState),
    /// The answer for some columns, with a digest of the rows that they were cut from, in their order.
    #[doc(hidden)]
    OfPieces(u64, ColumnState),
    #[doc(hidden)]
    Groups(GroupStates<RowState>),
}

/// The shape of some rows, with their features. A fit on a cluster learns both from its first pass.
#[derive(Debug, Serialize, Deserialize)]
pub struct DescribedShape {
    pub(crate) description: Description,
    pub(crate) shape: Shape,
}

impl DescribedShape {
    fn merge(&mut self, later: Self) -> Result<()> {
        let ours = &mut self.description.recipe;
        let theirs = &later.description.recipe;
        if ours.features != theirs.features {
            return Err(different_features(&ours.features, &theirs.features));
        }
        ours.meaning = ours.meaning_with(theirs)?;
        self.shape.merge(later.shape)
    }
}

pub(crate) fn other_rows() -> Error {
    Error::Incompatible(
        "the rows, or their order, changed from one pass to the next; store the frame before the fit".into(),
    )
}

impl Partial {
    /// The answer that a fold's `state` is. One that can open a fit also gets a `description` of its rows.
    pub(crate) fn of_rows(state: RowState, description: impl FnOnce() -> Description) -> Self {
        match state {
            RowState::Sums(sums) => {
                let description = description();
                let (moments, covariates) = sums.finish(&description.recipe);
                Self::Moments(
                    State { description: Description { covariates, ..description }, moments }.into(),
                )
            }
            RowState::Shape(shape) => {
                Self::Shape(DescribedShape { description: description(), shape: *shape }.into())
            }
            other => Self::Rows(other),
        }
    }

    /// The state of a fold over rows. It is an error if this answers another kind of request.
    pub(crate) fn into_rows<S: TryFrom<RowState, Error = Error>>(self) -> Result<S> {
        if let Self::Rows(state) = self { state.try_into() } else { Err(unasked()) }
    }

    /// Adds the part that follows this one.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        match (self, later) {
            (Self::Moments(ours), Self::Moments(theirs)) => ours.merge(*theirs),
            (Self::Shape(ours), Self::Shape(theirs)) => ours.merge(*theirs),
            (Self::Rows(ours), Self::Rows(theirs)) => ours.merge(theirs),
            (Self::OfPieces(rows, ours), Self::OfPieces(same, theirs)) if *rows == same => ours.merge(theirs),
            (Self::OfPieces(..), Self::OfPieces(..)) => Err(other_rows()),
            _ => Err(unasked()),
        }
    }

    /// The state that it holds. It is an error if it answers another kind of request.
    pub fn into_state(self) -> Result<State> {
        if let Self::Moments(state) = self { Ok(*state) } else { Err(unasked()) }
    }

    /// The bytes for another process. Only this release reads them.
    pub fn to_bytes(&self) -> Vec<u8> {
        encoded(self)
    }

    /// Reads what [`to_bytes`](Self::to_bytes) made.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        decoded(bytes)
    }
}
