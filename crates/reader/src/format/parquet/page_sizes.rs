//! How large the pages of a column chunk are, which decides the memory that reading it takes.

use super::footer::Chunk;
use super::header::{PLAIN_DICTIONARY, PageHeader, PageKind, RLE_DICTIONARY};
use crate::error::Problem;
use crate::storage::Ranges;

/// Enough to get past a dictionary and its indices to the plain pages.
pub(super) const PAGES_PROBED: usize = 24;

/// The decompressed sizes of a chunk's first pages.
#[derive(Default)]
pub(super) struct PageSizes {
    pub dictionary: u64,
    pub indices: u64,
    pub plain: u64,
    /// The most levels in one of those pages.
    pub levels: u64,
}

impl PageSizes {
    pub fn probe(ranges: &Ranges, chunk: &Chunk, pages: usize) -> Result<Self, Problem> {
        let mut sizes = Self::default();
        let mut offset = chunk.start;
        for _ in 0..pages {
            if offset >= chunk.end || sizes.plain > 0 {
                break;
            }
            let header = PageHeader::read(ranges, offset, chunk.end)?;
            let size = match (header.kind, header.encoding) {
                (PageKind::Dictionary, _) => &mut sizes.dictionary,
                (_, PLAIN_DICTIONARY | RLE_DICTIONARY) => &mut sizes.indices,
                _ => &mut sizes.plain,
            };
            *size = (*size).max(header.len.max(header.stored_len) as u64 * 17 / 16);
            sizes.levels = sizes.levels.max(if header.is_data() { header.count as u64 } else { 0 });
            offset = header.end();
        }
        Ok(sizes)
    }

    pub fn largest(&self) -> u64 {
        self.dictionary.max(self.indices).max(self.plain)
    }

    /// A cursor reuses the dictionary's memory for plain pages.
    pub fn held(&self) -> u64 {
        self.dictionary.max(self.plain) + self.indices.max(self.dictionary.min(self.plain).min(1 << 18))
    }
}
