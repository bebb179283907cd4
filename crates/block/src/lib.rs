//! A borrowed view of rows: their values, type, layout and origin.
//!
//! Readers produce [`Block`]s over the bytes that they already hold, and kernels consume them, so
//! nothing is converted or transposed on the way. A missing value is a NaN.

mod copy;
mod number;
mod sparse;

use std::fmt;
use std::ops::Range;

pub use copy::{UnitRows, scale_to_unit};
pub use number::{Bf16, F16, Number, NumberType};
pub use sparse::{Sparse, SparseRows};

const _: () = assert!(cfg!(target_endian = "little"), "stored numbers are used without swapping their bytes");

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Numbers of one type, little-endian, at any alignment.
#[derive(Clone, Copy, Debug)]
pub struct Values<'a> {
    bytes: &'a [u8],
    number_type: NumberType,
}

impl<'a> Values<'a> {
    /// Views `bytes` as numbers. Panics unless they hold a whole number of them.
    pub fn new(bytes: &'a [u8], number_type: NumberType) -> Self {
        assert_eq!(bytes.len() % number_type.size(), 0, "the bytes end inside a number");
        Self { bytes, number_type }
    }

    /// Views a slice.
    pub fn of<N: Number>(numbers: &'a [N]) -> Self {
        // SAFETY: `Number` is sealed to types without padding, and the borrow keeps its lifetime.
        let bytes = unsafe { std::slice::from_raw_parts(numbers.as_ptr().cast(), size_of_val(numbers)) };
        Self { bytes, number_type: N::TYPE }
    }

    /// The stored bytes.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The type of every number.
    pub fn number_type(&self) -> NumberType {
        self.number_type
    }

    /// How many numbers there are.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.number_type.size()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// The numbers at `range`.
    #[inline]
    pub fn slice(&self, range: Range<usize>) -> Self {
        let size = self.number_type.size();
        Self { bytes: &self.bytes[range.start * size..range.end * size], ..*self }
    }

    /// Appends the numbers to `to`, each as the nearest float64.
    #[inline(always)]
    pub fn widen_into(&self, to: &mut Vec<f64>) {
        with_number!(self.number_type, N => {
            to.extend(self.bytes.as_chunks::<{ size_of::<N>() }>().0.iter().map(|bytes| N::read(bytes).to_f64()))
        });
    }

    /// The number at `index`, as the nearest float64.
    #[inline]
    pub fn get(&self, index: usize) -> f64 {
        with_number!(self.number_type, N => N::read(&self.bytes[index * size_of::<N>()..]).to_f64())
    }
}

/// How a block's values lie in memory.
#[derive(Clone, Copy, Debug)]
pub enum Layout<'a> {
    /// One row after another, [`Block::stride`] values apart.
    Rows(Values<'a>),
    /// Each column apart, with a type of its own.
    Columns(&'a [Values<'a>]),
    /// Only the cells that are not zero.
    Sparse(Sparse<'a>),
}

/// Where a block's rows came from, for error messages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin<'a> {
    /// The file's name, or nothing for rows in memory.
    pub file: Option<&'a str>,
    /// Where the rows are in it.
    pub rows: RowNumbers<'a>,
}

/// The places of a block's rows in their file.
#[derive(Clone, Copy, Debug)]
pub enum RowNumbers<'a> {
    /// Consecutive rows from this index.
    From(u64),
    /// The line of text, counted from 1, on which each row starts.
    Lines(&'a [u64]),
    /// Each row's own, where some were left out.
    Places(&'a [Place]),
}

impl Default for RowNumbers<'_> {
    fn default() -> Self {
        Self::From(0)
    }
}

impl Origin<'_> {
    /// The place of the block's `row`.
    pub fn place(&self, row: usize) -> Place {
        match self.rows {
            RowNumbers::From(first) => Place::Row(first + row as u64),
            RowNumbers::Lines(lines) => Place::Line(lines[row]),
            RowNumbers::Places(places) => places[row],
        }
    }
}

