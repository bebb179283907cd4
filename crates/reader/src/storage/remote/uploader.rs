//! What an output needs of a bucket: writing, listing and removing objects.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures_util::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path as Key;

use super::client::Bucket;
use super::pinned::fingerprint;
use super::session::Session;
use super::upload::{Upload, complete};
use crate::error::{Problem, ReadError};
use crate::storage::fingerprint::Fingerprint;
use crate::storage::held::HeldUpload;
use crate::storage::url::{Address, shown};

/// The connections to the bucket of an output.
pub struct Uploader {
    session: Arc<Session>,
}

impl std::fmt::Debug for Uploader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Uploader")
    }
}

/// The `outcome`, with a failure of this `kind` taken for an empty answer.
fn forgiving<T: Default>(kind: ErrorKind, outcome: Result<T, Problem>) -> Result<T, Problem> {
    match outcome {
        Err(Problem::Io(error)) if error.kind() == kind => Ok(T::default()),
        other => other,
    }
}

impl Uploader {
    /// Checks that there are credentials for `url`, and that its bucket exists.
    pub fn new(url: &Path) -> Result<Self, ReadError> {
        let uploader = Self { session: Session::new()? };
        // Listing shows a bucket or a server that is not there. The right to list is not needed.
        uploader.at(url, |store, key| {
            forgiving(ErrorKind::PermissionDenied, uploader.session.wait(store.list(Some(&key)).try_next()))
        })?;
        Ok(uploader)
    }

    fn at<T>(
        &self,
        url: &Path,
        act: impl FnOnce(Arc<dyn Bucket>, Key) -> Result<T, Problem>,
    ) -> Result<T, ReadError> {
        let attempt = || match Address::of(url)? {
            Address::Web(_) => Err(Problem::Unsupported(
                "an output can go to a bucket such as s3://, but not to a web address".into(),
            )),
            address @ Address::Bucket { bucket, .. } => act(self.session.bucket(bucket)?, address.key()?),
        };
        attempt().map_err(|problem| problem.in_file(shown(url).display()))
    }

    /// The objects that lie right in the folder at `url`; none if it may not be listed.
    pub fn list(&self, url: &Path) -> Result<Vec<(PathBuf, Fingerprint)>, ReadError> {
        let list = |store: Arc<dyn Bucket>, key: Key| {
            forgiving(
                ErrorKind::PermissionDenied,
                self.session.wait(store.list_with_delimiter(Some(&key))).map(|listed| listed.objects),
            )
        };
        let objects = self.at(url, list)?;
        Ok(objects
            .iter()
            .filter_map(|meta| Some((url.join(meta.location.filename()?), fingerprint(meta))))
            .collect())
    }

    /// Removes the object at `url`, if there is one.
    pub fn remove(&self, url: &Path) -> Result<(), ReadError> {
        self.at(url, |store, key| forgiving(ErrorKind::NotFound, self.session.wait(store.delete(&key))))
    }

    /// The bytes of a small object.
    pub fn read(&self, url: &Path) -> Result<Vec<u8>, ReadError> {
        self.at(url, |store, key| {
            Ok(self.session.wait(async { store.get(&key).await?.bytes().await })?.into())
        })
    }

    /// Makes `bytes` the object at `url`.
    pub fn write(&self, url: &Path, bytes: Vec<u8>) -> Result<(), ReadError> {
        self.at(url, |store, key| self.session.wait(store.put(&key, bytes.into())).map(drop))
    }

    /// Starts the object at `url`. No request is made yet.
    pub fn start(&self, url: &Path) -> Result<Upload, ReadError> {
        self.at(url, |store, key| Ok(Upload::new(self.session.clone(), store, key)))
    }

    /// Makes the object appear that is `held` for `url`.
    pub fn complete(&self, url: &Path, held: &HeldUpload) -> Result<(), ReadError> {
        self.at(url, |store, key| complete(&self.session, &*store, &key, held))
    }

    /// Frees the parts that are `held` for `url`, as far as the store lets us.
    pub fn abort(&self, url: &Path, held: &HeldUpload) {
        let _ = self.at(url, |store, key| self.session.wait(store.abort_multipart(&key, &held.id)));
    }
}
