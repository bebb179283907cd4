//! A histogram of the rows' totals, from which their exact median is found in bounded memory.
//!
//! The bins are as narrow as their limited number allows. Counts have few distinct totals, so each gets a bin of its
//! own, and one pass is enough. Otherwise the next pass bins just the totals of the bin that holds the median.

use eigenstream_block::{Block, Layout};
use eigenstream_moments::{Omitted, WeightKind};
use serde::{Deserialize, Serialize};

use crate::budget::FoldBytes;
use crate::error::Result;
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};
use crate::preprocess::sum_without_gaps;

const MOST_BINS: usize = 1 << 14;

/// The totals to bin. All others are only counted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RowTotalsRequest {
    least: f64,
    greatest: f64,
}

impl RowTotalsRequest {
    pub const ALL: Self = Self { least: 0.0, greatest: f64::INFINITY };
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Bin {
    least: f64,
    greatest: f64,
    rows: f64,
}

/// The totals that are above 0.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct RowTotals {
    bins: Vec<Bin>,
    /// Totals share a bin if only this many of their last bits differ. The bits of positive floats rise with them.
    ignored_bits: u32,
    /// The rows below and above the range of the request.
    below: f64,
    above: f64,
}

/// What a histogram says of the median.
#[derive(Debug, PartialEq)]
pub(crate) enum Median {
    Is(f64),
    /// It lies among several totals, which this request tells apart.
    Within(RowTotalsRequest),
    /// No total is above 0.
    Absent,
}

impl RowTotals {
    fn add(&mut self, request: RowTotalsRequest, total: f64, rows: f64) {
        if total > request.greatest {
            self.above += rows;
        } else if total < request.least {
            self.below += rows;
        } else {
            self.bins.push(Bin { least: total, greatest: total, rows });
            if self.bins.len() >= 2 * MOST_BINS {
                self.join_bins();
            }
        }
    }

    /// Sorts the bins, and widens them until there are few enough.
    fn join_bins(&mut self) {
        self.bins.sort_unstable_by_key(|bin| bin.least.to_bits());
        loop {
            let number = |bin: &Bin| bin.least.to_bits() >> self.ignored_bits;
            self.bins.dedup_by(|later, earlier| {
                let is_same = number(earlier) == number(later);
                if is_same {
                    earlier.greatest = earlier.greatest.max(later.greatest);
                    earlier.rows += later.rows;
                }
                is_same
            });
            if self.bins.len() <= MOST_BINS {
                return;
            }
            self.ignored_bits += 1;
        }
    }

    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.below += later.below;
        self.above += later.above;
        self.ignored_bits = self.ignored_bits.max(later.ignored_bits);
        self.bins.extend(later.bins);
        self.join_bins();
        Ok(())
    }

    pub fn median(mut self) -> Median {
        self.join_bins();
        let half = (self.below + self.bins.iter().map(|bin| bin.rows).sum::<f64>() + self.above) / 2.0;
        let mut rows = self.below;
        for (index, bin) in self.bins.iter().enumerate() {
            rows += bin.rows;
            match self.bins.get(index + 1) {
                // With an even number of rows, the median lies between the two in the middle.
                Some(next) if rows == half => return Median::Is(bin.greatest.midpoint(next.least)),
                Some(_) if rows < half => {}
                _ if bin.least == bin.greatest => return Median::Is(bin.least),
                _ => return Median::Within(RowTotalsRequest { least: bin.least, greatest: bin.greatest }),
            }
        }
        Median::Absent
    }
}

pub(crate) struct RowTotalsFold<'a> {
    request: RowTotalsRequest,
    input: &'a FoldInput,
}

impl<'a> RowTotalsFold<'a> {
    pub fn new(request: &RowTotalsRequest, input: &'a FoldInput) -> Self {
        Self { request: *request, input }
    }
}

impl Fold for RowTotalsFold<'_> {
    type State = RowTotals;
    /// The cells of one dense row.
    type Worker = Vec<f64>;

    fn start(&self) -> RowTotals {
        RowTotals::default()
    }

    fn add(&self, cells: &mut Vec<f64>, totals: &mut RowTotals, block: &Block<'_>) -> Result<()> {
        self.input.screen(block, &mut Omitted::default(), |kept| {
            // A count repeats its row, and a weight of importance does not.
            let counts = kept.weights().filter(|_| self.input.recipe.weight_kind() == WeightKind::Counts);
            for row in 0..kept.rows() {
                let total = if let Layout::Sparse(sparse) = kept.layout() {
                    sum_without_gaps(sparse.row(row).1)
                } else {
                    cells.clear();
                    kept.copy_row(row, cells);
                    sum_without_gaps(cells)
                };
                if total > 0.0 {
                    totals.add(self.request, total, counts.map_or(1.0, |counts| counts.get(row)));
                }
            }
            Ok(())
        })
    }

    fn flush(&self, _: &mut Vec<f64>, totals: &mut RowTotals) -> Result<()> {
        totals.join_bins();
        Ok(())
    }

    fn merge(&self, earlier: &mut RowTotals, later: RowTotals) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        let shape = self.input.profile.shape;
        let rows = if shape.is_counted { shape.rows as usize } else { usize::MAX };
        let state = 2 * size_of::<Bin>() * rows.min(MOST_BINS);
        FoldBytes {
            worker: 8 * shape.width as u64,
            block_copies: 1,
            state: state as u64,
            ..FoldBytes::default()
        }
    }

    fn cut(&self) -> Cut {
        // A file has fewer bins than rows, so its state is always worth keeping.
        Cut::usual(self.input, 0, Reading::ByFile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The median of `totals` that come in three parts, and the passes that it took.
    fn median_of(totals: &[f64]) -> (f64, u32) {
        let mut request = RowTotalsRequest::ALL;
        for passes in 1.. {
            let mut all = RowTotals::default();
            for part in totals.chunks(totals.len().div_ceil(3)) {
                let mut own = RowTotals::default();
                part.iter().for_each(|&total| own.add(request, total, 1.0));
                all.merge(own).unwrap();
            }
            match all.median() {
                Median::Is(median) => return (median, passes),
                Median::Within(narrower) => request = narrower,
                Median::Absent => break,
            }
        }
        panic!("there is no median")
    }

    #[test]
    fn the_median_is_that_of_the_sorted_totals() {
        let spread = |index: usize| (index as f64 * 0.618_033_988_749).fract();
        let kinds: [(&dyn Fn(usize) -> f64, u32); 4] = [
            (&|index| (spread(index) * 3000.0).ceil().max(1.0), 1),
            (&|index| 1.0 + spread(index), 2),
            (&|index| (600.0 * spread(index) - 300.0).exp(), 2),
            (
                &|index| {
                    if index % 3 == 0 { 1e50 * (1.0 + spread(index)) } else { 1.0 + 1e-9 * spread(index) }
                },
                3,
            ),
        ];
        for (total, most_passes) in kinds {
            for count in [1, 2, 7, 100_000, 100_001] {
                let mut totals = Vec::from_iter((0..count).map(total));
                let (median, passes) = median_of(&totals);
                totals.sort_by(f64::total_cmp);
                assert_eq!(median, (totals[(count - 1) / 2] + totals[count / 2]) / 2.0);
                assert!(passes <= most_passes, "{passes} passes for {count} rows");
            }
        }
        assert_eq!(RowTotals::default().median(), Median::Absent);
    }
}