/// The place of one row in its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// A row's index, counted from 0.
    Row(u64),
    /// A line of text, counted from 1.
    Line(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Row(index) => write!(f, "row {} (index {index})", index + 1),
            Self::Line(line) => write!(f, "line {line}"),
        }
    }
}

/// Some consecutive rows of a matrix.
#[derive(Clone, Copy, Debug)]
pub struct Block<'a> {
    rows: usize,
    width: usize,
    stride: usize,
    layout: Layout<'a>,
    weights: Option<Values<'a>>,
    origin: Origin<'a>,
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

    /// Some columns of a dense block, without a copy. Panics for a sparse one.
    pub fn columns(&self, range: Range<usize>) -> Self {
        let layout = match self.layout {
            Layout::Rows(values) => Layout::Rows(values.slice(range.start..values.len())),
            Layout::Columns(columns) => Layout::Columns(&columns[range.clone()]),
            Layout::Sparse(_) => panic!("sparse rows can't be cut without a copy"),
        };
        Self { width: range.len(), layout, ..*self }
    }

    /// The values from one row to the next in [`Layout::Rows`]: the width, unless columns were cut off.
    pub fn stride(&self) -> usize {
        self.stride
    }

    fn new(rows: usize, width: usize, layout: Layout<'a>) -> Self {
        Self { rows, width, stride: width, layout, weights: None, origin: Origin::default() }
    }

    /// Gives each row a weight. Panics unless there is one for every row.
    pub fn with_weights(self, weights: Option<Values<'a>>) -> Self {
        assert!(weights.is_none_or(|weights| weights.len() == self.rows), "each row needs one weight");
        Self { weights, ..self }
    }

    /// Says where the rows came from.
    pub fn with_origin(self, origin: Origin<'a>) -> Self {
        Self { origin, ..self }
    }

    /// Takes the weights and the origin of `other`, which has the same rows.
    pub fn in_place_of(self, other: &Block<'a>) -> Self {
        self.with_weights(other.weights).with_origin(other.origin)
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn width(&self) -> usize {
        self.width
    }

    /// The values.
    pub fn layout(&self) -> Layout<'a> {
        self.layout
    }

    /// The rows' weights, if they have any.
    pub fn weights(&self) -> Option<Values<'a>> {
        self.weights
    }

    /// Where the rows came from.
    pub fn origin(&self) -> Origin<'a> {
        self.origin
    }

    /// The type of one column.
    #[inline]
    pub fn column_type(&self, column: usize) -> NumberType {
        match self.layout {
            Layout::Rows(values) => values.number_type(),
            Layout::Columns(columns) => columns[column].number_type(),
            Layout::Sparse(sparse) => sparse.number_type,
        }
    }

    /// Whether the type of every column passes `test`.
    pub fn all_types(&self, test: impl Fn(NumberType) -> bool) -> bool {
        match self.layout {
            Layout::Rows(values) => test(values.number_type()),
            Layout::Columns(columns) => columns.iter().all(|column| test(column.number_type())),
            Layout::Sparse(sparse) => test(sparse.number_type),
        }
    }

    /// One cell, as it is held.
    #[inline]
    pub fn cell(&self, row: usize, column: usize) -> Values<'a> {
        let (values, index) = match self.layout {
            Layout::Rows(values) => (values, row * self.stride + column),
            Layout::Columns(columns) => (columns[column], row),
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
            Layout::Sparse(sparse) => {
                let start = to.len();
                to.resize(start + self.width, 0.0);
                sparse.cells(row).for_each(|(column, value)| to[start + column] = value);
            }
        }
    }

    /// One cell, as the nearest float64. For single cells; kernels read the [`Layout`].
    #[inline]
    pub fn get(&self, row: usize, column: usize) -> f64 {
        self.cell(row, column).get(0)
    }
}
