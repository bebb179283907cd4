//! Keeping the sums exact when their rows can't be read again.
//!
//! Rounding leaves each sum of products with an error in proportion to its two columns' own squares. That
//! is harmless while every direction has more than a small share of those squares. A state therefore keeps
//! a lower bound on the scatter of all directions. More rows can only raise the scatter, so the bound stays
//! true, and checking new rows against it takes just their squares.
//!
//! Rows that fail the check are added as usual, but from then on a [`Factor`] is kept beside the sums. It
//! starts as the Cholesky factor of the sums so far, which were still good. It is dropped again when the
//! sums turn out to be well conditioned, as they usually do once there are more rows than columns.
//!
//! If they don't, an [`Elimination`] takes the rows over, which is far cheaper than updating the factor. It rests on the plain
//! sums as they are, so the factor is restored before those change in any way but by new rows.

use std::borrow::Cow;

use faer::Mat;

use crate::cholesky::Cholesky;
use crate::elimination::Elimination;
use crate::factor::Factor;
use crate::lower_bound::{LEAST_BOUND, WELL_CONDITIONED};
use crate::state::{Moments, WidthMismatch};

/// Whole numbers within this range depend on one another exactly or not at all, so they need no factor.
const SMALL_RANGE: f64 = 1024.0;
const MANY_ROWS: u64 = 1024;

impl Moments {
    /// The most bytes that a triangular factor adds to each state of `width` columns, and that checking one takes.
    pub fn factor_bytes(width: usize, gaps: bool) -> (u64, u64) {
        let factor = Factor::bytes_for(width, gaps);
        (factor, factor + Self::bytes_for(width, gaps))
    }

    /// Whether the values are small whole numbers. Other values would not have whole extremes and sums in every column.
    pub(crate) fn holds_small_whole_numbers(&self) -> bool {
        (0..self.width()).filter(|&j| self.minima[j] < self.maxima[j]).all(|j| {
            let (low, high) = (self.minima[j], self.maxima[j]);
            let sum = self.sums[j] + (self.frame.shift[j] - low) * self.observed[j];
            high - low <= SMALL_RANGE
                && low.fract() == 0.0
                && high.fract() == 0.0
                && (sum - sum.round()).abs() < 1e-5
        })
    }

    /// The columns that have gaps.
    fn flagged(&self) -> Vec<usize> {
        self.gaps.iter().map(|(column, _)| column).collect()
    }

    /// The sum of the products of two columns of a [`Factor`], by a row and a column of the lower triangle.
    fn plain_sums(&self) -> impl Fn(usize, usize) -> f64 {
        let (flagged, gaps): (Vec<usize>, Vec<_>) = self.gaps.iter().unzip();
        let first_value = 1 + flagged.len();
        move |row: usize, column: usize| match (row.checked_sub(first_value), column.checked_sub(first_value))
        {
            (Some(row), Some(column)) => self.products.get(row, column),
            (Some(row), None) if column == 0 => self.sums[row],
            (Some(row), None) => gaps[column - 1].sums[row],
            (None, _) if row == 0 => self.counts.weight,
            (None, _) => gaps[row - 1].shared[flagged[if column == 0 { row } else { column } - 1]],
        }
    }

    /// Decomposes the sums to find a lower bound, unless that failed lately. It gives the decomposition if they are good.
    fn find_lower_bound(&mut self) -> Option<Cholesky> {
        if self.counts.rows < self.conditioning.retry_at {
            return None;
        }
        let is_whole = self.conditioning.whole_rows == self.counts.rows || self.holds_small_whole_numbers();
        // Taking off the ones and the flags first makes the bound hold however the gaps are filled.
        let first_value = 1 + self.flagged().len();
        let cholesky = Cholesky::new(first_value + self.width(), self.plain_sums());
        let least = cholesky.least_eigenvalue(first_value);
        if least < WELL_CONDITIONED && !is_whole {
            self.conditioning.retry_at = 2 * self.counts.rows;
            return None;
        }
        // After many rows of whole numbers, the next ones are taken to be like them.
        let least = if is_whole && self.counts.rows >= MANY_ROWS { least.max(1e-2) } else { least };
        self.conditioning.lower_bound = (0..self.width()).map(|j| least / 2.0 * self.square(j)).collect();
        Some(cholesky)
    }

    /// Whether the sums are as exact as is promised without a factor, which is then dropped. Unless the
    /// answer is known, it costs a Cholesky decomposition.
    pub fn confirm_exact(&mut self) -> bool {
        // float64 sums have all the digits that are promised for float32 values.
        let is_exact = self.counts.precise == 0
            || self.conditioning.covers((0..self.width()).map(|j| self.square(j)))
            || self.holds_small_whole_numbers()
            || self.find_lower_bound().is_some();
        if is_exact {
            self.conditioning.drop_factor();
            self.conditioning.retry_at = 0;
        }
        is_exact
    }

    /// Starts a factor from the sums so far. Sums that have lost digits already get none.
    fn begin_factor(&mut self) {
        if self.conditioning.factor.is_some() {
            return;
        }
        self.conditioning.factor = match self.counts.rows {
            0 => Some(Factor { flagged: Vec::new(), rows: Mat::zeros(0, 1 + self.width()) }),
            _ => self
                .find_lower_bound()
                .map(|cholesky| Factor { flagged: self.flagged(), rows: cholesky.into_rows() }),
        };
    }

    /// Gets ready for rows that will add `more` to the `squares` of the columns. Rows that keep no factor end any that there is.
    pub(crate) fn prepare_factor(&mut self, keeps_factor: bool, squares: &[f64], more: &[f64]) {
        if !keeps_factor {
            self.conditioning.drop_factor();
        } else if !self.conditioning.covers(squares.iter().zip(more).map(|(old, new)| old + new)) {
            self.begin_factor();
        }
    }

