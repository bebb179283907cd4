//! Covariances over just the rows that have both columns.
//!
//! The sums that let gaps be filled later hold all that this needs: for each two columns, the weight of the rows that
//! have both, and each one's sum over those.

use crate::counts::WeightKind;
use crate::pack::ShiftAndScale;
use crate::state::Moments;
use crate::stats::ColumnStats;

/// A pair's weight comes from subtracting others, so less than this share of the total is only rounding.
const LEAST_WEIGHT: f64 = 1e-12;

impl Moments {
    /// Restates the products so that their summary has each pair's covariance about that pair's own means. Rows without
    /// any value then count as dropped. Nothing can be added afterwards.
    ///
    /// It fails with the first two columns that fewer than two rows have together. They may be the same one.
    pub fn into_pairwise(mut self, weights: WeightKind) -> Result<Self, (usize, usize)> {
        self.conditioning.drop_factor();
        let ShiftAndScale { shift, scale } = &self.frame;
        let mean = |(column, remainder): (usize, f64)| shift[column] + remainder / scale[column];
        self.move_shift(&Vec::from_iter(self.remainders().into_iter().enumerate().map(mean)));
        let ColumnStats { weight, divisor, .. } = ColumnStats::counted(&self.counts, weights);
        // The weight that a mean uses up is 1 for unweighted rows.
        let used = weight - divisor;
        self.drop_empty_rows();
        let divisor = ColumnStats::counted(&self.counts, weights).divisor;
        let gaps = &self.gaps.0;
        let sum_where = |column: usize, other: usize| {
            self.sums[column] - gaps[other].as_ref().map_or(0.0, |gap| gap.sums[column])
        };
        let diagonal = (0..self.sums.len()).map(|column| (column, column));
        let below = (0..self.sums.len()).flat_map(|a| (a + 1..self.sums.len()).map(move |b| (a, b)));
        for (a, b) in diagonal.chain(below) {
            let without_b = gaps[b].as_ref().map_or(0.0, |gap| gap.shared[b] - gap.shared[a]);
            let both = self.observed[a] - without_b;
            if both - used <= LEAST_WEIGHT * weight {
                return Err((a, b));
            }
            let product = self.products.get(b, a);
            let covariance = (product - sum_where(a, b) / both * sum_where(b, a)) / (both - used);
            self.products.add_at(a, b, covariance * divisor - product);
        }
        Ok(self)
    }

    /// Their weights are not known, so they are taken to have had the mean one.
    fn drop_empty_rows(&mut self) {
        let counts = &mut self.counts;
        let empty = counts.row_gaps.empty.min(counts.rows.saturating_sub(2));
        let weight = empty as f64 * counts.weight / counts.rows as f64;
        counts.rows -= empty;
        counts.dropped += empty;
        counts.weight -= weight;
        counts.freedom -= weight;
    }
}
