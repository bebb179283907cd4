//! Writing objects, each of which appears whole or not at all.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};

use super::session::Session;
use crate::error::{Problem, ReadError};
use crate::storage::url::{Address, shown};

/// S3 takes up to 10,000 parts, of at least 5 MiB.
const LEAST_PART: u64 = 8 << 20;

const MOST_PARTS: u64 = 9000;

const PARTS_IN_FLIGHT: usize = 3;

/// Writes objects, each of which appears whole or not at all.
pub struct Uploader {
    session: Arc<Session>,
}

impl std::fmt::Debug for Uploader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Uploader")
    }
}

impl Uploader {
    /// Checks that there are credentials for `url`, and that its bucket exists.
    pub fn new(url: &Path) -> Result<Self, ReadError> {
        let uploader = Self { session: Session::new()? };
        // Listing shows a bucket or a server that is not there. The right to list is not needed.
        let probe = |store: &dyn ObjectStore, key: &object_store::path::Path| match uploader
            .session
            .wait(store.list(Some(key)).try_next())
        {
            Err(Problem::Io(error)) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            other => other.map(drop),
        };
        uploader.with_store(url, probe).map(|()| uploader)
    }

    fn with_store(
        &self,
        url: &Path,
        act: impl FnOnce(&dyn ObjectStore, &object_store::path::Path) -> Result<(), Problem>,
    ) -> Result<(), ReadError> {
        let attempt = || match Address::of(url)? {
            Address::Web(_) => {
                Err(Problem::Unsupported("an output can go to s3://, but not to a web address".into()))
            }
            address => act(&*self.session.store(&address)?, &address.key()?),
        };
        attempt().map_err(|problem| problem.in_file(shown(url).display()))
    }

    /// The URLs of the objects that lie right in the folder at `url`; none if it may not be listed.
    pub fn list(&self, url: &Path) -> Result<Vec<PathBuf>, ReadError> {
        let mut urls = Vec::new();
        self.with_store(url, |store, key| match self.session.wait(store.list_with_delimiter(Some(key))) {
            Err(Problem::Io(error)) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
            listed => {
                urls.extend(
                    listed?.objects.iter().filter_map(|meta| Some(url.join(meta.location.filename()?))),
                );
                Ok(())
            }
        })?;
        Ok(urls)
    }

    /// Removes the object at `url`, if there is one.
    pub fn remove(&self, url: &Path) -> Result<(), ReadError> {
        self.with_store(url, |store, key| match self.session.wait(store.delete(key)) {
            Err(Problem::Io(error)) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        })
    }

    /// Makes the file at `path` the object at `url`.
    pub fn upload(&self, path: &Path, url: &Path) -> Result<(), ReadError> {
        self.with_store(url, |store, key| {
            let mut file = File::open(path)?;
            let len = file.metadata()?.len();
            let part = LEAST_PART.max(len / MOST_PARTS);
            let mut next_part = || {
                let mut bytes = Vec::with_capacity(part.min(len) as usize);
                (&mut file).take(part).read_to_end(&mut bytes).map(|_| Bytes::from(bytes))
            };
            if len <= part {
                return self.session.wait(store.put(key, next_part()?.into())).map(drop);
            }
            let mut upload = self.session.wait(store.put_multipart(key))?;
            let sent = self.session.wait(async {
                let parts =
                    (0..len.div_ceil(part)).map(|_| next_part().map(|bytes| upload.put_part(bytes.into())));
                let parts = futures_util::stream::iter(parts)
                    .map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() });
                parts.try_buffer_unordered(PARTS_IN_FLIGHT).try_collect::<()>().await?;
                upload.complete().await
            });
            // CovarianceParts that are left behind would be charged for.
            sent.map(drop).inspect_err(|_| drop(self.session.wait(upload.abort())))
        })
    }
}
