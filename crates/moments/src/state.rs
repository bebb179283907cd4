//! The state of a pass: plain data that merges.

use eigenstream_block::Block;

use crate::aligned::{LARGE_STATE, resident};
use crate::conditioning::Conditioning;
use crate::counts::{Counts, RowGaps};
use crate::gaps::Gaps;
use crate::pack::{ShiftAndScale, Tally};
use crate::slices::add_to;
use crate::triangle::{Triangle, TriangleShape};

/// Counts, sums and products of some rows, taken about a shift that stays close to their mean.
///
/// Nothing in it depends on k, standardizing or whitening. An empty state is neutral in a merge.
#[derive(Clone, Debug)]
pub struct Moments {
    pub(crate) counts: Counts,
    pub(crate) frame: ShiftAndScale,
    pub(crate) minima: Vec<f64>,
    pub(crate) maxima: Vec<f64>,
    /// Weighted sums of the packed values.
    pub(crate) sums: Vec<f64>,
    /// The weight of the rows in which each column is present.
    pub(crate) observed: Vec<f64>,
    /// The missing cells of each column, in rows that were used or dropped.
    pub(crate) missing: Vec<u64>,
    /// The measured rounding error of each diagonal product, in the rows that were multiplied as floats.
    pub(crate) drift: Vec<f64>,
    /// For the rows that were rounded to 16 bits: their own such error, and the farthest that a value lay from its shift.
    pub(crate) short_drift: Vec<f64>,
    pub(crate) short_peaks: Vec<f64>,
    /// The epsilon of the coarsest type that each column was stored in.
    pub(crate) epsilon: Vec<f64>,
    pub(crate) products: Triangle,
    pub(crate) gaps: Gaps,
    pub(crate) conditioning: Conditioning,
}

/// Two states with different numbers of columns cannot merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("one state has {0} columns and the other {1}")]
pub struct WidthMismatch(pub usize, pub usize);

impl Moments {
    /// The state of no rows.
    pub fn new(width: usize) -> Self {
        Self {
            counts: Counts::default(),
            frame: ShiftAndScale { shift: vec![0.0; width], scale: vec![1.0; width] },
            minima: vec![f64::INFINITY; width],
            maxima: vec![f64::NEG_INFINITY; width],
            sums: vec![0.0; width],
            observed: vec![0.0; width],
            missing: vec![0; width],
            drift: vec![0.0; width],
            short_drift: vec![0.0; width],
            short_peaks: vec![0.0; width],
            epsilon: vec![0.0; width],
            products: Triangle::zeros(width),
            gaps: Gaps::none(width),
            conditioning: Conditioning::default(),
        }
    }

    /// The most bytes that a state of `width` columns takes, with or without mean-filled gaps.
    pub fn bytes_for(width: usize, gaps: bool) -> u64 {
        let gap_sums = if gaps { 2 * width * width } else { 0 };
        (resident(8 * TriangleShape::new(width).len(), LARGE_STATE) + 8 * (14 * width + gap_sums)) as u64
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.sums.len()
    }

    /// The rows taken in, whatever their weight.
    pub fn rows(&self) -> u64 {
        self.counts.rows + self.counts.weightless
    }

    /// The rows left out for a missing value.
    pub fn rows_dropped(&self) -> u64 {
        self.counts.dropped
    }

    /// The rows that have no value at all, whether they were kept or not.
    pub fn empty_rows(&self) -> u64 {
        self.counts.row_gaps.empty
    }

    /// The missing cells of each column.
    pub fn missing(&self) -> &[u64] {
        &self.missing
    }

    /// The columns that are missing in every row so far, dropped ones included; nothing before the first row.
    pub fn empty_columns(&self) -> Option<Vec<usize>> {
        let seen = self.rows() + self.counts.dropped;
        (seen > 0).then(|| (0..self.width()).filter(|&column| self.missing[column] == seen).collect())
    }

    /// Counts the gaps of a `block` in these `columns`, which it lacks throughout and for which the caller put in zeros.
    pub fn count_missing(&mut self, columns: &[usize], block: &Block<'_>) {
        for &column in columns {
            self.missing[column] += block.rows() as u64;
        }
        self.counts.row_gaps.empty += RowGaps::of_block(block).empty;
    }

    /// Notes that the columns were stored in types with these `epsilons`, and were summed from a copy in a finer one.
    pub fn raise_epsilons(&mut self, epsilons: &[f64]) {
        for (ours, &stored) in self.epsilon.iter_mut().zip(epsilons) {
            *ours = ours.max(stored);
        }
    }

    /// Forgets the sums, and counts all rows so far as dropped.
    pub fn drop_all_rows(&mut self) {
        let dropped = self.rows() + self.counts.dropped;
        let counts = Counts { dropped, row_gaps: self.counts.row_gaps, ..Counts::default() };
        let missing = std::mem::take(&mut self.missing);
        let width = missing.len();
        // The old sums go first, so that both are never held at once.
        *self = Self::new(0);
        *self = Self { counts, missing, ..Self::new(width) };
    }

