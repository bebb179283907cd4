//! Answering the Gram route from pieces in memory: those of a group, or those of one task on a cluster.

use std::ops::Range;

use eigenstream_block::SparseRows;
use eigenstream_moments::{Omitted, Slab};

use super::request::{ColumnRequest, ColumnState, SlabRunner};
use super::slabs::{ColumnSource, SlabContents, SlabReader, Slabs};
use crate::error::{Error, Result};
use crate::pass::fold::Fold;
use crate::pass::rows::Piece;
use crate::preprocess::Recipe;

const SLAB_COLUMNS: usize = 1024;

/// One range of columns of all rows, as pieces in the order of their rows. There is at least one.
pub(crate) struct HeldColumns(Vec<Piece>);

impl HeldColumns {
    /// Nothing if there are no `pieces`.
    pub fn new(pieces: Vec<Piece>) -> Result<Option<Self>> {
        if pieces.iter().any(|piece| piece.columns != pieces[0].columns) {
            return Err(Error::Incompatible("these pieces are of different columns".into()));
        }
        Ok((!pieces.is_empty()).then_some(Self(pieces)))
    }

    pub fn rows(&self) -> usize {
        self.0.iter().map(|piece| piece.weights.len()).sum()
    }

    /// A digest of the rows in their order.
    pub fn digest(&self) -> u64 {
        self.0.iter().fold(0, |all: u64, piece| all.wrapping_mul(0x100_0000_01b3) ^ piece.digest)
    }

    fn contents(&self) -> SlabContents {
        let mut sparse = SparseRows::default();
        let mut omitted = Omitted::default();
        for piece in &self.0 {
            piece.append_sparse_to(&mut sparse);
            omitted.merge(&piece.omitted);
        }
        let coarsest = |column: usize| self.0.iter().map(|piece| piece.epsilons[column]).fold(0.0, f64::max);
        SlabContents {
            weights: self.0.iter().flat_map(|piece| piece.weights.iter().copied()).collect(),
            sparse: self.0[0].is_sparse().then_some(sparse),
            epsilons: (0..self.0[0].columns.len()).map(coarsest).collect(),
            is_single_precision: self.0.iter().all(|piece| piece.is_single_precision),
            omitted,
        }
    }

    /// Answers a `request` on this thread, with the help of the current pool.
    pub fn answer(&self, request: &ColumnRequest, recipe: &Recipe) -> Result<ColumnState> {
        let scaling = request.scaling().from_column(self.0[0].columns.start);
        request.answer(&Slabs::new(self.contents(), recipe, scaling, SLAB_COLUMNS, None)?, self, self)
    }
}

impl ColumnSource for HeldColumns {
    fn read_columns(&self, columns: Range<usize>, to: &mut Vec<f64>) -> Result<()> {
        for piece in &self.0 {
            for start in (0..piece.values().len()).step_by(piece.columns.len()) {
                piece.values().slice(start + columns.start..start + columns.end).widen_into(to);
            }
        }
        Ok(())
    }
}

/// The pieces are one task already, so their slabs go into one state.
impl SlabRunner for HeldColumns {
    fn run<F: Fold>(&self, fold: &F, slabs: &SlabReader<'_>) -> Result<F::State> {
        let mut worker = F::Worker::default();
        let mut state = fold.start();
        let mut slab = Slab::default();
        fold.allow_helpers(&mut worker, true);
        for index in 0..slabs.count() {
            slabs.read(index, &mut slab, |block| fold.add(&mut worker, &mut state, block))?;
        }
        fold.flush(&mut worker, &mut state).map(|()| state)
    }
}
