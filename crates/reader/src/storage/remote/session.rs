//! The connections of one job, and the objects that they find.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::{StreamExt, TryStreamExt};
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

use super::ahead::ReadAhead;
use super::failure::{describe, ignored_the_range};
use super::pinned::{PinnedObject, fingerprint};
use crate::error::Problem;
use crate::storage::object::{Object, RemoteObject};
use crate::storage::url::{Address, shown};

/// The connections of one data set or one output.
pub(crate) struct Session {
    runtime: Option<tokio::runtime::Runtime>,
    buckets: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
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

    pub(super) fn wait<T>(
        &self,
        future: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, Problem> {
        self.block_on(future).map_err(describe)
    }

    fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("it is taken only when dropped").block_on(future)
    }

    pub(super) fn store(&self, address: &Address<'_>) -> Result<Arc<dyn ObjectStore>, Problem> {
        let Address::Bucket { bucket, .. } = address else { return self.block_on(address.connect()) };
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        if !buckets.contains_key(*bucket) {
            buckets.insert((*bucket).into(), self.block_on(address.connect())?);
        }
        Ok(buckets[*bucket].clone())
    }

    fn pin(self: &Arc<Self>, path: &Path, store: Arc<dyn ObjectStore>, meta: ObjectMeta) -> Object {
        let (fingerprint, id) = (fingerprint(&meta), self.next_id.fetch_add(1, Relaxed));
        let pinned = Arc::new(PinnedObject { id, store, meta, whole: Default::default() });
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
