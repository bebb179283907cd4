//! Reads one numeric column chunk page by page, into buffers that are reused.
//!
//! Plain values are lent out of the page where they lie, and lists are checked by their runs of
//! levels, never level by level. A cursor can drop its page and find its place again, which is what
//! lets thousands of columns share a small budget.

use std::ops::Range;

use eigenstream_block::{NumberType, Values, prefetch};

use super::buffers::ColumnBuffers;
use super::column::{Bookmark, Column};
use super::header::{PLAIN, PLAIN_DICTIONARY, PageHeader, PageKind, RLE, RLE_DICTIONARY};
use super::hybrid::{Hybrid, Run, SLACK};
use crate::error::Problem;
use crate::storage::room;

struct Page {
    next: Bookmark,
    /// The definition levels from the cursor's place on, where any value is null.
    definitions: Option<Hybrid>,
    values: PageValues,
}

enum PageValues {
    /// The bytes that are left.
    Plain(Range<usize>),
    Indices(Hybrid),
}

pub(super) struct Cursor<'a> {
    column: Column<'a>,
    pub buffers: ColumnBuffers,
    /// The page that holds the next level, or one before it.
    bookmark: Bookmark,
    /// The next level.
    level: u64,
    page: Option<Page>,
    dictionary_len: Option<usize>,
    /// What the last read gave: a range of the page, or else of `out`.
    lent: Option<Range<usize>>,
    out_len: usize,
    out_type: NumberType,
}

/// Calls `visit` with whether the next values are present, and how many of them are alike.
fn for_each_presence(
    levels: &mut Hybrid,
    page: &[u8],
    (mut count, defined): (usize, u32),
    mut visit: impl FnMut(bool, usize) -> Option<()>,
) -> Option<()> {
    while count > 0 {
        let (run, len) = levels.take(page, count)?;
        match run {
            Run::Repeated(level) => visit(level == defined, len)?,
            Run::Packed(packed) => {
                (0..len).try_for_each(|index| visit(packed.get(page, index) == defined, 1))?
            }
        }
        count -= len;
    }
    Some(())
}

impl PageValues {
    /// Fills `to` with the next values, or without it, passes over `count` of them.
    fn take(
        &mut self,
        page: &[u8],
        dictionary: &[u8],
        size: usize,
        count: usize,
        to: Option<&mut [u8]>,
    ) -> Option<()> {
        match (self, to) {
            (Self::Plain(rest), to) => {
                let from = page[rest.clone()].get(..count * size)?;
                rest.start += from.len();
                if let Some(to) = to {
                    to.copy_from_slice(from);
                }
                Some(())
            }
            (Self::Indices(indices), None) => {
                let mut left = count;
                while left > 0 {
                    left -= indices.take(page, left)?.1;
                }
                Some(())
            }
            (Self::Indices(indices), Some(to)) => match size {
                1 => look_up::<1>(indices, page, dictionary, to),
                2 => look_up::<2>(indices, page, dictionary, to),
                4 => look_up::<4>(indices, page, dictionary, to),
                _ => look_up::<8>(indices, page, dictionary, to),
            },
        }
    }
}

fn look_up<const N: usize>(
    indices: &mut Hybrid,
    page: &[u8],
    dictionary: &[u8],
    to: &mut [u8],
) -> Option<()> {
    let dictionary = dictionary.as_chunks::<N>().0;
    let mut to = to.as_chunks_mut::<N>().0;
    let ahead = to.len().min(512);
    while !to.is_empty() {
        let (run, count) = indices.take(page, to.len())?;
        let filled = to.split_off_mut(..count)?;
        match run {
            Run::Repeated(index) => filled.fill(*dictionary.get(index as usize)?),
            Run::Packed(packed) => {
                for (group, to) in filled.chunks_mut(8).enumerate() {
                    let indices = packed.get_eight(page, group * 8, ahead)?;
                    // Values enter a dictionary in the order of the rows, so where most are distinct,
                    // the next block's lie just ahead.
                    prefetch(dictionary.as_ptr().wrapping_add(indices[0] as usize + ahead).cast());
                    for (to, index) in to.iter_mut().zip(indices) {
                        *to = *dictionary.get(index as usize)?;
                    }
                }
            }
        }
    }
    Some(())
}

