//! One open file of a source.

use std::path::PathBuf;
use std::sync::Arc;

use crate::catalog::{Found, is_standard_input};
use crate::columns::Schema;
use crate::error::{Problem, ReadError};
use crate::filter::KeptRows;
use crate::format::{Format, Table, open_in_table, open_table, open_zarr, with_array_options};
use crate::options::OpenOptions;
use crate::storage::{Folder, Object, Session, Stream};

const ENDS_BYTES: u64 = 64 << 10;

/// How the header of a model or a state starts. Any other safetensors file holds rows.
const OWN_HEADER: &[u8] = br#"{"__metadata__":{"eigenstream""#;

pub(crate) struct File {
    pub name: String,
    pub found: Found,
    /// Where its bytes lie, unless it is a pipe or in memory.
    pub object: Option<Object>,
    /// The other files that its format owns.
    pub companions: Vec<Object>,
    pub is_repeatable: bool,
    pub table: Box<dyn Table>,
    pub kept: KeptRows,
    /// Its place among the source's schemas.
    pub schema: usize,
}

impl File {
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

/// What a file turns out to be.
pub(crate) enum Contents {
    Rows(Box<File>, Schema),
    /// Its statistics show that no row passes the conditions.
    RuledOut,
    /// A model or a state.
    Tensors,
}

pub(crate) fn companions_of(formats: &[Format], found: &Found) -> Vec<PathBuf> {
    formats.iter().flat_map(|format| (format.companions)(&found.path)).collect()
}

pub(crate) fn open_file(
    formats: &[Format],
    found: &Found,
    session: Option<&Arc<Session>>,
    options: &OpenOptions,
) -> Result<Contents, ReadError> {
    let path = &found.path;
    let name = if is_standard_input(path) { "standard input".into() } else { path.display().to_string() };
    let mut companions = Vec::new();
    for path in companions_of(formats, found) {
        let object = match session.filter(|_| found.remote.is_some()) {
            Some(session) => session.find(&path),
            None => {
                path.metadata().map(|metadata| Object::on_disk(path.clone(), &metadata)).map_err(Problem::Io)
            }
        };
        companions.push(object.map_err(|problem| problem.in_file(path.display()))?);
    }
    let open = || -> Result<_, Problem> {
        let (object, stream) = if let Some((_, object)) = &found.remote {
            // Formats are told by their first bytes, and most keep an index in their last, which grows with them.
            let tail = (object.len() / 4096).clamp(ENDS_BYTES, 16 * ENDS_BYTES);
            object.prefetch(&[0..ENDS_BYTES, object.len().saturating_sub(tail)..object.len()]);
            (Some(object.clone()), Stream::file(object.clone()))
        } else if is_standard_input(path) {
            (None, Stream::pipe(Box::new(std::io::stdin())))
        } else {
            let path = found.mark.map_or(path.clone(), |mark| path.join(mark));
            let file = std::fs::File::open(&path)?;
            let metadata = file.metadata()?;
            let object = Object::on_disk(path, &metadata);
            if metadata.is_file() {
                (Some(object.clone()), Stream::file(object))
            } else {
                (None, Stream::pipe(Box::new(file)))
            }
        };
        if options.raw.is_none() && object.is_some() && is_model_or_state(&stream)? {
            return Ok(Contents::Tensors);
        }
        let columns = found.table.as_ref().map(|table| &table.columns).or(options.table_columns.as_ref());
        let opened = match (&object, columns) {
            _ if found.mark.is_some() => open_zarr(
                &Folder { path: path.clone(), session: session.filter(|_| found.remote.is_some()).cloned() },
                options,
            ),
            (Some(object), Some(columns)) if options.raw.is_none() => open_in_table(object.clone(), columns)
                .and_then(|opened| match options.array.transpose {
                    true => Err(Problem::Unsupported(
                        "[[transpose]] can't be used with a Delta or Iceberg table".into(),
                    )),
                    false => with_array_options(opened, &options.array),
                }),
            _ => open_table(formats, stream, path, &companions, options),
        };
        let chosen = opened.and_then(|(schema, mut table)| {
            let kept = KeptRows::new(
                found.conditions.clone(),
                &found.keys,
                (&schema, &mut *table),
                &options.text.missing_values,
            )?;
            Ok((schema, table, kept))
        });
        object.as_ref().map_or(Ok(()), Object::verify)?;
        let (schema, table, Some(mut kept)) = chosen? else { return Ok(Contents::RuledOut) };
        if let Some(snapshot) = &found.table {
            kept.deleted = (snapshot.files[path].deleted)()?;
        }
        let (name, found, is_repeatable) = (name.clone(), found.clone(), object.is_some());
        Ok(Contents::Rows(
            File { name, found, object, companions, is_repeatable, table, kept, schema: 0 }.into(),
            schema,
        ))
    };
    open().map_err(|problem| problem.in_file(&name))
}

/// A safetensors file has a 64-bit length, and then its header. Of any other file only ten bytes are read.
fn is_model_or_state(stream: &Stream) -> Result<bool, Problem> {
    Ok(stream.head(10)?.get(8..) == Some(&OWN_HEADER[..2])
        && stream.head(8 + OWN_HEADER.len())?.get(8..) == Some(OWN_HEADER))
}
