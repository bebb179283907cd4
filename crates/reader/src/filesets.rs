//! PLINK filesets of the same people, such as one for each chromosome, are one table with all their variants.

use std::collections::HashMap;

use crate::catalog::Found;
use crate::error::{Problem, ReadError};
use crate::file::Opener;
use crate::format::{read_people, read_text};

/// The `files`, with each fileset joined to the first that has the same people in the same order.
pub(crate) fn join_filesets(files: Vec<Found>, opener: &Opener<'_>) -> Result<Vec<Found>, ReadError> {
    let is_bed = |found: &Found| found.path.extension().is_some_and(|extension| extension == "bed");
    if files.iter().filter(|found| is_bed(found)).count() < 2 {
        return Ok(files);
    }
    // Each person is kept with the place of the table that has them, and each table with its people.
    let mut tables = Vec::<Found>::new();
    let mut table_of = HashMap::new();
    let mut people_of = HashMap::new();
    for found in files {
        let list =
            if is_bed(&found) { opener.beside(&found, &found.path.with_extension("fam"))? } else { None };
        let people = list.map(|list| read_people(&read_text(&list)?)).transpose();
        let people = people.map_err(|problem| problem.in_file(found.path.display()))?.unwrap_or_default();
        let people =
            Vec::from_iter(people.into_iter().map(|person| format!("{} {}", person.family, person.id)));
        match people.iter().find_map(|person| Some((person, *table_of.get(person)?))) {
            None => {
                table_of.extend(people.iter().map(|person| (person.clone(), tables.len())));
                people_of.insert(tables.len(), people);
                tables.push(found);
            }
            Some((_, place)) if people_of[&place] == people => {
                tables[place].keys.retain(|key| found.keys.contains(key));
                tables[place].joined.push(found.path);
            }
            Some((person, place)) => {
                return Err(Problem::Ambiguous(format!(
                    "'{person}' is in {} too, but the two .fam files don't list the same people in the same order, so they can be neither joined nor stacked",
                    tables[place].path.display()
                ))
                .in_file(found.path.display()));
            }
        }
    }
    Ok(tables)
}
