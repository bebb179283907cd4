//! Blocks that are made from others: copies of some of their rows or columns.

use crate::block::{Block, Layout};
use crate::calls::Calls;
use crate::number::NumberType;
use crate::origin::{Origin, Place, RowNumbers};
use crate::side::{LabelBuffer, SideColumns};
use crate::sparse_rows::SparseRows;
use crate::values::Values;

/// What an added column holds in every row.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fill {
    /// A missing value.
    #[default]
    Gaps,
    /// A zero.
    Zeros,
}

impl Block<'_> {
    /// Calls `visit` with a copy of just the `kept` rows, in their own types and layout.
    pub fn with_rows<R>(&self, kept: &[usize], visit: impl FnOnce(&Block<'_>) -> R) -> R {
        let gather = |values: Values<'_>, per_row: usize| {
            let mut bytes = Vec::with_capacity(kept.len() * per_row * values.number_type().size());
            for run in kept.chunk_by(|a, b| a + 1 == *b) {
                bytes.extend_from_slice(
                    values.slice(run[0] * per_row..(run[0] + run.len()) * per_row).bytes(),
                );
            }
            (bytes, values.number_type())
        };
        let mut cells = SparseRows::default();
        let copies: Vec<_> = match self.layout() {
            Layout::Rows(values) => vec![gather(values, self.width())],
            Layout::Columns(columns) => columns.iter().map(|&column| gather(column, 1)).collect(),
            Layout::Calls(calls) => vec![(calls.keeping(kept), NumberType::U8)],
            Layout::Sparse(sparse) => {
                let count = kept.iter().map(|&row| sparse.row(row).0.len()).sum();
                cells.indices.reserve_exact(count);
                cells.values.reserve_exact(count);
                for &row in kept.iter() {
                    cells.push_row_of(self, row);
                }
                Vec::new()
            }
        };
        let weights = self.weights().map(|weights| gather(weights, 1));
        let views: Vec<_> =
            copies.iter().map(|(bytes, number_type)| Values::new(bytes, *number_type)).collect();
        let copy = match self.layout() {
            Layout::Rows(_) => Block::from_rows(views[0], self.width()),
            Layout::Columns(_) => Block::from_columns(&views),
            Layout::Calls(_) => Block::from_calls(Calls::new(&copies[0].0, kept.len())),
            Layout::Sparse(sparse) => cells.block(self.width(), sparse.number_type),
        };
        let side = self.side();
        let places: Vec<Place>;
        let entries: Vec<u32>;
        let rows = if let RowNumbers::Logged(log, all) = side.origin.rows {
            entries = kept.iter().map(|&row| all[row]).collect();
            RowNumbers::Logged(log, &entries)
        } else {
            places = kept.iter().map(|&row| side.origin.place(row)).collect();
            RowNumbers::Places(&places)
        };
        let [groups, facts] =
            [side.groups, side.facts].map(|all| all.map(|all| all.of_rows(kept.iter().copied())));
        visit(&copy.with_side(SideColumns {
            weights: weights.as_ref().map(|(bytes, number_type)| Values::new(bytes, *number_type)),
            groups: groups.as_ref().map(LabelBuffer::labels),
            facts: facts.as_ref().map(LabelBuffer::labels),
            origin: Origin { rows, ..side.origin },
            ..side
        }))
    }

    /// Calls `visit` with just the `kept` columns, whose places rise.
    pub fn with_columns<R>(&self, kept: &[usize], visit: impl FnOnce(&Block<'_>) -> R) -> R {
        match self.layout() {
            Layout::Columns(columns) => {
                let columns: Vec<Values<'_>> = kept.iter().map(|&column| columns[column]).collect();
                visit(&Block::from_columns(&columns).in_place_of(self))
            }
            Layout::Rows(values) => {
                let runs: Vec<&[usize]> = kept.chunk_by(|a, b| a + 1 == *b).collect();
                let mut bytes = Vec::with_capacity(self.rows() * kept.len() * values.number_type().size());
                for start in (0..self.rows()).map(|row| row * self.stride()) {
                    for run in &runs {
                        bytes.extend_from_slice(
                            values.slice(start + run[0]..start + run[0] + run.len()).bytes(),
                        );
                    }
                }
                visit(
                    &Block::from_rows(Values::new(&bytes, values.number_type()), kept.len())
                        .in_place_of(self),
                )
            }
            Layout::Calls(calls) => {
                let bytes = Vec::from_iter(kept.iter().map(|&column| calls.column(column))).concat();
                visit(&Block::from_calls(Calls::new(&bytes, self.rows())).in_place_of(self))
            }
            Layout::Sparse(sparse) => {
                let rows = sparse.remapped(|column| kept.binary_search(&column).ok());
                visit(&rows.block(kept.len(), sparse.number_type).in_place_of(self))
            }
        }
    }

    /// Calls `visit` with a wider block, which has further columns at these rising `places`.
    pub fn with_columns_at<R>(&self, places: &[usize], fill: Fill, visit: impl FnOnce(&Block<'_>) -> R) -> R {
        if places.is_empty() {
            return visit(self);
        }
        let width = self.width() + places.len();
        let value = if fill == Fill::Zeros { 0.0 } else { f64::NAN };
        let mut added = places.iter().peekable();
        let own = Vec::from_iter((0..width).filter(|place| added.next_if_eq(&place).is_none()));
        match self.layout() {
            Layout::Columns(stored) => {
                let cells = vec![value; self.rows()];
                let mut columns = vec![Values::of(&cells); width];
                for (&place, &column) in own.iter().zip(stored) {
                    columns[place] = column;
                }
                visit(&Block::from_columns(&columns).in_place_of(self))
            }
            Layout::Calls(calls) => {
                let stride = Calls::column_bytes(self.rows());
                let mut bytes =
                    vec![if fill == Fill::Zeros { u8::MAX } else { Calls::MISSING_BYTE }; stride * width];
                for (column, place) in own.iter().enumerate() {
                    bytes[place * stride..][..stride].copy_from_slice(calls.column(column));
                }
                visit(&Block::from_calls(Calls::new(&bytes, self.rows())).in_place_of(self))
            }
            Layout::Sparse(sparse) if fill == Fill::Zeros => {
                let rows = sparse.remapped(|column| Some(own[column]));
                visit(&rows.block(width, sparse.number_type).in_place_of(self))
            }
            Layout::Rows(values) if fill == Fill::Zeros => {
                let size = values.number_type().size();
                let mut bytes = vec![0; self.rows() * width * size];
                for (row, cells) in bytes.chunks_exact_mut(width * size).enumerate() {
                    for (place, cell) in
                        own.iter().zip(values.bytes()[row * self.stride() * size..].chunks_exact(size))
                    {
                        cells[place * size..][..size].copy_from_slice(cell);
                    }
                }
                visit(&Block::from_rows(Values::new(&bytes, values.number_type()), width).in_place_of(self))
            }
            _ => {
                let mut cells = vec![value; self.rows() * width];
                let mut stored = Vec::new();
                for (row, cells) in cells.chunks_exact_mut(width).enumerate() {
                    stored.clear();
                    self.copy_row(row, &mut stored);
                    for (&place, &value) in own.iter().zip(&stored) {
                        cells[place] = value;
                    }
                }
                visit(&Block::from_rows(Values::of(&cells), width).in_place_of(self))
            }
        }
    }

    /// Calls `visit` with the block in which these `columns`, whose places rise, hold zeros.
    pub fn with_zeros_in<R>(&self, columns: &[usize], visit: impl FnOnce(&Block<'_>) -> R) -> R {
        match self.layout() {
            _ if columns.is_empty() => visit(self),
            Layout::Columns(stored) => {
                let zeros = vec![0; 8 * self.rows()];
                let mut stored = stored.to_vec();
                for &column in columns {
                    stored[column] = Values::new(&zeros, stored[column].number_type()).slice(0..self.rows());
                }
                visit(&Block::from_columns(&stored).in_place_of(self))
            }
            Layout::Rows(values) => {
                let (size, mut bytes) = (values.number_type().size(), values.bytes().to_vec());
                for row in bytes.chunks_exact_mut(self.width() * size) {
                    for &column in columns {
                        row[column * size..][..size].fill(0);
                    }
                }
                visit(
                    &Block::from_rows(Values::new(&bytes, values.number_type()), self.width())
                        .in_place_of(self),
                )
            }
            Layout::Calls(_) => {
                let others =
                    Vec::from_iter((0..self.width()).filter(|column| columns.binary_search(column).is_err()));
                self.with_columns(&others, |rest| rest.with_columns_at(columns, Fill::Zeros, visit))
            }
            Layout::Sparse(sparse) => {
                let rows =
                    sparse.remapped(|column| columns.binary_search(&column).is_err().then_some(column));
                visit(&rows.block(self.width(), sparse.number_type).in_place_of(self))
            }
        }
    }

    /// The columns that are missing in every row. It reads just the first row, unless that has gaps.
    pub fn empty_columns(&self) -> Vec<usize> {
        let is_gap = |row: usize, column: usize| self.get(row, column).is_nan();
        let mut columns = if self.rows() == 0 { Vec::new() } else { self.gaps_in(0) };
        columns.retain(|&column| (1..self.rows()).all(|row| is_gap(row, column)));
        columns
    }
}
