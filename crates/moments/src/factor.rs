//! Rows that stand in for many more: they have the same sums of products, and have lost no digits.
//!
//! Products square the condition number, and a triangular factor of the rows doesn't. New rows are
//! stacked below the factor, and a QR decomposition makes the stack a triangle again.

use eigenstream_block::Sparse;
use faer::MatRef;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::qr::no_pivoting::factor::{qr_in_place, qr_in_place_scratch, recommended_block_size};
use faer::{Mat, Par};

use crate::holes::{Holes, rows_of};
use crate::kernel::Panels;
use crate::simd::Real;

/// The stack takes at least this many rows between decompositions, however few its columns.
const LEAST_ROOM: usize = 1024;

/// A factor of some packed rows, each multiplied by the root of its weight.
///
/// Its columns are a 1, a flag for each column with gaps, and the packed values, which are 0 where they
/// are missing. Any later move of the shift, and so filling with the mean, combines those columns.
#[derive(Clone, Debug)]
pub(crate) struct Factor {
    /// The rising columns that have a flag.
    pub flagged: Vec<usize>,
    pub rows: Mat<f64>,
}

impl Factor {
    /// The most bytes of one, for rows of this `width`. The last step of rows may pass the stack's limit.
    pub fn bytes_for(width: usize, gaps: bool) -> u64 {
        let columns = 1 + width * (1 + usize::from(gaps));
        (8 * columns * (columns + columns.max(LEAST_ROOM) + LEAST_ROOM + 256)) as u64
    }

    /// The place of the first column of values.
    pub fn first_value(&self) -> usize {
        1 + self.flagged.len()
    }

    fn most_rows(&self) -> usize {
        self.rows.ncols() + self.rows.ncols().max(LEAST_ROOM)
    }

    /// Whether the stack is due for [`compress`](Self::compress).
    pub fn is_full(&self) -> bool {
        self.rows.nrows() >= self.most_rows()
    }

    /// Makes sure that these `columns` have flags.
    fn flag(&mut self, columns: impl Iterator<Item = usize>) {
        let mut flagged: Vec<usize> = columns.chain(self.flagged.iter().copied()).collect();
        flagged.sort_unstable();
        flagged.dedup();
        if flagged != self.flagged {
            *self = self.rearranged(flagged, &Vec::from_iter(0..self.rows.ncols() - self.first_value()));
        }
    }

    /// The same rows with other columns: column `j` is the old `order[j]`, and has a flag if it is among the `flagged`.
    fn rearranged(&self, flagged: Vec<usize>, order: &[usize]) -> Self {
        let flags =
            flagged.iter().map(|&j| self.flagged.binary_search(&order[j]).ok().map(|place| 1 + place));
        let values = order.iter().map(|old| Some(self.first_value() + old));
        let sources: Vec<Option<usize>> = [Some(0)].into_iter().chain(flags).chain(values).collect();
        let entry = |row: usize, column: usize| sources[column].map_or(0.0, |old| self.rows[(row, old)]);
        Self { rows: Mat::from_fn(self.rows.nrows(), sources.len(), entry), flagged }
    }

    /// The same rows where column `j` is the old `order[j]`.
    pub fn reordered(&self, order: &[usize]) -> Self {
        self.rearranged(
            (0..order.len()).filter(|&j| self.flagged.binary_search(&order[j]).is_ok()).collect(),
            order,
        )
    }

    /// Adds `count` rows of zeros, and returns the place of the first.
    fn grow(&mut self, count: usize) -> usize {
        let (top, columns) = self.rows.shape();
        // Growing by a little each time would copy the whole stack as often.
        if (top + count) as isize > self.rows.col_stride() {
            self.rows.reserve((top + count).max((2 * top).min(self.most_rows() + count)), columns);
        }
        self.rows.resize_with(top + count, columns, |_, _| 0.0);
        top
    }

