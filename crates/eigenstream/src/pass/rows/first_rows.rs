//! The first rows, from which an iteration starts.

use eigenstream_block::{Block, Values};
use eigenstream_moments::ColumnStats;
use eigenstream_reader::Sizes;
use serde::{Deserialize, Serialize};

use crate::block_size::BlockSize;
use crate::budget::FoldBytes;
use crate::error::Result;
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};

/// This many rows show about how large each column's mean and deviation are.
const MEASURED_ROWS: usize = 64;

#[derive(Serialize, Deserialize)]
pub(crate) struct FirstRowsRequest {
    /// The most rows to keep.
    pub count: usize,
}

/// Some rows of the first block.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct FirstRows {
    /// The rows, one after another.
    pub values: Vec<f64>,
    /// Estimates of the means and the deviations.
    pub stats: ColumnStats,
    /// The epsilon of the type of each column.
    pub epsilons: Vec<f64>,
}

impl FirstRows {
    pub fn merge(&mut self, later: Self) -> Result<()> {
        if self.values.is_empty() {
            *self = later;
        }
        Ok(())
    }
}

pub(crate) struct FirstRowsFold<'a> {
    count: usize,
    input: &'a FoldInput,
}

impl<'a> FirstRowsFold<'a> {
    pub fn new(request: &FirstRowsRequest, input: &'a FoldInput) -> Self {
        Self { count: request.count, input }
    }
}

impl Fold for FirstRowsFold<'_> {
    type State = FirstRows;
    type Worker = ();

    fn start(&self) -> FirstRows {
        let no_rows = Block::from_rows(Values::of::<f64>(&[]), self.input.width());
        FirstRows {
            values: Vec::new(),
            stats: ColumnStats::of_first_rows(&no_rows),
            epsilons: self.input.epsilons.to_vec(),
        }
    }

    fn add(&self, (): &mut (), first: &mut FirstRows, block: &Block<'_>) -> Result<()> {
        if !self.is_finished(first) {
            let count = block.rows().min(self.count);
            first.stats = ColumnStats::of_first_rows(block);
            first.values.reserve_exact(count * block.width());
            for row in 0..count {
                block.copy_row(row, &mut first.values);
            }
        }
        Ok(())
    }

    fn merge(&self, earlier: &mut FirstRows, later: FirstRows) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        FoldBytes { state: 8 * ((self.count + 5) * self.input.width()) as u64, ..FoldBytes::default() }
    }

    fn cut(&self) -> Cut {
        let largest = BlockSize::largest(&self.input.profile, &self.input.runtime).rows;
        let rows = largest.min(self.count.max(MEASURED_ROWS));
        let sizes = Sizes { step_rows: rows, max_block_rows: rows, partition_rows: 4 * rows as u64 };
        Cut::new(sizes, self.footprint().state, Reading::Preview)
    }

    fn is_finished(&self, first: &FirstRows) -> bool {
        !first.values.is_empty()
    }
}
