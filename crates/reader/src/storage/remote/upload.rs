//! Writing one object in parts as its bytes come, so that it needs no disk. It appears whole or not at all.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::Arc;

use object_store::multipart::PartId;
use object_store::path::Path as Key;
use object_store::{ObjectStoreExt, PutPayload};
use tokio::task::JoinHandle;

use super::client::Bucket;
use super::session::Session;
use crate::error::Problem;
use crate::storage::held::HeldUpload;

/// S3 takes up to 10,000 parts, of at least 5 MiB. Ours double in size after each `PARTS_OF_A_SIZE`.
const FIRST_PART: usize = 8 << 20;
const PARTS_OF_A_SIZE: usize = 2000;
/// More parts are sent at once only while they hold less than this.
const BYTES_IN_FLIGHT: usize = 2 * FIRST_PART;

/// An object that is being written. Dropped unfinished, it leaves any old object as it was.
pub struct Upload {
    session: Arc<Session>,
    store: Arc<dyn Bucket>,
    key: Key,
    /// The first part is sent last, so that a header in it can still be filled in.
    first: Vec<u8>,
    filling: Vec<u8>,
    sending: VecDeque<JoinHandle<object_store::Result<PartId>>>,
    /// The store's names for the parts that have arrived, from the second on.
    sent: Vec<String>,
    id: Option<String>,
}

impl std::fmt::Debug for Upload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Upload").field(&self.key).finish()
    }
}

impl Upload {
    /// The most memory that an upload of up to 16 GB holds.
    pub const BYTES: u64 = (2 * FIRST_PART + BYTES_IN_FLIGHT) as u64;

    pub(super) fn new(session: Arc<Session>, store: Arc<dyn Bucket>, key: Key) -> Self {
        let (first, filling, sending, sent) = Default::default();
        Self { session, store, key, first, filling, sending, sent, id: None }
    }

    /// Replaces the first bytes that were written.
    pub fn overwrite_start(&mut self, bytes: &[u8]) {
        self.first[..bytes.len()].copy_from_slice(bytes);
    }

    fn next_index(&self) -> usize {
        1 + self.sent.len() + self.sending.len()
    }

    fn part_bytes(&self) -> usize {
        FIRST_PART << (self.next_index() / PARTS_OF_A_SIZE)
    }

    fn await_oldest(&mut self) -> Result<(), Problem> {
        if let Some(request) = self.sending.pop_front() {
            self.sent.push(self.session.wait(async { request.await? })?.content_id);
        }
        Ok(())
    }

    fn send(&mut self, index: usize, bytes: Vec<u8>) -> Result<(), Problem> {
        let id = match &self.id {
            Some(id) => id.clone(),
            None => self.id.insert(self.session.wait(self.store.create_multipart(&self.key))?).clone(),
        };
        if self.sending.len() * self.part_bytes() >= BYTES_IN_FLIGHT {
            self.await_oldest()?;
        }
        let (store, key) = (self.store.clone(), self.key.clone());
        self.sending.push_back(
            self.session.handle().spawn(async move { store.put_part(&key, &id, index, bytes.into()).await }),
        );
        Ok(())
    }

    fn send_filling(&mut self) -> Result<(), Problem> {
        let bytes = std::mem::take(&mut self.filling);
        if bytes.is_empty() { Ok(()) } else { self.send(self.next_index(), bytes) }
    }

    fn send_the_rest(&mut self) -> Result<Vec<String>, Problem> {
        self.send_filling()?;
        let first = std::mem::take(&mut self.first);
        self.send(0, first)?;
        while !self.sending.is_empty() {
            self.await_oldest()?;
        }
        self.sent.rotate_right(1);
        Ok(std::mem::take(&mut self.sent))
    }

    /// Sends the rest, and leaves it to the caller to make the object appear.
    pub fn hold(mut self) -> Result<HeldUpload, Problem> {
        let parts = self.send_the_rest()?;
        Ok(HeldUpload { id: self.id.take().expect("a part was sent"), parts })
    }

    /// Sends the rest, and makes the object appear.
    pub fn finish(mut self) -> Result<(), Problem> {
        if self.id.is_none() && self.filling.is_empty() {
            let bytes = PutPayload::from(std::mem::take(&mut self.first));
            return self.session.wait(self.store.put(&self.key, bytes)).map(drop);
        }
        let parts = self.send_the_rest()?;
        complete(
            &self.session,
            &*self.store,
            &self.key,
            &HeldUpload { id: self.id.clone().expect("a part was sent"), parts },
        )?;
        self.id = None;
        Ok(())
    }
}

pub(super) fn complete(
    session: &Session,
    store: &dyn Bucket,
    key: &Key,
    held: &HeldUpload,
) -> Result<(), Problem> {
    let parts = held.parts.iter().map(|name| PartId { content_id: name.clone() }).collect();
    session.wait(store.complete_multipart(key, &held.id, parts)).map(drop)
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let size = self.part_bytes();
        if self.filling.len() == size {
            self.send_filling().map_err(|problem| match problem {
                Problem::Io(error) => error,
                other => io::Error::other(other.to_string()),
            })?;
            return self.write(bytes);
        }
        let (part, size) = if self.first.len() < FIRST_PART {
            (&mut self.first, FIRST_PART)
        } else {
            (&mut self.filling, size)
        };
        let count = bytes.len().min(size - part.len());
        part.reserve_exact(size - part.len());
        part.extend_from_slice(&bytes[..count]);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Upload {
    /// Parts that are left behind would be charged for.
    fn drop(&mut self) {
        while !self.sending.is_empty() {
            let _ = self.await_oldest();
        }
        if let Some(id) = &self.id {
            let _ = self.session.wait(self.store.abort_multipart(&self.key, id));
        }
    }
}
