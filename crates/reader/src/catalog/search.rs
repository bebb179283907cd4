//! Walking paths, folders and patterns to a list of files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::condition::{Condition, Verdict, verdict_below};
use super::delta::read_snapshot;
use super::identity::{identity, is_standard_input};
use super::key_types::settle_types;
use super::keys::{Key, folder_of, keys_of, natural_order};
use super::listing::{Disk, Listings, READ_ANYWAY, Tree};
use super::snapshot::{DELTA_LOG, Snapshot};
use crate::columns::list;
use crate::error::{Problem, ReadError};
use crate::storage::{Object, Session, is_url, shown};

/// Files that sit beside data without being data. In a folder they are passed over, and named.
const DOCUMENT_EXTENSIONS: [&str; 13] =
    ["md", "rst", "json", "yaml", "yml", "toml", "py", "ipynb", "sh", "log", "pdf", "html", "png"];

const DOCUMENT_NAMES: [&str; 6] = ["readme", "license", "licence", "manifest", "thumbs", "desktop"];

/// The folders that mark a transactional table whose log we don't read.
pub(super) const TABLE_MARKS: [(&str, &str); 2] = [(".hoodie", "a Hudi"), ("metadata", "an Iceberg")];

/// A folder with one of these files is a Zarr store, and so one table.
pub(crate) const ZARR_MARKS: [&str; 3] = ["zarr.json", ".zarray", ".zgroup"];

/// A file to read.
#[derive(Clone, Default)]
pub(crate) struct Found {
    pub path: PathBuf,
    /// The path below the folder or pattern that led to it.
    pub relative: PathBuf,
    /// Whether the user named this very file.
    pub is_named: bool,
    /// For a Zarr store, which is a folder: the file in it that marks it as one.
    pub mark: Option<&'static str>,
    /// For a URL: the whole of it, which may hold secrets, and its object.
    pub remote: Option<(PathBuf, Object)>,
    /// Its folder keys, or the partition values that its table's log gives it.
    pub keys: Vec<Key>,
    /// The conditions that its keys leave open.
    pub conditions: Vec<Condition>,
    /// The table whose log lists it.
    pub table: Option<Arc<Snapshot>>,
    /// The files of the same rows whose columns follow its own.
    pub joined: Vec<PathBuf>,
    /// The lists of its rows and features that were found in its folder.
    pub lists: Vec<PathBuf>,
}

