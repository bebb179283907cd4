//! The steps of one group. Groups may differ in their features and in what their steps have measured, so their rows
//! are read as they are stored, and go through the steps only once they are sorted.

use std::collections::HashSet;
use std::sync::Arc;

use eigenstream_block::Block;
use eigenstream_moments::Missing;
use eigenstream_reader::Features;

use super::preparer::{Given, Preparer, PreparerBuffers};
use super::steps::{Markers, RowPipeline};
use crate::error::Result;

pub(crate) struct GroupSteps {
    /// The places of the columns that the group needs, unless it needs all that are read.
    places: Option<Vec<usize>>,
    preparer: Preparer,
}

impl GroupSteps {
    /// For rows that come with these `columns`, and whose markers are gaps already.
    pub fn new(
        columns: &Features,
        pipeline: &RowPipeline,
        features: &Arc<Features>,
        missing: Missing,
    ) -> Result<Self> {
        let pipeline = RowPipeline { na: Markers::default(), ..pipeline.clone() };
        let preparer = Preparer::new(&pipeline, features, missing, Given::Needed)?;
        Ok(Self { places: places_among(columns, &preparer.inputs), preparer })
    }

    /// The epsilon of each prepared feature's type, from those of all `stored` columns.
    pub fn epsilons(&self, stored: &[f64], is_single_precision: bool) -> Vec<f64> {
        let needed = match &self.places {
            Some(places) => places.iter().map(|&place| stored[place]).collect(),
            None => stored.to_vec(),
        };
        self.preparer.epsilons(needed, is_single_precision)
    }

    /// How many copies of a block it can make.
    pub fn copies(&self) -> u64 {
        self.preparer.copies() + u64::from(self.places.is_some())
    }

    /// Calls `visit` with the prepared rows of `block`.
    pub fn apply<R>(
        &self,
        block: &Block<'_>,
        buffers: &mut PreparerBuffers,
        visit: impl FnOnce(&Block<'_>) -> Result<R>,
    ) -> Result<R> {
        match &self.places {
            Some(places) => block.with_columns(places, |block| self.preparer.apply(block, buffers, visit)),
            None => self.preparer.apply(block, buffers, visit),
        }
    }
}

/// The places of `some` features among the `columns`, which have them in the same order; nothing if they are all.
pub(crate) fn places_among(columns: &Features, some: &Features) -> Option<Vec<usize>> {
    (columns.width() > some.width()).then(|| {
        let names: HashSet<&String> = some.names.iter().collect();
        (0..columns.width()).filter(|&place| names.contains(&columns.names[place])).collect()
    })
}
