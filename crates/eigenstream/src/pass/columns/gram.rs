//! The products of the rows with one another, summed over the columns.

use eigenstream_block::Block;
use eigenstream_moments::{
    Accumulator as Engine, Arithmetic, ColumnStats, LinearMap, Missing, Moments, PackedMap, Rotator,
};
use serde::{Deserialize, Serialize};

use super::slabs::{Slabs, out_of_range, slab_bytes};
use crate::budget::{FoldBytes, PRIVATE_ORDER, SHARED_ORDER, partition_rows};
use crate::error::{Result, unasked};
use crate::pass::fold::{Cut, Fold};

/// The sums of the transposed matrix, for some of its columns.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct GramSums {
    pub moments: Moments,
    pub stats: ColumnStats,
    /// How many of these columns each row lacks. It is empty unless gaps are kept.
    pub gaps_by_row: Vec<u32>,
    /// Sparse columns keep their means, which lie along this unit vector and are still to be taken out.
    pub uncentred: Option<Vec<f64>>,
}

impl GramSums {
    /// Adds the columns that follow these.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.stats.append(later.stats);
        for (ours, theirs) in self.gaps_by_row.iter_mut().zip(later.gaps_by_row) {
            *ours += theirs;
        }
        self.moments.merge(later.moments).map_err(|_| unasked())
    }
}

/// The memory for a matrix of this `order` and slabs of `step` columns, through a rotation to so many `columns`, if any.
pub(crate) fn gram_footprint(
    order: usize,
    step: usize,
    arithmetic: Arithmetic,
    columns: Option<usize>,
) -> FoldBytes {
    let rotating = columns.map_or(0, |columns| Rotator::bytes_for(step, order, columns));
    FoldBytes {
        shared: columns.map_or(0, |columns| PackedMap::bytes_for(order, columns)),
        worker: slab_bytes(order, step) + Engine::bytes_for(order, arithmetic, Missing::Error) + rotating,
        state: Moments::bytes_for(order, false),
        has_helpers: order > PRIVATE_ORDER,
        ..FoldBytes::default()
    }
}

pub(super) struct GramFold<'a> {
    slabs: &'a Slabs,
    arithmetic: Arithmetic,
    rotation: Option<PackedMap>,
    /// The order of the sums.
    outputs: usize,
}

#[derive(Default)]
pub(super) struct GramWorker {
    engine: Option<Engine>,
    rotator: Rotator,
    has_helpers: bool,
}

impl<'a> GramFold<'a> {
    pub fn new(slabs: &'a Slabs, arithmetic: Arithmetic, rotation: Option<&LinearMap>) -> Self {
        let outputs = rotation.map_or(slabs.order, LinearMap::outputs);
        Self { slabs, arithmetic, rotation: rotation.map(|map| slabs.packed(map)), outputs }
    }
}

impl Fold for GramFold<'_> {
    type State = Moments;
    type Worker = GramWorker;

    fn start(&self) -> Moments {
        Moments::new(self.outputs)
    }

    fn add(&self, worker: &mut GramWorker, moments: &mut Moments, block: &Block<'_>) -> Result<()> {
        let engine = worker.engine.get_or_insert_with(|| Engine::new(self.arithmetic, Missing::Error));
        engine.share_products(worker.has_helpers && self.outputs >= SHARED_ORDER);
        let rotated = match &self.rotation {
            Some(rotation) => worker.rotator.apply(rotation, block).map_err(out_of_range)?,
            None => *block,
        };
        engine.push(moments, &rotated).map_err(out_of_range)
    }

    fn merge(&self, earlier: &mut Moments, later: Moments) -> Result<()> {
        earlier.merge(later).map_err(|_| unasked())
    }

    fn footprint(&self) -> FoldBytes {
        let columns = self.rotation.as_ref().map(|_| self.outputs);
        gram_footprint(self.slabs.order, self.slabs.step, self.arithmetic, columns)
    }

    fn cut(&self) -> Cut {
        self.slabs.cut(partition_rows(self.slabs.order, self.slabs.order), self.footprint().state)
    }

    fn allow_helpers(&self, worker: &mut GramWorker, are_idle: bool) {
        worker.has_helpers = are_idle;
    }
}
