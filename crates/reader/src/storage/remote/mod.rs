//! Objects behind URLs: finding, pinning, reading and writing them.

mod ahead;
mod aws;
mod client;
mod failure;

use std::collections::HashMap;
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt};

pub(crate) use self::ahead::Ahead;
pub(crate) use self::client::Address;
pub use self::client::{is_url, shown};
use self::failure::{describe, ignored_the_range};
use super::{Fingerprint, Home, Object};
use crate::error::{Problem, ReadError};

/// S3 takes up to 10,000 parts, of at least 5 MiB.
const LEAST_PART: u64 = 8 << 20;
const MOST_PARTS: u64 = 9000;
const PARTS_IN_FLIGHT: usize = 3;

/// The connections of one data set or one output.
pub(crate) struct Session {
    runtime: Option<tokio::runtime::Runtime>,
    buckets: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
    pub ahead: Arc<Ahead>,
    next_id: AtomicU64,
}

/// One version of an object.
pub(crate) struct Pinned {
    id: u64,
    store: Arc<dyn ObjectStore>,
    meta: ObjectMeta,
    /// A copy on disk, once the server has shown that it does not send ranges.
    whole: tokio::sync::OnceCell<Object>,
}

impl Pinned {
    async fn get(&self, range: Range<u64>) -> Result<Bytes, Problem> {
        let len = range.end - range.start;
        if !self.whole.initialized()
            && let Some(answer) = self.request(Some(range.clone())).await?
        {
            let bytes = answer.bytes().await.map_err(describe)?;
            return if bytes.len() as u64 == len { Ok(bytes) } else { Err(cut_short()) };
        }
        let whole = self.whole.get_or_try_init(|| self.download()).await?;
        Ok(whole.open()?.read(range.start, len as usize)?.into())
    }

    /// The answer for this version of the object; nothing if the server ignored the range.
    async fn request(&self, range: Option<Range<u64>>) -> Result<Option<GetResult>, Problem> {
        // A weak tag never matches, so it is only compared afterwards.
        let if_match = self.meta.e_tag.clone().filter(|tag| !tag.starts_with("W/"));
        let options = GetOptions { range: range.map(Into::into), if_match, ..GetOptions::default() };
        match self.store.get_opts(&self.meta.location, options).await {
            Ok(answer) if fingerprint(&answer.meta) == fingerprint(&self.meta) => Ok(Some(answer)),
            Ok(_) | Err(object_store::Error::NotFound { .. }) => Err(Problem::Changed),
            Err(error) if ignored_the_range(&error) => Ok(None),
            Err(error) => Err(describe(error)),
        }
    }

    async fn download(&self) -> Result<Object, Problem> {
        let (mut file, mut body) =
            (tempfile::tempfile()?, self.request(None).await?.ok_or_else(cut_short)?.into_stream());
        while let Some(bytes) = body.try_next().await.map_err(describe)? {
            file.write_all(&bytes)?;
        }
        Some(Object::unnamed(file)?).filter(|copy| copy.len() == self.meta.size).ok_or_else(cut_short)
    }
}

fn cut_short() -> Problem {
    Problem::Io(std::io::Error::other("an answer was cut short"))
}

/// The ETag stands in for the time of change, as a number before 1970.
fn fingerprint(meta: &ObjectMeta) -> Fingerprint {
    let hash = |tag: &String| {
        tag.trim_matches('"').bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
            (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
        })
    };
    let (modified, changed) = meta
        .e_tag
        .as_ref()
        .map_or((meta.last_modified.timestamp(), 0), |tag| (0, hash(tag) as i64 | i64::MIN));
    Fingerprint { len: meta.size, inode: 0, modified, changed }
}

impl Session {
    pub fn new() -> Result<Arc<Self>, Problem> {
        let threads =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4).clamp(2, 8));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
        let ahead = Ahead::new(runtime.handle().clone());
        Ok(Arc::new(Self {
            runtime: Some(runtime),
            buckets: Mutex::default(),
            ahead,
            next_id: AtomicU64::new(0),
        }))
    }

    fn wait<T>(&self, future: impl Future<Output = object_store::Result<T>>) -> Result<T, Problem> {
        self.block_on(future).map_err(describe)
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("it is taken only when dropped").block_on(future)
    }

    fn store(&self, address: &Address<'_>) -> Result<Arc<dyn ObjectStore>, Problem> {
        let Address::Bucket { bucket, .. } = address else { return self.block_on(address.connect()) };
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        if !buckets.contains_key(*bucket) {
            buckets.insert((*bucket).into(), self.block_on(address.connect())?);
        }
        Ok(buckets[*bucket].clone())
    }

    fn pin(self: &Arc<Self>, path: &Path, store: Arc<dyn ObjectStore>, meta: ObjectMeta) -> Object {
        let (fingerprint, id) = (fingerprint(&meta), self.next_id.fetch_add(1, Relaxed));
        Object {
            path: shown(path),
            fingerprint,
            home: Home::Remote(self.clone(), Arc::new(Pinned { id, store, meta, whole: Default::default() })),
        }
    }

    /// The object at `url`, as it is now.
    pub fn find(self: &Arc<Self>, url: &Path) -> Result<Object, Problem> {
        let address = Address::of(url)?;
        let (store, key) = (self.store(&address)?, address.key()?);
        // A signed URL allows one method, which is GET.
        let options = match address {
            Address::Web(_) => GetOptions { range: Some((0..1).into()), ..GetOptions::default() },
            Address::Bucket { .. } => GetOptions { head: true, ..GetOptions::default() },
        };
        let meta = match self.block_on(store.get_opts(&key, options)) {
            Ok(answer) => answer.meta,
            // An empty file has no range to give.
            Err(error) if ignored_the_range(&error) || error.to_string().contains("status code: 416") => {
                self.wait(store.get(&key))?.meta
            }
            Err(error) => return Err(describe(error)),
        };
        Ok(self.pin(url, store, meta))
    }

    /// The first `most` objects below each of some folders of one bucket.
    pub fn list(
        self: &Arc<Self>,
        bucket: &str,
        folders: &[String],
        most: usize,
    ) -> Result<Vec<Result<Vec<Object>, Problem>>, Problem> {
        let store = &self.store(&Address::Bucket { bucket, key: "" })?;
        let keys =
            folders.iter().map(|key| Address::Bucket { bucket, key }.key()).collect::<Result<Vec<_>, _>>()?;
        let lists = keys.iter().map(|key| store.list(Some(key)).take(most).try_collect::<Vec<_>>());
        let lists = self.wait(async { Ok(futures_util::future::join_all(lists).await) })?;
        let pin = |meta: ObjectMeta| {
            self.pin(Path::new(&format!("s3://{bucket}/{}", meta.location)), store.clone(), meta)
        };
        Ok(lists.into_iter().map(|list| Ok(list.map_err(describe)?.into_iter().map(pin).collect())).collect())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(tokio::runtime::Runtime::shutdown_background);
    }
}

/// Reads the object at `url` from its start.
pub fn open_url(url: &Path) -> Result<impl Read + use<>, ReadError> {
    let open = || Ok::<_, Problem>(Session::new()?.find(url)?.open()?.onward(0..u64::MAX));
    open().map_err(|problem| problem.in_file(shown(url).display()))
}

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
            // Parts that are left behind would be charged for.
            sent.map(drop).inspect_err(|_| drop(self.session.wait(upload.abort())))
        })
    }
}
