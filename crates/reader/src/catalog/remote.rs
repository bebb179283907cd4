//! From URLs to objects. In a bucket, a prefix is a folder, and follows the same rules.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::condition::{Condition, Verdict, verdict_below};
use super::keys::{keys_of, natural_order};
use super::listing::{SPARK_LOG, Tree};
use super::search::{Search, TABLE_MARKS, ZARR_MARKS, is_bookkeeping, is_snapshot, transactional};
use super::snapshot::DELTA_LOG;
use crate::error::{Problem, ReadError};
use crate::storage::{Address, Folder, Object, Session, shown};

/// The objects that were listed, as a tree.
struct Listed<'a>(BTreeMap<&'a Path, &'a Object>);

impl Tree for Listed<'_> {
    fn names(&self, folder: &Path) -> Vec<String> {
        let below = self.0.range::<&Path, _>(folder..).map_while(|(path, _)| path.strip_prefix(folder).ok());
        below.filter_map(|path| path.iter().next()).map(|name| name.to_string_lossy().into()).collect()
    }

    fn read(&self, file: &Path) -> Result<Vec<u8>, Problem> {
        let object = self.0.get(file).ok_or(Problem::Changed)?;
        object.open()?.read(0, object.len() as usize)
    }
}

fn is_absent(problem: &Problem) -> bool {
    // Rights that cover a folder's objects may not cover its own name.
    matches!(problem, Problem::Io(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied))
}

/// The objects below `folder`, but for those below a prefix whose keys fail the `conditions`.
fn list_matching(
    session: &Arc<Session>,
    bucket: &str,
    folder: String,
    conditions: &[Condition],
) -> Result<Vec<Object>, Problem> {
    let verdict = |folder: &String| verdict_below(conditions, &keys_of(&Path::new(folder).join("file")));
    let mut objects = Vec::new();
    let mut open = vec![folder];
    while !open.is_empty() {
        let is_whole = |folder: &String| {
            verdict(folder) != Verdict::Unknown || Path::new(folder).file_name().is_some_and(is_bookkeeping)
        };
        let (whole, undecided): (Vec<String>, Vec<String>) = open.drain(..).partition(is_whole);
        for listed in session.list(bucket, &whole, usize::MAX)? {
            objects.extend(listed?);
        }
        for (inside, folders) in session.list_levels(bucket, &undecided)? {
            objects.extend(inside);
            open.extend(folders.into_iter().filter(|folder| verdict(folder) != Verdict::AllFail));
        }
    }
    Ok(objects)
}

/// The leading parts of `key` that are no pattern, and the objects below them. Brackets are common in
/// keys, so they count as a pattern only if there is nothing below them as they stand.
fn list_literal<'k>(
    session: &Arc<Session>,
    bucket: &str,
    key: &'k str,
    conditions: &[Condition],
) -> Result<(Vec<&'k str>, Vec<Object>), Problem> {
    let list = |marks: &[char]| {
        let parts = key.split('/').filter(|part| !part.is_empty());
        let folder: Vec<&str> = parts.take_while(|part| !part.contains(marks)).collect();
        let objects = list_matching(session, bucket, folder.join("/"), conditions)?;
        Ok::<_, Problem>((folder, objects))
    };
    let (folder, objects) = list(&['*', '?'])?;
    if objects.is_empty() && folder.concat().contains('[') {
        list(&['*', '?', '['])
    } else {
        Ok((folder, objects))
    }
}

