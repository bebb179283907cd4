//! Files of genotypes that have the same people, such as one for each chromosome, are one table with all their variants.

use std::collections::HashMap;

use crate::catalog::Found;
use crate::error::{Problem, ReadError};
use crate::file::{Opener, companions_of};
use crate::format::{Fileset, is_fileset};

/// The `files`, with each fileset joined to the first that has the same people in the same order.
pub(crate) fn join_filesets(files: Vec<Found>, opener: &Opener<'_>) -> Result<Vec<Found>, ReadError> {
    if files.iter().filter(|found| is_fileset(&found.path)).count() < 2 {
        return Ok(files);
    }
    // Each person is kept with the place of the table that has them, and each table with its people.
    let mut tables = Vec::<Found>::new();
    let mut table_of = HashMap::new();
    let mut people_of = HashMap::new();
    for found in files {
        let people = people_in(&found, opener)?;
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
                    "'{person}' is in {} too, but the two don't list the same people in the same order, so they can be neither joined nor stacked",
                    tables[place].path.display()
                ))
                .in_file(found.path.display()));
            }
        }
    }
    Ok(tables)
}

/// The family and the id of each person in a file. There are none unless it has genotypes and all its lists.
fn people_in(found: &Found, opener: &Opener<'_>) -> Result<Vec<String>, ReadError> {
    let calls = if is_fileset(&found.path) { opener.beside(found, &found.path)? } else { None };
    let Some(calls) = calls else { return Ok(Vec::new()) };
    let mut lists = Vec::new();
    for path in companions_of(&found.path) {
        lists.extend(opener.beside(found, &path)?);
    }
    let Ok(fileset) = Fileset::new(calls, &lists) else { return Ok(Vec::new()) };
    let people = fileset.people().map_err(|problem| problem.in_file(found.path.display()))?;
    Ok(people.families.iter().zip(&people.ids).map(|(family, id)| format!("{family} {id}")).collect())
}
