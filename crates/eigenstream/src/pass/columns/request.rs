//! What the Gram route asks of the slabs, and what it gets back.

use eigenstream_moments::{Arithmetic, LinearMap, Scaling};
use serde::{Deserialize, Serialize};

use super::gram::{GramFold, GramSums};
use super::loadings::{Loadings, LoadingsFold};
use super::slabs::{ColumnSource, SlabReader, Slabs};
use crate::error::{Result, unasked};
use crate::pass::fold::Fold;

#[derive(Serialize, Deserialize)]
pub(crate) enum ColumnRequest {
    /// The products of the scaled rows with one another.
    Gram { scaling: Scaling, arithmetic: Arithmetic, rotation: Option<LinearMap> },
    /// The scaled columns times some vectors that have an entry for each row.
    Loadings { scaling: Scaling, vectors: LinearMap },
}

/// The answer to a request of the Gram route, for some of the columns.
#[derive(Debug, Serialize, Deserialize)]
#[allow(private_interfaces)]
pub enum ColumnState {
    Gram(Box<GramSums>),
    Loadings(Loadings),
}

impl ColumnState {
    /// Adds the columns that follow these.
    pub(crate) fn merge(&mut self, later: Self) -> Result<()> {
        match (self, later) {
            (Self::Gram(ours), Self::Gram(theirs)) => ours.merge(*theirs),
            (Self::Loadings(ours), Self::Loadings(theirs)) => ours.merge(theirs),
            _ => Err(unasked()),
        }
    }
}

/// A way to run a fold over all slabs.
pub(crate) trait SlabRunner {
    fn run<F: Fold>(&self, fold: &F, slabs: &SlabReader<'_>) -> Result<F::State>;
}

impl ColumnRequest {
    pub fn scaling(&self) -> &Scaling {
        let (Self::Gram { scaling, .. } | Self::Loadings { scaling, .. }) = self;
        scaling
    }

    /// The map that each column goes through, if there is one.
    pub fn map(&self) -> Option<&LinearMap> {
        match self {
            Self::Gram { rotation, .. } => rotation.as_ref(),
            Self::Loadings { vectors, .. } => Some(vectors),
        }
    }

    /// Answers it for the `slabs` of a `source`.
    pub fn answer(
        &self,
        slabs: &Slabs,
        source: &dyn ColumnSource,
        runner: &impl SlabRunner,
    ) -> Result<ColumnState> {
        Ok(match self {
            Self::Gram { arithmetic, rotation, .. } => {
                let reader = SlabReader::new(slabs, source, *arithmetic);
                let moments = runner.run(&GramFold::new(slabs, *arithmetic, rotation.as_ref()), &reader)?;
                let (stats, gaps_by_row) = reader.finish();
                let sums = GramSums { moments, stats, gaps_by_row, uncentred: slabs.uncentred.clone() };
                ColumnState::Gram(sums.into())
            }
            Self::Loadings { vectors, .. } => {
                let reader = SlabReader::new(slabs, source, Arithmetic::Double);
                ColumnState::Loadings(runner.run(&LoadingsFold::new(slabs, vectors), &reader)?)
            }
        })
    }
}
