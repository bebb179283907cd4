//! A data set: files that have been found and opened, with nothing read but their schemas.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use eigenstream_block::Place;
use rayon::prelude::*;

use crate::catalog::{Condition, Found, Wanted, discover, identity, key_of, listed_beside};
use crate::columns::{Kind, Schema, respelt};
#[cfg(feature = "formats")]
use crate::companions::group_files;
use crate::error::{Problem, ReadError};
use crate::file::{Contents, File, Opener, shorten_names};
use crate::filter::{RowFilter, RowLists};
use crate::format::{InMemory, memory};
use crate::options::{ArrayOptions, OpenOptions};
use crate::sample::Sample;
use crate::storage::{Fingerprint, Object, Session};
use crate::variants::Sieve;

/// Files are opened this many at a time, so that equal schemas are shared before more pile up.
const OPENED_TOGETHER: usize = 256;
/// Opening a remote file is mostly waiting, so many threads do it.
const REMOTE_OPENERS: usize = 32;

/// Some files that are read as one matrix.
pub struct Source {
    pub(crate) files: Vec<File>,
    pub(crate) schemas: Vec<Schema>,
    skipped: Vec<PathBuf>,
    unlisted: Vec<(PathBuf, &'static str)>,
    plain_files: bool,
    pub(crate) allows_absent: bool,
    pub(crate) allows_repeated_times: bool,
    /// What the lists of rows name in vain.
    list_notes: Vec<String>,
    array: ArrayOptions,
    /// The files whose statistics show that no row passes the conditions.
    ruled_out: Vec<PathBuf>,
    tensor_files: Vec<TensorFile>,
    /// Whether some scan has needed `row.file`, whose value depends on the other files too.
    pub(crate) are_names_used: AtomicBool,
    pub(crate) session: Option<Arc<Session>>,
}

/// A model or a state among the inputs. It holds no rows, and is left to the caller.
#[derive(Clone, Debug)]
pub struct TensorFile {
    /// Where it is. A URL is whole, so it is for [`shown`](crate::shown) before any message.
    pub path: PathBuf,
    /// Whether the user named it, and not just its folder.
    pub is_named: bool,
}

fn no_row_passes() -> ReadError {
    Problem::Nothing("no row passes [[where]]".into()).into()
}

impl std::fmt::Debug for Source {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.files.iter().map(|file| &file.name)).finish()
    }
}

impl Source {
    /// Opens files, folders, patterns and `-`, on the current rayon pool.
    pub fn open(inputs: &[PathBuf], options: &OpenOptions) -> Result<Self, ReadError> {
        Self::open_through(inputs, options, None)
    }

