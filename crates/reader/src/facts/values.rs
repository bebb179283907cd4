//! The values of a name in some consecutive rows of a file.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray};
use eigenstream_block::Block;

use super::cells::CellCounter;
use super::side::{FileColumns, Side};
use super::times::parts_of;
use crate::catalog::find_key;
use crate::error::Problem;
use crate::format::Table;

pub(crate) struct RowValues<'a> {
    pub columns: FileColumns<'a>,
    /// The value of `row.file`.
    pub file_name: &'a str,
    pub table: Option<&'a dyn Table>,
    /// The place of the first row in the file, and the number of rows.
    pub first_row: u64,
    pub count: usize,
    /// Gives the rows' cells in the column at a place.
    pub stored: &'a dyn Fn(usize) -> Result<ArrayRef, Problem>,
    /// The features of the rows, if they have been read.
    pub cells: Option<(&'a CellCounter, &'a Block<'a>)>,
}

impl RowValues<'_> {
    pub fn of(&self, side: &Side) -> Result<ArrayRef, Problem> {
        let repeated =
            |text: Option<&str>| Arc::new(StringArray::from_iter(std::iter::repeat_n(text, self.count)));
        Ok(match side {
            Side::Stored(place) => (self.stored)(*place)?,
            Side::Added(place) => self.columns.added[*place].1.slice(self.first_row as usize, self.count),
            Side::Key(name) => {
                repeated(find_key(self.columns.keys, name).and_then(|key| key.value.as_deref()))
            }
            Side::FileName => repeated(Some(self.file_name)),
            Side::Cells(fact) => {
                let (counter, block) = self.cells.expect("the caller has read the cells");
                counter.count(fact, block)
            }
            Side::Time(column, part) => {
                let name = match &**column {
                    Side::Stored(place) => &self.columns.schema.columns[*place].name,
                    Side::Added(place) => &self.columns.added[*place].0,
                    Side::Key(name) => name,
                    _ => unreachable!("only a column has parts"),
                };
                let rows = self.first_row..self.first_row + self.count as u64;
                let middles = self.table.and_then(|table| table.middle_times(name, rows));
                parts_of(&middles.unwrap_or_else(|| self.of(column))?, name, *part)?
            }
        })
    }

    /// The number that a cell of a text file spells, which is NaN for a missing one.
    pub fn number_in(&self, cell: &str) -> Option<f64> {
        self.table.map_or_else(|| cell.trim().parse().ok(), |table| table.number_in(cell))
    }
}
