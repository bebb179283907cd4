//! A folder on disk or in a bucket, for a format that keeps one array in many files.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::object::Object;
use super::remote::Session;
use super::url::Address;
use crate::error::Problem;

#[derive(Clone)]
pub(crate) struct Folder {
    pub path: PathBuf,
    /// The connections, if it is in a bucket.
    pub session: Option<Arc<Session>>,
}

impl Folder {
    pub fn join(&self, name: &str) -> Self {
        Self { path: self.path.join(name), ..self.clone() }
    }

    /// Its bucket, and its key there.
    fn address(&self) -> Result<(&str, [String; 1]), Problem> {
        match Address::of(&self.path)? {
            Address::Bucket { bucket, key } => Ok((bucket, [key.trim_end_matches('/').into()])),
            Address::Web(_) => Err(Problem::Unsupported("a web address can't be listed".into())),
        }
    }

    /// The file of this `name` in it, if there is one.
    pub fn file(&self, name: impl AsRef<Path>) -> Result<Option<Object>, Problem> {
        let path = self.path.join(name);
        let found = match &self.session {
            Some(session) => session.find(&path),
            None => path.metadata().map(|metadata| Object::on_disk(path, &metadata)).map_err(Problem::Io),
        };
        match found {
            Err(Problem::Io(error)) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(Some),
        }
    }

    /// The names of the folders right in it, sorted.
    pub fn folders(&self) -> Result<Vec<String>, Problem> {
        let mut paths: Vec<PathBuf> = match &self.session {
            Some(session) => {
                let (bucket, key) = self.address()?;
                session.list_levels(bucket, &key)?.remove(0).1.into_iter().map(Into::into).collect()
            }
            None => self.path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<_, Problem>>()?,
        };
        paths.retain(|path| self.session.is_some() || path.is_dir());
        paths.sort();
        Ok(paths.iter().filter_map(|path| Some(path.file_name()?.to_string_lossy().into())).collect())
    }

    /// All files below it.
    pub fn files(&self) -> Result<Vec<Object>, Problem> {
        if let Some(session) = &self.session {
            let (bucket, key) = self.address()?;
            return session.list(bucket, &key, usize::MAX)?.remove(0);
        }
        let mut files = Vec::new();
        for entry in walkdir::WalkDir::new(&self.path).follow_links(true).sort_by_file_name() {
            let (metadata, entry) =
                entry.and_then(|entry| Ok((entry.metadata()?, entry))).map_err(std::io::Error::from)?;
            if metadata.is_file() {
                files.push(Object::on_disk(entry.into_path(), &metadata));
            }
        }
        Ok(files)
    }
}