    /// The same, where only the variants that pass any `sieve` become columns of genotypes.
    pub fn open_through(
        inputs: &[PathBuf],
        options: &OpenOptions,
        sieve: Option<&dyn Sieve>,
    ) -> Result<Self, ReadError> {
        let plain_files = options.plain_files || options.table_columns.is_some();
        let conditions = Vec::from_iter(options.conditions.iter().flat_map(Condition::conjuncts));
        // A table that another library has planned keeps its partition columns in its files, and the names of its
        // folders mean nothing.
        let has_keys = options.table_columns.is_none();
        let on_keys = if has_keys { &conditions[..] } else { &[] };
        let wanted = Wanted { conditions: on_keys, plain_files, table_version: options.table_version };
        let mut listing = discover(inputs, wanted)?;
        for found in listing.files.iter_mut().filter(|_| !has_keys) {
            found.keys.clear();
            found.conditions.clone_from(&conditions);
        }
        let session = listing.session.clone();
        let lists = RowLists::read(options)?;
        let opener = Opener { session: session.as_ref(), options, lists: &lists, sieve, is_alone: false };
        #[cfg(feature = "formats")]
        {
            listing.files = group_files(listing.files, &opener, plain_files)?;
        }
        let opener = Opener { is_alone: listing.files.len() == 1, ..opener };
        let mut source = Self {
            files: Vec::new(),
            schemas: Vec::new(),
            skipped: listing.skipped,
            unlisted: listing.unlisted,
            plain_files,
            allows_absent: options.allow_absent,
            allows_repeated_times: options.repeated_times,
            list_notes: Vec::new(),
            array: options.array.clone(),
            ruled_out: Vec::new(),
            tensor_files: Vec::new(),
            are_names_used: AtomicBool::new(false),
            session: listing.session,
        };
        let openers = source.session.as_ref().and_then(|_| {
            rayon::ThreadPoolBuilder::new().num_threads(REMOTE_OPENERS.min(listing.files.len())).build().ok()
        });
        let mut rest = &listing.files[..];
        let mut first_ruled_out = None;
        while !rest.is_empty() {
            let width = source.schemas.last().map_or(usize::MAX, |schema| schema.columns.len());
            let least = if openers.is_some() { REMOTE_OPENERS } else { 2 };
            let (group, later) = rest.split_at(
                (OPENED_TOGETHER * 64 / width.max(64)).clamp(least, OPENED_TOGETHER).min(rest.len()),
            );
            let open =
                || group.par_iter().with_max_len(1).map(|found| opener.open(found)).collect::<Vec<_>>();
            let opened = openers.as_ref().map_or_else(open, |openers| openers.install(open));
            for (found, opened) in group.iter().zip(opened) {
                let (mut file, schema) = match opened? {
                    Contents::Rows(opened) if opened.0.kept.is_ruled_out => {
                        source.ruled_out.push(found.path.clone());
                        first_ruled_out.get_or_insert(opened);
                        continue;
                    }
                    Contents::Rows(opened) => *opened,
                    Contents::Tensors if !found.conditions.is_empty() => {
                        let complaint = "[[where]] can't choose among the rows of a model or a state, and no folder key above it decides";
                        return Err(Problem::Unsupported(complaint.into()).in_file(found.path.display()));
                    }
                    Contents::Tensors => {
                        let path = found.remote.as_ref().map_or(&found.path, |(url, _)| url).clone();
                        source.tensor_files.push(TensorFile { path, is_named: found.is_named });
                        continue;
                    }
                };
                file.schema =
                    source.schemas.iter().rposition(|known| *known == schema).unwrap_or_else(|| {
                        source.schemas.push(schema);
                        source.schemas.len() - 1
                    });
                source.files.push(file);
            }
            rest = later;
        }
        if source.files.is_empty() && source.tensor_files.is_empty() {
            // A state of no rows still has the features of the files.
            let (file, schema) = *first_ruled_out.ok_or_else(no_row_passes)?;
            source.files.push(file);
            source.schemas.push(schema);
        }
        shorten_names(&mut source.files);
        source.list_notes = lists.notes()?;
        for schema in &mut source.schemas {
            schema.meaning.logged = options.logged.or(schema.meaning.logged);
            schema.meaning.units = options.array.units.clone().or(schema.meaning.units.take());
        }
        source.spell_alike();
        source.refuse_unused(options)?;
        Ok(source)
    }

    /// Rows in memory, as one file of this `name`. A matrix can be given the `names` of its columns.
    pub fn in_memory(name: &str, rows: InMemory, names: Option<Vec<String>>) -> Result<Self, ReadError> {
        let ((mut schema, table), is_repeatable) =
            memory::open(rows).map_err(|problem| problem.in_file(name))?;
        if let Some(names) = names.filter(|names| !schema.named && names.len() == schema.width()) {
            schema.name_columns(names);
        }
        let found = Found { relative: "rows".into(), ..Found::default() };
        let file = File::new(name, found, table, is_repeatable);
        Ok(Self {
            files: vec![file],
            schemas: vec![schema],
            skipped: Vec::new(),
            unlisted: Vec::new(),
            plain_files: false,
            allows_absent: false,
            allows_repeated_times: false,
            list_notes: Vec::new(),
            array: ArrayOptions::default(),
            ruled_out: Vec::new(),
            tensor_files: Vec::new(),
            are_names_used: AtomicBool::new(false),
            session: None,
        })
    }