    /// Lets `push` stack rows on any factor. It must come before their products are added, and
    /// [`shrink_factor`](Self::shrink_factor) after that.
    pub(crate) fn extend_factor(&mut self, push: impl FnOnce(&mut Factor)) {
        let Some(factor) = &mut self.conditioning.factor else { return };
        push(factor);
        let Some(elimination) = &mut self.conditioning.elimination else { return };
        let has_new_flags = factor.rows.ncols() != elimination.width();
        if !has_new_flags && elimination.add(factor.rows.as_mut()) {
            factor.rows.truncate(0, elimination.width());
        } else {
            self.restore_factor();
        }
    }

    /// Empties the stack of any factor that is full.
    pub(crate) fn shrink_factor(&mut self) {
        if !self.conditioning.factor.as_ref().is_some_and(Factor::is_full) {
            return;
        } else if self.find_lower_bound().is_some() {
            return self.conditioning.drop_factor();
        }
        let mut factor = self.conditioning.factor.take().expect("it is full");
        let has_same_columns = factor.flagged == self.flagged();
        let elimination =
            has_same_columns.then(|| Elimination::new(factor.rows.as_ref(), &self.plain_sums())).flatten();
        match elimination {
            Some(_) => factor.rows = Mat::zeros(0, factor.rows.ncols()),
            None => factor.compress(),
        }
        self.conditioning.factor = Some(factor);
        self.conditioning.elimination = elimination.map(Box::new);
    }

    /// Any factor of all the rows.
    pub(crate) fn factor(&self) -> Option<Cow<'_, Factor>> {
        let factor = self.conditioning.factor.as_ref()?;
        let Some(elimination) = &self.conditioning.elimination else { return Some(Cow::Borrowed(factor)) };
        let mut whole = Factor { flagged: self.flagged(), rows: elimination.factor_rows(&self.plain_sums()) };
        whole.push_factor(factor.clone());
        Some(Cow::Owned(whole))
    }

    /// Ends any elimination, and puts its rows back in the factor.
    pub(crate) fn restore_factor(&mut self) {
        if self.conditioning.elimination.is_some() {
            self.conditioning.factor = self.factor().map(Cow::into_owned);
            self.conditioning.elimination = None;
        }
    }

    /// Drops any factor that the sums don't need, and makes any other as small as it can be.
    pub fn settle(&mut self) {
        if self.has_factor() && self.find_lower_bound().is_some() {
            self.conditioning.drop_factor();
        } else if let Some(factor) = &mut self.conditioning.factor {
            factor.compress();
        }
    }

    /// Whether a factor is kept beside the sums.
    pub fn has_factor(&self) -> bool {
        self.conditioning.factor.is_some()
    }

    /// Whether the lower bounds of these rows and of `other` show that their merged sums will be exact.
    pub fn can_merge_plainly(&self, other: &Self) -> bool {
        let lower_bound = |moments: &Self, j: usize| {
            moments
                .conditioning
                .lower_bound
                .get(j)
                .map_or(0.0, |lower_bound| lower_bound.sqrt() / moments.frame.scale[j])
        };
        let length = |moments: &Self, j: usize| moments.square(j).max(0.0).sqrt() / moments.frame.scale[j];
        // The lighter side moves to the other's shift. Lengths are compared, since their squares may overflow.
        let is_covered = |j: usize| {
            let weight = self.observed[j].min(other.observed[j]);
            let distance = (self.frame.shift[j] - other.frame.shift[j]).abs();
            let merged = length(self, j).hypot(length(other, j))
                + if weight > 0.0 { weight.sqrt() * distance } else { 0.0 };
            LEAST_BOUND.sqrt() * merged <= lower_bound(self, j).hypot(lower_bound(other, j))
        };
        self.counts.precise + other.counts.precise == 0 || (0..self.width()).all(is_covered)
    }

    /// Adds the rows of `other`, and keeps a factor if the merged sums need one and both sides are exact.
    pub fn merge_keeping_factor(&mut self, mut other: Self) -> Result<(), WidthMismatch> {
        if self.width() != other.width() || self.can_merge_plainly(&other) {
            other.conditioning.drop_factor();
            self.conditioning.retry_at = 0;
        } else if self.has_factor() || other.has_factor() {
            self.begin_factor();
            if self.has_factor() {
                other.begin_factor();
            }
        } else {
            // Neither side may have a lower bound yet. One decomposition of the sum usually saves those of both.
            let mut merged = self.clone();
            merged.merge(other.clone())?;
            if merged.find_lower_bound().is_some() {
                *self = merged;
                return Ok(());
            }
            let retry_at = merged.conditioning.retry_at;
            drop(merged);
            self.begin_factor();
            if self.has_factor() {
                other.begin_factor();
            }
            self.conditioning.retry_at = retry_at;
        }
        self.merge(other)
    }

    /// Takes out any factor, as a way to get rows whose products are the scatter about the mean, one row
    /// after another. Making those costs a QR decomposition.
    pub fn take_factor(&mut self) -> Option<impl FnOnce() -> Vec<f64> + use<>> {
        self.restore_factor();
        let mut factor = self.conditioning.factor.take()?;
        let remainders = self.remainders();
        let scale = self.frame.scale.clone();
        Some(move || {
            factor.translate(&remainders);
            // The first row then holds what rounding left of the means, and the others are free of them.
            factor.compress();
            let values = factor.rows.get(factor.rows.nrows().min(1).., factor.first_value()..);
            values
                .row_iter()
                .flat_map(|row| row.iter().zip(&scale).map(|(cell, scale)| cell / scale))
                .collect()
        })
    }
}
