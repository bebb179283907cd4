//! From URLs to objects. In a bucket, a prefix is a folder, and follows the same rules.

use std::io::ErrorKind;
use std::path::Path;

use super::{Search, TABLE_MARKS, is_bookkeeping, is_document, transactional};
use crate::error::{Problem, ReadError};
use crate::storage::{Address, Object, Session, shown};

impl Search<'_> {
    pub(super) fn add_url(&mut self, url: &Path) -> Result<(), ReadError> {
        let blame = |problem: Problem| problem.in_file(shown(url).display());
        let address = Address::of(url).map_err(blame)?;
        let session = self.listing.session.clone().map_or_else(Session::new, Ok).map_err(blame)?;
        self.listing.session = Some(session.clone());
        let (bucket, key) =
            if let Address::Bucket { bucket, key } = address { (bucket, key) } else { ("", "") };
        let is_literal = |part: &str| !part.contains(['*', '?', '[']);
        if bucket.is_empty() || !(key.is_empty() || key.ends_with('/')) {
            match session.find(url) {
                Ok(object) => return self.add_object(object, None, Some(url)),
                // Rights that cover a folder's objects may not cover its own name.
                Err(Problem::Io(error))
                    if !bucket.is_empty()
                        && [ErrorKind::NotFound, ErrorKind::PermissionDenied].contains(&error.kind()) => {}
                Err(problem) => return Err(blame(problem)),
            }
        }
        let folder = key
            .split('/')
            .filter(|part| !part.is_empty())
            .take_while(|part| is_literal(part))
            .collect::<Vec<_>>();
        let mut objects = session
            .list(bucket, &[folder.join("/")], usize::MAX)
            .and_then(|mut lists| lists.remove(0))
            .map_err(blame)?;
        objects.sort_by(|a, b| a.path.cmp(&b.path));

        // A failure to look above the folder only means that the rights end there.
        let marks = (0..folder.len())
            .flat_map(|depth| TABLE_MARKS.map(|(mark, _)| [&folder[..depth], &[mark]].concat().join("/")));
        let above = session.list(bucket, &marks.collect::<Vec<_>>(), 1000).map_err(blame)?;
        above.iter().flatten().flatten().chain(&objects).try_for_each(refuse_table)?;

        let (root, whole) = (
            format!("s3://{bucket}/{}", folder.join("/")),
            format!("s3://{bucket}/{}", key.trim_end_matches('/')),
        );
        let pattern = (!is_literal(key))
            .then(|| glob::Pattern::new(&whole))
            .transpose()
            .map_err(|error| blame(Problem::Unsupported(error.to_string())))?;
        let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
        let mut matched = 0;
        for (index, object) in objects.iter().enumerate() {
            let relative = object.path.strip_prefix(&root).unwrap_or(&object.path);
            // Consoles write an empty object for each folder.
            let has_children = objects.get(index + 1).is_some_and(|next| next.path.starts_with(&object.path));
            let is_marker = object.len() == 0 && (has_children || relative.extension().is_none());
            let matches = pattern.as_ref().is_none_or(|pattern| {
                object.path.ancestors().any(|path| pattern.matches_path_with(path, options))
            });
            if is_marker || !matches || relative.iter().any(is_bookkeeping) {
                continue;
            }
            matched += 1;
            if is_document(&object.path) {
                self.listing.skipped.push(object.path.clone());
            } else {
                self.add_object(object.clone(), Some(Path::new(&root)), None)?;
            }
        }
        if matched > 0 {
            Ok(())
        } else {
            Err(blame(Problem::Io(std::io::Error::new(
                ErrorKind::NotFound,
                "there is no such object, and no data below it",
            ))))
        }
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

fn refuse_table(object: &Object) -> Result<(), ReadError> {
    for folder in object.path.ancestors().skip(1) {
        let is_marked = |mark: &str| {
            folder.ends_with(mark) && (mark != "metadata" || super::is_snapshot(object.path.as_os_str()))
        };
        if let Some((_, kind)) = TABLE_MARKS.into_iter().find(|(mark, _)| is_marked(mark)) {
            return Err(transactional(kind, folder.parent().unwrap_or(folder)));
        }
    }
    Ok(())
}
