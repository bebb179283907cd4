//! A copy of some rows from all over the input, from which a robust fit starts.

use eigenstream_block::Block;
use eigenstream_moments::Omitted;
use eigenstream_reader::priority;
use serde::{Deserialize, Serialize};

use crate::budget::FoldBytes;
use crate::error::Result;
use crate::lowest::LowestKeys;
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};

/// The sample has about this many cells, within these bounds on its rows.
const CELLS: usize = 2 << 20;
const ROWS: [usize; 2] = [100, 1000];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SampledRowsRequest {
    pub seed: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SampledRows {
    count: usize,
    lowest: LowestKeys<Vec<f64>>,
    /// All rows that were read, whether they count or not.
    pub seen: u64,
}

impl SampledRows {
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.lowest.merge(self.count, later.lowest);
        self.seen += later.seen;
        Ok(())
    }

    /// The rows in a random order, one after another.
    pub fn into_cells(self) -> Vec<f64> {
        let rows = self.lowest.into_sorted(self.count);
        let mut cells = Vec::with_capacity(rows.iter().map(|(_, row)| row.len()).sum());
        rows.into_iter().for_each(|(_, row)| cells.extend(row));
        cells
    }
}

pub(crate) struct SampledRowsFold<'a> {
    seed: u64,
    count: usize,
    input: &'a FoldInput,
}

impl<'a> SampledRowsFold<'a> {
    pub fn new(request: &SampledRowsRequest, input: &'a FoldInput) -> Self {
        Self { seed: request.seed, count: (CELLS / input.width()).clamp(ROWS[0], ROWS[1]), input }
    }

    fn bytes_of(&self, rows: u64) -> u64 {
        rows.min(self.input.profile.shape.rows) * (8 * self.input.width() as u64 + 48)
    }
}

impl Fold for SampledRowsFold<'_> {
    type State = SampledRows;
    type Worker = ();

    fn start(&self) -> SampledRows {
        SampledRows { count: self.count, lowest: LowestKeys::default(), seen: 0 }
    }

    fn add(&self, (): &mut (), sample: &mut SampledRows, block: &Block<'_>) -> Result<()> {
        sample.seen += block.rows() as u64;
        self.input.screen(block, &mut Omitted::default(), |rows| {
            for row in 0..rows.rows() {
                // The seed itself may have chosen the rows that are read, so these priorities come from another.
                sample.lowest.offer(self.count, priority(!self.seed, rows.locate(row)), || {
                    let mut cells = Vec::new();
                    rows.copy_row(row, &mut cells);
                    cells
                });
            }
            Ok(())
        })
    }

    fn merge(&self, earlier: &mut SampledRows, later: SampledRows) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        // Up to twice the count waits in each state. The start then works on three copies, and on its axes.
        let state = self.bytes_of(2 * self.count as u64);
        FoldBytes { shared: self.bytes_of(self.count as u64), state, block_copies: 1, ..FoldBytes::default() }
    }

    fn cut(&self) -> Cut {
        Cut::usual(self.input, self.footprint().state, Reading::Whole)
    }
}
