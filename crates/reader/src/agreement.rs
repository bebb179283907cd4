//! The files of one data set must agree in meaning. They need not agree in spelling, so that is made the same.

use std::sync::Arc;

use crate::columns::Schema;
use crate::columns::respelt;
use crate::error::{Problem, ReadError};
use crate::file::File;
use crate::filter::passing_by_coordinates;
use crate::format::is_member_name;
use crate::meaning::{Meaning, Timeline};
use crate::source::Source;

impl Source {
    /// What its files say of their matrix. It is an error if they hold different quantities, or one on different scales.
    pub fn meaning(&self) -> Result<Meaning, ReadError> {
        let mut distinct: Vec<(&str, &Meaning)> = Vec::new();
        for file in self.deciding_files() {
            let meaning = &self.schemas[file.schema].meaning;
            if distinct.iter().any(|(_, known)| *known == meaning) {
                continue;
            }
            for (name, earlier) in &distinct {
                let agreed =
                    check_quantity(meaning, earlier, name).and_then(|()| meaning.check_scale(earlier, name));
                agreed.map_err(|complaint| Problem::Ambiguous(complaint).in_file(&file.name))?;
            }
            distinct.push((&file.name, meaning));
        }
        let mut agreed = Meaning::default();
        for (_, meaning) in distinct {
            agreed.complete_by(meaning);
        }
        Ok(agreed)
    }

    /// Fails if a file's values are on another scale than those of `other`, which is called `name`.
    pub fn check_scale(&self, other: &Meaning, name: &str) -> Result<(), ReadError> {
        self.deciding_files().try_for_each(|file| {
            let agreed = self.schemas[file.schema].meaning.check_scale(other, name);
            agreed.map_err(|complaint| Problem::Ambiguous(complaint).in_file(&file.name))
        })
    }

    /// The first file whose meaning passes a `test`.
    pub fn first_file_that(&self, test: impl Fn(&Meaning) -> bool) -> Option<&str> {
        self.deciding_files()
            .find(|file| test(&self.schemas[file.schema].meaning))
            .map(|file| file.name.as_str())
    }

    /// Gives the cells and the times of all files the names that they have in the first.
    pub(crate) fn spell_alike(&mut self) {
        let Some(first) = self.deciding_files().next() else { return };
        let model = self.schemas[first.schema].clone();
        let time_name = first.table.times().map(|times| &model.columns[times.column].name);
        let mut is_done = vec![false; self.schemas.len()];
        for file in self.files.iter().filter(|file| !std::mem::replace(&mut is_done[file.schema], true)) {
            let schema = &mut self.schemas[file.schema];
            if schema.row_axes.is_none() || Arc::ptr_eq(&schema.columns, &model.columns) {
                continue;
            }
            if let Some(names) = respelt(&Vec::from_iter(schema.names().map(String::from)), model.names()) {
                schema.name_columns(names);
            }
            if let Some((name, times)) = time_name.zip(file.table.times())
                && schema.columns[schema.width()..].iter().all(|column| column.name != *name)
            {
                schema.columns_mut()[times.column].rename(name);
            }
        }
    }

    /// The times of the rows that count in a file, if each row is one time. Files with other values of the folder keys
    /// `apart` are other series.
    pub fn timeline_of(&self, file: usize, apart: &[String]) -> Result<Option<Timeline>, ReadError> {
        let file = &self.files[file];
        let timeline = (!self.allows_repeated_times)
            .then(|| timeline_of(file, &self.schemas[file.schema], apart))
            .transpose();
        Ok(timeline.map_err(|problem| problem.in_file(&file.name))?.flatten())
    }

    /// Fails if two files have a row of the same time, unless the folder keys `apart` tell them apart.
    pub fn refuse_repeated_times(&self, apart: &[String]) -> Result<(), ReadError> {
        let mut dated = Vec::new();
        for file in (0..self.file_count()).filter(|_| self.file_count() > 1) {
            dated.extend(self.timeline_of(file, apart)?.map(|timeline| (self.file_name(file), timeline)));
        }
        let timelines = Vec::from_iter(dated.iter().map(|(_, timeline)| timeline));
        let Some((earlier, later, time)) = Timeline::first_overlap(&timelines) else { return Ok(()) };
        Err(Problem::Ambiguous(format!(
            "the time {time} is in {} too, and would count twice; leave one of the two out, or if both count, as in an ensemble, give [[repeated_times]]",
            dated[earlier].0
        ))
        .in_file(dated[later].0))
    }
}

/// Fields of different variables would become rows of one matrix if they lay on the same grid.
fn check_quantity(ours: &Meaning, theirs: &Meaning, name: &str) -> Result<(), String> {
    match ours.quantity.as_ref().zip(theirs.quantity.as_ref()) {
        Some((ours, theirs)) if !ours.eq_ignore_ascii_case(theirs) => {
            Err(format!("it holds '{ours}', and {name} holds '{theirs}'; give the files of one variable"))
        }
        _ => Ok(()),
    }
}

fn timeline_of(file: &File, schema: &Schema, apart: &[String]) -> Result<Option<Timeline>, Problem> {
    let Some(times) = file.table.times() else { return Ok(None) };
    let Some(dates) = file.table.coordinate(times.column)? else { return Ok(None) };
    // A test of the cells themselves can't be told before they are read, so it leaves no time out here.
    let kept =
        passing_by_coordinates(&file.kept.tests, (file.columns(schema), &file.short_name), &*file.table)?
            .unwrap_or_else(|| vec![true; dates.len()]);
    let keys = file.found.keys.iter().filter(|key| apart.contains(&key.name) || is_member_name(&key.name));
    let series = Vec::from_iter(
        keys.map(|key| key.value.as_deref().unwrap_or_default()).chain(times.member.as_deref()),
    );
    Ok(Some(Timeline::new(series.join("/"), &dates, &kept)))
}
