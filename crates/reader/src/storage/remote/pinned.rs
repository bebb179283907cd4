//! Requests for one version of an object, which fail once it is replaced.

use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::TryStreamExt;
use object_store::{GetOptions, GetResult, ObjectMeta, ObjectStore};

use super::failure::{describe, ignored_the_range};
use crate::error::Problem;
use crate::storage::fingerprint::Fingerprint;
use crate::storage::object::Object;

/// One version of an object.
pub(crate) struct PinnedObject {
    pub id: u64,
    pub store: Arc<dyn ObjectStore>,
    pub meta: ObjectMeta,
    /// A copy on disk, once the server has shown that it does not send ranges.
    pub whole: tokio::sync::OnceCell<Object>,
}

impl PinnedObject {
    pub async fn get(&self, range: Range<u64>) -> Result<Bytes, Problem> {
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
    pub async fn request(&self, range: Option<Range<u64>>) -> Result<Option<GetResult>, Problem> {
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

    pub async fn download(&self) -> Result<Object, Problem> {
        let mut file = tempfile::tempfile()?;
        let mut body = self.request(None).await?.ok_or_else(cut_short)?.into_stream();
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
pub(super) fn fingerprint(meta: &ObjectMeta) -> Fingerprint {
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
