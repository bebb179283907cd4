//! Sums of rows in which a column may be missing throughout.
//!
//! Such an empty column must neither stop a fit nor drop every row, but only the last row can show that
//! it is one. So while a column has had no value, it is summed as zeros and its gaps are just counted.
//! When it does get a value, the rows so far turn out to have had a gap each: under [`Missing::Drop`]
//! they are all dropped, and under [`Missing::Error`] the first of them is the error. The other policies
//! need none of this, since they keep such rows anyway.

use std::collections::BTreeMap;

use eigenstream_block::{Block, Location, Place};
use eigenstream_moments::{Accumulator as Engine, Fault, Missing, Moments};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::preprocess::Recipe;

/// Rows are copied this much at a time to put zeros in their empty columns.
const COPY_BYTES: usize = 2 << 20;

/// Where a row came from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RowLocation {
    pub file: Option<String>,
    #[serde(with = "StoredPlace")]
    pub place: Place,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Place")]
enum StoredPlace {
    Row(u64),
    Line(u64),
}

impl RowLocation {
    pub fn of_first_row(block: &Block<'_>) -> Self {
        let Location { file, place, .. } = block.locate(0);
        Self { file: file.map(Into::into), place }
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

/// The sums of some consecutive rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sums {
    pub moments: Moments,
    missing: Missing,
    keeps_factor: bool,
    /// The first row, with the names of the columns that were empty from the start. Only such rows can turn out to be errors.
    first_row: Option<(RowLocation, BTreeMap<usize, String>)>,
}

impl Sums {
    /// For rows whose gaps meet this policy. With `keeps_factor`, merging stays exact however the rows lie.
    pub fn new(width: usize, missing: Missing, keeps_factor: bool) -> Self {
        Self { moments: Moments::new(width), missing, keeps_factor, first_row: None }
    }

    /// Adds the rows of `block`. After an error, some of them may have been added.
    pub fn push(&mut self, engine: &mut Engine, recipe: &Recipe, block: &Block<'_>) -> Result<()> {
        let mut empty = Vec::new();
        if !self.missing.keeps_gaps() && block.rows() > 0 {
            match self.moments.empty_columns() {
                None => {
                    empty = block.empty_columns();
                    let names = empty.iter().map(|&column| (column, recipe.features.names[column].clone()));
                    self.first_row =
                        (!empty.is_empty()).then(|| (RowLocation::of_first_row(block), names.collect()));
                }
                Some(known) if known.is_empty() => {}
                Some(known) => {
                    empty = common(&known, &block.empty_columns());
                    settle(&mut self.moments, &empty, self.missing, &gap_in(&self.first_row))?;
                }
            }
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
        self.moments.count_missing(&empty, block);
        Ok(())
    }

    /// Adds the rows that follow these. After an error, `self` is as it was.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        merge_moments(
            (&mut self.moments, &gap_in(&self.first_row)),
            (later.moments, &gap_in(&later.first_row)),
            self.missing,
            self.keeps_factor,
        )?;
        self.first_row = self.first_row.take().or(later.first_row);
        Ok(())
    }

    /// Adds these sums to the `moments` of a state with this `recipe`.
    pub fn add_to(self, moments: &mut Moments, recipe: &Recipe) -> Result<()> {
        merge_moments(
            (moments, &empty_in_one_part(recipe)),
            (self.moments, &gap_in(&self.first_row)),
            self.missing,
            true,
        )
    }
}

/// Makes the error for a column that was empty in some rows, and has turned out to have values in others.
pub(super) type Blame<'a> = dyn Fn(usize) -> Error + 'a;

fn gap_in(first_row: &Option<(RowLocation, BTreeMap<usize, String>)>) -> impl Fn(usize) -> Error {
    move |column| {
        let (row, names) = first_row.as_ref().expect("a column that is empty now was so in the first row");
        row.gap_in(&names[&column])
    }
}

/// The blame for the rows of a state, whose places are not known.
pub(super) fn empty_in_one_part(recipe: &Recipe) -> impl Fn(usize) -> Error {
    |column| {
        let name = &recipe.features.names[column];
        Error::Incompatible(format!(
            "column '{name}' is missing (null or NaN) in all rows of one part, and has values in another; use [[missing=pairwise]] or [[missing=drop]] for both, or [[exclude]] the column"
        ))
    }
}

/// Merges two sets of moments. With `keeps_factor` they stay exact, however their rows lie.
pub(super) fn merge_moments(
    (ours, our_blame): (&mut Moments, &Blame<'_>),
    (mut theirs, their_blame): (Moments, &Blame<'_>),
    missing: Missing,
    keeps_factor: bool,
) -> Result<()> {
    if let (Some(a), Some(b)) = (ours.empty_columns(), theirs.empty_columns()) {
        let empty = common(&a, &b);
        settle(ours, &empty, missing, our_blame)?;
        settle(&mut theirs, &empty, missing, their_blame)?;
    }
    if keeps_factor { ours.merge_keeping_factor(theirs) } else { ours.merge(theirs) }
        .expect("the features are the same");
    Ok(())
}

/// Applies the policy to the rows of `moments`, now that only the columns `still_empty` are empty in all rows.
fn settle(moments: &mut Moments, still_empty: &[usize], missing: Missing, blame: &Blame<'_>) -> Result<()> {
    let known = moments.empty_columns().unwrap_or_default();
    match (known.iter().find(|column| still_empty.binary_search(column).is_err()), missing) {
        (None, _) | (_, Missing::Mean | Missing::Pairwise | Missing::Em) => {}
        (Some(_), Missing::Drop) => moments.drop_all_rows(),
        (Some(&column), Missing::Error) => return Err(blame(column)),
    }
    Ok(())
}

/// The places below `width` that are not among the rising `places`.
pub(crate) fn others(places: &[usize], width: usize) -> Vec<usize> {
    let mut places = places.iter().peekable();
    (0..width).filter(|place| places.next_if_eq(&place).is_none()).collect()
}

/// Whether some sums that were made without a factor are exact, alone or once they are added to `earlier` ones.
/// Otherwise their rows have to be summed again with one.
pub(crate) fn needs_no_factor(sums: &mut Moments, earlier: Option<&Moments>) -> bool {
    earlier.is_some_and(|earlier| earlier.width() == sums.width() && earlier.can_merge_plainly(sums))
        || sums.confirm_exact()
}
