//! Keeping some of the input features. A row's size is still taken over all of them.

use std::collections::HashMap;
use std::sync::Arc;

use eigenstream_block::{Block, Layout, NumberType, SparseRows};
use eigenstream_moments::{BadCell, Missing, Omitted, WeightKind, screen};
use eigenstream_reader::Features;
use serde::{Deserialize, Serialize};

use super::step::RowBuffers;
use crate::error::{Error, Result};

/// What the features of a model were chosen from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choice {
    pub inputs: Arc<Features>,
    /// How many were asked for, if they are the most variable ones.
    pub top_variable: Option<usize>,
}

/// A [`Choice`] of certain features.
#[derive(Debug)]
pub(crate) struct Chooser {
    /// The rising places of the features among the inputs.
    places: Vec<usize>,
    /// For each input, its place among the features, and 1 if it has one.
    slots: Vec<u32>,
    is_chosen: Vec<u8>,
}

/// The chosen cells of sparse rows.
#[derive(Debug, Default)]
pub(crate) struct ChosenCells {
    sparse: SparseRows,
    dense: RowBuffers,
}

impl Chooser {
    pub fn new(inputs: &Features, features: &Features) -> Result<Self> {
        let known: HashMap<&String, usize> = inputs.names.iter().zip(0..).collect();
        let places: Option<Vec<usize>> = features.names.iter().map(|name| known.get(name).copied()).collect();
        let places = places.filter(|places| places.is_sorted()).ok_or_else(|| {
            Error::Incompatible("the features are not among those that they were chosen from".into())
        })?;
        Ok(Self::at(places, inputs.width()))
    }

    /// The choice of these rising `places` among so many columns.
    pub fn at(places: Vec<usize>, width: usize) -> Self {
        let mut slots = vec![0; width];
        let mut is_chosen = vec![0; width];
        for (&place, slot) in places.iter().zip(0..) {
            (slots[place], is_chosen[place]) = (slot, 1);
        }
        Self { places, slots, is_chosen }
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

    /// A bit for each of up to 64 `columns`, which is set if it is chosen.
    fn chosen_among(&self, columns: &[u32]) -> u64 {
        let is_chosen = &self.is_chosen[..];
        let mut bits = 0;
        let bit = |column: u32| u64::from(is_chosen[column as usize]);
        let (groups, rest) = columns.as_chunks::<4>();
        for &column in rest.iter().rev() {
            bits = bits << 1 | bit(column);
        }
        // Four at a time, since each shift of the bits waits for the last.
        for &[a, b, c, d] in groups.iter().rev() {
            bits = bits << 4 | (bit(a) + 2 * bit(b)) | (bit(c) + 2 * bit(d)) << 2;
        }
        bits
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
        let rows = &mut buffers.sparse;
        rows.clear();
        for row in 0..block.rows() {
            let start = rows.values.len();
            let (indices, values) = sparse.row(row);
            // A branch for each cell could not be foreseen, so the chosen ones are first found as bits.
            for (indices, values) in indices.chunks(64).zip(values.chunks(64)) {
                let mut chosen = self.chosen_among(indices);
                while chosen != 0 {
                    let place = chosen.trailing_zeros() as usize;
                    rows.push(self.slots[indices[place] as usize] as usize, values[place]);
                    chosen &= chosen - 1;
                }
            }
            if is_dropped(row) && !rows.values[start..].iter().any(|value| value.is_nan()) {
                rows.push(0, f64::NAN);
            }
            rows.end_row();
        }
        visit(&rows.block(self.places.len(), sparse.number_type).in_place_of(block))
    }
}
