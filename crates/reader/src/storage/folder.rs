//! A folder on disk, in a bucket or in an archive, for a format that keeps one array in many files.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::object::{Level, Object};
use super::remote::Session;
use super::url::Address;
use crate::error::Problem;

#[derive(Clone)]
pub(crate) struct Folder {
    pub path: PathBuf,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Disk,
    Bucket(Arc<Session>),
    /// All files of the archive, by their paths in it.
    Archive(Arc<BTreeMap<PathBuf, Object>>),
}

impl Folder {
    /// The folder at a `path`, which lies in a bucket if there is a `session`.
    pub fn new(path: PathBuf, session: Option<Arc<Session>>) -> Self {
        Self { path, place: session.map_or(Place::Disk, Place::Bucket) }
    }

    pub fn in_archive(path: PathBuf, files: BTreeMap<PathBuf, Object>) -> Self {
        Self { path, place: Place::Archive(files.into()) }
    }

    pub fn join(&self, name: &str) -> Self {
        Self { path: self.path.join(name), ..self.clone() }
    }

    pub fn parent(&self) -> Self {
        Self { path: self.path.parent().unwrap_or(&self.path).into(), ..self.clone() }
    }

    /// Its bucket, and its key there.
    fn address(&self) -> Result<(&str, [String; 1]), Problem> {
        match Address::of(&self.path)? {
            Address::Bucket { bucket, key } => Ok((bucket, [key.trim_end_matches('/').into()])),
            Address::Web(_) => Err(Problem::Unsupported("a web address can't be listed".into())),
        }
    }

    fn level(&self, session: &Arc<Session>) -> Result<Level, Problem> {
        let (bucket, key) = self.address()?;
        Ok(session.list_levels(bucket, &key)?.remove(0))
    }

    /// The file of this `name` in it, if there is one.
    pub fn file(&self, name: impl AsRef<Path>) -> Result<Option<Object>, Problem> {
        let path = self.path.join(name);
        let found = match &self.place {
            Place::Disk => {
                path.metadata().map(|metadata| Object::on_disk(path, &metadata)).map_err(Problem::Io)
            }
            Place::Bucket(session) => session.find(&path),
            Place::Archive(files) => return Ok(files.get(&path).cloned()),
        };
        match found {
            Err(Problem::Io(error)) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// The sorted names of the folders right in it, or else those of the files.
    fn entries(&self, are_folders: bool) -> Result<Vec<String>, Problem> {
        let mut paths: Vec<PathBuf> = match &self.place {
            Place::Disk => {
                let paths = self.path.join(".").read_dir()?.map(|entry| Ok(entry?.path()));
                let paths = paths.collect::<Result<Vec<_>, Problem>>()?;
                paths.into_iter().filter(|path| path.is_dir() == are_folders).collect()
            }
            Place::Bucket(session) if are_folders => {
                self.level(session)?.1.into_iter().map(Into::into).collect()
            }
            Place::Bucket(session) => self.level(session)?.0.into_iter().map(|object| object.path).collect(),
            Place::Archive(_) => {
                let entry = |file: Object| {
                    let mut parts = file.path.strip_prefix(&self.path).ok()?.iter();
                    parts.next().filter(|_| parts.next().is_some() == are_folders).map(Into::into)
                };
                self.files()?.into_iter().filter_map(entry).collect()
            }
        };
        paths.sort();
        paths.dedup();
        Ok(paths.iter().filter_map(|path| Some(path.file_name()?.to_string_lossy().into())).collect())
    }

    /// The names of the folders right in it, sorted.
    pub fn folders(&self) -> Result<Vec<String>, Problem> {
        self.entries(true)
    }

    /// The same of the files.
    pub fn names(&self) -> Result<Vec<String>, Problem> {
        self.entries(false)
    }

    /// All files below it.
    pub fn files(&self) -> Result<Vec<Object>, Problem> {
        match &self.place {
            Place::Disk => {
                let mut files = Vec::new();
                for entry in walkdir::WalkDir::new(&self.path).follow_links(true).sort_by_file_name() {
                    let (metadata, entry) = entry
                        .and_then(|entry| Ok((entry.metadata()?, entry)))
                        .map_err(std::io::Error::from)?;
                    if metadata.is_file() {
                        files.push(Object::on_disk(entry.into_path(), &metadata));
                    }
                }
                Ok(files)
            }
            Place::Bucket(session) => {
                let (bucket, key) = self.address()?;
                session.list(bucket, &key, usize::MAX)?.remove(0)
            }
            Place::Archive(files) => {
                let below =
                    files.range(self.path.clone()..).take_while(|(path, _)| path.starts_with(&self.path));
                Ok(below.map(|(_, object)| object.clone()).collect())
            }
        }
    }
}
