//! Counting and summing each column, for each batch of rows.

use std::collections::BTreeMap;

use eigenstream_block::{Block, Fact, Layout};
use eigenstream_moments::{Omitted, WeightKind};
use serde::{Deserialize, Serialize};

use crate::budget::FoldBytes;
use crate::error::{Error, Result};
use crate::pass::fold::{Cut, Fold, FoldInput};
use crate::preprocess::{RowBuffers, Tallies, Tally, undo_logarithm};

/// The memory is planned for this many batches in a state. More may take what the budget can spare.
const USUAL_BATCHES: u64 = 4;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TalliesRequest {
    /// Whether the last fact of each row is its batch.
    pub has_batches: bool,
    /// For each batch, the greatest value of each column that is taken as it is. Other batches are passed over.
    pub caps: Option<BTreeMap<String, Vec<f64>>>,
    /// The base of the logarithms that the file holds, if they are to be undone.
    pub stored_base: Option<f64>,
    /// Whether weights of importance count too. Otherwise only counts do, which repeat their rows.
    pub is_weighted: bool,
}

pub(crate) struct TalliesFold<'a> {
    request: &'a TalliesRequest,
    input: &'a FoldInput,
}

impl<'a> TalliesFold<'a> {
    pub fn new(request: &'a TalliesRequest, input: &'a FoldInput) -> Self {
        Self { request, input }
    }

    fn batch_bytes(&self) -> u64 {
        32 * self.input.width() as u64 + 100
    }

    fn batch_of<'b>(&self, block: &Block<'b>, row: usize) -> Result<std::borrow::Cow<'b, str>> {
        let Some(facts) = block.side().facts.filter(|_| self.request.has_batches) else {
            return Ok("".into());
        };
        Fact::all_in(facts.get(row)).last().and_then(Fact::level).ok_or_else(|| {
            let complaint =
                "it is missing, and [[variable_within]] needs it; leave such rows out with [[where]]";
            Error::row(block, row, self.input.recipe.facts.last().cloned(), complaint.into())
        })
    }

    fn tally(&self, tallies: &mut Tallies, block: &Block<'_>) -> Result<()> {
        let counts = block
            .weights()
            .filter(|_| self.request.is_weighted || self.input.recipe.weight_kind() == WeightKind::Counts);
        if let (Layout::Calls(calls), None, false, None) =
            (block.layout(), counts, self.request.has_batches, &self.request.caps)
        {
            let tally = tallies.0.entry(String::new()).or_insert_with(|| Tally::new(block.width()));
            tally.rows += block.rows() as f64;
            for (column, sums) in tally.columns.iter_mut().enumerate() {
                sums.add_codes(calls.count(column));
            }
            return Ok(());
        }
        let mut cells = Vec::new();
        for row in 0..block.rows() {
            let batch = self.batch_of(block, row)?;
            let caps = match self.request.caps.as_ref().map(|caps| caps.get(&*batch)) {
                Some(None) => continue,
                caps => caps.flatten(),
            };
            if !tallies.0.contains_key(&*batch) {
                let bytes = (tallies.0.len() as u64 + 1) * self.batch_bytes();
                self.input.require_state(
                    bytes,
                    self.footprint().state,
                    "the batches of [[variable_within]]",
                )?;
                tallies.0.insert(batch.to_string(), Tally::new(block.width()));
            }
            let tally = tallies.0.get_mut(&*batch).expect("it was just made");
            let rows = counts.map_or(1.0, |counts| counts.get(row));
            tally.rows += rows;
            let add = |(column, value): (usize, f64)| {
                let value =
                    caps.map_or(value, |caps| if value > caps[column] { caps[column] } else { value });
                tally.columns[column].add(value, rows);
            };
            if let Layout::Sparse(sparse) = block.layout() {
                sparse.cells(row).for_each(add);
            } else {
                cells.clear();
                block.copy_row(row, &mut cells);
                cells.iter().copied().enumerate().for_each(add);
            }
        }
        Ok(())
    }
}

impl Fold for TalliesFold<'_> {
    type State = Tallies;
    type Worker = RowBuffers;

    fn start(&self) -> Tallies {
        Tallies::default()
    }

    fn add(&self, buffers: &mut RowBuffers, tallies: &mut Tallies, block: &Block<'_>) -> Result<()> {
        self.input.screen(block, &mut Omitted::default(), |kept| match self.request.stored_base {
            Some(base) => self.tally(tallies, &undo_logarithm(kept, base, buffers)?),
            None => self.tally(tallies, kept),
        })
    }

    fn merge(&self, earlier: &mut Tallies, later: Tallies) -> Result<()> {
        earlier.merge(later)?;
        let bytes = earlier.0.len() as u64 * self.batch_bytes();
        self.input.require_state(bytes, self.footprint().state, "the batches of [[variable_within]]")
    }

    fn footprint(&self) -> FoldBytes {
        let state = self.batch_bytes() * if self.request.has_batches { USUAL_BATCHES } else { 1 };
        FoldBytes {
            shared: state,
            worker: 8 * self.input.width() as u64,
            block_copies: 1,
            state,
            ..FoldBytes::default()
        }
    }

    fn cut(&self) -> Cut {
        Cut::of_column_sums(self.input, self.footprint().state)
    }
}
