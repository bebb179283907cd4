//! One open file of a source.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow_array::ArrayRef;

use crate::catalog::{Found, is_standard_input};
use crate::columns::Schema;
use crate::error::{Problem, ReadError};
use crate::facts::{FileColumns, RowValues};
use crate::filter::{KeptRows, RowLists};
use crate::format::{
    FORMATS, Opened, Table, is_model_or_state, open_in_table, open_table, open_zarr, with_array_options,
};
use crate::sifting::TableOfJob;
use crate::variants::Sieve;

use crate::options::OpenOptions;
use crate::storage::{Fingerprint, Folder, Object, Session, Stream};

const ENDS_BYTES: u64 = 64 << 10;

pub(crate) struct File {
    pub name: String,
    pub found: Found,
    /// Where its bytes lie, unless it is a pipe or in memory.
    pub object: Option<Object>,
    /// The other files that its format owns.
    pub companions: Vec<Object>,
    /// What stands for the versions of the labels and the coordinates in its store.
    pub labels: Option<Fingerprint>,
    pub is_repeatable: bool,
    pub table: Box<dyn Table>,
    pub kept: KeptRows,
    /// The shortest end of its path that no other file of the source has. It is the value of `row.file`.
    pub short_name: String,
    /// The columns that the caller has added to its rows, and to its features.
    pub added: Vec<(String, ArrayRef)>,
    pub added_to_features: Vec<(String, ArrayRef)>,
    /// Its place among the source's schemas.
    pub schema: usize,
}

impl File {
    /// A file whose rows all count, and whose bytes are not known.
    pub fn new(name: &str, found: Found, table: Box<dyn Table>, is_repeatable: bool) -> Self {
        Self {
            name: name.into(),
            short_name: name.into(),
            found,
            object: None,
            companions: Vec::new(),
            labels: None,
            is_repeatable,
            table,
            kept: KeptRows::default(),
            added: Vec::new(),
            added_to_features: Vec::new(),
            schema: 0,
        }
    }

    /// What a name can stand for here, where it has this `schema`.
    pub fn columns<'a>(&'a self, schema: &'a Schema) -> FileColumns<'a> {
        FileColumns { schema, keys: &self.found.keys, added: &self.added, is_text: self.table.is_text() }
    }

    /// The values of some `rows`, whose `stored` columns are at hand and whose cells are not.
    pub fn values<'a>(
        &'a self,
        schema: &'a Schema,
        rows: Range<u64>,
        stored: &'a dyn Fn(usize) -> Result<ArrayRef, Problem>,
    ) -> RowValues<'a> {
        RowValues {
            columns: self.columns(schema),
            file_name: &self.short_name,
            table: Some(&*self.table),
            first_row: rows.start,
            count: (rows.end - rows.start) as usize,
            stored,
            cells: None,
        }
    }

    pub fn verify(&self) -> Result<(), ReadError> {
        self.object
            .iter()
            .chain(&self.companions)
            .try_for_each(Object::verify)
            .map_err(|problem| problem.in_file(&self.name))
    }

    /// The number of rows that count, where that is known without reading them.
    pub fn rows(&self) -> Option<u64> {
        self.kept.count(self.table.rows())
    }

    pub fn is_empty(&self) -> bool {
        self.rows() == Some(0)
    }
}

/// Gives each of the `files` its short name. Samples often lie in folders of their own, in files of one name.
pub(crate) fn shorten_names(files: &mut [File]) {
    let mut open = Vec::from_iter(files.iter_mut());
    for depth in 1.. {
        let mut counts = HashMap::<String, usize>::new();
        for file in &mut open {
            let start = file
                .name
                .rmatch_indices(std::path::is_separator)
                .nth(depth - 1)
                .map_or(0, |(place, _)| place + 1);
            file.short_name = file.name[start..].into();
            *counts.entry(file.short_name.clone()).or_default() += 1;
        }
        open.retain(|file| counts[&file.short_name] > 1 && file.short_name != file.name);
        if open.is_empty() {
            break;
        }
    }
}

/// What a file turns out to be.
pub(crate) enum Contents {
    Rows(Box<(File, Schema)>),
    /// A model or a state.
    Tensors,
}

/// The other files that may belong to the file at a `path`.
pub(crate) fn companions_of(path: &Path) -> Vec<PathBuf> {
    FORMATS.iter().flat_map(|format| (format.companions)(path)).collect()
}

/// What all files of a source are opened with.
#[derive(Clone, Copy)]
pub(crate) struct Opener<'a> {
    pub session: Option<&'a Arc<Session>>,
    pub options: &'a OpenOptions,
    pub lists: &'a RowLists,
    pub sieve: Option<&'a dyn Sieve>,
    /// Whether the source has just one table.
    pub is_alone: bool,
}

