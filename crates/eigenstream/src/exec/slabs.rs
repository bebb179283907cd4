//! The rows as the Gram route reads them: slabs of some columns of all rows.

use std::ops::Range;
use std::sync::OnceLock;

use eigenstream_block::SparseRows;
use eigenstream_moments::{Centring, LinearMap, Missing, PackedMap};

/// How the slabs are cut and prepared, and what is held of them in memory.
pub(super) struct Slabs {
    pub centring: Centring,
    /// The number of rows.
    pub order: usize,
    /// Sparse slabs keep their means, which lie along this unit vector.
    pub uncentred: Option<Vec<f64>>,
    /// The epsilon of the type of each column.
    pub epsilons: Vec<f64>,
    /// The columns of a slab.
    pub step: usize,
    /// All the cells, if they are sparse.
    pub sparse: Option<SparseRows>,
    /// A place for each dense slab, once they are to stay in memory.
    pub kept: Vec<OnceLock<Vec<f64>>>,
}

impl Slabs {
    pub fn count(&self) -> usize {
        self.epsilons.len().div_ceil(self.step)
    }

    pub fn columns(&self, index: usize) -> Range<usize> {
        index * self.step..self.epsilons.len().min((index + 1) * self.step)
    }

    /// `map` for the kernels, so that it also takes off any means that the slabs still have.
    pub fn packed(&self, map: &LinearMap) -> PackedMap {
        match &self.uncentred {
            Some(direction) => map.without(direction).packed(Missing::Error),
            None => map.packed(Missing::Error),
        }
    }
}
