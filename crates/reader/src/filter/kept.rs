//! The rows of one file that count.

use std::ops::Range;

use arrow_array::ArrayRef;
use eigenstream_block::{Block, Place};
use roaring::RoaringTreemap;

use super::row_filter::RowFilter;
use super::row_test::RowTest;
use crate::catalog::{Condition, Key, Verdict};
use crate::columns::Schema;
use crate::error::Problem;
use crate::facts::Side;
use crate::facts::{FileColumns, RowValues};
use crate::format::Table;

/// The times of up to this many rows are tested before any is read.
const MOST_TESTED_ROWS: u64 = 1 << 20;

#[derive(Default)]
pub(crate) struct KeptRows {
    /// The conditions that the folder keys left open.
    pub filter: RowFilter,
    /// Those that the statistics left open too.
    pub tests: Vec<RowTest>,
    /// The rows that its table has deleted, or that a list of names leaves out.
    pub deleted: RoaringTreemap,
    /// Whether the statistics show that no row passes.
    pub is_ruled_out: bool,
    /// The runs of rows that may pass, where the coordinates of an array show that others don't.
    pub runs: Option<Vec<Range<u64>>>,
}

impl KeptRows {
    /// Binds the `conditions` to a file, and lets its `table` skip the row groups that they rule out.
    pub fn new(
        conditions: Vec<Condition>,
        (keys, added): (&[Key], &[(String, ArrayRef)]),
        (schema, table): (&Schema, &mut dyn Table),
        markers: &[String],
    ) -> Result<Self, Problem> {
        let filter = RowFilter::new(conditions);
        if filter.is_empty() || table.rows() == Some(0) {
            return Ok(Self { filter, ..Self::default() });
        }
        let columns = FileColumns { schema, keys, added, is_text: table.is_text() };
        let bind = |condition| RowTest::new(condition, columns, markers, "[[where]]");
        let tests = filter.conditions().iter().map(bind).collect::<Result<Vec<_>, _>>()?;
        let places: Vec<usize> = tests.iter().flat_map(RowTest::places).collect();
        let Some((groups, statistics)) = table.statistics(&places)? else {
            let runs = passing_runs(&tests, columns, table)?;
            return Ok(Self { filter, tests, runs, ..Self::default() });
        };
        let of_column =
            |place| &statistics[places.iter().position(|&asked| asked == place).expect("it was asked for")];
        let mut open = Vec::new();
        let mut wanted = vec![true; groups];
        for test in tests {
            let verdicts = test.verdicts(groups, of_column)?;
            for (wanted, &verdict) in wanted.iter_mut().zip(&verdicts) {
                *wanted &= verdict != Verdict::AllFail;
            }
            open.extend(verdicts.iter().any(|&verdict| verdict != Verdict::AllPass).then_some(test));
        }
        table.skip_groups(&wanted);
        Ok(Self { filter, tests: open, is_ruled_out: !wanted.contains(&true), ..Self::default() })
    }

    pub fn is_all(&self) -> bool {
        self.tests.is_empty() && self.deleted.is_empty()
    }

    /// Their number in a file of so many `stored` rows, if that is known without reading them.
    pub fn count(&self, stored: Option<u64>) -> Option<u64> {
        if self.is_ruled_out {
            return Some(0);
        }
        stored.filter(|_| self.tests.is_empty()).map(|rows| rows.saturating_sub(self.deleted.len()))
    }

    /// The place in the file of a `row` that is counted without the deleted ones.
    pub fn stored_row(&self, row: u64) -> u64 {
        self.deleted.iter().fold(row, |row, deleted| row + u64::from(deleted <= row))
    }

    /// Removes the deleted ones from all rows of the file, which lie in `cells` from `start` on and have this `width`.
    pub fn remove_deleted(&self, cells: &mut Vec<f64>, start: usize, width: usize) {
        if self.deleted.is_empty() {
            return;
        }
        let mut end = start;
        for (from, _) in
            (start..cells.len()).step_by(width).zip(0..).filter(|(_, row)| !self.deleted.contains(*row))
        {
            cells.copy_within(from..from + width, end);
            end += width;
        }
        cells.truncate(end);
    }

    /// Adds to the filter what stands for the rows that lists leave out, so that outputs and states tell lists apart.
    /// It has the form of a test that no other is known to exclude or to imply.
    pub fn note_lists(&mut self) {
        let unlisted = format!("rows!=unlisted-{:x}", self.digest()).parse().expect("it is a condition");
        self.filter = RowFilter::new([self.filter.conditions(), &[unlisted]].concat());
    }

    fn digest(&self) -> u64 {
        self.deleted.iter().fold(0xcbf2_9ce4_8422_2325, |all: u64, row| {
            (all.rotate_left(5) ^ row).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        })
    }

    /// Text that differs between any two choices of a file's rows.
    pub fn describe(&self) -> String {
        let tests = RowFilter::new(self.tests.iter().map(|test| test.condition.clone()).collect());
        format!("{tests} {}", self.digest())
    }

    /// Whether each row of a `block` counts, by its other `values`.
    pub fn among(&self, block: &Block<'_>, values: &RowValues<'_>) -> Result<Vec<bool>, Problem> {
        let is_deleted =
            |row| matches!(block.origin().place(row), Place::Row(row) if self.deleted.contains(row));
        let mut kept: Vec<bool> =
            (0..block.rows()).map(|row| self.deleted.is_empty() || !is_deleted(row)).collect();
        for test in &self.tests {
            test.apply(values, &mut kept)?;
        }
        Ok(kept)
    }
}

/// Whether each row of an array passes those of the `tests` that need just its coordinates. There is no answer if none does.
pub(crate) fn passing_by_coordinates<'a>(
    tests: impl IntoIterator<Item = &'a RowTest>,
    (columns, file_name): (FileColumns<'_>, &str),
    table: &dyn Table,
) -> Result<Option<Vec<bool>>, Problem> {
    let is_decided = |test: &&RowTest| {
        test.sides().all(|side| side.cell_fact().is_none())
            && test.places().all(|place| place >= columns.schema.width())
    };
    let decided = Vec::from_iter(tests.into_iter().filter(is_decided));
    let Some(count) = table.rows().filter(|_| !decided.is_empty()) else { return Ok(None) };
    let stored = |place| Ok(table.coordinate(place)?.expect("it is a coordinate"));
    let count = count as usize;
    let values = RowValues {
        columns,
        file_name,
        table: Some(table),
        first_row: 0,
        count,
        stored: &stored,
        cells: None,
    };
    let mut passing = vec![true; count];
    decided.into_iter().try_for_each(|test| test.apply(&values, &mut passing))?;
    Ok(Some(passing))
}

fn passing_runs(
    tests: &[RowTest],
    columns: FileColumns<'_>,
    table: &dyn Table,
) -> Result<Option<Vec<Range<u64>>>, Problem> {
    if table.times().is_none() || table.rows() > Some(MOST_TESTED_ROWS) {
        return Ok(None);
    }
    let runs = |passing: Vec<bool>| {
        let mut end = 0;
        let runs = passing.chunk_by(|a, b| a == b).map(|run| {
            end += run.len() as u64;
            run[0].then_some(end - run.len() as u64..end)
        });
        runs.flatten().collect()
    };
    // A file has its short name only once all are open.
    let tests = tests.iter().filter(|test| test.sides().all(|side| *side != Side::FileName));
    Ok(passing_by_coordinates(tests, (columns, ""), table)?.map(runs))
}