    /// Stacks rows that are packed and weighted already.
    pub fn push_packed<T: Real>(&mut self, panels: &Panels<T>, holes: &Holes, weights: Option<&[f64]>) {
        self.flag(holes.masks().map(|(column, _)| column));
        let top = self.grow(panels.rows());
        let first_value = self.first_value();
        for (row, root) in self.rows.col_as_slice_mut(0)[top..].iter_mut().enumerate() {
            *root = weights.map_or(1.0, |weights| weights[row].sqrt());
        }
        for (column, mask) in holes.masks() {
            let flag = 1 + self.flagged.partition_point(|&other| other < column);
            for row in rows_of(mask.iter().copied()) {
                self.rows[(top + row, flag)] = self.rows[(top + row, 0)];
            }
        }
        for (index, left) in (0..panels.width()).step_by(panels.lanes()).enumerate() {
            let panel = panels.panel(index);
            for lane in 0..panels.lanes().min(panels.width() - left) {
                let stacked = &mut self.rows.col_as_slice_mut(first_value + left + lane)[top..];
                for (to, row) in stacked.iter_mut().zip(panel.chunks_exact(panels.lanes())) {
                    *to = row[lane].to_f64();
                }
            }
        }
    }

    /// Stacks sparse rows that are packed, and have no gaps.
    pub fn push_sparse(&mut self, packed: Sparse<'_>, weight: impl Fn(usize) -> f64) {
        let count = packed.starts.len() - 1;
        let top = self.grow(count);
        let first_value = self.first_value();
        for row in 0..count {
            let root = weight(row).sqrt();
            self.rows[(top + row, 0)] = root;
            for (column, value) in packed.cells(row) {
                self.rows[(top + row, first_value + column)] = root * value;
            }
        }
    }

    /// Stacks packed `rows` that add to the scatter and to no mean.
    pub fn push_centred(&mut self, rows: MatRef<'_, f64>) {
        let top = self.grow(rows.nrows());
        let first_value = self.first_value();
        self.rows.get_mut(top.., first_value..).copy_from(rows);
    }

    /// Stacks the rows of `other`, which were packed in the same way.
    pub fn push_factor(&mut self, mut other: Self) {
        self.flag(other.flagged.iter().copied());
        other.flag(self.flagged.iter().copied());
        let mut rest = other.rows.as_ref();
        while rest.nrows() > 0 {
            if self.is_full() {
                self.compress();
            }
            let (part, later) = rest.split_at_row(rest.nrows().min(self.most_rows() - self.rows.nrows()));
            let top = self.grow(part.nrows());
            self.rows.subrows_mut(top, part.nrows()).copy_from(part);
            rest = later;
        }
    }

    /// Replaces the stack by its triangular factor.
    pub fn compress(&mut self) {
        let (rows, columns) = self.rows.shape();
        if rows == 0 {
            return;
        }
        let block = recommended_block_size::<f64>(rows, columns);
        let mut scratch =
            MemBuffer::new(qr_in_place_scratch::<f64>(rows, columns, block, Par::Seq, Default::default()));
        let mut reflectors = Mat::zeros(block, rows.min(columns));
        let rank = qr_in_place(
            self.rows.as_mut(),
            reflectors.as_mut(),
            Par::Seq,
            MemStack::new(&mut scratch),
            Default::default(),
        )
        .rank;
        self.rows.truncate(rank, columns);
        for column in 0..rank {
            self.rows.col_as_slice_mut(column)[column + 1..].fill(0.0);
        }
    }

    /// Multiplies each column of values by its factor.
    pub fn scale(&mut self, factors: &[f64]) {
        for (column, factor) in (self.first_value()..).zip(factors) {
            for entry in self.rows.col_as_slice_mut(column) {
                *entry *= factor;
            }
        }
    }

    /// Subtracts `moves` from every packed value that is not missing.
    pub fn translate(&mut self, moves: &[f64]) {
        let first_value = self.first_value();
        let (marks, values) = self.rows.split_at_col_mut(first_value);
        for (column, (cells, distance)) in
            values.col_iter_mut().zip(moves).enumerate().filter(|(_, (_, distance))| **distance != 0.0)
        {
            let flag = self.flagged.binary_search(&column).ok();
            for (row, cell) in cells.iter_mut().enumerate() {
                *cell -= distance * (marks[(row, 0)] - flag.map_or(0.0, |place| marks[(row, 1 + place)]));
            }
        }
    }
}
