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
    width: usize,
    /// Where each row starts among the `cells`. With thousands of groups, an allocation for each would take most of the time.
    lowest: LowestKeys<usize>,
    cells: Vec<f64>,
    /// All rows that were read, whether they count or not.
    pub seen: u64,
}

impl SampledRows {
    /// Offers a row with this `key`, whose cells `append` adds to a list.
    fn offer(&mut self, key: u64, append: impl FnOnce(&mut Vec<f64>)) {
        let most = 2 * self.count * self.width;
        if self.cells.len() == most {
            self.compact();
        }
        let Self { count, width, lowest, cells, .. } = self;
        lowest.offer(*count, key, || {
            if cells.len() == cells.capacity() {
                cells.reserve_exact(cells.len().clamp(*width, most - cells.len()));
            }
            append(cells);
            cells.len() - *width
        });
    }

    /// Closes the holes that the rows have left which are no longer among the lowest.
    fn compact(&mut self) {
        let mut starts = Vec::from_iter(self.lowest.items_mut());
        starts.sort_unstable();
        let mut end = 0;
        for start in starts {
            self.cells.copy_within(*start..*start + self.width, end);
            *start = end;
            end += self.width;
        }
        self.cells.truncate(end);
    }

    pub fn merge(&mut self, later: Self) -> Result<()> {
        for (key, start) in later.lowest.into_items() {
            self.offer(key, |cells| cells.extend_from_slice(&later.cells[start..][..later.width]));
        }
        self.seen += later.seen;
        Ok(())
    }

    /// The rows in a random order, one after another.
    pub fn into_cells(self) -> Vec<f64> {
        let rows = self.lowest.into_sorted(self.count);
        Vec::from_iter(rows.into_iter().map(|(_, start)| &self.cells[start..][..self.width])).concat()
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
        let width = self.input.width();
        SampledRows { count: self.count, width, lowest: LowestKeys::default(), cells: Vec::new(), seen: 0 }
    }

    fn add(&self, (): &mut (), sample: &mut SampledRows, block: &Block<'_>) -> Result<()> {
        sample.seen += block.rows() as u64;
        self.input.screen(block, &mut Omitted::default(), |rows| {
            for row in 0..rows.rows() {
                // The seed itself may have chosen the rows that are read, so these priorities come from another.
                sample.offer(priority(!self.seed, rows.locate(row)), |cells| rows.copy_row(row, cells));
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
