//! The slow path behind packing: finds the cells that are not finite, and applies the policy.

use std::ops::Range;

use eigenstream_block::{Block, Calls, Layout, Number, Values, with_number};
use serde::{Deserialize, Serialize};

use crate::counts::{Counts, RowGaps, WeightKind};
use crate::pack::Tally;

/// What to do with a null or a NaN. Infinity is always an error.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Missing {
    /// Stop with an error that names the cell.
    #[default]
    Error,
    /// Leave the row out.
    Drop,
    /// Use the mean of the column's other values.
    Mean,
    /// Take each covariance over the rows that have both of its columns.
    Pairwise,
    /// Fit a Gaussian model of the rows by expectation-maximization, which estimates the complete data's variances.
    Em,
}

impl Missing {
    /// Whether a row with a gap stays. Its first sums then take the gap for its column's mean.
    pub fn keeps_gaps(self) -> bool {
        !matches!(self, Self::Error | Self::Drop)
    }

    /// Whether the variances are estimates for the complete data, and a row is scored from the cells that it has.
    pub fn estimates_gaps(self) -> bool {
        matches!(self, Self::Pairwise | Self::Em)
    }
}

/// What is wrong with a cell.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// A null or a NaN.
    #[error("the value is missing (null or NaN)")]
    Missing,
    /// Infinity, of either sign.
    #[error("the value is infinite")]
    Infinite,
    /// A weight that is negative, not finite or too large to multiply.
    #[error("the weight is {0:?}, and must be a number from 0 to 1e200")]
    Weight(f64),
    /// A count with a fraction.
    #[error("the count is {0}, and must be a whole number")]
    Count(f64),
}

/// The first cell of a block that cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("{fault}")]
pub struct BadCell {
    /// The row in the block.
    pub row: usize,
    /// The feature, or nothing for the weight.
    pub column: Option<usize>,
    /// What is wrong.
    pub fault: Fault,
}

impl BadCell {
    /// The same cell, where its block was the columns from `left` on.
    pub fn beyond(self, left: usize) -> Self {
        Self { column: self.column.map(|column| left + column), ..self }
    }
}

/// Fails at the first cell of the packed `rows` that is infinite, or missing where that is an error. It
/// looks at cells only if their `tally` shows that there is one.
pub(crate) fn check_cells(
    block: &Block<'_>,
    rows: Range<usize>,
    tally: &Tally,
    missing: Missing,
) -> Result<(), BadCell> {
    if tally.sums.iter().fold(true, |all, sum| all & sum.is_finite()) {
        return Ok(());
    }
    let is_suspect = |&column: &usize| {
        tally.minima[column] == f64::NEG_INFINITY
            || tally.maxima[column] == f64::INFINITY
            || (missing == Missing::Error && !tally.sums[column].is_finite())
    };
    let suspects: Vec<usize> = (0..block.width()).filter(is_suspect).collect();
    for row in rows {
        for &column in &suspects {
            is_hole(block.get(row, column), row, column, missing)?;
        }
    }
    Ok(())
}

/// Whether a value is missing, unless that or infinity makes it an error.
#[inline]
pub(crate) fn is_hole(value: f64, row: usize, column: usize, missing: Missing) -> Result<bool, BadCell> {
    if value.is_infinite() || (value.is_nan() && missing == Missing::Error) {
        let fault = if value.is_nan() { Fault::Missing } else { Fault::Infinite };
        return Err(BadCell { row, column: Some(column), fault });
    }
    Ok(value.is_nan())
}

/// The rows that [`screen`] left out.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Omitted {
    dropped: u64,
    weightless: u64,
    /// Those among them that have no value.
    empty: u64,
    /// The missing cells in them, by column.
    missing: std::collections::BTreeMap<usize, u64>,
}

impl Omitted {
    /// Adds those of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.dropped += other.dropped;
        self.weightless += other.weightless;
        self.empty += other.empty;
        for (&column, count) in other.missing.iter() {
            *self.missing.entry(column).or_default() += count;
        }
    }

    /// Counts the rows of a `block` that have no value. Screening misses them once zeros stand in some columns.
    pub fn count_empty_rows(&mut self, block: &Block<'_>) {
        self.empty += RowGaps::of_block(block).empty;
    }

    /// Counts as dropped the `kept` rows that these were left out from, which all lack the `columns`.
    pub fn drop_the_rest(&mut self, kept: u64, columns: &[usize]) {
        self.dropped += kept + std::mem::take(&mut self.weightless);
        for &column in columns {
            self.missing.insert(column, self.dropped);
        }
    }

    /// The same counts for just the `kept` columns, whose places rise.
    pub fn with_columns(&self, kept: &[usize]) -> Self {
        let missing = self
            .missing
            .iter()
            .filter_map(|(column, &count)| Some((kept.binary_search(column).ok()?, count)));
        Self { missing: missing.collect(), ..*self }
    }

    pub(crate) fn count(&self, counts: &mut Counts, missing: &mut [u64]) {
        counts.dropped += self.dropped;
        counts.weightless += self.weightless;
        counts.row_gaps.empty += self.empty;
        for (&column, count) in self.missing.iter() {
            missing[column] += count;
        }
    }
}

