//! Sums of rows in which a column may be missing throughout.
//!
//! Such an empty column must neither stop a fit nor drop every row, but only the last row can show that
//! it is one. So while a column has had no value, it is summed as zeros and its gaps are just counted.
//! When it does get a value, the rows so far turn out to have had a gap each: under [`Missing::Drop`]
//! they are all dropped, and under [`Missing::Error`] the first of them is the error. The other policies
//! need none of this, since they keep such rows anyway.

use std::collections::BTreeMap;

use eigenstream_block::{Block, Location, Place};
use eigenstream_block::{Layout, NumberType};
use eigenstream_moments::{Accumulator as Engine, Fault, Missing, Moments};
use eigenstream_moments::{Omitted, screen};
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::error::{Error, Result};
use crate::preprocess::Recipe;
use crate::preprocess::{CovariateSums, Design, RegressedSums, Removal, ResidualBuffers};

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
    /// The sums of any covariates that are still to be fitted, or to be taken off the moments.
    pub covariates: Option<RegressedSums>,
    missing: Missing,
    keeps_factor: bool,
    /// The first row, with the names of the columns that were empty from the start. Only such rows can turn out to be errors.
    first_row: Option<(RowLocation, BTreeMap<usize, String>)>,
}

impl Sums {
    /// For rows whose gaps meet this policy. With `keeps_factor`, merging stays exact however the rows lie.
    pub fn new(width: usize, missing: Missing, keeps_factor: bool) -> Self {
        Self { moments: Moments::new(width), covariates: None, missing, keeps_factor, first_row: None }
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
                    self.covariates.take_if(|_| self.moments.rows() == 0);
                }
            }
        }
        let becomes_dense = self.keeps_factor
            && recipe.pipeline.regress.is_some()
            && matches!(block.layout(), Layout::Sparse(_));
        if empty.is_empty() && !becomes_dense {
            return self.sum(engine, recipe, block);
        }
        let rows: Vec<usize> = (0..block.rows()).collect();
        for rows in rows.chunks((COPY_BYTES / (8 * block.width())).max(1).next_multiple_of(8)) {
            let push = |block: &Block<'_>| self.sum(engine, recipe, block);
            block.with_rows(rows, |block| block.with_zeros_in(&empty, push))?;
        }
        if !empty.is_empty() {
            self.moments.count_missing(&empty, block);
        }
        Ok(())
    }

    /// Adds a `block` without empty columns, and its covariates if those are not off yet.
    fn sum(&mut self, engine: &mut Engine, recipe: &Recipe, block: &Block<'_>) -> Result<()> {
        let push = |engine: &mut Engine, moments: &mut Moments, block: &Block<'_>| {
            engine.push(moments, block).map_err(|bad| recipe.blame(bad, block))
        };
        // Sparse rows stay so, and the fit comes off their sums. Those must then do without a factor.
        let stays_sparse = matches!(block.layout(), Layout::Sparse(_)) && !self.keeps_factor;
        let given = match recipe.pipeline.removal() {
            Some(Removal::WhileSumming) => None,
            Some(Removal::FromProducts(fit)) => Some(&fit.design),
            _ => return push(engine, &mut self.moments, block),
        };
        require(
            !self.missing.keeps_gaps(),
            "where gaps are kept, [[regress]] reads all rows before the fit does, so it can't be used with pipes, states or added rows; [[missing=drop]] can",
        )?;
        let covariates = self.covariates.get_or_insert_with(|| {
            let design = given.cloned().unwrap_or_else(|| Design::new(recipe.pipeline.covariates()));
            RegressedSums::new(design, block.width(), given.is_none() && !stays_sparse)
        });
        let add = |sums: &mut CovariateSums| {
            let mut outcome = Ok(());
            screen(block, self.missing, recipe.weight_kind(), &mut Omitted::default(), |kept| {
                outcome = sums.add(kept)
            })
            .map_err(|bad| recipe.blame(bad, block))?;
            outcome
        };
        if !covariates.are_taken_off {
            return add(&mut covariates.sums).and_then(|()| push(engine, &mut self.moments, block));
        }
        let mut including = covariates.sums.clone();
        add(&mut including)?;
        let fit = covariates.advance(&mut self.moments, including, self.keeps_factor);
        let mut buffers = ResidualBuffers::default();
        push(engine, &mut self.moments, &fit.residuals(block, self.missing, NumberType::F64, &mut buffers)?)
    }

    /// The moments with any covariates of the `recipe` taken off, and the sums of those unless their fit was given.
    pub fn finish(mut self, recipe: &Recipe) -> (Moments, Option<RegressedSums>) {
        match (&mut self.covariates, recipe.pipeline.covariate_fit()) {
            (Some(covariates), Some(fit)) => {
                covariates.take_off(&mut self.moments, fit);
                return (self.moments, None);
            }
            (Some(covariates), None) => covariates.take_off_own(&mut self.moments),
            (None, _) => {}
        }
        (self.moments, self.covariates)
    }

    /// Adds the rows that follow these. After an error, `self` is as it was.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        merge_moments(
            (&mut self.moments, &mut self.covariates, &gap_in(&self.first_row)),
            (later.moments, later.covariates, &gap_in(&later.first_row)),
            self.missing,
            self.keeps_factor,
        )?;
        self.first_row = self.first_row.take().or(later.first_row);
        Ok(())
    }

    /// Adds these sums to the `moments` and the `covariates` of a state with this `recipe`.
    pub fn add_to(
        mut self,
        moments: &mut Moments,
        covariates: &mut Option<RegressedSums>,
        recipe: &Recipe,
    ) -> Result<()> {
        if let Some(own) = &mut self.covariates {
            own.take_off_own(&mut self.moments);
        }
        merge_moments(
            (moments, covariates, &empty_in_one_part(recipe)),
            (self.moments, self.covariates, &gap_in(&self.first_row)),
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
    (ours, our_covariates, our_blame): (&mut Moments, &mut Option<RegressedSums>, &Blame<'_>),
    (mut theirs, their_covariates, their_blame): (Moments, Option<RegressedSums>, &Blame<'_>),
    missing: Missing,
    keeps_factor: bool,
) -> Result<()> {
    if let (Some(a), Some(b)) = (ours.empty_columns(), theirs.empty_columns()) {
        let empty = common(&a, &b);
        settle(ours, &empty, missing, our_blame)?;
        settle(&mut theirs, &empty, missing, their_blame)?;
    }
    // The rows of either side may just have been dropped.
    our_covariates.take_if(|_| ours.rows() == 0);
    match (our_covariates, their_covariates.filter(|_| theirs.rows() > 0)) {
        (Some(covariates), Some(more)) => covariates.merge([ours, &mut theirs], more, keeps_factor)?,
        (covariates @ None, more) => *covariates = more,
        (Some(_), None) => {}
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
