//! Sparse rows that own their cells.

use std::ops::Range;

use crate::block::{Block, Layout};
use crate::number::NumberType;
use crate::sparse::Sparse;

/// Sparse rows that own their cells, and are built one row at a time.
#[derive(Clone, Debug)]
pub struct SparseRows {
    /// Where each row starts among the indices, and then where the last one ends.
    pub starts: Vec<usize>,
    /// Those of the finished rows, and then of the row that is being built.
    pub indices: Vec<u32>,
    /// The value at each of those indices.
    pub values: Vec<f64>,
}

impl Default for SparseRows {
    fn default() -> Self {
        Self { starts: vec![0], indices: Vec::new(), values: Vec::new() }
    }
}

impl SparseRows {
    /// The finished rows.
    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    /// Removes all rows, and keeps the memory.
    pub fn clear(&mut self) {
        self.starts.truncate(1);
        self.indices.clear();
        self.values.clear();
    }

    /// Adds a cell to the row that is being built.
    #[inline]
    pub fn push(&mut self, column: usize, value: f64) {
        self.indices.push(column as u32);
        self.values.push(value);
    }

    /// Finishes a row. Its cells may have come in any order, and those of one column add up.
    pub fn end_row(&mut self) {
        let start = self.starts[self.rows()];
        let pairs = || self.indices[start..].iter().zip(self.indices[start..].iter().skip(1));
        // These tests have no early exit, so that they vectorise.
        if !pairs().fold(true, |rising, (a, b)| rising & (a < b)) {
            // Cell Ranger lists each cell's genes from the last to the first.
            if pairs().fold(true, |falling, (a, b)| falling & (a > b)) {
                self.indices[start..].reverse();
                self.values[start..].reverse();
            } else {
                self.sort_from(start);
            }
        }
        self.starts.push(self.indices.len());
    }

    /// Sorts the cells from `start` on by their columns, and adds up those of one column in their order.
    fn sort_from(&mut self, start: usize) {
        let key = |(column, place): (u32, u64)| u64::from(column) << 32 | place;
        let mut keys = Vec::from_iter(self.indices.drain(start..).zip(0..).map(key));
        let values = Vec::from_iter(self.values.drain(start..));
        keys.sort_unstable();
        for same in keys.chunk_by(|a, b| a >> 32 == b >> 32) {
            self.push((same[0] >> 32) as usize, same.iter().map(|&key| values[key as u32 as usize]).sum());
        }
    }

    /// Adds one row of a block of any layout.
    pub fn push_row_of(&mut self, block: &Block<'_>, row: usize) {
        match block.layout() {
            Layout::Sparse(sparse) => {
                let (indices, values) = sparse.row(row);
                self.indices.extend_from_slice(indices);
                self.values.extend_from_slice(values);
            }
            _ => (0..block.width())
                .map(|column| (column, block.get(row, column)))
                .filter(|(_, value)| *value != 0.0)
                .for_each(|(column, value)| self.push(column, value)),
        }
        self.starts.push(self.indices.len());
    }

    /// The finished rows as a block, whose values were stored as `number_type`.
    pub fn block(&self, width: usize, number_type: NumberType) -> Block<'_> {
        let Self { starts, indices, values } = self;
        Block::from_sparse(Sparse { starts, indices, values, number_type }, width)
    }
}

impl Sparse<'_> {
    /// Replaces `to` by some `rows`, with `map(column, value)` in each cell. The rising columns of `moved_zeros` get
    /// a cell in every row, since the map gives their zeros another value.
    #[inline]
    pub fn map_into(
        &self,
        rows: Range<usize>,
        moved_zeros: &[u32],
        to: &mut SparseRows,
        map: impl Fn(usize, f64) -> f64,
    ) {
        let append = |to: &mut SparseRows, indices: &[u32], values: &[f64]| {
            to.indices.extend_from_slice(indices);
            to.values.extend(indices.iter().zip(values).map(|(&column, &value)| map(column as usize, value)));
        };
        to.clear();
        for row in rows {
            let (indices, values) = self.row(row);
            let mut done = 0;
            let mut passed = 0;
            for &column in moved_zeros {
                passed += indices[passed..].iter().take_while(|&&listed| listed < column).count();
                if indices.get(passed) != Some(&column) {
                    append(to, &indices[done..passed], &values[done..passed]);
                    to.push(column as usize, map(column as usize, 0.0));
                    done = passed;
                }
            }
            append(to, &indices[done..], &values[done..]);
            to.starts.push(to.indices.len());
        }
    }

    /// A copy with each column at its new `place`, and without those that have none.
    pub fn remapped(&self, place: impl Fn(usize) -> Option<usize>) -> SparseRows {
        let mut rows = SparseRows::default();
        for row in 0..self.starts.len() - 1 {
            for (column, value) in self.cells(row) {
                if let Some(column) = place(column) {
                    rows.push(column, value);
                }
            }
            rows.end_row();
        }
        rows
    }
}
