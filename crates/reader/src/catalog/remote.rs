//! From URLs to objects. In a bucket, a prefix is a folder, and follows the same rules.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::keys::natural_order;
use super::listing::{SPARK_LOG, Tree};
use super::search::{Search, TABLE_MARKS, is_bookkeeping, is_snapshot, transactional};
use crate::error::{Problem, ReadError};
use crate::storage::{Address, Object, Session, shown};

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

/// The leading parts of `key` that are no pattern, and the objects below them. Brackets are common in
/// keys, so they count as a pattern only if there is nothing below them as they stand.
fn list_literal<'k>(
    session: &Arc<Session>,
    bucket: &str,
    key: &'k str,
) -> Result<(Vec<&'k str>, Vec<Object>), Problem> {
    let list = |marks: &[char]| {
        let parts = key.split('/').filter(|part| !part.is_empty());
        let folder: Vec<&str> = parts.take_while(|part| !part.contains(marks)).collect();
        let objects = session.list(bucket, &[folder.join("/")], usize::MAX)?.remove(0)?;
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
        let address = Address::of(url).map_err(blame)?;
        let session = self.listing.session.clone().map_or_else(Session::new, Ok).map_err(blame)?;
        self.listing.session = Some(session.clone());
        let Address::Bucket { bucket, key } = address else {
            return self.add_object(session.find(url).map_err(blame)?, None, Some(url));
        };
        let is_folder = key.is_empty() || key.ends_with('/');
        let named = match (!is_folder).then(|| session.find(url)).transpose() {
            Err(problem) if is_absent(&problem) => None,
            other => other.map_err(blame)?,
        };
        // An empty object may only mark a folder of the same name.
        if let Some(object) = named.clone().filter(|object| object.len() > 0) {
            return self.add_object(object, None, Some(url));
        }
        let (folder, mut objects) = list_literal(&session, bucket, key).map_err(blame)?;
        if let Some(object) = named.filter(|_| objects.is_empty()) {
            return self.add_object(object, None, Some(url));
        }
        objects.sort_by(|a, b| natural_order(&a.path, &b.path));

        let above = if self.plain_files {
            Vec::new()
        } else {
            marks_above(&session, bucket, &folder).map_err(blame)?
        };
        if !self.plain_files {
            above.iter().chain(&objects).try_for_each(refuse_table)?;
        }
        let tree =
            Listed(above.iter().chain(&objects).map(|object| (object.path.as_path(), object)).collect());
        let root = PathBuf::from(format!("s3://{bucket}/{}", folder.join("/")));
        let rest: Vec<&str> = key.split('/').filter(|part| !part.is_empty()).skip(folder.len()).collect();
        let pattern = glob::Pattern::new(&rest.join("/"))
            .map_err(|error| blame(Problem::Unsupported(error.to_string())))?;
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let mut matched = 0;
        for object in &objects {
            let relative = object.path.strip_prefix(&root).unwrap_or(&object.path);
            let matches =
                rest.is_empty() || relative.ancestors().any(|path| pattern.matches_path_with(path, options));
            if !matches || relative.iter().any(is_bookkeeping) || is_folder_marker(&session, &tree, object) {
                continue;
            }
            matched += 1;
            if self.is_wanted(&tree, &object.path, false)? {
                self.add_object(object.clone(), Some(&root), None)?;
            }
        }
        if matched == 0 {
            let absent =
                std::io::Error::new(ErrorKind::NotFound, "there is no such object, and no data below it");
            return Err(blame(Problem::Io(absent)));
        }
        Ok(())
    }

    fn add_object(
        &mut self,
        object: Object,
        root: Option<&Path>,
        given: Option<&Path>,
    ) -> Result<(), ReadError> {
        let known = self.listing.files.len();
        self.add(&object.path, root)?;
        if let Some(found) = self.listing.files.get_mut(known) {
            found.remote = Some((given.unwrap_or(&object.path).into(), object));
        }
        Ok(())
    }
}

/// The objects of the tables' logs that lie above `folder`. A failure to look only means that the rights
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