impl Search<'_> {
    pub(super) fn add_url(&mut self, url: &Path) -> Result<(), ReadError> {
        let blame = |problem: Problem| problem.in_file(shown(url).display());
        // A bucket's URL has no secrets, and its objects are known by the usual spelling of its scheme.
        let usual = shown(url);
        let address = match Address::of(url).map_err(blame)? {
            Address::Bucket { .. } => Address::of(&usual).map_err(blame)?,
            web => web,
        };
        let session = self.listing.session.clone().map_or_else(Session::new, Ok).map_err(blame)?;
        self.listing.session = Some(session.clone());
        let Address::Bucket { bucket, key } = address else {
            self.add_object(session.find(url).map_err(blame)?, None, Some(url));
            return Ok(());
        };
        let is_folder = key.is_empty() || key.ends_with('/');
        let named = match (!is_folder).then(|| session.find(url)).transpose() {
            Err(problem) if is_absent(&problem) => None,
            other => other.map_err(blame)?,
        };
        // An empty object may only mark a folder of the same name.
        if let Some(object) = named.clone().filter(|object| object.len() > 0) {
            self.add_object(object, None, Some(url));
            return Ok(());
        } else if self.add_named_store(&session, &usual).map_err(blame)?
            || (!self.wanted.plain_files && self.add_delta_table(&session, bucket, key)?)
        {
            return Ok(());
        }
        let (folder, mut objects) =
            list_literal(&session, bucket, key, self.wanted.conditions).map_err(blame)?;
        if let Some(object) = named.filter(|_| objects.is_empty()) {
            self.add_object(object, None, Some(url));
            return Ok(());
        }
        objects.sort_by(|a, b| natural_order(&a.path, &b.path));

        let above = if self.wanted.plain_files {
            Vec::new()
        } else {
            marks_above(&session, bucket, &folder).map_err(blame)?
        };
        if !self.wanted.plain_files {
            above.iter().chain(&objects).try_for_each(refuse_table)?;
        }
        let tree =
            Listed(above.iter().chain(&objects).map(|object| (object.path.as_path(), object)).collect());
        let root = PathBuf::from(format!("{bucket}/{}", folder.join("/")));
        let rest: Vec<&str> = key.split('/').filter(|part| !part.is_empty()).skip(folder.len()).collect();
        let matches = matcher(&rest).map_err(blame)?;
        let mut matched = 0;
        let stores = zarr_stores(&objects);
        for object in &objects {
            if let Some((store, mark)) =
                object.path.ancestors().filter_map(|above| stores.get_key_value(above)).last()
            {
                let relative = store.strip_prefix(&root).unwrap_or(store);
                if object.path == store.join(mark)
                    && matches(relative)
                    && !relative.iter().any(is_bookkeeping)
                {
                    matched += 1;
                    self.add_store(store, &root, mark, Some(object.clone()));
                }
                continue;
            }
            let relative = object.path.strip_prefix(&root).unwrap_or(&object.path);
            if !matches(relative)
                || relative.iter().any(is_bookkeeping)
                || is_folder_marker(&session, &tree, object)
            {
                continue;
            }
            matched += 1;
            if self.is_wanted(&tree, &object.path, false)? {
                self.add_object(object.clone(), Some(&root), None);
            }
        }
        if matched == 0 && self.wanted.conditions.is_empty() {
            let absent =
                std::io::Error::new(ErrorKind::NotFound, "there is no such object, and no data below it");
            return Err(blame(Problem::Io(absent)));
        }
        Ok(())
    }

    fn add_object(&mut self, object: Object, root: Option<&Path>, given: Option<&Path>) {
        let path = object.path.clone();
        self.add(&path, root, Some((given.unwrap_or(&path).into(), object)));
    }

    /// Adds the Zarr store at a `url` whose name suggests one. That spares listing the chunks of all its arrays.
    fn add_named_store(&mut self, session: &Arc<Session>, url: &Path) -> Result<bool, Problem> {
        let folder = Folder::new(url.into(), Some(session.clone()));
        let name = url.to_string_lossy();
        for mark in ZARR_MARKS.into_iter().filter(|_| name.contains(".zarr") && !name.contains(['*', '?'])) {
            if let Some(object) = folder.file(mark)? {
                self.add_store(url, url, mark, Some(object));
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Adds the files that `key` matches, if it is in a Delta table. Nothing else of the table is listed.
    fn add_delta_table(
        &mut self,
        session: &Arc<Session>,
        bucket: &str,
        key: &str,
    ) -> Result<bool, ReadError> {
        let blame = |problem: Problem| problem.in_file(format!("{bucket}/{key}"));
        let parts: Vec<&str> = key.split('/').filter(|part| !part.is_empty()).collect();
        let depths = 0..=parts.iter().take_while(|part| !part.contains(['*', '?'])).count();
        let logs: Vec<String> =
            depths.map(|depth| [&parts[..depth], &[DELTA_LOG]].concat().join("/")).collect();
        let found = session.list(bucket, &logs, 1).map_err(blame)?;
        let Some(depth) = found.iter().rposition(|log| log.as_ref().is_ok_and(|objects| !objects.is_empty()))
        else {
            return Ok(false);
        };
        let table = self.snapshot_at(Path::new(&format!("{bucket}/{}", parts[..depth].join("/"))))?;
        let matches = matcher(&parts[depth..]).map_err(blame)?;
        let known = self.listing.files.len();
        self.add_table(&table, Path::new(""), |path| matches(path.strip_prefix(&table.root).unwrap_or(path)));
        let added = &mut self.listing.files[known..];
        let objects = session.find_all(added.iter().map(|found| found.path.as_path()));
        for (found, object) in added.iter_mut().zip(objects) {
            found.remote =
                Some((found.path.clone(), object.map_err(|problem| problem.in_file(found.path.display()))?));
        }
        Ok(true)
    }
}

/// The folders of these `objects` that are Zarr's groups or arrays, each with a file that marks it.
fn zarr_stores(objects: &[Object]) -> BTreeMap<&Path, &'static str> {
    let mark = |object: &Object| ZARR_MARKS.into_iter().find(|mark| object.path.ends_with(mark));
    objects.iter().filter_map(|object| Some((object.path.parent()?, mark(object)?))).collect()
}

/// Tells the paths that start with these `parts`, or with something that they match as a pattern.
fn matcher(parts: &[&str]) -> Result<impl Fn(&Path) -> bool + use<>, Problem> {
    let literal = parts.join("/");
    let pattern = glob::Pattern::new(&literal).map_err(|error| Problem::Unsupported(error.to_string()))?;
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    Ok(move |path: &Path| {
        path.starts_with(&literal) || path.ancestors().any(|path| pattern.matches_path_with(path, options))
    })
}

/// The objects of the tables' logs that lie above `folder`. A failure to list them only means that the rights
/// end there.
fn marks_above(session: &Arc<Session>, bucket: &str, folder: &[&str]) -> Result<Vec<Object>, Problem> {
    let list = |marks: &[&str], most: usize| {
        let places = (0..folder.len())
            .flat_map(|depth| marks.iter().map(move |&mark| [&folder[..depth], &[mark]].concat().join("/")));
        Ok::<_, Problem>(
            session.list(bucket, &places.collect::<Vec<_>>(), most)?.into_iter().flatten().flatten(),
        )
    };
    let marks: Vec<&str> = TABLE_MARKS.iter().map(|(mark, _)| *mark).chain([SPARK_LOG]).collect();
    let mut found: Vec<Object> = list(&marks, 1000)?.collect();
    // One object shows a table that is refused, but Spark's log is needed whole.
    if found.iter().any(|object| object.path.iter().any(|part| part == SPARK_LOG)) {
        found.extend(list(&[SPARK_LOG], usize::MAX)?);
    }
    Ok(found)
}

/// Consoles and file system drivers write an empty object for each folder. A listing drops the slash
/// that its key may end in, so an empty object that can't be found under its listed name is one too.
fn is_folder_marker(session: &Arc<Session>, tree: &Listed<'_>, object: &Object) -> bool {
    object.len() == 0
        && (object.path.extension().is_none()
            || !tree.names(&object.path).is_empty()
            || session.find(&object.path).is_err_and(|problem| is_absent(&problem)))
}

fn refuse_table(object: &Object) -> Result<(), ReadError> {
    for folder in object.path.ancestors().skip(1) {
        if folder.ends_with(DELTA_LOG) {
            let complaint = "this Delta table lies below the input; name the table's own folder".into();
            return Err(Problem::Unsupported(complaint).in_file(folder.parent().unwrap_or(folder).display()));
        }
        let is_marked = |mark: &str| {
            folder.ends_with(mark) && (mark != "metadata" || is_snapshot(object.path.as_os_str()))
        };
        if let Some((_, kind)) = TABLE_MARKS.into_iter().find(|(mark, _)| is_marked(mark)) {
            return Err(transactional(kind, folder.parent().unwrap_or(folder)));
        }
    }
    Ok(())
}

/// Reads the object at `url` from its start.
pub fn open_url(url: &Path) -> Result<impl Read + use<>, ReadError> {
    let open = || Ok::<_, Problem>(Session::new()?.find(url)?.open()?.reader(0..u64::MAX));
    open().map_err(|problem| problem.in_file(shown(url).display()))
}
