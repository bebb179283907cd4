//! Drawing a sample of rows that can't be skipped to: those with the lowest priorities.

use eigenstream_block::Block;
use eigenstream_reader::{Sample, priority};
use serde::{Deserialize, Serialize};

use crate::budget::FoldBytes;
use crate::error::Result;
use crate::lowest::LowestKeys;
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SampleRequest {
    pub count: u64,
    pub seed: u64,
}

/// The lowest priorities so far.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Draw {
    request: SampleRequest,
    lowest: LowestKeys<()>,
}

impl Draw {
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.lowest.merge(self.request.count as usize, later.lowest);
        Ok(())
    }

    /// The sample and the number of its rows; no sample if there are no rows.
    pub fn into_sample(self) -> (Option<Sample>, u64) {
        let SampleRequest { count, seed } = self.request;
        let drawn = self.lowest.into_sorted(count as usize);
        (drawn.last().map(|&(priority, ())| Sample::UpTo { seed, priority }), drawn.len() as u64)
    }
}

pub(crate) struct SampleFold<'a> {
    request: SampleRequest,
    input: &'a FoldInput,
}

impl<'a> SampleFold<'a> {
    pub fn new(request: &SampleRequest, input: &'a FoldInput) -> Self {
        Self { request: *request, input }
    }
}

impl Fold for SampleFold<'_> {
    type State = Draw;
    type Worker = ();

    fn start(&self) -> Draw {
        Draw { request: self.request, lowest: LowestKeys::default() }
    }

    fn add(&self, (): &mut (), draw: &mut Draw, block: &Block<'_>) -> Result<()> {
        for row in 0..block.rows() {
            draw.lowest.offer(
                self.request.count as usize,
                priority(self.request.seed, block.locate(row)),
                || (),
            );
        }
        Ok(())
    }

    fn merge(&self, earlier: &mut Draw, later: Draw) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        // Up to twice the count waits, in a vector that may be half empty. A task has far fewer rows than a large sample.
        let all = 32 * self.input.profile.shape.rows.saturating_mul(2).min(self.request.count);
        FoldBytes { shared: all, state: all.min(2 << 20), ..FoldBytes::default() }
    }

    fn cut(&self) -> Cut {
        Cut::usual(self.input, self.footprint().state, Reading::Whole)
    }
}