    /// Whether it came from [`in_memory`](Self::in_memory).
    pub fn is_in_memory(&self) -> bool {
        self.files.first().is_some_and(|file| file.found.path.as_os_str().is_empty())
    }

    /// The cells of all rows, zeros of sparse ones included, unless the rows are uncounted or hold more than numbers.
    pub fn cells(&self) -> Option<u64> {
        let columns = &self.schemas.first()?.columns;
        let has_others = columns.iter().any(|column| !matches!(column.kind, Kind::Number(_)));
        self.rows().filter(|_| !has_others).map(|rows| rows.saturating_mul(columns.len() as u64))
    }

    /// Whether any file is behind a URL.
    pub fn is_remote(&self) -> bool {
        self.session.is_some()
    }

    /// The remote partitions that were asked for so far, if there is room to fetch more at once.
    pub fn prefetches_with_room(&self) -> Option<u64> {
        self.session.as_ref()?.prefetches_with_room()
    }

    /// The number of files.
    pub fn file_count(&self) -> usize {
        self.files.len()
    }

    /// A file's name in messages.
    pub fn file_name(&self, file: usize) -> &str {
        &self.files[file].name
    }

    /// A file's path below the folder or pattern that led to it.
    pub fn relative_path(&self, file: usize) -> &Path {
        &self.files[file].found.relative
    }