/// What decides which files are wanted.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wanted<'a> {
    pub conditions: &'a [Condition],
    /// Whether to pay no heed to the logs and lists of tables.
    pub plain_files: bool,
    pub table_version: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Discovered {
    /// The connections, if any file is remote.
    pub session: Option<Arc<Session>>,
    pub files: Vec<Found>,
    /// Documents that were passed over.
    pub skipped: Vec<PathBuf>,
    /// Files that their folder's own list leaves out, each with the name of that list.
    pub unlisted: Vec<(PathBuf, &'static str)>,
}

/// Inputs keep their order, and the files of a folder or pattern are sorted.
pub(crate) fn discover(inputs: &[PathBuf], wanted: Wanted<'_>) -> Result<Discovered, ReadError> {
    let mut search = Search::new(wanted);
    for input in inputs {
        let pattern = input.to_str().filter(|text| text.contains(['*', '?', '[']));
        match (input.metadata(), pattern) {
            _ if is_standard_input(input) => search.add(input, None, None),
            (Ok(metadata), _) if metadata.is_dir() => search.walk(input, input)?,
            (Ok(_), _) => search.consider(input, None)?,
            _ if is_url(input) => search.add_url(input)?,
            (Err(_), Some(pattern)) => search.expand(pattern)?,
            // PLINK's users name a fileset by what its three files start with.
            (Err(error), None) => {
                let fileset = ["bed", "pgen"]
                    .map(|kind| input.with_added_extension(kind))
                    .into_iter()
                    .find(|path| path.is_file());
                search.consider(&fileset.ok_or_else(|| Problem::Io(error).in_file(input.display()))?, None)?
            }
        }
        // One input with several splits may mean any of them. Several inputs say which.
        if let Some(splits) = std::mem::take(&mut search.splits).into_values().find(|splits| splits.len() > 1)
        {
            let names = list(&Vec::from_iter(splits.iter().map(String::as_str)));
            let complaint = format!(
                "this data set has the splits {names}; give the folder or the files of each split that you want"
            );
            return Err(Problem::Ambiguous(complaint).in_file(shown(input).display()));
        }
    }
    search.apply_conditions()?;
    if let ([], [(file, list), ..]) = (&search.listing.files[..], &search.listing.unlisted[..]) {
        let complaint = format!("{list} does not list this file, and no other is left; {READ_ANYWAY}");
        return Err(Problem::Nothing(complaint).in_file(file.display()));
    }
    if search.listing.files.is_empty() {
        let what = if wanted.conditions.is_empty() {
            "there are no data files"
        } else {
            "no data file passes [[where]]"
        };
        let file = if let [only] = inputs { Some(shown(only).display().to_string()) } else { None };
        return Err(ReadError { file, problem: Problem::Nothing(what.into()) });
    }
    if let Some(found) =
        search.listing.files.iter().find(|found| wanted.table_version.is_some() && found.table.is_none())
    {
        let complaint = "[[table_version]] applies only to a Delta table that is read by its log";
        return Err(Problem::Unsupported(complaint.into()).in_file(found.path.display()));
    }
    refuse_repeats(&search.listing.files)?;
    Ok(search.listing)
}

/// The files that belong to the same table as `file` and lie in its folder, whether or not they were asked for.
pub(crate) fn listed_beside(
    found: &Found,
    session: Option<&Arc<Session>>,
    plain_files: bool,
) -> Result<Vec<PathBuf>, ReadError> {
    let file = &found.path;
    if let Some(table) = &found.table {
        let alike = table.files.iter().filter(|(_, listed)| listed.keys == found.keys);
        return Ok(alike.map(|(path, _)| path.clone()).collect());
    }
    let folder = file.parent().unwrap_or(file);
    let mut search = Search::new(Wanted { plain_files, ..Wanted::default() });
    if is_url(file) {
        search.listing.session = session.cloned();
        search.add_url(&folder.join(""))?;
    } else {
        for name in Disk.names(folder).iter().filter(|name| !is_bookkeeping(name.as_ref())) {
            search.consider(&folder.join(name), Some(folder))?;
        }
    }
    Ok(search
        .listing
        .files
        .into_iter()
        .map(|found| found.path)
        .filter(|path| path.parent() == Some(folder))
        .collect())
}

pub(super) struct Search<'a> {
    pub listing: Discovered,
    pub wanted: Wanted<'a>,
    lists: Listings,
    /// The splits that were met of each of Hugging Face's data sets.
    splits: BTreeMap<PathBuf, BTreeSet<String>>,
    /// For each folder that was looked at, the Delta table that it lies in.
    tables: HashMap<PathBuf, Option<Arc<Snapshot>>>,
}

impl<'a> Search<'a> {
    fn new(wanted: Wanted<'a>) -> Self {
        Self {
            listing: Discovered::default(),
            wanted,
            lists: Listings::default(),
            splits: BTreeMap::new(),
            tables: HashMap::new(),
        }
    }

    /// Adds a file, unless its keys rule it out.
    fn add_found(&mut self, found: Found) {
        if verdict_below(self.wanted.conditions, &found.keys) != Verdict::AllFail {
            self.listing.files.push(found);
        }
    }

    /// Decides by their keys which files stay and which conditions are left for their rows, now that all keys are known.
    fn apply_conditions(&mut self) -> Result<(), Problem> {
        let files = &mut self.listing.files;
        let conditions = self.wanted.conditions;
        settle_types(files.iter_mut().flat_map(|found| &mut found.keys), conditions)?;
        files.retain(|found| verdict_below(conditions, &found.keys) != Verdict::AllFail);
        for found in files {
            let open = conditions.iter().filter(|test| test.verdict_below(&found.keys) == Verdict::Unknown);
            found.conditions = open.cloned().collect();
        }
        Ok(())
    }

