//! Finding the columns that are missing in every row, such as the land of an ocean, before a wide route starts.
//!
//! Those routes need to know their columns. A copy of the rows would show them too, but takes several times as long.

use eigenstream_block::{Block, Layout, Number, with_number};
use eigenstream_reader::{Batch, Partition};

use super::local::LocalExecutor;
use crate::budget::PassLayout;
use crate::driver::TaskContext;
use crate::error::{Error, Result};
use crate::runtime::Stage;
use crate::state::common;

/// Narrows the columns that were `empty` so far, if there were any rows, to those that are so in a `block` too.
pub(super) fn keep_empty(block: &Block<'_>, empty: &mut Option<Vec<usize>>) {
    if block.rows() == 0 {
        return;
    }
    let columns = empty.get_or_insert_with(|| block.gaps_in(0));
    let (Layout::Rows(values), false) = (block.layout(), columns.is_empty()) else {
        return columns.retain(|&column| (0..block.rows()).all(|row| block.get(row, column).is_nan()));
    };
    // Land lies in runs, which are checked many cells at a time.
    let runs = Vec::from_iter(columns.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len()));
    with_number!(values.number_type(), N => {
    let is_gap = |cell: &[u8; size_of::<N>()]| N::read(cell).to_f64().is_nan();
    for cells in values.bytes().as_chunks::<{ size_of::<N>() }>().0.chunks(block.stride()) {
    if !runs.iter().all(|run| cells[run.clone()].iter().fold(true, |all, cell| all & is_gap(cell))) {
    columns.retain(|&column| is_gap(&cells[column]));
    }
    }
    })
}

impl LocalExecutor<'_> {
    /// Leaves those columns out from here on. The pass ends as soon as each column has shown a value.
    pub fn leave_out_empty_columns(&mut self, layout: &PassLayout) -> Result<()> {
        let work =
            |(): &mut (), partition: Partition<'_>, context: &mut TaskContext<'_, (u64, Vec<usize>)>| {
                let (mut rows, mut empty) = (0, None::<Vec<usize>>);
                let outcome = context.read(partition, |Batch { block, .. }, _| {
                    rows += block.rows() as u64;
                    keep_empty(&block, &mut empty);
                    if empty.as_ref().is_some_and(Vec::is_empty) { Err(Error::Cancelled) } else { Ok(()) }
                });
                if !matches!(outcome, Err(Error::Cancelled)) {
                    outcome?;
                }
                self.pca.runtime.check()?;
                empty.map_or(Ok(()), |empty| context.send((rows, empty)))
            };
        let (mut rows, mut empty) = (0, None::<Vec<usize>>);
        let consume = |(more, here): (u64, Vec<usize>)| {
            (rows, empty) = (rows + more, Some(common(empty.as_ref().unwrap_or(&here), &here)));
            if empty.as_ref().is_some_and(Vec::is_empty) { Err(Error::Cancelled) } else { Ok(()) }
        };
        match self.pass(layout.threads, Stage::Pass(1)).run(
            self.scan.partitions(layout.sizes),
            || (),
            work,
            consume,
        ) {
            Err(Error::Cancelled) => self.pca.runtime.check()?,
            outcome => outcome?,
        }
        // One row says nothing of its columns, and has an error of its own.
        if let Some(empty) = empty.filter(|empty| rows > 1 && !empty.is_empty()) {
            self.inputs.recipe = self.inputs.recipe.without(&empty, self.pca.options.asked_features())?;
            self.bind_again()?;
            self.report.notes.push(
                "the rows were read once more, to find the columns that are missing in all of them".into(),
            );
        }
        (self.profile.may_have_empty_columns, self.profile.are_columns_known) = (false, true);
        Ok(())
    }
}