    /// Adds the rows of `other`. The cost is a few sweeps over the triangle, unless both sides have a factor.
    pub fn merge(&mut self, mut other: Self) -> Result<(), WidthMismatch> {
        if other.width() != self.width() {
            return Err(WidthMismatch(self.width(), other.width()));
        }
        if !(self.has_factor() && other.has_factor()) {
            self.conditioning.drop_factor();
            other.conditioning.drop_factor();
        }
        self.restore_factor();
        other.restore_factor();
        let width = self.width();
        self.extend_range(&other.minima, &other.maxima);
        other.extend_range(&self.minima, &self.maxima);
        // The heavier side's shift is close to the joint mean, measured in the joint spread.
        let heavier =
            |column: usize| if self.observed[column] >= other.observed[column] { &*self } else { &other };
        let shift: Vec<f64> = (0..width).map(|column| heavier(column).frame.shift[column]).collect();
        self.move_shift(&shift);
        other.move_shift(&shift);

        for column in 0..width {
            let ours = self.square(column);
            let theirs = other.square(column);
            let rounding = (ours + theirs) - ours.max(theirs) - ours.min(theirs);
            self.drift[column] += other.drift[column] + rounding;
            self.short_drift[column] += other.short_drift[column];
            self.sums[column] += other.sums[column];
            self.observed[column] += other.observed[column];
            self.missing[column] += other.missing[column];
            self.epsilon[column] = self.epsilon[column].max(other.epsilon[column]);
        }
        self.raise_short_peaks(&other.short_peaks);
        self.products.add(&other.products);
        self.gaps.add(&other.gaps);
        self.counts.add(&other.counts);
        self.conditioning.add_lower_bound(&other.conditioning);
        if let Some(theirs) = other.conditioning.factor {
            self.extend_factor(|ours| ours.push_factor(theirs));
            self.shrink_factor();
        }
        Ok(())
    }

    /// Adds the sums of rows whose products are already in, and were `squares` on the diagonal before.
    pub(crate) fn record(&mut self, tally: &Tally, squares: &[f64], observed: &[f64], counts: &Counts) {
        let mut errors = vec![0.0; self.width()];
        self.products.copy_diagonal(&mut errors);
        for ((error, before), tallied) in errors.iter_mut().zip(squares).zip(&tally.squares) {
            *error = *error - before - tallied;
        }
        add_to(if counts.short > 0 { &mut self.short_drift } else { &mut self.drift }, &errors);
        self.counts.add(counts);
        add_to(&mut self.sums, &tally.sums);
        add_to(&mut self.observed, observed);
    }

    /// The weighted sum of a column's squared packed values.
    #[inline]
    pub(crate) fn square(&self, column: usize) -> f64 {
        self.products.get(column, column)
    }

    /// The mean of each column's packed values.
    pub(crate) fn remainders(&self) -> Vec<f64> {
        let mean = |(sum, &observed): (&f64, &f64)| if observed > 0.0 { sum / observed } else { 0.0 };
        self.sums.iter().zip(&self.observed).map(mean).collect()
    }

    /// Takes in new extremes, and returns whether the frame changed with them: a column's first
    /// value becomes its shift, and its scale follows its range.
    pub(crate) fn extend_range(&mut self, minima: &[f64], maxima: &[f64]) -> bool {
        let width = self.width();
        let mut factors = Vec::new();
        let within = |outer: &[f64], inner: &[f64]| {
            outer.iter().zip(inner).fold(true, |all, (low, high)| all & (low <= high))
        };
        if within(&self.minima, minima) && within(maxima, &self.maxima) {
            return false;
        }
        if self.holds_small_whole_numbers() {
            self.conditioning.whole_rows = self.counts.rows;
        }
        let mut changed = false;
        for column in 0..width {
            let (low, high) = (self.minima[column], self.maxima[column]);
            if minima[column] >= low && maxima[column] <= high {
                continue;
            }
            if low > high {
                self.frame.shift[column] = minima[column];
                changed = true;
            }
            self.minima[column] = low.min(minima[column]);
            self.maxima[column] = high.max(maxima[column]);
            let scale = scale_for_range(self.maxima[column] - self.minima[column]);
            let old = std::mem::replace(&mut self.frame.scale[column], scale);
            if scale != old {
                factors.resize(width, 1.0);
                factors[column] = scale / old;
            }
        }
        if factors.is_empty() {
            return changed;
        }
        self.restore_factor();
        for (column, factor) in factors.iter().enumerate() {
            self.sums[column] *= factor;
            self.drift[column] = self.drift[column] * factor * factor;
            self.short_drift[column] = self.short_drift[column] * factor * factor;
        }
        self.products.scale(&factors);
        self.gaps.scale(&factors);
        self.conditioning.scale(&factors);
        true
    }

    /// Restates the sums about another shift.
    pub(crate) fn move_shift(&mut self, shift: &[f64]) {
        let ShiftAndScale { shift: old, scale } = &self.frame;
        let distance = |column: usize| shift[column] * scale[column] - old[column] * scale[column];
        let moves: Vec<f64> = (0..self.width())
            .map(|column| if self.observed[column] > 0.0 { distance(column) } else { 0.0 })
            .collect();
        self.translate(&moves);
        self.frame.shift.copy_from_slice(shift);
    }

    /// Subtracts `moves` from every observed packed value.
    pub(crate) fn translate(&mut self, moves: &[f64]) {
        if moves.iter().all(|&distance| distance == 0.0) {
            return;
        }
        self.restore_factor();
        let half = self.counts.weight / 2.0;
        let midway: Vec<f64> =
            self.sums.iter().zip(moves).map(|(sum, distance)| sum - half * distance).collect();
        self.products.subtract_outer(moves, &midway);
        self.gaps.translate(&mut self.products, moves);
        if let Some(factor) = &mut self.conditioning.factor {
            factor.translate(moves);
        }
        for ((sum, observed), distance) in self.sums.iter_mut().zip(&self.observed).zip(moves) {
            *sum -= observed * distance;
        }
    }
}

/// The power of two that brings a range within 2^±40, where float32 holds sums of squares. It is 1
/// for ordinary data.
pub(crate) fn scale_for_range(range: f64) -> f64 {
    const STEP: i64 = 40;
    if range == 0.0 {
        return 1.0;
    }
    let exponent = (range.to_bits() >> 52) as i64 - 1023;
    f64::from_bits(((1023 - exponent / STEP * STEP) as u64) << 52)
}
