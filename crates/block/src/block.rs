//! Some consecutive rows of a matrix, in any layout.

use std::ops::Range;

use crate::calls::Calls;
use crate::number::{Number, NumberType};
use crate::origin::{Location, Origin, RowNumbers};
use crate::side::{Labels, SideColumns};
use crate::sparse::Sparse;
use crate::values::Values;

/// How a block's values lie in memory.
#[derive(Clone, Copy, Debug)]
pub enum Layout<'a> {
    /// One row after another, [`Block::stride`] values apart.
    Rows(Values<'a>),
    /// Each column apart, with a type of its own.
    Columns(&'a [Values<'a>]),
    /// Only the cells that are not zero.
    Sparse(Sparse<'a>),
    /// Genotypes at two bits each, which count as float32.
    Calls(Calls<'a>),
}

/// Some consecutive rows of a matrix.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    rows: usize,
    width: usize,
    stride: usize,
    layout: Layout<'a>,
    side: SideColumns<'a>,
}

impl<'a> Block<'a> {
    /// Rows of `width` values each. Panics unless `values` holds whole rows.
    pub fn from_rows(values: Values<'a>, width: usize) -> Self {
        assert!(width > 0 && values.len().is_multiple_of(width), "the values end inside a row");
        Self::new(values.len() / width, width, Layout::Rows(values))
    }

