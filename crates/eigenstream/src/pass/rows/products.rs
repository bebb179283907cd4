//! The scatter matrix times a few vectors, which is one pass of the Krylov route.

use std::sync::{Arc, Mutex};

use eigenstream_block::Block;
use eigenstream_moments::{CompactRows, Multiplicand, Multiplier, Omitted, Products};
use eigenstream_reader::{Sizes, lock};
use serde::{Deserialize, Serialize};

use crate::block_size::BlockSize;
use crate::budget::{FoldBytes, tiny_sizes};
use crate::error::Result;
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};
use crate::profile::MatrixShape;
use crate::runtime::Runtime;

/// The multiplications of a task outweigh merging its sums from about this many dense rows on.
const TASK_ROWS: u64 = 1024;
const TASK_CELLS: u64 = 4 << 20;
/// A sparse cell takes several times as long as a dense one.
const SPARSE_TASK_CELLS: u64 = 1 << 20;
/// Dense rows from this width on have bands enough for the threads that don't read.
const SHARED_WIDTH: usize = 16_000;

#[derive(Serialize, Deserialize)]
pub(crate) struct ProductsRequest {
    pub by: Arc<Multiplicand>,
    /// Whether each column's own statistics are wanted too.
    pub measures: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ScatterProducts(pub Products);

impl ScatterProducts {
    pub fn merge(&mut self, mut later: Self) -> Result<()> {
        self.0.drain(&mut later.0);
        Ok(())
    }
}

pub(crate) struct ProductsFold<'a> {
    request: &'a ProductsRequest,
    input: &'a FoldInput,
    block: BlockSize,
    /// Fresh sums cost as much to fault in as to merge, so merged ones are used again.
    spare: Mutex<Vec<Products>>,
}

/// The blocks and partitions of a matrix of this `shape`, which may be read from a spill file.
pub(crate) fn products_sizes(
    shape: MatrixShape,
    block: BlockSize,
    is_spilled: bool,
    runtime: &Runtime,
) -> Sizes {
    let task_cells = if shape.listed.is_some() { SPARSE_TASK_CELLS } else { TASK_CELLS };
    let row_cells = shape.listed.unwrap_or(shape.width as f64).max(1.0);
    let least_rows =
        (TASK_ROWS as f64 * shape.width as f64 / row_cells / if is_spilled { 10.0 } else { 1.0 }) as u64;
    let partition_rows = least_rows
        .max(TASK_ROWS)
        .min(shape.rows / 4)
        .max((task_cells as f64 / row_cells) as u64)
        .max(block.rows as u64);
    tiny_sizes(runtime).unwrap_or(Sizes {
        step_rows: block.rows,
        max_block_rows: block.rows << 4,
        partition_rows,
    })
}

/// The memory of multiplying by `count` vectors. Rows that are left out make the others a copy of their block.
pub(crate) fn products_footprint(
    shape: MatrixShape,
    block: BlockSize,
    count: usize,
    copies_rows: bool,
) -> FoldBytes {
    let products = Products::bytes_for(shape.width, count);
    let sparse_cells = shape.listed.map_or(0, |_| block.cells + shape.width);
    let buffers = Multiplier::bytes_for(shape.width, count, block.rows, sparse_cells);
    FoldBytes {
        shared: products,
        worker: buffers + if copies_rows { block.bytes } else { 0 },
        thread: Multiplier::thread_bytes(count),
        state: products,
        has_helpers: shape.listed.is_none() && shape.width >= SHARED_WIDTH,
        ..FoldBytes::default()
    }
}

impl<'a> ProductsFold<'a> {
    pub fn new(request: &'a ProductsRequest, input: &'a FoldInput) -> Self {
        Self {
            request,
            input,
            block: BlockSize::largest(&input.profile, &input.runtime),
            spare: Mutex::default(),
        }
    }
}

impl Fold for ProductsFold<'_> {
    type State = ScatterProducts;
    type Worker = Multiplier;

    fn start(&self) -> ScatterProducts {
        let reused = lock(&self.spare).pop();
        ScatterProducts(reused.unwrap_or_else(|| self.request.by.no_products(self.request.measures)))
    }

    fn add(&self, multiplier: &mut Multiplier, state: &mut ScatterProducts, block: &Block<'_>) -> Result<()> {
        multiplier
            .push(&self.request.by, &mut state.0, block)
            .map_err(|bad| self.input.recipe.blame(bad, block))
    }

    fn merge(&self, earlier: &mut ScatterProducts, mut later: ScatterProducts) -> Result<()> {
        earlier.0.drain(&mut later.0);
        lock(&self.spare).push(later.0);
        Ok(())
    }

    fn footprint(&self) -> FoldBytes {
        let count = self.request.by.count();
        products_footprint(self.input.profile.shape, self.block, count, self.input.recipe.may_omit_rows())
    }

    fn cut(&self) -> Cut {
        let sizes = products_sizes(self.input.profile.shape, self.block, false, &self.input.runtime);
        Cut::new(sizes, self.footprint().state, Reading::Whole)
    }

    fn allow_helpers(&self, multiplier: &mut Multiplier, are_idle: bool) {
        multiplier.share_products(are_idle);
    }

    fn add_compact(
        &self,
        multiplier: &mut Multiplier,
        state: &mut ScatterProducts,
        (rows, _): (CompactRows<'_>, usize),
        weights: Option<&[f64]>,
    ) -> Result<()> {
        multiplier.push_compact(&self.request.by, &mut state.0, rows, weights);
        Ok(())
    }

    fn add_omitted(&self, state: &mut ScatterProducts, omitted: &Omitted) {
        state.0.add_omitted(omitted);
    }
}
