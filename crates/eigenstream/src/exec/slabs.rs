//! The rows as the Gram route reads them: slabs of some columns of all rows.

use std::ops::Range;
use std::sync::OnceLock;

use eigenstream_block::{Block, Layout, NumberType, SparseRows};
use eigenstream_moments::{
    Arithmetic, BadCell, Centring, ColumnStats, LinearMap, Missing, PackedMap, Scaling, Slab,
};
use eigenstream_solver::SolveError;

use crate::error::{Error, Result};
use crate::preprocess::Recipe;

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
    /// For rows with these `weights`, whose columns have these `epsilons`, with `step` columns in a slab.
    pub fn new(
        (recipe, scaling): (&Recipe, Scaling),
        weights: Vec<f64>,
        (epsilons, is_single_precision): (Vec<f64>, bool),
        sparse: Option<SparseRows>,
        step: usize,
    ) -> Self {
        let order = weights.len();
        let center = scaling.center;
        let centring =
            Centring::new(weights, recipe.weight_kind(), is_single_precision, recipe.missing, scaling);
        let uncentred = (sparse.is_some() && center).then(|| centring.constant_direction());
        Self { centring, order, uncentred, epsilons, step, sparse, kept: Vec::new() }
    }

    /// Calls `visit` with a slab, prepared and transposed, and adds its columns to `stats`. `read` appends some
    /// columns of each dense row. The inner error is a bad cell of those rows.
    pub fn visit(
        &self,
        index: usize,
        (slab, stats): (&mut Slab, &mut ColumnStats),
        arithmetic: Arithmetic,
        read: impl FnOnce(Range<usize>, &mut Vec<f64>) -> Result<()>,
        visit: impl FnOnce(&Block<'_>) -> Result<(), BadCell>,
    ) -> Result<Result<(), BadCell>> {
        // A prepared slab has no bad cell but one that centring or scaling pushed out of range.
        let overflowed = |_| Error::from(SolveError::OutOfRange);
        let (columns, width) = (self.columns(index), self.epsilons.len());
        let epsilons = &self.epsilons[columns.clone()];
        if let Some(Layout::Sparse(cells)) =
            self.sparse.as_ref().map(|rows| rows.block(width, NumberType::F64).layout())
        {
            return visit(&slab.sparse(&self.centring, cells, columns.start, epsilons, stats))
                .map(Ok)
                .map_err(overflowed);
        }
        slab.cells.clear();
        match self.kept.get(index).and_then(OnceLock::get) {
            Some(cells) => slab.cells.extend_from_slice(cells),
            None => read(columns.clone(), &mut slab.cells)?,
        }
        if let Some(place) = self.kept.get(index) {
            place.get_or_init(|| slab.cells.clone());
        }
        match slab.dense(
            &self.centring,
            columns.start,
            epsilons,
            arithmetic == Arithmetic::Single,
            stats,
            visit,
        ) {
            Ok(visited) => visited.map(Ok).map_err(overflowed),
            Err(bad) => Ok(Err(bad.beyond(columns.start))),
        }
    }

    /// Puts the `loadings` of one slab, which come a feature at a time, into the `components`.
    pub fn transpose(&self, index: usize, loadings: &[f64], components: &mut [f64]) {
        let (width, count) = (self.epsilons.len(), components.len() / self.epsilons.len());
        // Tiles stay in the cache.
        for (tile, left) in loadings.chunks(64 * count).zip(self.columns(index).step_by(64)) {
            for (to, component) in components.chunks_exact_mut(width).enumerate() {
                for (entry, row) in component[left..].iter_mut().zip(tile.chunks_exact(count)) {
                    *entry = row[to];
                }
            }
        }
    }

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