fn all_finite(values: Values<'_>) -> bool {
    // A finite value times 0 is a zero, and any other gives NaN. Unlike a comparison, that vectorises on any processor.
    with_number!(values.number_type(), N => {
        let cells = values.bytes().as_chunks::<{ size_of::<N>() }>().0.iter().map(|bytes| N::read(bytes));
        match size_of::<N>() {
            _ if !N::TYPE.is_float() => true,
            8 => f64::from_bits(cells.fold(0, |bits, cell| bits | (cell.to_f64() * 0.0).to_bits())) == 0.0,
            _ => f32::from_bits(cells.fold(0, |bits, cell| bits | (cell.to_f32() * 0.0).to_bits())) == 0.0,
        }
    })
}

/// Checks every cell and weight of a whole block without packing it, and calls `visit` with the rows
/// that count, if there are any. They have gaps only if the policy [keeps those](Missing::keeps_gaps).
pub fn screen(
    block: &Block<'_>,
    missing: Missing,
    kind: WeightKind,
    omitted: &mut Omitted,
    visit: impl FnOnce(&Block<'_>),
) -> Result<(), BadCell> {
    let weights = read_weights(block, 0..block.rows(), kind)?;
    let width = block.width();
    let suspects: Vec<usize> = match block.layout() {
        Layout::Columns(columns) => (0..width).filter(|&column| !all_finite(columns[column])).collect(),
        // A call is never infinite, so a gap that is filled matters only in a row that is left out.
        Layout::Calls(_) if missing.keeps_gaps() && weights.iter().flatten().all(|&weight| weight > 0.0) => {
            Vec::new()
        }
        Layout::Calls(calls) => {
            (0..width).filter(|&column| calls.count(column)[Calls::MISSING] > 0).collect()
        }
        _ => Vec::new(),
    };
    let mut kept = Vec::with_capacity(block.rows());
    for row in 0..block.rows() {
        let mut holes = Vec::new();
        let mut check = |(column, value)| {
            is_hole(value, row, column, missing).map(|found| holes.extend(found.then_some(column)))
        };
        let cell = |column| (column, block.get(row, column));
        match block.layout() {
            Layout::Rows(values) if !all_finite(values.slice(row * width..(row + 1) * width)) => {
                (0..width).map(cell).try_for_each(&mut check)?
            }
            Layout::Sparse(sparse) if !all_finite(Values::of(sparse.row(row).1)) => {
                sparse.cells(row).try_for_each(&mut check)?
            }
            _ => suspects.iter().copied().map(cell).try_for_each(&mut check)?,
        }
        if missing == Missing::Drop && !holes.is_empty() {
            omitted.dropped += 1;
        } else if weights.as_ref().is_some_and(|weights| weights[row] == 0.0) {
            omitted.weightless += 1;
        } else {
            kept.push(row);
            continue;
        }
        omitted.empty += u64::from(holes.len() == width);
        for column in holes {
            *omitted.missing.entry(column).or_default() += 1;
        }
    }
    match kept.len() {
        0 => {}
        count if count == block.rows() => visit(block),
        _ => block.with_rows(&kept, visit),
    }
    Ok(())
}

/// The weights of `rows`, if the block has any.
pub(crate) fn read_weights(
    block: &Block<'_>,
    rows: Range<usize>,
    kind: WeightKind,
) -> Result<Option<Vec<f64>>, BadCell> {
    let Some(weights) = block.weights() else { return Ok(None) };
    let checked = rows.map(|row| match weights.get(row) {
        count @ 0.0..=1e200 if kind == WeightKind::Counts && count.fract() != 0.0 => {
            Err(BadCell { row, column: None, fault: Fault::Count(count) })
        }
        weight @ 0.0..=1e200 => Ok(weight),
        weight => Err(BadCell { row, column: None, fault: Fault::Weight(weight) }),
    });
    checked.collect::<Result<_, _>>().map(Some)
}