    /// Adds a file that no log lists. One without a `root` was named, perhaps by the shell.
    pub fn add(&mut self, path: &Path, root: Option<&Path>, remote: Option<(PathBuf, Object)>) {
        let relative =
            root.or(path.parent()).and_then(|root| path.strip_prefix(root).ok()).unwrap_or(path).into();
        self.add_found(Found {
            path: path.into(),
            relative,
            is_named: root.is_none(),
            remote,
            keys: keys_of(path),
            ..Found::default()
        });
    }

    /// Adds the Zarr store in a `folder` that has this `mark`. That file stands for the store as its `remote` object.
    pub fn add_store(&mut self, folder: &Path, root: &Path, mark: &'static str, remote: Option<Object>) {
        let path = PathBuf::from(folder.to_string_lossy().trim_end_matches('/'));
        let known = self.listing.files.len();
        let path = if path.file_name().is_none() { real_path(&path) } else { path };
        self.add(
            &path,
            Some(root).filter(|&root| root != folder),
            remote.map(|object| (path.clone(), object)),
        );
        if let Some(found) = self.listing.files.get_mut(known) {
            found.mark = Some(mark);
        }
    }

    /// Adds a local `folder` if it is a Zarr store.
    fn add_store_at(&mut self, folder: &Path, root: &Path) -> bool {
        let mark = ZARR_MARKS.into_iter().find(|mark| folder.join(mark).is_file());
        mark.inspect(|mark| self.add_store(folder, root, mark, None)).is_some()
    }

    /// Adds one of the files of a `table`. Its output lies where a table without a log would have it.
    fn add_listed(&mut self, table: &Arc<Snapshot>, path: &Path, above: &Path) {
        let keys = table.files[path].keys.clone();
        let mut relative = above.join(PathBuf::from_iter(keys.iter().map(folder_of)));
        relative.extend(path.file_name());
        self.add_found(Found {
            path: path.into(),
            relative,
            keys,
            table: Some(table.clone()),
            ..Found::default()
        });
    }

    /// Adds the files of a `table` that are `wanted`, with their outputs below the folder `above`.
    pub fn add_table(&mut self, table: &Arc<Snapshot>, above: &Path, wanted: impl Fn(&Path) -> bool) {
        let known = self.listing.files.len();
        for path in table.files.keys().filter(|path| wanted(path)) {
            self.add_listed(table, path, above);
        }
        self.listing.files[known..].sort_by(|a, b| natural_order(&a.relative, &b.relative));
    }

    /// Adds a local file if it is part of its table.
    pub fn consider(&mut self, path: &Path, root: Option<&Path>) -> Result<(), ReadError> {
        let folder = path.parent().unwrap_or(path);
        if let Some(table) = self.table_around(folder)? {
            let whole = real_path(folder).join(path.file_name().unwrap_or_default());
            match table.files.contains_key(&whole) {
                true => self.add_listed(&table, &whole, Path::new("")),
                false => self.listing.unlisted.push((path.into(), "the Delta log")),
            }
        } else if self.is_wanted(&Disk, path, root.is_none())? {
            self.add(path, root, None);
        }
        Ok(())
    }

    /// Whether a file is data, and is in any list that its folder keeps. The others are noted.
    pub fn is_wanted(&mut self, tree: &dyn Tree, path: &Path, is_named: bool) -> Result<bool, ReadError> {
        if is_document(path) && !is_named {
            self.listing.skipped.push(path.into());
            return Ok(false);
        }
        let whole = if is_url(path) {
            path.into()
        } else {
            std::path::absolute(path).unwrap_or_else(|_| path.into())
        };
        let list = if self.wanted.plain_files { None } else { self.lists.excluding(tree, &whole)? };
        self.listing.unlisted.extend(list.map(|list| (path.into(), list)));
        if let Some((set, split)) = self.lists.split_of(&whole).filter(|_| list.is_none()) {
            self.splits.entry(set.into()).or_default().insert(split.into());
        }
        Ok(list.is_none())
    }