impl Opener<'_> {
    pub fn open(&self, found: &Found) -> Result<Contents, ReadError> {
        let name = if is_standard_input(&found.path) {
            "standard input".into()
        } else {
            found.path.display().to_string()
        };
        let mut companions = Vec::new();
        let joined =
            found.joined.iter().flat_map(|path| std::iter::once(path.clone()).chain(companions_of(path)));
        for path in companions_of(&found.path).into_iter().chain(found.lists.clone()).chain(joined) {
            companions.extend(self.beside(found, &path)?);
        }
        self.open_with(found, &name, companions).map_err(|problem| problem.in_file(&name))
    }

    /// The file at a `path` on the same disk or in the same bucket as one that was `found`, if it is there.
    pub fn beside(&self, found: &Found, path: &Path) -> Result<Option<Object>, ReadError> {
        let file = self.folder(found, PathBuf::new()).file(path);
        file.map_err(|problem| problem.in_file(path.display()))
    }

    /// The folder at a `path` on the same disk or in the same bucket.
    pub fn folder(&self, found: &Found, path: PathBuf) -> Folder {
        Folder::new(path, self.session.filter(|_| found.remote.is_some()).cloned())
    }

    fn open_with(&self, found: &Found, name: &str, companions: Vec<Object>) -> Result<Contents, Problem> {
        let (object, stream) = bytes_of(found)?;
        if self.options.raw.is_none() && object.is_some() && is_model_or_state(&stream)? {
            return Ok(Contents::Tensors);
        }
        let (opened, labels) =
            match found.mark.map(|_| open_zarr(&self.folder(found, found.path.clone()), self.options)) {
                Some(Ok((opened, labels))) => (Ok(opened), Some(labels)),
                Some(Err(problem)) => (Err(problem), None),
                None => (self.open_table(found, object.as_ref(), stream, &companions), None),
            };
        let chosen = opened.and_then(|(schema, mut table)| {
            let markers = &self.options.text.missing_values;
            let kept =
                KeptRows::new(found.conditions.clone(), (&found.keys, &[]), (&schema, &mut *table), markers)?;
            Ok((schema, table, kept))
        });
        // A change explains any other complaint about the bytes.
        object.as_ref().map_or(Ok(()), Object::verify)?;
        let (schema, table, mut kept) = chosen?;
        if let Some(snapshot) = found.table.as_ref().filter(|_| !kept.is_ruled_out) {
            kept.deleted = (snapshot.files[&found.path].deleted)()?;
        }
        if !kept.is_ruled_out {
            self.lists.apply(&*table, &mut kept)?;
        }
        let is_repeatable = object.is_some() || table.is_repeatable();
        let file =
            File { object, companions, labels, kept, ..File::new(name, found.clone(), table, is_repeatable) };
        Ok(Contents::Rows((file, schema).into()))
    }

    fn open_table(
        &self,
        found: &Found,
        object: Option<&Object>,
        stream: Stream,
        companions: &[Object],
    ) -> Result<Opened, Problem> {
        let options = self.options;
        let columns = found.table.as_ref().map(|table| &table.columns).or(options.table_columns.as_ref());
        match object.zip(columns).filter(|_| options.raw.is_none()) {
            Some(_) if options.array.transpose => {
                Err(Problem::Unsupported("[[transpose]] can't be used with a Delta or Iceberg table".into()))
            }
            Some((object, columns)) => {
                with_array_options(open_in_table(object.clone(), columns)?, &options.array)
            }
            None => {
                let Self { lists, sieve, is_alone, .. } = *self;
                open_table(
                    stream,
                    &found.path,
                    companions,
                    options,
                    &TableOfJob { found, lists, markers: &options.text.missing_values, sieve, is_alone },
                )
            }
        }
    }
}

/// The bytes of a file, and where they lie unless it is a pipe.
fn bytes_of(found: &Found) -> Result<(Option<Object>, Stream), Problem> {
    if let Some((_, object)) = &found.remote {
        // Formats are told by their first bytes, and most keep an index in their last, which grows with them.
        let tail = (object.len() / 4096).clamp(ENDS_BYTES, 16 * ENDS_BYTES);
        object.prefetch(&[0..ENDS_BYTES, object.len().saturating_sub(tail)..object.len()]);
        return Ok((Some(object.clone()), Stream::file(object.clone())));
    } else if is_standard_input(&found.path) {
        return Ok((None, Stream::pipe(Box::new(std::io::stdin()))));
    }
    let path = found.mark.map_or(found.path.clone(), |mark| found.path.join(mark));
    let file = std::fs::File::open(&path)?;
    let metadata = file.metadata()?;
    let object = Object::on_disk(path, &metadata);
    Ok(if metadata.is_file() {
        (Some(object.clone()), Stream::file(object))
    } else {
        (None, Stream::pipe(Box::new(file)))
    })
}
