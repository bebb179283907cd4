//! One condition, bound to the columns of one file.

use super::bound::BoundComparison;
use crate::catalog::{Condition, Logic, Verdict};
use crate::error::Problem;
use crate::facts::{FileColumns, RowValues, Side};
use crate::format::Statistics;

pub(crate) struct RowTest {
    pub condition: Condition,
    logic: Logic<BoundComparison>,
}

impl RowTest {
    /// Binds a `condition` that an `option` has given.
    pub fn new(
        condition: &Condition,
        columns: FileColumns<'_>,
        markers: &[String],
        option: &str,
    ) -> Result<Self, Problem> {
        let logic = condition
            .logic
            .try_map(&|comparison| BoundComparison::new(comparison, columns, markers, option))?;
        Ok(Self { condition: condition.clone(), logic })
    }

    /// The columns and the facts that it reads.
    pub fn sides(&self) -> impl Iterator<Item = &Side> {
        self.logic.tests().into_iter().flat_map(BoundComparison::sides)
    }

    /// The places of the columns that have to be read for those.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.sides().filter_map(Side::place)
    }

    /// Clears the flag in `kept` of each row that fails.
    pub fn apply(&self, values: &RowValues<'_>, kept: &mut [bool]) -> Result<(), Problem> {
        apply(&self.logic, &|comparison, kept| comparison.apply(values, kept), kept)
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
