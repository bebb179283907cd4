//! One condition, bound to the columns of one file.

use arrow_array::ArrayRef;

use super::bound::BoundComparison;
use crate::catalog::{Condition, Key, Logic, Verdict};
use crate::columns::Schema;
use crate::error::Problem;
use crate::format::{Statistics, Table};

pub(crate) struct RowTest {
    pub condition: Condition,
    logic: Logic<BoundComparison>,
}

impl RowTest {
    pub fn new(
        condition: &Condition,
        keys: &[Key],
        file: (&Schema, &dyn Table),
        markers: &[String],
    ) -> Result<Self, Problem> {
        let logic =
            condition.logic.try_map(&|comparison| BoundComparison::new(comparison, keys, file, markers))?;
        Ok(Self { condition: condition.clone(), logic })
    }

    /// The places of the columns that it reads.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.logic.tests().into_iter().flat_map(BoundComparison::places)
    }

    /// Clears the flag in `kept` of each row that fails. `column` gives the rows' cells at a place.
    pub fn apply<'a>(
        &self,
        column: impl Fn(usize) -> &'a ArrayRef + Copy,
        table: &dyn Table,
        kept: &mut [bool],
    ) -> Result<(), Problem> {
        apply(&self.logic, &|comparison, kept| comparison.apply(column, table, kept), kept)
    }

    /// Its verdict on each of so many row `groups`. `statistics` gives those of the column at a place.
    pub fn verdicts<'a>(
        &self,
        groups: usize,
        statistics: impl Fn(usize) -> &'a Statistics + Copy,
    ) -> Result<Vec<Verdict>, Problem> {
        let by_group = self.logic.try_map(&|comparison| comparison.verdicts(groups, statistics))?;
        Ok((0..groups).map(|group| by_group.verdict(&|verdicts| verdicts[group])).collect())
    }
}

fn apply(
    logic: &Logic<BoundComparison>,
    test: &impl Fn(&BoundComparison, &mut [bool]) -> Result<(), Problem>,
    kept: &mut [bool],
) -> Result<(), Problem> {
    match logic {
        Logic::Test(comparison) => test(comparison, kept),
        Logic::All(parts) => parts.iter().try_for_each(|part| apply(part, test, kept)),
        Logic::Any(parts) => {
            let candidates = kept.to_vec();
            kept.fill(false);
            for part in parts {
                let mut passing = candidates.clone();
                apply(part, test, &mut passing)?;
                for (kept, passes) in kept.iter_mut().zip(passing) {
                    *kept |= passes;
                }
            }
            Ok(())
        }
    }
}
