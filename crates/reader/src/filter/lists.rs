//! Lists of the people or the cells to keep, and of those to leave out.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::kept::KeptRows;
use crate::columns::Annotation;
use crate::error::{Problem, ReadError};
use crate::format::Table;
use crate::names::{read_lines, without_remarks};
use crate::options::OpenOptions;
use crate::storage::shown;

struct RowList {
    path: PathBuf,
    /// Whether its rows are the ones that stay.
    keeps: bool,
    lines: Vec<String>,
    /// Whether some file has the row of each line.
    are_found: Vec<AtomicBool>,
    /// The fields with the FID and the IID, if a header of PLINK's says which they are.
    header: Option<(Option<usize>, usize)>,
}

pub(crate) struct RowLists(Vec<RowList>);

fn fields(line: &str) -> impl Iterator<Item = &str> {
    line.split([' ', '\t', ',']).map(|field| field.trim_matches('"')).filter(|field| !field.is_empty())
}

impl RowList {
    fn new(path: PathBuf, keeps: bool, mut lines: Vec<String>) -> Self {
        let header_in = |line: &String| {
            let place = |name| fields(line.trim_start_matches('#')).take(2).position(|field| field == name);
            Some((place("FID"), place("IID")?))
        };
        let above = lines.iter().take_while(|line| line.starts_with('#')).count();
        let header = lines.iter().take(above + 1).find_map(header_in);
        lines.retain(|line| !line.starts_with('#') && header_in(line).is_none_or(|own| Some(own) != header));
        Self { path, keeps, are_found: lines.iter().map(|_| AtomicBool::new(false)).collect(), lines, header }
    }

    /// What each line names among the `rows` of a file. A person is an IID, or a FID and an IID before any other fields.
    fn names(&self, rows: &HashMap<&str, Vec<usize>>, are_people: bool) -> Vec<String> {
        let joined = |line: &String, places: &[usize]| {
            Vec::from_iter(places.iter().filter_map(|&place| fields(line).nth(place))).join(" ")
        };
        let by = |places: &[usize]| Vec::from_iter(self.lines.iter().map(|line| joined(line, places)));
        let has_any = |names: Vec<String>| names.iter().any(|name| rows.contains_key(name.as_str()));
        match self.header {
            _ if !are_people => without_remarks(&self.lines, rows).into_iter().map(Into::into).collect(),
            Some((Some(family), id)) => by(&[family, id]),
            Some((None, id)) => by(&[id]),
            // Second fields that name nobody are remarks.
            None if has_any(by(&[1])) => by(&[0, 1]),
            None => by(&[0]),
        }
    }
}

impl RowLists {
    pub fn read(options: &OpenOptions) -> Result<Self, ReadError> {
        let mut lists = Vec::new();
        for (path, keeps) in [(&options.rows, true), (&options.exclude_rows, false)] {
            if let Some(path) = path {
                lists.push(RowList::new(shown(path), keeps, read_lines(path)?));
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
        let with_families =
            Vec::from_iter(families.iter().flatten().zip(ids).map(|(family, id)| format!("{family} {id}")));
        let mut rows = HashMap::<&str, Vec<usize>>::new();
        for (row, name) in ids.iter().enumerate().chain(with_families.iter().enumerate()) {
            rows.entry(name).or_default().push(row);
        }
        for list in &self.0 {
            let mut is_listed = vec![false; ids.len()];
            for (name, is_found) in list.names(&rows, !families.is_empty()).iter().zip(&list.are_found) {
                for &row in rows.get(name.as_str()).into_iter().flatten() {
                    is_listed[row] = true;
                    is_found.store(true, Relaxed);
                }
            }
            kept.deleted.extend((0..ids.len() as u64).filter(|&row| is_listed[row as usize] != list.keeps));
        }
        kept.note_lists();
        Ok(())
    }

    /// A note for each list with names that no file has. It is an error if that is all of them.
    pub fn notes(&self) -> Result<Vec<String>, ReadError> {
        let mut notes = Vec::new();
        for RowList { path, lines, are_found, .. } in &self.0 {
            let unknown =
                Vec::from_iter(lines.iter().zip(are_found).filter(|(_, is_found)| !is_found.load(Relaxed)));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn people_go_by_the_header_of_their_list_or_by_what_its_fields_name() {
        let rows = HashMap::from(["1", "2", "f 1", "f 2"].map(|name| (name, Vec::new())));
        let names = |lines: &str| {
            let list = RowList::new(PathBuf::new(), true, lines.split('|').map(Into::into).collect());
            list.names(&rows, true).join("|")
        };
        assert_eq!(names("#IID\tSEX|1\t2|2\t1"), "1|2");
        assert_eq!(names("# kept|#FID IID SEX|f 2 1"), "f 2");
        assert_eq!(names("FID,IID|f,1"), "f 1");
        assert_eq!(names("f 1 outlier|2"), "f 1|2");
        assert_eq!(names("1 outlier|2 relative"), "1|2");
    }
}
