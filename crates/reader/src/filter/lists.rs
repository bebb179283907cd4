//! Lists of the people or the cells to keep, and of those to leave out.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;

use super::kept::KeptRows;
use crate::columns::Annotation;
use crate::error::{Problem, ReadError};
use crate::format::Table;
use crate::names::read_names;
use crate::options::OpenOptions;
use crate::storage::shown;

struct RowList {
    path: PathBuf,
    /// Whether its rows are the ones that stay.
    keeps: bool,
    /// The lines, each with whether some file has its row.
    lines: Vec<(String, AtomicBool)>,
}

pub(crate) struct RowLists(Vec<RowList>);

/// A person is an IID, or a FID and an IID before any other fields. A cell's name is the whole line.
fn key_of(line: &str, name_columns: usize) -> String {
    let fields =
        line.split([' ', '\t', ',']).map(|field| field.trim_matches('"')).filter(|field| !field.is_empty());
    if name_columns == 1 { line.into() } else { Vec::from_iter(fields.take(2)).join(" ") }
}

impl RowLists {
    pub fn read(options: &OpenOptions) -> Result<Self, ReadError> {
        let mut lists = Vec::new();
        for (path, keeps) in [(&options.rows, true), (&options.exclude_rows, false)] {
            if let Some(path) = path {
                let lines =
                    read_names(path)?.into_iter().map(|line| (line, AtomicBool::new(false))).collect();
                lists.push(RowList { path: shown(path), keeps, lines });
            }
        }
        Ok(Self(lists))
    }

    /// Takes the rows of a `table` that the lists leave out from those that are `kept`.
    pub fn apply(&self, table: &dyn Table, kept: &mut KeptRows) -> Result<(), Problem> {
        if self.0.is_empty() {
            return Ok(());
        }
        let columns = table.annotations().map_or(&[][..], |annotations| &annotations.row_names);
        let columns = columns.iter().map(Annotation::texts).collect::<Result<Vec<_>, _>>()?;
        let Some((ids, families)) = columns.split_last() else {
            let complaint = "[[rows]] and [[exclude_rows]] name cells or people, and this file has no such names; see [[where]]";
            return Err(Problem::Unsupported(complaint.into()));
        };
        for list in &self.0 {
            let mut lines = HashMap::<String, Vec<&AtomicBool>>::default();
            for (line, is_found) in &list.lines {
                lines.entry(key_of(line, columns.len())).or_default().push(is_found);
            }
            for (row, id) in ids.iter().enumerate() {
                let whole =
                    families.first().and_then(|families| lines.get(&format!("{} {id}", families[row])));
                let matched = [lines.get(id), whole];
                for is_found in matched.iter().flatten().copied().flatten() {
                    is_found.store(true, Relaxed);
                }
                if matched.iter().any(Option::is_some) != list.keeps {
                    kept.deleted.insert(row as u64);
                }
            }
        }
        kept.note_lists();
        Ok(())
    }

    /// A note for each list with names that no file has. It is an error if that is all of them.
    pub fn notes(&self) -> Result<Vec<String>, ReadError> {
        let mut notes = Vec::new();
        for RowList { path, lines, .. } in &self.0 {
            let unknown = Vec::from_iter(lines.iter().filter(|(_, is_found)| !is_found.load(Relaxed)));
            let Some((first, _)) = unknown.first() else { continue };
            if unknown.len() == lines.len() {
                let complaint = format!("none of its lines, such as '{first:.60}', names a row of the input");
                return Err(Problem::Nothing(complaint).in_file(path.display()));
            }
            notes.push(format!(
                "{}: {} of its lines, such as '{first:.60}', name no row of the input",
                path.display(),
                unknown.len()
            ));
        }
        Ok(notes)
    }
}
