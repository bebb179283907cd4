//! Sums of rows in which a column may be missing throughout.
//!
//! Such an empty column must neither stop a fit nor drop every row, but only the last row can show that
//! it is one. So while a column has had no value, it is summed as zeros and its gaps are just counted.
//! When it does get a value, the rows so far turn out to have had a gap each: under [`Missing::Drop`]
//! they are all dropped, and under [`Missing::Error`] the first of them is the error. Mean filling needs
//! none of this, since it keeps such rows anyway.

use eigenstream_block::{Block, Place};
use eigenstream_moments::{Accumulator as Engine, Fault, Missing, Moments};

use crate::error::{Error, Result};
use crate::preprocess::Recipe;

/// Rows are copied this much at a time to put zeros in their empty columns.
const COPY_BYTES: usize = 2 << 20;

/// Where a row came from.
#[derive(Clone, Debug)]
pub(crate) struct RowLocation {
    pub file: Option<String>,
    pub place: Place,
}

impl RowLocation {
    pub fn of_first_row(block: &Block<'_>) -> Self {
        Self { file: block.origin().file.map(Into::into), place: block.origin().place(0) }
    }

    /// The error for a gap in this row.
    pub fn gap_in(&self, column: &str) -> Error {
        Error::Cell {
            file: self.file.clone(),
            place: self.place,
            column: column.into(),
            fault: Fault::Missing,
            cause: None,
        }
    }
}

/// The rising `columns` that are among the rising `others` too.
pub(crate) fn common(columns: &[usize], others: &[usize]) -> Vec<usize> {
    // The land of a field is the same in each of thousands of files.
    if columns == others {
        return columns.to_vec();
    }
    columns.iter().copied().filter(|column| others.binary_search(column).is_ok()).collect()
}

/// The sums of some consecutive rows, with the place of the first.
#[derive(Clone, Debug)]
pub(crate) struct Sums {
    pub moments: Moments,
    /// Nothing if there are no rows, or if they were stored in a state.
    pub first_row: Option<RowLocation>,
}

impl Sums {
    pub fn new(width: usize) -> Self {
        Self { moments: Moments::new(width), first_row: None }
    }

    /// Adds the rows of `block`. After an error, some of them may have been added.
    pub fn push(&mut self, engine: &mut Engine, recipe: &Recipe, block: &Block<'_>) -> Result<()> {
        let mut empty = Vec::new();
        if recipe.missing != Missing::Mean && block.rows() > 0 {
            self.first_row.get_or_insert_with(|| RowLocation::of_first_row(block));
            empty = match self.moments.empty_columns() {
                None => block.empty_columns(),
                Some(known) if known.is_empty() => known,
                Some(known) => {
                    let empty = common(&known, &block.empty_columns());
                    settle(&mut self.moments, self.first_row.as_ref(), &empty, recipe)?;
                    empty
                }
            };
        }
        if empty.is_empty() {
            return engine.push(&mut self.moments, block).map_err(|bad| recipe.blame(bad, block));
        }
        let rows: Vec<usize> = (0..block.rows()).collect();
        for rows in rows.chunks((COPY_BYTES / (8 * block.width())).max(1).next_multiple_of(8)) {
            let push = |block: &Block<'_>| {
                engine.push(&mut self.moments, block).map_err(|bad| recipe.blame(bad, block))
            };
            block.with_rows(rows, |block| block.with_zeros_in(&empty, push))?;
        }
        self.moments.count_missing(&empty, block.rows() as u64);
        Ok(())
    }

    /// Adds the rows that follow these. After an error, `self` is as it was.
    pub fn merge(&mut self, mut later: Self, recipe: &Recipe, is_guarded: bool) -> Result<()> {
        merge_moments(
            (&mut self.moments, self.first_row.as_ref()),
            (later.moments, later.first_row.as_ref()),
            recipe,
            is_guarded,
        )?;
        self.first_row = self.first_row.take().or(later.first_row.take());
        Ok(())
    }
}

/// Merges two sets of moments, each with the place of its first row if that is known. Sums that are
/// guarded stay exact, however their rows lie.
pub(super) fn merge_moments(
    (ours, our_start): (&mut Moments, Option<&RowLocation>),
    (mut theirs, their_start): (Moments, Option<&RowLocation>),
    recipe: &Recipe,
    is_guarded: bool,
) -> Result<()> {
    if let (Some(a), Some(b)) = (ours.empty_columns(), theirs.empty_columns()) {
        let empty = common(&a, &b);
        settle(ours, our_start, &empty, recipe)?;
        settle(&mut theirs, their_start, &empty, recipe)?;
    }
    if is_guarded { ours.merge_guarded(theirs) } else { ours.merge(theirs) }
        .expect("the features are the same");
    Ok(())
}

/// Applies the policy to the rows of `moments`, now that only the columns `still_empty` are empty in all rows.
fn settle(
    moments: &mut Moments,
    first_row: Option<&RowLocation>,
    still_empty: &[usize],
    recipe: &Recipe,
) -> Result<()> {
    let known = moments.empty_columns().unwrap_or_default();
    let Some(&column) = known.iter().find(|column| still_empty.binary_search(column).is_err()) else {
        return Ok(());
    };
    let name = &recipe.features.names[column];
    match (recipe.missing, first_row) {
        (Missing::Mean, _) => {}
        (Missing::Drop, _) => moments.drop_all_rows(),
        (Missing::Error, Some(row)) => return Err(row.gap_in(name)),
        (Missing::Error, None) => {
            return Err(Error::Incompatible(format!(
                "column '{name}' is missing (null or NaN) in all rows of one part, and has values in another; use [[missing=drop]] or [[missing=mean]] for both, or [[exclude]] the column"
            )));
        }
    }
    Ok(())
}

/// The places below `width` that are not among the rising `places`.
pub(crate) fn others(places: &[usize], width: usize) -> Vec<usize> {
    let mut places = places.iter().peekable();
    (0..width).filter(|place| places.next_if_eq(&place).is_none()).collect()
}

/// Whether some sums that were made without a guard are exact, alone or once they are added to `earlier` ones.
/// Otherwise their rows have to be summed again with one.
pub(crate) fn needs_no_guard(sums: &mut Moments, earlier: Option<&Moments>) -> bool {
    earlier.is_some_and(|earlier| earlier.width() == sums.width() && earlier.can_merge_plainly(sums))
        || sums.confirm_exact()
}
