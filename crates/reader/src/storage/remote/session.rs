//! The connections of one job, and the objects that they find.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path as Key;
use object_store::{GetOptions, ListResult, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::ahead::ReadAhead;
use super::chunked::Measuring;
use super::client::{Bucket, connect_to_bucket, connect_to_web};
use super::failure::{describe, ignored_the_range};
use super::pinned::{PinnedObject, fingerprint};
use crate::error::Problem;
use crate::lock::lock;
use crate::storage::object::{Level, Object, RemoteObject};
use crate::storage::url::{Address, shown};

/// The listings, or requests for an object's size, that run at once.
const LISTINGS_IN_FLIGHT: usize = 32;

/// Runs some `work` that waits for a runtime. Tokio forbids that on a thread of any runtime, such as the caller's own.
pub(crate) fn outside_any_runtime<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    if tokio::runtime::Handle::try_current().is_err() {
        return work();
    }
    std::thread::scope(|scope| scope.spawn(work).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// The connections of one data set or one output.
pub(crate) struct Session {
    runtime: Option<tokio::runtime::Runtime>,
    buckets: Mutex<HashMap<String, Arc<dyn Bucket>>>,
    ahead: Arc<ReadAhead>,
    next_id: AtomicU64,
}

impl Session {
    pub fn new() -> Result<Arc<Self>, Problem> {
        let threads =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(4).clamp(2, 8));
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
        let ahead = ReadAhead::new(runtime.handle().clone());
        Ok(Arc::new(Self {
            runtime: Some(runtime),
            buckets: Mutex::default(),
            ahead,
            next_id: AtomicU64::new(0),
        }))
    }

    pub(super) fn wait<T: Send>(
        &self,
        future: impl Future<Output = object_store::Result<T>> + Send,
    ) -> Result<T, Problem> {
        self.block_on(future).map_err(describe)
    }

    fn block_on<T: Send>(&self, future: impl Future<Output = T> + Send) -> T {
        outside_any_runtime(|| self.runtime.as_ref().expect("it is taken only when dropped").block_on(future))
    }

    pub fn handle(&self) -> tokio::runtime::Handle {
        self.runtime.as_ref().expect("it is taken only when dropped").handle().clone()
    }

    pub(super) fn bucket(&self, url: &str) -> Result<Arc<dyn Bucket>, Problem> {
        let mut buckets = lock(&self.buckets);
        if !buckets.contains_key(url) {
            buckets.insert(url.into(), self.block_on(connect_to_bucket(url))?);
        }
        Ok(buckets[url].clone())
    }

    pub fn store(&self, address: &Address<'_>) -> Result<Arc<dyn ObjectStore>, Problem> {
        match address {
            Address::Bucket { bucket, .. } => Ok(self.bucket(bucket)?),
            Address::Web(url) => connect_to_web(url, Measuring::default()),
        }
    }

    /// The outcomes of many `requests`, in their order.
    fn all<T: Send>(&self, requests: impl Iterator<Item: Future<Output = T> + Send> + Send) -> Vec<T> {
        self.block_on(futures_util::stream::iter(requests).buffered(LISTINGS_IN_FLIGHT).collect())
    }

    fn pin(
        self: &Arc<Self>,
        path: &Path,
        store: Arc<dyn ObjectStore>,
        meta: ObjectMeta,
        whole: Option<Object>,
    ) -> Object {
        let fingerprint = fingerprint(&meta);
        let id = self.next_id.fetch_add(1, Relaxed);
        let pinned =
            Arc::new(PinnedObject { id, store, meta, whole: tokio::sync::OnceCell::new_with(whole) });
        Object::remote(shown(path), fingerprint, Arc::new(SessionObject { session: self.clone(), pinned }))
    }

    /// Takes a share of a job's `budget` to fetch ahead into, and returns its size.
    pub fn fit_into(&self, budget: u64) -> u64 {
        self.ahead.fit_into(budget)
    }

    /// The partitions that were asked for so far, if there is room to fetch more at once.
    pub fn prefetches_with_room(&self) -> Option<u64> {
        self.ahead.prefetches_with_room()
    }

    /// The object at `url`, as it is now.
    pub fn find(self: &Arc<Self>, url: &Path) -> Result<Object, Problem> {
        let address = Address::of(url)?;
        let connector = Measuring::default();
        let key = address.key()?;
        let (store, options) = match address {
            // A signed URL allows one method, which is GET.
            Address::Web(url) => (
                connect_to_web(url, connector.clone())?,
                GetOptions { range: Some((0..1).into()), ..GetOptions::default() },
            ),
            Address::Bucket { .. } => {
                (self.store(&address)?, GetOptions { head: true, ..GetOptions::default() })
            }
        };
        let meta = match self.block_on(store.get_opts(&key, options)) {
            Ok(answer) => answer.meta,
            // An empty file has no range to give.
            Err(error) if ignored_the_range(&error) || error.to_string().contains("status code: 416") => {
                self.wait(store.get(&key))?.meta
            }
            Err(error) => return Err(describe(error)),
        };
        let whole = connector.body.get().map(|file| Object::unnamed(file.try_clone()?)).transpose()?;
        Ok(self.pin(url, store, meta, whole))
    }

    /// The objects at some `urls` in buckets.
    pub fn find_all<'a>(
        self: &Arc<Self>,
        urls: impl Iterator<Item = &'a Path>,
    ) -> Vec<Result<Object, Problem>> {
        let locate = |url: &'a Path| {
            Address::of(url).and_then(|address| Ok((url, self.store(&address)?, address.key()?)))
        };
        let places: Vec<Result<_, Problem>> = urls.map(locate).collect();
        self.all(places.into_iter().map(|place| async {
            let (url, store, key) = place?;
            let meta = store.head(&key).await.map_err(describe)?;
            Ok(self.pin(url, store, meta, None))
        }))
    }

    /// The first `most` objects below each of some folders of one bucket.
    pub fn list(
        self: &Arc<Self>,
        bucket: &str,
        folders: &[String],
        most: usize,
    ) -> Result<Vec<Result<Vec<Object>, Problem>>, Problem> {
        let (store, keys) = self.folders_in(bucket, folders)?;
        let lists = self.all(keys.iter().map(|key| store.list(Some(key)).take(most).try_collect::<Vec<_>>()));
        Ok(lists.into_iter().map(|list| Ok(self.pin_all(bucket, &store, list.map_err(describe)?))).collect())
    }

    /// The objects and the folders that lie right in each of some folders of one bucket.
    pub fn list_levels(self: &Arc<Self>, bucket: &str, folders: &[String]) -> Result<Vec<Level>, Problem> {
        let (store, keys) = self.folders_in(bucket, folders)?;
        let level = |listed: ListResult| {
            (
                self.pin_all(bucket, &store, listed.objects),
                listed.common_prefixes.into_iter().map(String::from).collect(),
            )
        };
        let lists = self.all(keys.iter().map(|key| store.list_with_delimiter(Some(key))));
        lists.into_iter().map(|list| list.map(level).map_err(describe)).collect()
    }

    fn folders_in(
        &self,
        bucket: &str,
        folders: &[String],
    ) -> Result<(Arc<dyn ObjectStore>, Vec<Key>), Problem> {
        let keys =
            folders.iter().map(|key| Address::Bucket { bucket, key }.key()).collect::<Result<_, _>>()?;
        Ok((self.bucket(bucket)?, keys))
    }

    fn pin_all(
        self: &Arc<Self>,
        bucket: &str,
        store: &Arc<dyn ObjectStore>,
        listed: Vec<ObjectMeta>,
    ) -> Vec<Object> {
        let pin = |meta: ObjectMeta| {
            self.pin(Path::new(&format!("{bucket}/{}", meta.location)), store.clone(), meta, None)
        };
        listed.into_iter().map(pin).collect()
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// An object, with the session that keeps its connections open.
struct SessionObject {
    session: Arc<Session>,
    pinned: Arc<PinnedObject>,
}

impl RemoteObject for SessionObject {
    fn read_into(&self, offset: u64, to: &mut [u8]) -> Result<(), Problem> {
        self.session.ahead.read_into(&self.pinned, offset, to)
    }

    fn want_partition(&self, ranges: &[Range<u64>]) {
        self.session.ahead.want_partition(&self.pinned, ranges);
    }

    fn want(&self, range: Range<u64>) {
        self.session.ahead.want(&self.pinned, &[range]);
    }

    fn forget(&self, ranges: &[Range<u64>]) {
        self.session.ahead.forget(&self.pinned, ranges);
    }

    fn capacity(&self) -> u64 {
        self.session.ahead.capacity()
    }
}
