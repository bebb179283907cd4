//! Ranges that are fetched before they are read, many at once and within a fixed size.
//!
//! Readers announce what they will want. Those pieces wait in a queue, and start as room comes free.
//! A read that finds its bytes neither here nor on their way asks for them at once.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

use super::pinned::PinnedObject;
use crate::error::Problem;
use crate::lock::lock;

/// A request costs as much time as this many bytes, or more.
const LEAST_PIECE: u64 = 64 << 10;
const MOST_PIECE: u64 = 4 << 20;
const CAPACITY: Range<u64> = 8 << 20..256 << 20;
const MOST_REQUESTS: u64 = 64;

pub(crate) struct ReadAhead {
    runtime: tokio::runtime::Handle,
    state: Mutex<State>,
    arrived: Condvar,
}

/// An object, and an offset in it.
type Key = (u64, u64);

#[derive(Default)]
struct State {
    pieces: BTreeMap<Key, Piece>,
    queue: VecDeque<(Arc<PinnedObject>, Range<u64>)>,
    capacity: u64,
    held: u64,
    in_flight: u64,
    clock: u64,
    /// The announcements of whole partitions.
    announced: u64,
}

struct Piece {
    len: u64,
    /// The outcome of its request, once that has arrived.
    bytes: Option<Result<Bytes, Problem>>,
    /// The bytes that were read of it. Once that is all of them, it makes room for others.
    served: u64,
    last_used: u64,
    /// The reads that wait for it.
    awaited: usize,
}

impl State {
    fn covering(&self, id: u64, offset: u64) -> Option<Key> {
        let (key, piece) = self.pieces.range((id, 0)..=(id, offset)).next_back()?;
        (offset < key.1 + piece.len).then_some(*key)
    }

    fn remove(&mut self, key: Key) -> Option<Piece> {
        self.pieces.remove(&key).inspect(|piece| self.held -= piece.len)
    }

    /// Drops spent pieces until at most `most` bytes are held; with `force`, the others after them.
    fn shrink(&mut self, most: u64, force: bool) -> bool {
        if self.held > most {
            let idle = self.pieces.iter().filter(|(_, piece)| {
                piece.bytes.is_some() && piece.awaited == 0 && (force || piece.served >= piece.len)
            });
            let mut idle: Vec<_> =
                idle.map(|(key, piece)| (piece.served < piece.len, piece.last_used, *key)).collect();
            idle.sort_unstable();
            for (.., key) in idle {
                if self.held > most {
                    self.remove(key);
                }
            }
        }
        self.held <= most
    }

    /// What the queue may fill. The rest is for reads that can't wait for their turn.
    fn ahead_limit(&self) -> u64 {
        self.capacity / 4 * 3
    }
}