    /// Adds what a Delta table lists below `folder`, if that lies in one.
    fn add_table_at(&mut self, folder: &Path, root: &Path) -> Result<bool, ReadError> {
        let Some(table) = self.table_around(folder)? else { return Ok(false) };
        let whole = real_path(folder);
        let above = folder.strip_prefix(root).ok().filter(|_| whole == table.root).unwrap_or(Path::new(""));
        // A shallow clone lists files that lie elsewhere.
        self.add_table(&table, above, |path| whole == table.root || path.starts_with(&whole));
        Ok(true)
    }

    pub fn walk(&mut self, folder: &Path, root: &Path) -> Result<(), ReadError> {
        if self.add_store_at(folder, root) || self.add_table_at(folder, root)? {
            return Ok(());
        }
        let conditions = self.wanted.conditions;
        let ruled_out =
            |folder: &Path| verdict_below(conditions, &keys_of(&folder.join("file"))) == Verdict::AllFail;
        let entries = walkdir::WalkDir::new(folder)
            .min_depth(1)
            .follow_links(true)
            .sort_by(|a, b| natural_order(a.file_name().as_ref(), b.file_name().as_ref()))
            .into_iter();
        let wanted = |entry: &walkdir::DirEntry| {
            !(is_bookkeeping(entry.file_name()) || entry.file_type().is_dir() && ruled_out(entry.path()))
        };
        let mut entries = entries.filter_entry(wanted);
        while let Some(entry) = entries.next() {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {
                    if self.add_store_at(entry.path(), root)
                        || (entry.path().join(DELTA_LOG).is_dir() && self.add_table_at(entry.path(), root)?)
                    {
                        entries.skip_current_dir();
                    }
                }
                Ok(entry) => self.consider(entry.path(), Some(root))?,
                // An editor's lock is a link to nothing.
                Err(error) if error.path().and_then(Path::file_name).is_some_and(is_bookkeeping) => {}
                Err(error) => {
                    let path = error.path().unwrap_or(folder).display().to_string();
                    let looped = || Problem::Unsupported("a link leads back to a folder above it".into());
                    return Err(error.into_io_error().map_or_else(looped, Problem::Io).in_file(path));
                }
            }
        }
        Ok(())
    }

    pub fn expand(&mut self, pattern: &str) -> Result<(), ReadError> {
        let has_no = |marks: &'static [char]| move |part: &&OsStr| !part.to_string_lossy().contains(marks);
        // Brackets in the name of a folder that exists are no pattern.
        let literal: PathBuf = Path::new(pattern).iter().take_while(has_no(&['*', '?'])).collect();
        let literal = if literal.is_dir() {
            literal
        } else {
            Path::new(pattern).iter().take_while(has_no(&['*', '?', '['])).collect()
        };
        let root: PathBuf = literal.iter().filter(|part| *part != ".").collect();
        let rest = Path::new(pattern).strip_prefix(&literal).unwrap_or(Path::new(pattern));
        let escaped = Path::new(&glob::Pattern::escape(&literal.to_string_lossy())).join(rest);
        let matches = glob::glob(&escaped.to_string_lossy())
            .map_err(|error| Problem::Unsupported(error.to_string()).in_file(pattern))?;
        let mut paths = matches
            .map(|found| found.map_err(|error| (error.path().to_owned(), std::io::Error::from(error))))
            .collect::<Result<Vec<_>, _>>()
            .map_err(|(path, error)| Problem::Io(error).in_file(path.display()))?;
        paths.retain(|path| !path.strip_prefix(&root).unwrap_or(path).iter().any(is_bookkeeping));
        paths.sort_by(|a, b| natural_order(a, b));
        if paths.is_empty() {
            return Err(Problem::Nothing("no file matches this pattern".into()).in_file(pattern));
        }
        // `**/*` matches a folder and also the files in it.
        paths.dedup_by(|later, earlier| later.starts_with(earlier));
        paths.iter().try_for_each(|path| {
            if path.is_dir() { self.walk(path, &root) } else { self.consider(path, Some(&root)) }
        })
    }

    /// The Delta table whose log lies in the folder `root`, which is read only once.
    pub fn snapshot_at(&mut self, root: &Path) -> Result<Arc<Snapshot>, ReadError> {
        if let Some(Some(table)) = self.tables.get(root) {
            return Ok(table.clone());
        }
        let session = self.listing.session.as_ref().filter(|_| is_url(root));
        let table = read_snapshot(root, self.wanted.table_version, session)
            .map_err(|problem| problem.in_file(root.display()))?;
        Ok(self.tables.entry(root.into()).or_default().insert(table.into()).clone())
    }

    /// The Delta table that a local `folder` lies in. Any other transactional table is refused.
    fn table_around(&mut self, folder: &Path) -> Result<Option<Arc<Snapshot>>, ReadError> {
        if self.wanted.plain_files {
            return Ok(None);
        } else if let Some(known) = self.tables.get(folder) {
            return Ok(known.clone());
        }
        let whole = real_path(folder);
        let is_marked = |mark| has_mark(&whole, mark);
        // A Delta table may keep Iceberg's metadata too, for that format's readers.
        let table = if is_marked(DELTA_LOG) {
            Some(self.snapshot_at(&whole)?)
        } else if let Some((_, kind)) = TABLE_MARKS.into_iter().find(|(mark, _)| is_marked(mark)) {
            return Err(transactional(kind, &whole));
        } else {
            whole.parent().map(|parent| self.table_around(parent)).transpose()?.flatten()
        };
        self.tables.insert(folder.into(), table.clone());
        Ok(table)
    }
}