    /// The extension of the format that holds what a file holds: `parquet`, `npy`, `arrow` or `csv`.
    pub fn format_of(&self, file: usize) -> &'static str {
        self.files[file].table.extension()
    }

    /// The number of rows, where every file states it and no condition has to be tested on them.
    pub fn rows(&self) -> Option<u64> {
        self.files.iter().try_fold(0u64, |sum, file| Some(sum.saturating_add(file.rows()?)))
    }

    /// The number of rows that will be decoded, whether or not they count, where every file states it.
    pub fn stored_rows(&self) -> Option<u64> {
        self.files.iter().try_fold(0u64, |sum, file| Some(sum.saturating_add(file.table.rows()?)))
    }

    /// The version of the Delta table that is read, if the files are those of one.
    pub fn table_version(&self) -> Option<u64> {
        let first = self.files.first()?.found.table.as_ref()?;
        let is_of_it = |file: &File| file.found.table.as_ref().is_some_and(|table| Arc::ptr_eq(table, first));
        self.files.iter().all(is_of_it).then_some(first.version)
    }

    /// The conditions that were asked of a file's rows, and that its folder keys did not decide.
    pub fn filter_of(&self, file: usize) -> &RowFilter {
        &self.files[file].kept.filter
    }

    /// Text that changes whenever the same bytes of a file give other rows or columns.
    pub fn view_of(&self, file: usize) -> String {
        let File { found, kept, schema, short_name, .. } = &self.files[file];
        let renamed = self.schemas[*schema].columns.iter().filter(|_| found.table.is_some());
        let name = if self.are_names_used.load(Relaxed) { short_name } else { "" };
        format!(
            "{name}{} {:?} {:?}",
            kept.describe(),
            self.array,
            Vec::from_iter(renamed.map(|column| &column.name))
        )
    }

    /// The files that were left out because their statistics show that no row passes the conditions.
    pub fn ruled_out(&self) -> &[PathBuf] {
        &self.ruled_out
    }

    /// Fails if the statistics of all files show that no row passes the conditions.
    pub fn require_passing_rows(&self) -> Result<(), ReadError> {
        if self.files.iter().any(|file| file.kept.is_ruled_out) { Err(no_row_passes()) } else { Ok(()) }
    }

    /// The size of the files, unless one is a pipe.
    pub fn bytes(&self) -> Option<u64> {
        self.files
            .iter()
            .map(|file| Some(file.table.version().unwrap_or(file.object.as_ref()?.fingerprint).len))
            .sum()
    }

    /// Checks that no file has changed since it was opened.
    pub fn verify(&self) -> Result<(), ReadError> {
        self.files.iter().try_for_each(File::verify)
    }

    /// Whether the rows can be read more than once.
    pub fn is_repeatable(&self) -> bool {
        self.files.iter().all(|file| file.is_repeatable)
    }

    /// Whether reading some file costs much more than reading a binary copy of it would.
    pub fn is_slow(&self) -> bool {
        self.is_remote() || self.files.iter().any(|file| file.table.is_slow() || file.table.rows().is_none())
    }

    /// The file, of these or of `others`, that is the same as one of `paths`, if there is one.
    pub fn input_among<'a>(&'a self, paths: &[PathBuf], others: &[&'a Path]) -> Option<&'a Path> {
        let wanted: HashSet<_> = paths.iter().filter_map(|path| identity(path)).collect();
        let mut inputs = self
            .files
            .iter()
            .flat_map(|file| {
                std::iter::once(file.found.path.as_path())
                    .chain(file.companions.iter().map(|object| object.path.as_path()))
            })
            .chain(others.iter().copied());
        inputs
            .find(|input| !wanted.is_empty() && identity(input).is_some_and(|found| wanted.contains(&found)))
    }

    /// The inputs that are models or states. They don't count among the files.
    pub fn tensor_files(&self) -> &[TensorFile] {
        &self.tensor_files
    }

    /// A file's path and version; nothing for a pipe.
    pub fn version_of(&self, file: usize) -> Option<(&Path, Fingerprint)> {
        // A server that gives neither an ETag nor a time can't say whether a file has changed.
        let is_versioned = |object: &&Object| {
            !object.is_remote() || (object.fingerprint.modified, object.fingerprint.changed) != (0, 0)
        };
        let File { object, companions, labels, table, .. } = &self.files[file];
        let object = object.as_ref().filter(is_versioned)?;
        let others = companions.iter().map(|other| other.fingerprint).chain(table.version()).chain(*labels);
        let version = others.fold(object.fingerprint, Fingerprint::joined);
        Some((&object.path, version))
    }

    /// The folders above a file that are keys, as `name=value`. A table's log puts its keys in the relative paths.
    pub fn keys_of(&self, file: usize) -> impl Iterator<Item = &std::ffi::OsStr> {
        let Found { path, table, keys, .. } = &self.files[file].found;
        let above = path.parent().filter(|_| table.is_none() && !keys.is_empty());
        above.into_iter().flatten().filter(|folder| key_of(folder).is_some())
    }

    /// A file's number of rows, if it states it.
    pub fn rows_of(&self, file: usize) -> Option<u64> {
        self.files[file].rows()
    }

    /// What was guessed or passed over, for a person to check.
    pub fn notes(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        let of_files =
            self.files.iter().flat_map(|file| file.table.notes().into_iter().map(move |note| (file, note)));
        let mut notes: Vec<String> = of_files
            .filter(|(_, note)| seen.insert(note.clone()))
            .map(|(file, note)| format!("{}: {note}", file.name))
            .collect();
        notes.extend_from_slice(&self.list_notes);
        notes.extend(self.skipped.iter().map(|path| format!("{}: not data, so not read", path.display())));
        if let [(first, list), others @ ..] = &self.unlisted[..] {
            let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            notes.push(format!("{}{more}: not listed in {list}, so not read", first.display()));
        }
        notes
    }

    /// The files of the same table in the folder of `file`, whether or not they are among the inputs.
    pub fn listed_beside(&self, file: usize) -> Result<Vec<PathBuf>, ReadError> {
        listed_beside(&self.files[file].found, self.session.as_ref(), self.plain_files)
    }

    /// What stands for the list that [`listed_beside`](Self::listed_beside) gives: a file's folder, or its table.
    pub fn listing_of(&self, file: usize) -> Option<&Path> {
        let Found { path, table, .. } = &self.files[file].found;
        table.as_ref().map_or(path.parent(), |table| Some(&table.root))
    }

    /// What a Parquet or Arrow file has in its metadata under `key`, which starts with `eigenstream.`.
    pub fn metadata_of(&self, file: usize, key: &str) -> Option<&str> {
        self.files[file].table.metadata(key)
    }

    /// The names of the columns of all files with rows; one may stand several times.
    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        let used: std::collections::BTreeSet<usize> = self.deciding_files().map(|file| file.schema).collect();
        used.into_iter()
            .flat_map(|schema| self.schemas[schema].columns.iter())
            .map(|column| column.name.as_str())
    }

    /// The files whose schemas count: those with rows, if any has.
    pub(crate) fn deciding_files(&self) -> impl Iterator<Item = &File> {
        let all_empty = self.files.iter().all(File::is_empty);
        self.files.iter().filter(move |file| all_empty || !file.is_empty())
    }

    pub(crate) fn key_names(&self) -> Vec<String> {
        let mut seen = HashSet::new();
        self.files
            .iter()
            .flat_map(|file| &file.found.keys)
            .filter(|key| seen.insert(&key.name))
            .map(|key| key.name.clone())
            .collect()
    }

    /// Names the file in an error about the whole input, where there is only one.
    pub(crate) fn blame(&self, problem: Problem) -> ReadError {
        if let [only] = &self.files[..] { problem.in_file(&only.name) } else { problem.into() }
    }

    /// The column names of the first file with rows, if it names them, and how many there are.
    pub fn first_columns(&self) -> (Option<Vec<&str>>, usize) {
        let schema = &self.schemas[self.deciding_files().next().map_or(0, |file| file.schema)];
        (
            schema.named.then(|| schema.columns.iter().map(|column| column.name.as_str()).collect()),
            if schema.named { schema.columns.len() } else { schema.width() },
        )
    }

    /// The names of the coordinates of the rows, if the first file with rows is an array that has some.
    pub fn row_coordinates(&self) -> Vec<&str> {
        let schemas = self.deciding_files().take(1).map(|file| &self.schemas[file.schema]);
        schemas
            .filter(|schema| schema.row_names.is_none())
            .flat_map(|schema| &schema.columns[schema.width()..])
            .map(|column| column.name.as_str())
            .collect()
    }

    /// The axes that are the rows, if the first file with rows is an array with coordinates or with more than two axes.
    pub fn row_axes(&self) -> Option<&[usize]> {
        self.schemas[self.deciding_files().next()?.schema].row_axes.as_deref()
    }

    /// Why a cell is missing, if its `file` holds a number there.
    pub fn cause_of_gap(&self, file: &str, place: Place, column: &str) -> Option<String> {
        let (file, Place::Row(row)) = (self.files.iter().find(|known| known.name == file)?, place) else {
            return None;
        };
        let schema = &self.schemas[file.schema];
        let in_its_spelling = respelt(&[column.into()], schema.names());
        let name = in_its_spelling.as_ref().map_or(column, |names| &names[0]);
        file.table.cause_of_gap(row, schema.names().position(|known| known == name)?)
    }

    /// A sample of `rows` rows in runs, or all if there are no more, unless some file can't skip.
    pub fn sample_in_runs(&self, rows: u64, seed: u64) -> Option<Sample> {
        let total = self
            .rows()
            .filter(|_| self.files.iter().all(|file| file.table.can_skip() && file.kept.is_all()))?;
        // A run costs a page of each column, or a request; in a plain matrix next to nothing.
        let are_cheap = !self.is_remote() && (0..self.file_count()).all(|file| self.format_of(file) == "npy");
        let rows = rows.min(total);
        let least = if are_cheap { 4096 } else { 32 };
        Some(Sample::Runs {
            seed,
            total,
            rows,
            runs: rows.isqrt().max(least).max(2 * self.file_count() as u64).min(rows),
        })
    }
}
