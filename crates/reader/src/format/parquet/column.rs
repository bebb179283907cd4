//! The pages of one column chunk: finding, loading and checking them.

use std::io::Read;
use std::ops::Range;

use eigenstream_block::NumberType;
use parquet::basic::CompressionCodec;

use super::buffers::PageBuffer;
use super::footer::{Chunk, Leaf};
use super::header::PageHeader;
use super::hybrid::{Hybrid, Run, SLACK};
use crate::error::Problem;
use crate::format::arrow::wrong_length;
use crate::format::table::MAX_COMPRESSION;
use crate::storage::{Ranges, room};

/// The start of a page: its offset in the file, and the number of levels before it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bookmark {
    pub offset: u64,
    pub level: u64,
}

/// What a cursor reads.
#[derive(Clone, Copy)]
pub(crate) struct Column<'a> {
    pub ranges: &'a Ranges,
    pub chunk: &'a Chunk,
    pub leaf: &'a Leaf,
    pub name: &'a str,
    /// The values in a row.
    pub width: usize,
    /// The row group's first row in the file.
    pub first_row: u64,
}

impl Column<'_> {
    pub fn start(&self) -> Bookmark {
        Bookmark { offset: self.chunk.start, level: 0 }
    }

    /// The data page that holds `level`, walking over the headers from `from`.
    pub fn find_page(&self, mut from: Bookmark, level: u64) -> Result<(Bookmark, PageHeader), Problem> {
        loop {
            let header = PageHeader::read(self.ranges, from.offset, self.chunk.end)?;
            let next = from.level + if header.is_data() { header.count as u64 } else { 0 };
            if next > self.chunk.levels {
                return Err(Problem::damaged(format!(
                    "column '{}' has more values than the footer says",
                    self.name
                )));
            } else if next > level {
                return Ok((from, header));
            }
            from = Bookmark { offset: header.end(), level: next };
        }
    }

    pub fn malformed(&self, what: &str) -> Problem {
        Problem::damaged(format!("{what}, in column '{}'", self.name))
    }

    /// Reads, checks and decompresses a page into `to`, and leaves `SLACK` after it.
    pub fn load(
        &self,
        header: &PageHeader,
        scratch: &mut Vec<u8>,
        to: &mut PageBuffer,
    ) -> Result<(), Problem> {
        let levels = header.level_lens[0] + header.level_lens[1];
        let is_plain =
            self.chunk.codec == CompressionCodec::UNCOMPRESSED || header.stored_plain || header.len == levels;
        let possible = if is_plain {
            header.len <= header.stored_len
        } else {
            header.len / MAX_COMPRESSION <= header.stored_len
        };
        if !possible || levels > header.len.min(header.stored_len) {
            return Err(self.malformed("a page claims an impossible size"));
        }
        let to = to.room(if is_plain { header.stored_len } else { header.len } + SLACK);
        let stored = if is_plain { &mut to[..header.stored_len] } else { room(scratch, header.stored_len) };
        self.ranges.read_into(header.body, stored)?;
        if header.checksum.is_some_and(|checksum| checksum != crc32fast::hash(stored)) {
            return Err(self.malformed("a page fails its checksum"));
        } else if is_plain {
            return Ok(());
        }
        let (stored_levels, from) = scratch[..header.stored_len].split_at(levels);
        let (to_levels, to) = to[..header.len].split_at_mut(levels);
        to_levels.copy_from_slice(stored_levels);
        let written = match self.chunk.codec {
            CompressionCodec::SNAPPY => snap::raw::Decoder::new().decompress(from, to).ok(),
            CompressionCodec::LZ4_RAW => lz4_flex::block::decompress_into(from, to).ok(),
            CompressionCodec::ZSTD => zstd::bulk::decompress_to_buffer(from, to).ok(),
            _ => {
                let mut decoder = flate2::bufread::MultiGzDecoder::new(from);
                // Reading on to the end is what checks gzip's own checksum.
                decoder
                    .read_exact(to)
                    .and_then(|()| decoder.read(&mut [0]))
                    .ok()
                    .map(|extra| to.len() + extra)
            }
        };
        if written == Some(to.len()) { Ok(()) } else { Err(self.malformed("a page does not decompress")) }
    }

    /// Shrinks small integers, which Parquet stores in 32 bits, and returns the new end.
    pub fn narrow(&self, bytes: &mut [u8], range: Range<usize>) -> usize {
        fn keep_low<const N: usize>(bytes: &mut [u8]) -> usize {
            // Through a copy, so that the loop has no overlap to worry about.
            let mut narrow = [[0; N]; 256];
            for start in (0..bytes.len() / 4).step_by(narrow.len()) {
                let wide = bytes[start * 4..].as_chunks::<4>().0;
                let count = wide.len().min(narrow.len());
                for (to, from) in narrow.iter_mut().zip(wide) {
                    to.copy_from_slice(&from[..N]);
                }
                bytes[start * N..][..count * N].copy_from_slice(narrow[..count].as_flattened());
            }
            bytes.len() / 4 * N
        }
        match self.leaf.number_type {
            NumberType::I8 | NumberType::U8 => range.start + keep_low::<1>(&mut bytes[range]),
            NumberType::I16 | NumberType::U16 => range.start + keep_low::<2>(&mut bytes[range]),
            _ => range.end,
        }
    }

    /// Checks that a new row starts at every `width`-th level and nowhere else.
    pub fn check_repetitions(
        &self,
        page: &[u8],
        mut levels: Hybrid,
        range: Range<u64>,
    ) -> Result<(), Problem> {
        let mut level = range.start;
        let mut within = (range.start % self.width as u64) as usize;
        while level < range.end {
            let (run, count) = levels
                .take(page, (range.end - level) as usize)
                .ok_or_else(|| self.malformed("the levels end early"))?;
            let wrong = match run {
                Run::Repeated(0) => (within != 0).then_some(0).or((count > 1 && self.width > 1).then_some(1)),
                Run::Repeated(_) => (within == 0)
                    .then_some(0)
                    .or((count > self.width - within).then_some(self.width - within)),
                Run::Packed(packed) => {
                    let mut at = within;
                    (0..count).find(|&index| {
                        let wrong = (packed.get(page, index) == 0) != (at == 0);
                        at = if at + 1 == self.width { 0 } else { at + 1 };
                        wrong
                    })
                }
            };
            if let Some(index) = wrong {
                let row = (level + index as u64).saturating_sub(1) / self.width as u64;
                return Err(wrong_length(self.name, self.first_row + row, None, self.width));
            }
            level += count as u64;
            within = (within + count) % self.width;
        }
        Ok(())
    }
}