impl ReadAhead {
    pub fn new(runtime: tokio::runtime::Handle) -> Arc<Self> {
        Arc::new(Self {
            runtime,
            state: Mutex::new(State { capacity: 2 * CAPACITY.start, ..State::default() }),
            arrived: Condvar::new(),
        })
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Takes a share of a job's `budget`, and returns the most that it and the connections will hold.
    pub fn fit_into(&self, budget: u64) -> u64 {
        let capacity = (budget / 5).clamp(CAPACITY.start, CAPACITY.end);
        self.lock().capacity = capacity;
        capacity * 3 / 2 + (12 << 20)
    }

    pub fn capacity(&self) -> u64 {
        self.lock().capacity
    }

    /// The partitions announced so far, if more could start at once.
    pub fn prefetches_with_room(&self) -> Option<u64> {
        let state = self.lock();
        state.queue.is_empty().then_some(state.announced)
    }

    /// Announces the ranges of a partition.
    pub fn want_partition(self: &Arc<Self>, object: &Arc<PinnedObject>, ranges: &[Range<u64>]) {
        self.lock().announced += 1;
        self.want(object, ranges);
    }

    /// Announces ranges that will be read side by side, each from its start.
    pub fn want(self: &Arc<Self>, object: &Arc<PinnedObject>, ranges: &[Range<u64>]) {
        let mut state = self.lock();
        let step = (state.capacity / 2 / ranges.len().max(8) as u64).clamp(LEAST_PIECE, MOST_PIECE);
        let mut rest: Vec<Range<u64>> =
            ranges.iter().map(|range| range.start..range.end.min(object.meta.size)).collect();
        while !rest.is_empty() {
            rest.retain_mut(|range| {
                let len = range.end.saturating_sub(range.start);
                let end = range.start + len.div_ceil(len.div_ceil(step).max(1));
                state.queue.push_back((object.clone(), std::mem::replace(&mut range.start, end)..end));
                !range.is_empty()
            });
        }
        self.pump(&mut state);
    }

    /// Drops what is held or queued inside `ranges`.
    pub fn forget(self: &Arc<Self>, object: &PinnedObject, ranges: &[Range<u64>]) {
        let mut state = self.lock();
        for range in ranges.iter().filter(|range| !range.is_empty()) {
            for (key, piece) in state.pieces.range_mut((object.id, range.start)..(object.id, range.end)) {
                piece.served = if key.1 + piece.len <= range.end { u64::MAX / 2 } else { piece.served };
            }
        }
        let is_inside = |wanted: &Range<u64>| {
            ranges.iter().any(|range| range.start <= wanted.start && wanted.end <= range.end)
        };
        state.queue.retain(|(other, wanted)| other.id != object.id || !is_inside(wanted));
        self.pump(&mut state);
    }

    fn pump(self: &Arc<Self>, state: &mut State) {
        while let Some(len) = state.queue.front().map(|(_, range)| range.end - range.start)
            && state.in_flight < (state.capacity >> 21).min(MOST_REQUESTS)
            && state.shrink(state.ahead_limit().saturating_sub(len), false)
        {
            let (object, range) = state.queue.pop_front().expect("it has a front");
            self.start(state, &object, range);
        }
    }

    /// Requests the parts of `range` that no piece has.
    fn start(self: &Arc<Self>, state: &mut State, object: &Arc<PinnedObject>, mut range: Range<u64>) {
        while !range.is_empty() {
            if let Some((key, piece)) = state
                .covering(object.id, range.start)
                .and_then(|key| Some((key, state.pieces.get_mut(&key)?)))
            {
                piece.served = 0;
                range.start = key.1 + piece.len;
                continue;
            }
            let key = (object.id, range.start);
            let end =
                state.pieces.range(key..(object.id, range.end)).next().map_or(range.end, |(next, _)| next.1);
            state.pieces.insert(
                key,
                Piece { len: end - key.1, bytes: None, served: 0, last_used: state.clock, awaited: 0 },
            );
            state.held = state.held + end - key.1;
            state.in_flight += 1;
            range.start = end;
            let ahead = self.clone();
            let object = object.clone();
            let request = self.runtime.spawn(async move { object.get(key.1..end).await });
            self.runtime.spawn(async move {
                let bytes = request
                    .await
                    .unwrap_or_else(|_| Err(Problem::Io(std::io::Error::other("a request broke off"))));
                let mut state = ahead.lock();
                state.pieces.entry(key).and_modify(|piece| piece.bytes = Some(bytes));
                state.in_flight -= 1;
                ahead.pump(&mut state);
                ahead.arrived.notify_all();
            });
        }
    }

    pub fn read_into(
        self: &Arc<Self>,
        object: &Arc<PinnedObject>,
        mut offset: u64,
        mut to: &mut [u8],
    ) -> Result<(), Problem> {
        while !to.is_empty() {
            let mut state = self.lock();
            if state.covering(object.id, offset).is_none() {
                let queued = state
                    .queue
                    .iter()
                    .position(|(other, range)| other.id == object.id && range.contains(&offset));
                let asked =
                    offset..(offset + (to.len() as u64).clamp(LEAST_PIECE, MOST_PIECE)).min(object.meta.size);
                let range =
                    queued.and_then(|place| state.queue.remove(place)).map_or(asked, |(_, range)| range);
                let most = state.capacity.saturating_sub(range.end - range.start);
                state.shrink(most, true);
                self.start(&mut state, object, range);
            }
            let key = state.covering(object.id, offset).expect("it was just asked for");
            state.pieces.entry(key).and_modify(|piece| piece.awaited += 1);
            let is_pending =
                |state: &mut State| state.pieces.get(&key).is_some_and(|piece| piece.bytes.is_none());
            state = self.arrived.wait_while(state, is_pending).unwrap_or_else(PoisonError::into_inner);
            state.clock += 1;
            let clock = state.clock;
            // Another read may have taken its failure away, and this one then asks again.
            let Some(piece) = state.pieces.get_mut(&key) else { continue };
            let Some(Ok(bytes)) = piece.bytes.as_ref().map(|bytes| bytes.as_ref().cloned()) else {
                return state.remove(key).and_then(|piece| piece.bytes).expect("it has arrived").map(drop);
            };
            let start = (offset - key.1) as usize;
            let len = to.len().min(bytes.len().saturating_sub(start));
            piece.awaited = piece.awaited.saturating_sub(1);
            piece.served += len as u64;
            piece.last_used = clock;
            if piece.served >= piece.len {
                self.pump(&mut state);
            }
            drop(state);
            to.split_off_mut(..len)
                .expect("it is no longer")
                .copy_from_slice(bytes.get(start..start + len).unwrap_or_default());
            offset += len as u64;
        }
        Ok(())
    }
}