    /// Columns side by side. Panics unless there are some, all of one length.
    pub fn from_columns(columns: &'a [Values<'a>]) -> Self {
        let rows = columns[0].len();
        assert!(columns.iter().all(|column| column.len() == rows), "the columns differ in length");
        Self::new(rows, columns.len(), Layout::Columns(columns))
    }

    /// Sparse rows of `width` columns.
    pub fn from_sparse(sparse: Sparse<'a>, width: usize) -> Self {
        Self::new(sparse.starts.len() - 1, width, Layout::Sparse(sparse))
    }

    /// Packed genotypes.
    pub fn from_calls(calls: Calls<'a>) -> Self {
        let (rows, width) = calls.shape();
        Self::new(rows, width, Layout::Calls(calls))
    }

    /// Some columns of a dense block, without a copy. Panics for a sparse one.
    pub fn columns(&self, range: Range<usize>) -> Self {
        let layout = match self.layout {
            Layout::Rows(values) => Layout::Rows(values.slice(range.start..values.len())),
            Layout::Columns(columns) => Layout::Columns(&columns[range.clone()]),
            Layout::Calls(calls) => Layout::Calls(calls.columns(range.clone())),
            Layout::Sparse(_) => panic!("sparse rows can't be cut without a copy"),
        };
        Self { width: range.len(), layout, ..*self }
    }

    /// The values from one row to the next in [`Layout::Rows`]: the width, unless columns were cut off.
    pub fn stride(&self) -> usize {
        self.stride
    }

    fn new(rows: usize, width: usize, layout: Layout<'a>) -> Self {
        Self { rows, width, stride: width, layout, side: SideColumns::default() }
    }

    /// Gives each row a weight. Panics unless there is one for every row.
    pub fn with_weights(self, weights: Option<Values<'a>>) -> Self {
        assert!(weights.is_none_or(|weights| weights.len() == self.rows), "each row needs one weight");
        self.with_side(SideColumns { weights, ..self.side })
    }

    /// Says where the rows came from.
    pub fn with_origin(self, origin: Origin<'a>) -> Self {
        self.with_side(SideColumns { origin, ..self.side })
    }

    /// Gives the rows the facts that steps need.
    pub fn with_facts(self, facts: Option<Labels<'a>>) -> Self {
        self.with_side(SideColumns { facts, ..self.side })
    }

    /// Replaces all side columns.
    pub fn with_side(self, side: SideColumns<'a>) -> Self {
        Self { side, ..self }
    }

    /// Takes the side columns of `other`, which has the same rows.
    pub fn in_place_of(self, other: &Block<'a>) -> Self {
        self.with_side(other.side)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The number of cells that it holds. Of sparse rows, those are the listed ones.
    pub fn cells(&self) -> usize {
        match self.layout {
            Layout::Sparse(sparse) => sparse.span(0..self.rows).len(),
            _ => self.rows * self.width,
        }
    }

    /// The values.
    pub fn layout(&self) -> Layout<'a> {
        self.layout
    }

    /// The rows' weights, if they have any.
    pub fn weights(&self) -> Option<Values<'a>> {
        self.side.weights
    }

    /// Where the rows came from.
    pub fn origin(&self) -> Origin<'a> {
        self.side.origin
    }

    /// The side columns.
    pub fn side(&self) -> SideColumns<'a> {
        self.side
    }

    /// Where one `row` came from.
    #[inline]
    pub fn locate(&self, row: usize) -> Location<'a> {
        let SideColumns { origin, file_number, .. } = self.side;
        match origin.rows {
            RowNumbers::Logged(log, entries) => log.locate(entries[row] as usize),
            _ => Location { file: origin.file, file_number, place: origin.place(row) },
        }
    }

    /// The type of one column.
    #[inline]
    pub fn column_type(&self, column: usize) -> NumberType {
        match self.layout {
            Layout::Rows(values) => values.number_type(),
            Layout::Columns(columns) => columns[column].number_type(),
            Layout::Sparse(sparse) => sparse.number_type,
            Layout::Calls(_) => NumberType::F32,
        }
    }

    /// Whether the type of every column passes `test`.
    pub fn all_types(&self, test: impl Fn(NumberType) -> bool) -> bool {
        match self.layout {
            Layout::Rows(values) => test(values.number_type()),
            Layout::Columns(columns) => columns.iter().all(|column| test(column.number_type())),
            Layout::Sparse(sparse) => test(sparse.number_type),
            Layout::Calls(_) => test(NumberType::F32),
        }
    }

    /// One cell, as it is held.
    #[inline]
    pub fn cell(&self, row: usize, column: usize) -> Values<'a> {
        let (values, index) = match self.layout {
            Layout::Rows(values) => (values, row * self.stride + column),
            Layout::Columns(columns) => (columns[column], row),
            Layout::Calls(calls) => (Values::of(&Calls::VALUES), calls.code(row, column)),
            Layout::Sparse(sparse) => {
                let (indices, values) = sparse.row(row);
                indices
                    .binary_search(&(column as u32))
                    .map_or((Values::of(&[0.0]), 0), |index| (Values::of(values), index))
            }
        };
        values.slice(index..index + 1)
    }

    /// Appends one whole row to `to`, as float64.
    pub fn copy_row(&self, row: usize, to: &mut Vec<f64>) {
        match self.layout {
            Layout::Rows(values) => {
                values.slice(row * self.stride..row * self.stride + self.width).widen_into(to)
            }
            Layout::Columns(columns) => to.extend(columns.iter().map(|column| column.get(row))),
            Layout::Calls(calls) => {
                to.extend((0..self.width).map(|column| f64::from(Calls::VALUES[calls.code(row, column)])))
            }
            Layout::Sparse(sparse) => {
                let start = to.len();
                to.resize(start + self.width, 0.0);
                for (column, value) in sparse.cells(row) {
                    to[start + column] = value;
                }
            }
        }
    }

    /// The cells of a `row`, where they lie or else in a `copy`.
    pub fn row_values<'b>(&self, row: usize, copy: &'b mut Vec<f64>) -> Values<'b>
    where
        'a: 'b,
    {
        if let Layout::Rows(values) = self.layout {
            return values.slice(row * self.stride..row * self.stride + self.width);
        }
        copy.clear();
        self.copy_row(row, copy);
        Values::of(copy)
    }

    /// The columns in which a `row` has no value.
    pub fn gaps_in(&self, row: usize) -> Vec<usize> {
        match self.layout {
            Layout::Sparse(sparse) => {
                sparse.cells(row).filter(|(_, value)| value.is_nan()).map(|(column, _)| column).collect()
            }
            Layout::Rows(values) => with_number!(values.number_type(), N => {
                let cells = &values.bytes().as_chunks::<{ size_of::<N>() }>().0[row * self.stride()..][..self.width];
                (0..self.width).filter(|&column| N::read(&cells[column]).to_f64().is_nan()).collect()
            }),
            _ => (0..self.width).filter(|&column| self.get(row, column).is_nan()).collect(),
        }
    }

    /// One cell, as the nearest float64. For single cells; kernels read the [`Layout`].
    #[inline]
    pub fn get(&self, row: usize, column: usize) -> f64 {
        self.cell(row, column).get(0)
    }
}