/// Whether a local `folder` has the `mark` of a transactional table.
pub(super) fn has_mark(folder: &Path, mark: &str) -> bool {
    let has_snapshot =
        |entries: std::fs::ReadDir| entries.flatten().any(|entry| is_snapshot(&entry.file_name()));
    if mark == "metadata" {
        folder.join(mark).read_dir().is_ok_and(has_snapshot)
    } else {
        folder.join(mark).is_dir()
    }
}

pub(super) fn real_path(folder: &Path) -> PathBuf {
    folder.join(".").canonicalize().unwrap_or_else(|_| folder.into())
}

pub(super) fn is_snapshot(name: &OsStr) -> bool {
    name.to_string_lossy().contains(".metadata.json")
}

pub(super) fn transactional(kind: &str, folder: &Path) -> ReadError {
    let advice = if kind.ends_with("Iceberg") {
        "give the table from pyiceberg to eigenstream.PCA in Python"
    } else {
        "export its current rows to Parquet, pipe them in"
    };
    let complaint = format!(
        "this is {kind} table, whose files include deleted and replaced rows; {advice}, or {READ_ANYWAY}"
    );
    Problem::Unsupported(complaint).in_file(folder.display())
}

/// `_SUCCESS`, `_temporary`, checksums, hidden files and spreadsheets' locks. `_key=1` is data.
pub(super) fn is_bookkeeping(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let marked =
        name.starts_with('.') || name.starts_with("~$") || (name.starts_with('_') && !name.contains('='));
    (marked && name != "." && name != "..") || name.ends_with(".crc") || name.ends_with("_$folder$")
}

fn is_document(path: &Path) -> bool {
    let among = |part: Option<&OsStr>, names: &[&str]| {
        part.is_some_and(|part| names.iter().any(|name| part.eq_ignore_ascii_case(name)))
    };
    let plain = path.extension().is_none() || among(path.extension(), &["txt", "db", "ini"]);
    among(path.extension(), &DOCUMENT_EXTENSIONS) || (plain && among(path.file_stem(), &DOCUMENT_NAMES))
}

fn refuse_repeats(files: &[Found]) -> Result<(), ReadError> {
    let mut seen = HashMap::new();
    for Found { path, remote, .. } in files {
        // Two addresses that differ only in their queries are two files if their contents differ.
        let version = remote.as_ref().map(|(_, object)| object.fingerprint);
        if let Some(earlier) = identity(path).and_then(|identity| seen.insert((identity, version), path)) {
            return Err(Problem::Repeated(earlier.display().to_string()).in_file(path.display()));
        }
    }
    Ok(())
}
