//! The scatter that a factor model expects of rows with gaps, times its basis. That is one round of EM on wide rows.

use std::sync::Arc;

use eigenstream_block::Block;
use eigenstream_moments::{ExpectedProducts, FactorImputer, FactorModel};
use eigenstream_solver::FactorIteration;
use serde::{Deserialize, Serialize};

use super::products::{products_footprint, products_sizes};
use crate::block_size::BlockSize;
use crate::budget::FoldBytes;
use crate::error::Result;
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};
use crate::profile::InputProfile;
use crate::runtime::Runtime;

#[derive(Serialize, Deserialize)]
pub(crate) struct ExpectedProductsRequest(pub Arc<FactorModel>);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ExpectedScatter(pub ExpectedProducts);

impl ExpectedScatter {
    pub fn merge(&mut self, mut later: Self) -> Result<()> {
        self.0.drain(&mut later.0);
        Ok(())
    }
}

/// The cut and the memory of a round on an `input`, with a basis of `count` vectors and so many `factors`. That of the
/// iteration itself is included.
pub(crate) fn expected_products_needs(
    input: &InputProfile,
    (count, factors): (usize, usize),
    runtime: &Runtime,
) -> (Cut, FoldBytes) {
    let width = input.shape.width;
    let block = BlockSize::largest(input, runtime);
    let products = products_footprint(input.shape, block, count + factors, false);
    let footprint = FoldBytes {
        shared: FactorModel::bytes_for(width, count, factors) + FactorIteration::bytes_for(width, count),
        worker: products.worker + FactorImputer::bytes_for(width, count, factors),
        has_helpers: false,
        ..products
    };
    let mut sizes = products_sizes(input.shape, block, false, runtime);
    // The gaps take far longer than the products do, so a task has fewer rows.
    sizes.partition_rows = (sizes.partition_rows / 4).max(sizes.step_rows as u64);
    sizes.max_block_rows = sizes.step_rows;
    (Cut::new(sizes, footprint.state, Reading::Whole), footprint)
}

pub(crate) struct ExpectedProductsFold<'a> {
    model: &'a FactorModel,
    input: &'a FoldInput,
}

impl<'a> ExpectedProductsFold<'a> {
    pub fn new(request: &'a ExpectedProductsRequest, input: &'a FoldInput) -> Self {
        Self { model: &request.0, input }
    }

    fn needs(&self) -> (Cut, FoldBytes) {
        expected_products_needs(&self.input.profile, self.model.counts(), &self.input.runtime)
    }
}

impl Fold for ExpectedProductsFold<'_> {
    type State = ExpectedScatter;
    type Worker = FactorImputer;

    fn start(&self) -> ExpectedScatter {
        ExpectedScatter(self.model.no_products())
    }

    fn add(&self, imputer: &mut FactorImputer, sums: &mut ExpectedScatter, block: &Block<'_>) -> Result<()> {
        imputer.push(self.model, &mut sums.0, block).map_err(|bad| self.input.recipe.blame(bad, block))
    }

    fn merge(&self, earlier: &mut ExpectedScatter, later: ExpectedScatter) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        self.needs().1
    }

    fn cut(&self) -> Cut {
        self.needs().0
    }
}
