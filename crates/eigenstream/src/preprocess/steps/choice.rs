//! Keeping some of the input features, after a row's size has been taken over all of them.

use std::collections::HashMap;

use eigenstream_block::{Block, Layout, NumberType, Sparse};
use eigenstream_moments::{BadCell, Missing, Omitted, WeightKind, screen};
use eigenstream_reader::Features;
use serde::{Deserialize, Serialize};

use super::step::RowBuffers;
use crate::error::{Error, Result};

const UNCHOSEN: u32 = u32::MAX;

/// What the features of a model were chosen from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub inputs: Features,
    /// How many were asked for, if they are the most variable ones.
    pub top_variable: Option<usize>,
}

/// A [`Choice`] of certain features.
#[derive(Debug)]
pub(crate) struct Chooser {
    /// The rising places of the features among the inputs.
    places: Vec<usize>,
    /// The place of each input among the features.
    slots: Vec<u32>,
}

/// The chosen cells of sparse rows.
#[derive(Debug, Default)]
pub(crate) struct ChosenCells {
    starts: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f64>,
    dense: RowBuffers,
}

impl Chooser {
    pub fn new(inputs: &Features, features: &Features) -> Result<Self> {
        let known: HashMap<&String, usize> = inputs.names.iter().zip(0..).collect();
        let places: Option<Vec<usize>> = features.names.iter().map(|name| known.get(name).copied()).collect();
        let places = places.filter(|places| places.is_sorted()).ok_or_else(|| {
            Error::Incompatible("the features are not among those that they were chosen from".into())
        })?;
        let mut slots = vec![UNCHOSEN; inputs.width()];
        for (&place, slot) in places.iter().zip(0..) {
            slots[place] = slot;
        }
        Ok(Self { places, slots })
    }

    pub fn places(&self) -> &[usize] {
        &self.places
    }

    /// The rows that have a gap among all the inputs, if such rows are dropped. Any other bad cell is an error.
    pub fn rows_to_drop(block: &Block<'_>, missing: Missing) -> Result<Vec<usize>, BadCell> {
        let mut whole = 0;
        screen(&block.with_weights(None), missing, WeightKind::Counts, &mut Omitted::default(), |kept| {
            whole = kept.rows()
        })?;
        Ok((0..block.rows()).filter(|&row| whole < block.rows() && !block.gaps_in(row).is_empty()).collect())
    }

    /// Calls `visit` with the chosen columns. Each of the rising rows `to_drop` gets a gap, in case its own is left behind.
    pub fn apply<R>(
        &self,
        block: &Block<'_>,
        to_drop: &[usize],
        buffers: &mut ChosenCells,
        visit: impl FnOnce(&Block<'_>) -> R,
    ) -> R {
        let is_dropped = |row: usize| to_drop.binary_search(&row).is_ok();
        let Layout::Sparse(sparse) = block.layout() else {
            return block.with_columns(&self.places, |chosen| {
                if to_drop.is_empty() {
                    return visit(chosen);
                }
                let number_type = if chosen.all_types(NumberType::is_narrow_float) {
                    NumberType::F32
                } else {
                    NumberType::F64
                };
                visit(&buffers.dense.change(chosen, number_type, |row, cells| {
                    if is_dropped(row) && !cells.iter().any(|cell| cell.is_nan()) {
                        cells[0] = f64::NAN;
                    }
                }))
            });
        };
        let (ChosenCells { starts, indices, values, .. }, mut end) = (buffers, 0);
        let room = indices.len().max(sparse.span(0..block.rows()).len() + 1);
        indices.resize(room, 0);
        values.resize(room, 0.0);
        starts.clear();
        for row in 0..block.rows() {
            let start = *starts.push_mut(end);
            // Every cell is written, and an unchosen one is then overwritten. A branch here could not be foreseen.
            for (column, value) in sparse.cells(row) {
                (indices[end], values[end]) = (self.slots[column], value);
                end += usize::from(self.slots[column] != UNCHOSEN);
            }
            if is_dropped(row) && !values[start..end].iter().any(|value| value.is_nan()) {
                (indices[start], values[start], end) = (0, f64::NAN, start + 1);
            }
        }
        starts.push(end);
        let chosen = Sparse { starts, indices: &indices[..end], values: &values[..end], ..sparse };
        visit(&Block::from_sparse(chosen, self.places.len()).in_place_of(block))
    }
}
