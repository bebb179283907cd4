//! Whether a job's sieve can be used on a table of genotypes, and over which people it counts.

use crate::catalog::{Condition, Found};
use crate::columns::Schema;
use crate::error::Problem;
use crate::facts::{FileColumns, Side};
use crate::filter::{KeptRows, RowLists, passing_by_coordinates};
use crate::format::{Surroundings, Table};
use crate::variants::{Sieve, Sifting};

/// One table among the inputs of a job.
pub(crate) struct TableOfJob<'a> {
    pub found: &'a Found,
    pub lists: &'a RowLists,
    pub markers: &'a [String],
    pub sieve: Option<&'a dyn Sieve>,
    /// Whether the job has no other table.
    pub is_alone: bool,
}

impl TableOfJob<'_> {
    fn tested(&self) -> impl Iterator<Item = &String> {
        self.found.conditions.iter().flat_map(Condition::keys)
    }

    /// Whether each person of a `table` without variants passes the conditions and the lists.
    fn passing_people(&self, columns: FileColumns<'_>, table: &mut dyn Table) -> Result<Vec<bool>, Problem> {
        let mut kept = KeptRows::new(
            self.found.conditions.clone(),
            (columns.keys, &[]),
            (columns.schema, table),
            self.markers,
        )?;
        self.lists.apply(table, &mut kept)?;
        let count = table.rows().expect("genotypes state their people");
        let file_name = self.found.path.file_name().unwrap_or_default().to_string_lossy();
        let passing = passing_by_coordinates(&kept.tests, (columns, &file_name), table)?;
        Ok((0..count)
            .map(|row| {
                !kept.deleted.contains(row) && passing.as_ref().is_none_or(|passing| passing[row as usize])
            })
            .collect())
    }
}

impl Surroundings for TableOfJob<'_> {
    fn named(&self) -> Vec<&str> {
        self.tested().chain(self.sieve.map_or(&[][..], Sieve::named_columns)).map(String::as_str).collect()
    }

    fn start_sifting(
        &self,
        schema: &Schema,
        table: &mut dyn Table,
    ) -> Result<Option<Box<dyn Sifting<'_> + '_>>, Problem> {
        let columns = FileColumns { schema, keys: &self.found.keys, added: &[], is_text: false };
        // Any other name may be that of a variant, which the sieve would take away.
        let is_of_people =
            |name: &&str| columns.find(name).is_some_and(|side| !matches!(side, Side::Cells(_)));
        let Some(sieve) = self.sieve.filter(|_| self.named().iter().all(is_of_people)) else {
            return Ok(None);
        };
        let passing = self.is_alone.then(|| self.passing_people(columns, table)).transpose()?;
        sieve.start(passing.as_deref()).map(Some)
    }
}
