//! The columns that are missing in every row, such as the land of an ocean.
//!
//! The wide routes and the measured steps need to know their columns before they start.

use eigenstream_block::{Block, Layout, Number, Values, with_number};
use serde::{Deserialize, Serialize};

use crate::budget::FoldBytes;
use crate::error::Result;
use crate::options::FitOptions;
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};
use crate::preprocess::Recipe;
use crate::state::common;

pub(crate) const EMPTY_COLUMNS_NOTE: &str =
    "the rows were read once more, to find the columns that are missing in all of them";

#[derive(Serialize, Deserialize)]
pub(crate) struct EmptyColumnsRequest;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct EmptyColumns {
    pub rows: u64,
    /// The rising columns that have had no value in those rows. It means nothing without a row.
    columns: Vec<usize>,
}

impl EmptyColumns {
    pub fn add(&mut self, block: &Block<'_>) {
        if self.rows == 0 && block.rows() > 0 {
            self.columns = block.gaps_in(0);
        }
        self.rows += block.rows() as u64;
        match block.layout() {
            _ if self.columns.is_empty() => {}
            Layout::Rows(values) => keep_empty(values, block.stride(), &mut self.columns),
            _ => self.columns.retain(|&column| (0..block.rows()).all(|row| block.get(row, column).is_nan())),
        }
    }

    pub fn merge(&mut self, later: Self) -> Result<()> {
        if self.rows == 0 {
            self.columns = later.columns;
        } else if later.rows > 0 {
            self.columns = common(&self.columns, &later.columns);
        }
        self.rows += later.rows;
        Ok(())
    }

    /// Whether every column has shown a value.
    pub fn are_none(&self) -> bool {
        self.rows > 0 && self.columns.is_empty()
    }

    /// The `recipe` without these columns, if there are any. That is an error for one that the `options` name.
    pub fn left_out_of(&self, recipe: &Recipe, options: &FitOptions) -> Result<Option<Recipe>> {
        // One row says nothing of its columns, and has an error of its own.
        let has_some = self.rows > 1 && !self.columns.is_empty();
        has_some.then(|| recipe.without(&self.columns, options.asked_features())).transpose()
    }
}

/// Narrows the `columns` to those without any value in some rows, which lie `stride` values apart.
fn keep_empty(rows: Values<'_>, stride: usize, columns: &mut Vec<usize>) {
    // Land lies in runs, which are checked many cells at a time.
    let runs = Vec::from_iter(columns.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()));
    with_number!(rows.number_type(), N => {
        let is_gap = |cell: &[u8; size_of::<N>()]| N::read(cell).to_f64().is_nan();
        for cells in rows.bytes().as_chunks::<{ size_of::<N>() }>().0.chunks(stride) {
            if !runs.iter().all(|run| cells[run.clone()].iter().fold(true, |all, cell| all & is_gap(cell))) {
                columns.retain(|&column| is_gap(&cells[column]));
            }
        }
    })
}

pub(crate) struct EmptyColumnsFold<'a>(&'a FoldInput);

impl<'a> EmptyColumnsFold<'a> {
    pub fn new(_: &EmptyColumnsRequest, input: &'a FoldInput) -> Self {
        Self(input)
    }
}

impl Fold for EmptyColumnsFold<'_> {
    type State = EmptyColumns;
    type Worker = ();

    fn start(&self) -> EmptyColumns {
        EmptyColumns::default()
    }

    fn add(&self, (): &mut (), empty: &mut EmptyColumns, block: &Block<'_>) -> Result<()> {
        empty.add(block);
        Ok(())
    }

    fn merge(&self, earlier: &mut EmptyColumns, later: EmptyColumns) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        FoldBytes { state: 8 * self.0.width() as u64, ..FoldBytes::default() }
    }

    fn cut(&self) -> Cut {
        Cut::usual(self.0, self.footprint().state, Reading::Whole)
    }

    fn is_finished(&self, empty: &EmptyColumns) -> bool {
        empty.are_none()
    }
}
