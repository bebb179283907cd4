//! Rows that list only their non-zero cells.

use std::ops::Range;

use crate::number::NumberType;

/// Compressed sparse rows. Each row's indices rise, and lie below the block's width.
#[derive(Clone, Copy, Debug)]
pub struct Sparse<'a> {
    /// Where each row starts among the indices, and then where the last one ends.
    pub starts: &'a [usize],
    /// The column of each value.
    pub indices: &'a [u32],
    /// The values, widened.
    pub values: &'a [f64],
    /// The type that they were stored in.
    pub number_type: NumberType,
}

impl<'a> Sparse<'a> {
    /// The places of the cells of `rows` among the indices and values.
    #[inline]
    pub fn span(&self, rows: Range<usize>) -> Range<usize> {
        self.starts[rows.start]..self.starts[rows.end]
    }

    /// One row's indices and values.
    #[inline]
    pub fn row(&self, row: usize) -> (&'a [u32], &'a [f64]) {
        let span = self.span(row..row + 1);
        (&self.indices[span.clone()], &self.values[span])
    }

    /// One row's columns with their values.
    #[inline]
    pub fn cells(&self, row: usize) -> impl Iterator<Item = (usize, f64)> + use<'a> {
        let (indices, values) = self.row(row);
        indices.iter().zip(values).map(|(&index, &value)| (index as usize, value))
    }
}