impl<'a> Cursor<'a> {
    /// A cursor at `row` of the row group, which lies at or after `bookmark`.
    pub fn new(column: Column<'a>, bookmark: Bookmark, row: u64, buffers: ColumnBuffers) -> Self {
        let level = row * column.width as u64;
        let out_type = column.leaf.number_type;
        Self {
            column,
            buffers,
            bookmark,
            level,
            page: None,
            dictionary_len: None,
            lent: None,
            out_len: 0,
            out_type,
        }
    }

    /// What the last read gave.
    pub fn values(&self) -> Values<'_> {
        let bytes = self
            .lent
            .clone()
            .map_or_else(|| &self.buffers.out[..self.out_len], |range| &self.buffers.page[range]);
        Values::new(bytes, self.out_type)
    }

    /// Whether reading the next `rows` will load a page.
    pub fn needs_page(&self, rows: usize) -> bool {
        self.page.as_ref().is_none_or(|page| self.level + (rows * self.column.width) as u64 > page.next.level)
    }

    /// Reads the next `rows`. With `release`, the page and the dictionary are freed afterwards.
    pub fn read(&mut self, rows: usize, scratch: &mut Vec<u8>, release: bool) -> Result<(), Problem> {
        let number_type = self.column.leaf.number_type;
        let count = rows * self.column.width;
        let size = number_type.size();
        self.lent = None;
        self.out_len = count * size;
        self.out_type = number_type;
        let mut done = 0;
        let mut nulls = Vec::new();
        while done < count {
            let mut page = match self.page.take() {
                Some(page) if self.level < page.next.level => page,
                spent => self.load_page(spent.map_or(self.bookmark, |page| page.next), scratch)?,
            };
            let len = (count - done).min((page.next.level - self.level) as usize);
            match (&mut page.values, page.definitions) {
                (PageValues::Plain(rest), None) if len == count && !release && rest.len() >= count * size => {
                    self.lent = Some(rest.start..rest.start + count * size);
                    rest.start += count * size;
                }
                _ => self.advance(&mut page, len, Some((done, &mut nulls)))?,
            }
            done += len;
            self.level += len as u64;
            self.page = Some(page);
        }
        self.mark_missing(&nulls);
        if release {
            self.release();
        }
        Ok(())
    }

    /// Frees the page and the dictionary, and moves to `row`, which lies at or after `from`.
    pub fn rewind(&mut self, from: Bookmark, row: u64) {
        self.release();
        self.bookmark = from;
        self.level = row * self.column.width as u64;
        self.lent = None;
    }

    fn release(&mut self) {
        (self.page, self.dictionary_len) = (None, None);
        self.buffers.page = Default::default();
        self.buffers.dictionary = Default::default();
    }

    /// Moves over `count` levels of `page`; with `to`, copying the values to that place of `out` and
    /// noting the nulls.
    fn advance(
        &mut self,
        page: &mut Page,
        count: usize,
        to: Option<(usize, &mut Vec<Range<usize>>)>,
    ) -> Result<(), Problem> {
        let leaf = self.column.leaf;
        let buffers = &mut self.buffers;
        let size = leaf.number_type.size();
        let dictionary = &buffers.dictionary[..self.dictionary_len.unwrap_or(0)];
        let mut to = to.map(|(at, nulls)| (at, nulls, room(&mut buffers.out, self.out_len)));
        let mut visit = |present: bool, len: usize| {
            let Some((at, nulls, out)) = &mut to else {
                return if present {
                    page.values.take(&buffers.page, dictionary, size, len, None)
                } else {
                    Some(())
                };
            };
            *at += len;
            if !present {
                nulls.push(*at - len..*at);
                return Some(());
            }
            page.values.take(
                &buffers.page,
                dictionary,
                size,
                len,
                Some(&mut out[(*at - len) * size..*at * size]),
            )
        };
        let moved = match &mut page.definitions {
            Some(levels) => for_each_presence(levels, &buffers.page, (count, leaf.defined), visit),
            None => visit(true, count),
        };
        moved.ok_or_else(|| self.column.malformed("a page's values are malformed"))
    }

    /// Turns nulls into NaN, for which integers have to become floats.
    fn mark_missing(&mut self, nulls: &[Range<usize>]) {
        if !nulls.is_empty() && !self.out_type.is_float() {
            let values = self.values();
            self.buffers.out = (0..values.len()).flat_map(|index| values.get(index).to_le_bytes()).collect();
            self.out_len = self.buffers.out.len();
            self.out_type = NumberType::F64;
        }
        let size = self.out_type.size();
        // All ones is a NaN in every float type.
        for nulls in nulls {
            self.buffers.out[nulls.start * size..nulls.end * size].fill(0xff);
        }
    }

    /// Loads the page that holds the next level, and moves to that level.
    fn load_page(&mut self, from: Bookmark, scratch: &mut Vec<u8>) -> Result<Page, Problem> {
        let column = self.column;
        let leaf = self.column.leaf;
        let (bookmark, header) = column.find_page(from, self.level)?;
        let next = Bookmark { offset: header.end(), level: bookmark.level + header.count as u64 };
        self.bookmark = bookmark;
        match header.encoding {
            PLAIN_DICTIONARY | RLE_DICTIONARY => self.load_dictionary(scratch)?,
            // A column that has outgrown its dictionary doesn't return to it, so the memory can hold pages.
            PLAIN if self.buffers.page.len() < header.len.max(header.stored_len) + SLACK => {
                self.dictionary_len = None;
                if self.buffers.dictionary.len() > self.buffers.page.len() {
                    std::mem::swap(&mut self.buffers.page, &mut self.buffers.dictionary);
                }
            }
            PLAIN => {}
            _ => return Err(column.malformed("a page has an encoding that the footer does not list")),
        }
        column.load(&header, scratch, &mut self.buffers.page)?;

        let bytes = &mut *self.buffers.page;
        let mut at = 0;
        let mut levels = |which: usize, highest: u32| {
            let mut len = header.level_lens[which];
            if header.kind == PageKind::DataV1 && highest > 0 {
                if header.level_encodings[which] != RLE {
                    return Err(Problem::Unsupported(
                        "its levels use the retired BIT_PACKED encoding; rewrite the file".into(),
                    ));
                }
                len = u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]]) as usize;
                at += 4;
            }
            at += len;
            if at > header.len {
                return Err(column.malformed("the levels run past their page"));
            }
            Ok((highest > 0).then(|| Hybrid::new(highest.ilog2() as usize + 1, at - len, at)))
        };
        let repetitions = levels(0, u32::from(leaf.is_list))?;
        let definitions = levels(1, leaf.defined)?;
        if let Some(repetitions) = repetitions {
            column.check_repetitions(bytes, repetitions, bookmark.level..next.level)?;
        }
        let has_nulls = |levels: &Hybrid| {
            for_each_presence(&mut levels.clone(), bytes, (header.count, leaf.defined), |present, _| {
                present.then_some(())
            })
            .is_none()
        };
        let definitions = definitions.filter(has_nulls);
        let values = match header.encoding {
            PLAIN => PageValues::Plain(at..column.narrow(bytes, at..header.len)),
            // A page of nothing but nulls may stop before the width of its indices.
            _ if at == header.len => PageValues::Plain(at..at),
            _ if bytes[at] <= 32 => PageValues::Indices(Hybrid::new(bytes[at].into(), at + 1, header.len)),
            _ => return Err(column.malformed("a page's indices are too wide")),
        };
        let mut page = Page { next, definitions, values };
        self.advance(&mut page, (self.level - bookmark.level) as usize, None)?;
        Ok(page)
    }

    fn load_dictionary(&mut self, scratch: &mut Vec<u8>) -> Result<(), Problem> {
        if self.dictionary_len.is_none() {
            let column = self.column;
            let header = PageHeader::read(column.ranges, column.chunk.start, column.chunk.end)?;
            if header.kind != PageKind::Dictionary {
                return Err(column.malformed("the dictionary is missing"));
            }
            if self.buffers.page.len() > self.buffers.dictionary.len() {
                std::mem::swap(&mut self.buffers.page, &mut self.buffers.dictionary);
            }
            column.load(&header, scratch, &mut self.buffers.dictionary)?;
            let len = column.narrow(&mut self.buffers.dictionary, 0..header.len);
            self.dictionary_len = Some(len.min(header.count * column.leaf.number_type.size()));
        }
        Ok(())
    }
}
