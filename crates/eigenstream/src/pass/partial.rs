//! Partial results: what a request gives for some of the data.

use eigenstream_moments::{ColumnStats, Moments, Products};
use serde::{Deserialize, Serialize};

use super::bytes::{decoded, encoded};
use crate::error::{Error, Result};
use crate::state::State;

/// The answer to one request for part of the data. Parts merge in their order into the answer for all of it.
#[derive(Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Partial {
    /// The sums and the products of the columns.
    Moments(Box<State>),
    #[doc(hidden)]
    FirstRows(FirstRows),
    #[doc(hidden)]
    Products(Products),
    #[doc(hidden)]
    Gram(Box<GramSums>),
    /// One component after another, with zeros for the columns of other parts.
    #[doc(hidden)]
    Loadings(Vec<f64>),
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

fn unlike() -> Error {
    Error::Incompatible("these partial results answer different requests".into())
}

impl Partial {
    /// Adds the part that follows this one.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        match (self, later) {
            (Self::Moments(ours), Self::Moments(theirs)) => ours.merge(*theirs)?,
            (Self::FirstRows(ours), Self::FirstRows(theirs)) if ours.values.is_empty() => *ours = theirs,
            (Self::FirstRows(_), Self::FirstRows(_)) => {}
            (Self::Products(ours), Self::Products(mut theirs)) => ours.drain(&mut theirs),
            (Self::Gram(ours), Self::Gram(theirs)) => ours.merge(*theirs)?,
            (Self::Loadings(ours), Self::Loadings(theirs)) => {
                for (ours, theirs) in ours.iter_mut().zip(theirs) {
                    *ours += theirs;
                }
            }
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
