//! Parquet's hybrid of run lengths and bit packing, which holds levels and dictionary indices.

use super::header::varint;

/// Bytes that a page's buffer has after its end, so that any eight values can be read as whole words.
pub(super) const SLACK: usize = 48;

/// A place in some encoded numbers. It borrows nothing, so it can be kept beside its page.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Hybrid {
    width: usize,
    /// The next run's header, and the end of the encoding.
    next: usize,
    end: usize,
    remaining: usize,
    current: Run,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Run {
    Repeated(u32),
    Packed(Packed),
}

impl Default for Run {
    fn default() -> Self {
        Self::Repeated(0)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Packed {
    bit: usize,
    width: usize,
}

impl Packed {
    /// Eight numbers from `index` on, of which those past the run mean nothing. It also fetches the
    /// bytes that lie `ahead` numbers further.
    #[inline(always)]
    pub fn get_eight(self, page: &[u8], index: usize, ahead: usize) -> Option<[u32; 8]> {
        let bit = self.bit + index * self.width;
        let bytes: &[u8; SLACK] = page.get(bit / 8..)?.first_chunk()?;
        eigenstream_block::prefetch(bytes.as_ptr().wrapping_add(ahead * self.width / 8));
        let local = Self { bit: bit % 8, width: self.width.min(32) };
        Some(std::array::from_fn(|index| local.get(bytes, index)))
    }

    /// The number at `index` of the run.
    #[inline(always)]
    pub fn get(self, page: &[u8], index: usize) -> u32 {
        let bit = self.bit + index * self.width;
        let word = u64::from_le_bytes(page[bit / 8..bit / 8 + 8].try_into().expect("eight bytes"));
        (word >> (bit % 8) & ((1 << self.width) - 1)) as u32
    }
}

impl Hybrid {
    /// Numbers of `width` bits, at most 32, in `start..end` of a page.
    pub fn new(width: usize, start: usize, end: usize) -> Self {
        Self { width, next: start, end, ..Self::default() }
    }

    /// Up to `most` numbers, and how many they are; nothing where the encoding ends or is malformed.
    #[inline]
    pub fn take(&mut self, page: &[u8], most: usize) -> Option<(Run, usize)> {
        while self.remaining == 0 {
            self.start_run(page)?;
        }
        let run = self.current;
        let count = most.min(self.remaining);
        self.remaining -= count;
        if let Run::Packed(packed) = &mut self.current {
            packed.bit += count * self.width;
        }
        Some((run, count))
    }

    #[inline]
    fn start_run(&mut self, page: &[u8]) -> Option<()> {
        let mut rest = page.get(self.next..self.end)?;
        let header = u32::try_from(varint(&mut rest)?).ok()? as usize;
        let start = self.end - rest.len();
        if header & 1 == 0 {
            let value = rest.get(..self.width.div_ceil(8))?;
            self.current =
                Run::Repeated(value.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte)));
            self.remaining = header / 2;
            self.next = start + value.len();
        } else {
            // Some writers cut the last group of eight short.
            let len = (header / 2 * self.width).min(rest.len());
            self.current = Run::Packed(Packed { bit: start * 8, width: self.width });
            self.remaining = (len * 8).checked_div(self.width).unwrap_or(header / 2 * 8);
            self.next = start + len;
        }
        Some(())
    }
}
