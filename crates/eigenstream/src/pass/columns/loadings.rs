//! The loadings of the Gram route: each column times the eigenvectors of the rows.

use eigenstream_block::Block;
use eigenstream_moments::{LinearMap, PackedMap, Projection, Projector, Rotator};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::slabs::{Slabs, out_of_range, slab_bytes};
use crate::budget::FoldBytes;
use crate::error::Result;
use crate::pass::fold::{Cut, Fold};

/// For each slab in turn, its part of one component after another.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Loadings(Vec<Vec<f64>>);

impl Loadings {
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.0.extend(later.0);
        Ok(())
    }

    /// The `count` whole components one after another, and zeros up to so many `cells`. It runs on the current pool.
    pub fn into_components(self, count: usize, cells: usize) -> Vec<f64> {
        let width = self.0.iter().map(Vec::len).sum::<usize>() / count;
        let mut components = vec![0.0; cells];
        components[..count * width].par_chunks_exact_mut(width).enumerate().for_each(|(index, mut rest)| {
            for part in &self.0 {
                let columns = part.len() / count;
                let to = rest.split_off_mut(..columns).expect("the parts make up the width");
                to.copy_from_slice(&part[index * columns..][..columns]);
            }
        });
        components
    }
}

/// The memory of finding `count` components of this `width`, from slabs of `step` columns and `order` rows.
pub(crate) fn loadings_footprint(order: usize, step: usize, width: usize, count: usize) -> FoldBytes {
    FoldBytes {
        // The states share the components between them.
        shared: 8 * (count * (width + order)) as u64 + Projection::bytes_for(order, count),
        worker: slab_bytes(order, step) + Projector::bytes_for(step, order, count),
        ..FoldBytes::default()
    }
}

pub(super) struct LoadingsFold<'a> {
    slabs: &'a Slabs,
    vectors: PackedMap,
    count: usize,
}

impl<'a> LoadingsFold<'a> {
    pub fn new(slabs: &'a Slabs, vectors: &LinearMap) -> Self {
        Self { slabs, vectors: slabs.packed(vectors), count: vectors.outputs() }
    }
}

impl Fold for LoadingsFold<'_> {
    type State = Loadings;
    type Worker = Rotator;

    fn start(&self) -> Loadings {
        Loadings::default()
    }

    fn add(&self, rotator: &mut Rotator, loadings: &mut Loadings, block: &Block<'_>) -> Result<()> {
        /// This many features are transposed at a time, so that they stay in the cache.
        const TILE: usize = 64;
        let mapped = rotator.apply(&self.vectors, block).map_err(out_of_range)?;
        let features = mapped.rows();
        let mut part = vec![0.0; features * self.count];
        let mut tile = Vec::new();
        for first in (0..features).step_by(TILE) {
            tile.clear();
            for feature in first..features.min(first + TILE) {
                mapped.copy_row(feature, &mut tile);
            }
            for (index, component) in part.chunks_exact_mut(features).enumerate() {
                for (entry, of_feature) in component[first..].iter_mut().zip(tile.chunks_exact(self.count)) {
                    *entry = of_feature[index];
                }
            }
        }
        loadings.0.push(part);
        Ok(())
    }

    fn merge(&self, earlier: &mut Loadings, later: Loadings) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        loadings_footprint(self.slabs.order, self.slabs.step, self.slabs.width(), self.count)
    }

    fn cut(&self) -> Cut {
        self.slabs.cut(1, 0)
    }
}
