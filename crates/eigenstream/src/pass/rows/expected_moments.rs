//! The sums that a Gaussian model expects of rows with gaps, which is one round of EM on a whole covariance.

use eigenstream_block::Block;
use eigenstream_moments::{ExpectedMoments, Gaussian, GaussianImputer};
use eigenstream_solver::GaussianIteration;
use serde::{Deserialize, Serialize};

use crate::budget::{FoldBytes, fit_sizes};
use crate::error::{Result, unasked};
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};
use crate::runtime::Runtime;

#[derive(Serialize, Deserialize)]
pub(crate) struct ExpectedMomentsRequest(pub Gaussian);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ExpectedSums(pub ExpectedMoments);

impl ExpectedSums {
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.0.merge(later.0).map_err(|_| unasked())
    }
}

/// The cut and the memory of a round on rows of this `width`, that of the iteration itself included.
pub(crate) fn expected_moments_needs(width: usize, runtime: &Runtime) -> (Cut, FoldBytes) {
    let footprint = FoldBytes {
        shared: Gaussian::bytes_for(width) + GaussianIteration::bytes_for(width),
        worker: GaussianImputer::bytes_for(width),
        state: ExpectedMoments::bytes_for(width),
        ..FoldBytes::default()
    };
    let mut sizes = fit_sizes(width, runtime);
    // A row takes several times as long as in a plain pass, so a task has fewer.
    sizes.partition_rows = (sizes.partition_rows / 4).max(sizes.step_rows as u64);
    sizes.max_block_rows = sizes.max_block_rows.min(4 * sizes.step_rows);
    (Cut::new(sizes, footprint.state, Reading::Whole), footprint)
}

pub(crate) struct ExpectedMomentsFold<'a> {
    model: &'a Gaussian,
    input: &'a FoldInput,
}

impl<'a> ExpectedMomentsFold<'a> {
    pub fn new(request: &'a ExpectedMomentsRequest, input: &'a FoldInput) -> Self {
        Self { model: &request.0, input }
    }
}

impl Fold for ExpectedMomentsFold<'_> {
    type State = ExpectedSums;
    type Worker = GaussianImputer;

    fn start(&self) -> ExpectedSums {
        ExpectedSums(ExpectedMoments::new(self.input.width()))
    }

    fn add(&self, imputer: &mut GaussianImputer, sums: &mut ExpectedSums, block: &Block<'_>) -> Result<()> {
        let recipe = &self.input.recipe;
        imputer
            .push(self.model, recipe.weight_kind(), &mut sums.0, block)
            .map_err(|bad| recipe.blame(bad, block))
    }

    fn merge(&self, earlier: &mut ExpectedSums, later: ExpectedSums) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        expected_moments_needs(self.input.width(), &self.input.runtime).1
    }

    fn cut(&self) -> Cut {
        expected_moments_needs(self.input.width(), &self.input.runtime).0
    }
}
