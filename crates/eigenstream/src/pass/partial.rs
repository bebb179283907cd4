//! Partial results: what a request gives for some of the data.

use eigenstream_moments::{ColumnStats, Moments, Products};
use serde::{Deserialize, Serialize};

use super::bytes::{decoded, encoded};
use crate::error::{Error, Result};
use crate::preprocess::MeasuredColumns;
use crate::state::{Description, State, common, different_features};

/// The answer to one request for part of the data. Parts merge in their order into the answer for all of it.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Partial {
    /// The sums and the products of the columns.
    Moments(Box<State>),
    #[doc(hidden)]
    Columns(Box<MeasuredColumns>),
    #[doc(hidden)]
    FirstRows(FirstRows),
    #[doc(hidden)]
    Products(Products),
    #[doc(hidden)]
    Gram(Box<GramSums>),
    /// For each stretch of columns, one component after another.
    #[doc(hidden)]
    Loadings(Vec<Vec<f64>>),
    #[doc(hidden)]
    Shape(Box<DataShape>),
    /// The answer for some columns, with a digest of the rows that they were cut from, in their order.
    #[doc(hidden)]
    OfColumns(u64, Box<Partial>),
}

/// The start of the data.
#[derive(Debug, Serialize, Deserialize)]
pub struct FirstRows {
    /// The rows, one after another.
    pub(crate) values: Vec<f64>,
    /// Rough means and deviations.
    pub(crate) stats: ColumnStats,
    /// The epsilon of the type of each column.
    pub(crate) epsilons: Vec<f64>,
}

/// The sums of the transposed matrix, for some of its columns.
#[derive(Debug, Serialize, Deserialize)]
pub struct GramSums {
    pub(crate) moments: Moments,
    pub(crate) stats: ColumnStats,
    /// Sparse columns keep their means, which lie along this unit vector and are still to be taken out.
    pub(crate) uncentred: Option<Vec<f64>>,
}

impl GramSums {
    /// Adds the columns that follow these.
    pub(crate) fn merge(&mut self, later: Self) -> Result<()> {
        self.stats.append(later.stats);
        self.moments.merge(later.moments).map_err(|_| unlike())
    }
}

/// What a route has to know of rows that lie in other processes.
#[derive(Debug, Serialize, Deserialize)]
pub struct DataShape {
    pub(crate) description: Description,
    pub(crate) rows: u64,
    /// The cells that they list, if all are sparse.
    pub(crate) listed: Option<f64>,
    pub(crate) value_bytes: usize,
    pub(crate) is_single_precision: bool,
    pub(crate) fits_single: bool,
    /// The columns without any value; nothing if there are no rows.
    pub(crate) empty: Option<Vec<usize>>,
}

impl DataShape {
    fn merge(&mut self, later: Self) -> Result<()> {
        let (ours, theirs) = (&self.description.recipe.features, &later.description.recipe.features);
        if ours != theirs {
            return Err(different_features(ours, theirs));
        }
        self.description.recipe.meaning = self.description.recipe.meaning_with(&later.description.recipe)?;
        self.rows += later.rows;
        self.listed = self.listed.zip(later.listed).map(|(ours, theirs)| ours + theirs);
        self.value_bytes = self.value_bytes.max(later.value_bytes);
        self.is_single_precision &= later.is_single_precision;
        self.fits_single &= later.fits_single;
        self.empty =
            self.empty.take().into_iter().chain(later.empty).reduce(|ours, theirs| common(&ours, &theirs));
        Ok(())
    }
}

pub(crate) fn other_rows() -> Error {
    Error::Incompatible(
        "the rows, or their order, changed from one pass to the next; store the frame before the fit".into(),
    )
}

fn unlike() -> Error {
    Error::Incompatible("these partial results answer different requests".into())
}

impl Partial {
    /// Adds the part that follows this one.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        match (self, later) {
            (Self::Moments(ours), Self::Moments(theirs)) => ours.merge(*theirs)?,
            (Self::Columns(ours), Self::Columns(theirs)) => ours.merge(&theirs),
            (Self::FirstRows(ours), Self::FirstRows(theirs)) if ours.values.is_empty() => *ours = theirs,
            (Self::FirstRows(_), Self::FirstRows(_)) => {}
            (Self::Products(ours), Self::Products(mut theirs)) => ours.drain(&mut theirs),
            (Self::Gram(ours), Self::Gram(theirs)) => ours.merge(*theirs)?,
            (Self::Loadings(ours), Self::Loadings(theirs)) => ours.extend(theirs),
            (Self::Shape(ours), Self::Shape(theirs)) => ours.merge(*theirs)?,
            (Self::OfColumns(rows, ours), Self::OfColumns(same, theirs)) if *rows == same => {
                ours.merge(*theirs)?
            }
            (Self::OfColumns(..), Self::OfColumns(..)) => return Err(other_rows()),
            _ => return Err(unlike()),
        }
        Ok(())
    }

    /// The state that it holds. It is an error if it answers another kind of request.
    pub fn into_state(self) -> Result<State> {
        if let Self::Moments(state) = self { Ok(*state) } else { Err(unlike()) }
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
