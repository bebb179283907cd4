//! Ranges as a stream, for decoders that want one.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use super::object::Ranges;

/// A remote stream is fetched ahead once it has been read this far, and then this many times as far.
const EARNEST: u64 = 128 << 10;
const LEAD: u64 = 16;

/// A position in some ranges. Its errors hold a [`Problem`](crate::Problem), which `From` unwraps.
pub(crate) struct RangeReader {
    ranges: Arc<Ranges>,
    rest: Range<u64>,
    taken: u64,
    /// The end of what was asked for ahead.
    announced: u64,
}

impl Ranges {
    /// Reads `range` in order.
    pub fn reader(self, range: Range<u64>) -> RangeReader {
        RangeReader::new(Arc::new(self), range)
    }
}

impl RangeReader {
    pub fn new(ranges: Arc<Ranges>, range: Range<u64>) -> Self {
        Self { rest: range.start..range.end.min(ranges.len()), ranges, taken: 0, announced: 0 }
    }

    fn fetch_ahead(&mut self) {
        if let Some(remote) = self.ranges.remote()
            && self.taken >= EARNEST
        {
            let from = self.announced.max(self.rest.start);
            let lead = (LEAD * self.taken).min(remote.capacity() / 4);
            if from - self.rest.start < lead / 2 && from < self.rest.end {
                self.announced = (self.rest.start + lead).min(self.rest.end);
                remote.want(from..self.announced);
            }
        }
    }
}

impl Read for RangeReader {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let len = self.rest.end.saturating_sub(self.rest.start).min(to.len() as u64) as usize;
        if len > 0 {
            self.taken += len as u64;
            self.fetch_ahead();
            self.ranges.read_into(self.rest.start, &mut to[..len]).map_err(io::Error::other)?;
        }
        self.rest.start += len as u64;
        Ok(len)
    }
}

impl Seek for RangeReader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let place = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(distance) => self.rest.end.checked_add_signed(distance),
            SeekFrom::Current(distance) => self.rest.start.checked_add_signed(distance),
        };
        self.rest.start = place.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.rest.start)
    }
}
