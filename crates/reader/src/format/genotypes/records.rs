//! The bytes of a list, a VCF or a BCF, a few megabytes of whole records at a time.

use std::io::Read;
use std::ops::Range;

use rayon::prelude::*;

use super::bgzip::Bgzip;
use super::reader::{MOST_VARIANTS, batch_bytes};
use crate::error::Problem;
use crate::format::text::as_utf8;
use crate::options::TextOptions;
use crate::storage::{Object, Stream};

const SEARCHED_BYTES: usize = 256 << 10;
const MOST_RECORD_BYTES: usize = 1 << 30;

enum Supply {
    Bgzip(Bgzip),
    Stream(Box<dyn Read + Send>),
}

pub(super) struct Records {
    supply: Supply,
    buffer: Vec<u8>,
    /// What has been read and not yet taken.
    unread: Range<usize>,
    /// How much more is read at a time.
    step: usize,
    has_ended: bool,
}

impl Records {
    /// Binary records, or text whose encoding its format fixes.
    pub fn of_bytes(object: &Object) -> Result<Self, Problem> {
        let supply = match Bgzip::open(object)? {
            Some(bgzip) => Supply::Bgzip(bgzip),
            None => Supply::Stream(Stream::file(object.clone()).inflated()?.read()?.0),
        };
        Ok(Self::new(supply))
    }

    /// Text that a person may have edited.
    pub fn of_list(object: &Object) -> Result<Self, Problem> {
        let text = as_utf8(Stream::file(object.clone()).inflated()?.read()?.0, &TextOptions::default())?;
        Ok(Self::new(Supply::Stream(Box::new(text))))
    }

    fn new(supply: Supply) -> Self {
        Self { supply, buffer: Vec::new(), unread: 0..0, step: SEARCHED_BYTES, has_ended: false }
    }

    /// Sizes the next read for records of about so many `bytes`, since short ones make a batch of fewer.
    pub fn expect(&mut self, bytes: usize) {
        self.step = (bytes * MOST_VARIANTS).clamp(SEARCHED_BYTES, batch_bytes());
    }

    /// The bytes at a `range` that it has given, until it is next asked for more.
    pub fn get(&self, range: &Range<usize>) -> &[u8] {
        &self.buffer[range.clone()]
    }

    /// Reads on, and says whether there was more.
    fn refill(&mut self) -> Result<bool, Problem> {
        let kept = self.unread.len();
        if kept > MOST_RECORD_BYTES {
            return Err(Problem::TooLarge("one of its records is larger than the limit of 1 GiB".into()));
        } else if self.has_ended {
            return Ok(false);
        }
        self.buffer.copy_within(self.unread.clone(), 0);
        // A long record doubles the next read.
        let end = kept + self.step.max(kept);
        if self.buffer.len() < end {
            self.buffer.resize(end, 0);
        }
        let mut to = &mut self.buffer[kept..end];
        let filled = match &mut self.supply {
            Supply::Bgzip(bgzip) => bgzip.inflate(to)?,
            Supply::Stream(stream) => {
                let mut filled = 0;
                while !to.is_empty()
                    && let count @ 1.. = stream.read(to)?
                {
                    filled += count;
                    to = &mut to[count..];
                }
                filled
            }
        };
        self.unread = 0..kept + filled;
        self.has_ended = filled == 0;
        Ok(filled > 0)
    }

    /// The next `len` bytes, or all that are left, without taking them.
    pub fn peek(&mut self, len: usize) -> Result<&[u8], Problem> {
        while self.unread.len() < len && self.refill()? {}
        Ok(&self.buffer[self.unread.clone()][..len.min(self.unread.len())])
    }

    /// Takes the next `len` bytes, if they have been read.
    pub fn take(&mut self, len: usize) -> Option<Range<usize>> {
        let start = self.unread.start;
        (len <= self.unread.len()).then(|| {
            self.unread.start += len;
            start..start + len
        })
    }

    /// What has been read and not yet taken.
    pub fn unread(&self) -> &[u8] {
        self.get(&self.unread)
    }

    /// Whether the last line that it gave had no line break.
    pub fn ends_abruptly(&self) -> bool {
        self.has_ended
            && self.unread.is_empty()
            && self.unread.end > 0
            && !b"\r\n".contains(&self.buffer[self.unread.end - 1])
    }

    /// The next lines, without their line breaks. There are none only at the end.
    pub fn next_lines(&mut self) -> Result<Vec<Range<usize>>, Problem> {
        loop {
            let has_more = self.refill()?;
            let mut lines = Vec::new();
            let breaks_in = |(index, bytes): (usize, &[u8])| {
                Vec::from_iter(
                    memchr::memchr2_iter(b'\n', b'\r', bytes).map(|place| index * SEARCHED_BYTES + place),
                )
            };
            let first = self.unread.start;
            let breaks: Vec<Vec<usize>> =
                self.unread().par_chunks(SEARCHED_BYTES).enumerate().map(breaks_in).collect();
            for end in breaks.into_iter().flatten().map(|place| first + place) {
                // A carriage return ends a line by itself, unless a line feed follows it.
                let is_return = self.buffer[end] == b'\r';
                let is_last = end + 1 == self.unread.end;
                if !is_return || if is_last { !has_more } else { self.buffer[end + 1] != b'\n' } {
                    let has_both = !is_return && end > self.unread.start && self.buffer[end - 1] == b'\r';
                    lines.push(self.unread.start..end - usize::from(has_both));
                    self.unread.start = end + 1;
                }
            }
            if !has_more && !self.unread.is_empty() {
                lines.extend(self.take(self.unread.len()));
            }
            if !has_more || !lines.is_empty() {
                self.expect(self.unread.start / lines.len().max(1));
                return Ok(lines);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_end_in_any_way_and_at_any_place_in_a_batch() {
        for ending in ["\n", "\r\n", "\r"] {
            for long in SEARCHED_BYTES - 3..SEARCHED_BYTES + 2 {
                let lines = ["x".repeat(long), String::new(), "y".repeat(3 * long), "last".into()];
                let mut records = Records::of_list(&Object::in_memory(lines.join(ending).into())).unwrap();
                let mut found = Vec::new();
                while let batch = records.next_lines().unwrap()
                    && !batch.is_empty()
                {
                    found.extend(batch.iter().map(|line| line.len()));
                }
                assert_eq!(found, lines.map(|line| line.len()));
            }
        }
    }
}
