//! The header of a .pgen, which gives the kind and the length of each record.

use std::ops::Range;

use super::record::{DOSAGES_OF_ALL, PHASED_DOSAGES, is_difference};
use super::tracks::little_endian;
use crate::error::Problem;
use crate::storage::Ranges;

/// The header describes the variants in blocks of this many, and no record refers to one in another block.
const BLOCK_VARIANTS: usize = 1 << 16;
const START_BYTES: u64 = 12;

pub(super) struct Index {
    pub variants: usize,
    pub people: usize,
    layout: Layout,
    /// The next block, and where its description starts.
    block: usize,
    described_at: u64,
    /// Where the records of the last block ended.
    end: u64,
}

enum Layout {
    /// All records have this kind and length.
    Fixed(u8, u64),
    /// The bits of a record's kind, and the bytes of its length. Each variant has some further bits that aren't needed.
    Described { kind_bits: usize, length_bytes: usize, count_bytes: usize, has_flags: bool },
}

/// One record.
pub(super) struct Entry {
    pub kind: u8,
    pub bytes: Range<u64>,
    /// The place of the record that it lists its differences from, or else its own.
    pub base: usize,
    /// Whether the next record lists its differences from this one.
    pub is_base: bool,
}

fn cut_short() -> Problem {
    Problem::damaged("it ends before its last variant, so it is cut short")
}

fn read(file: &Ranges, start: u64, len: usize) -> Result<Vec<u8>, Problem> {
    if start + len as u64 > file.len() { Err(cut_short()) } else { file.read(start, len) }
}

impl Index {
    pub fn read(file: &Ranges) -> Result<Self, Problem> {
        let start = read(file, 0, START_BYTES as usize)?;
        let variants = little_endian(&start[3..7]) as usize;
        let people = little_endian(&start[7..11]) as usize;
        let control = usize::from(start[11]);
        let has_flags = control >> 6 == 3;
        let fixed = |kind: u8, person_bytes: usize| {
            Layout::Fixed(kind, (people.div_ceil(4) + person_bytes * people) as u64)
        };
        let layout = match start[2] {
            0x02 => fixed(0, 0),
            0x03 => fixed(DOSAGES_OF_ALL, 2),
            0x04 => fixed(DOSAGES_OF_ALL | PHASED_DOSAGES, 4),
            0x10 | 0x11 if control & 8 == 0 => Layout::Described {
                kind_bits: if control & 4 == 0 { 4 } else { 8 },
                length_bytes: (control & 3) + 1,
                count_bytes: control >> 4 & 3,
                has_flags,
            },
            mode => {
                return Err(Problem::Unsupported(format!(
                    "it is a .pgen in the storage mode {mode:#04x}, which is not read; let PLINK 2 write it again"
                )));
            }
        };
        let described_at = START_BYTES + 8 * variants.div_ceil(BLOCK_VARIANTS) as u64;
        let end = START_BYTES + if has_flags { variants.div_ceil(8) as u64 } else { 0 };
        Ok(Self { variants, people, layout, block: 0, described_at, end })
    }

    /// The records of the next block. There are none after the last.
    pub fn next_block(&mut self, file: &Ranges) -> Result<Vec<Entry>, Problem> {
        let count = self.variants.saturating_sub(self.block * BLOCK_VARIANTS).min(BLOCK_VARIANTS);
        if count == 0 {
            return Ok(Vec::new());
        }
        let records = match self.layout {
            Layout::Fixed(kind, len) => vec![(kind, len); count],
            Layout::Described { kind_bits, length_bytes, count_bytes, has_flags } => {
                let start = little_endian(&read(file, START_BYTES + 8 * self.block as u64, 8)?);
                if self.block > 0 && start != self.end {
                    return Err(Problem::damaged("the lengths of its records don't add up"));
                }
                self.end = start.min(file.len());
                let kind_bytes = (count * kind_bits).div_ceil(8);
                let described = read(file, self.described_at, kind_bytes + count * length_bytes)?;
                let flag_bytes = if has_flags { count.div_ceil(8) } else { 0 };
                self.described_at += (described.len() + count * count_bytes + flag_bytes) as u64;
                let (kinds, lengths) = described.split_at(kind_bytes);
                let kind = |place: usize| {
                    if kind_bits == 8 { kinds[place] } else { kinds[place / 2] >> (place % 2 * 4) & 15 }
                };
                (0..count).map(kind).zip(lengths.chunks(length_bytes).map(little_endian)).collect()
            }
        };
        let mut entries = Vec::<Entry>::with_capacity(count);
        for (place, (kind, len)) in records.into_iter().enumerate() {
            let base = match entries.last_mut() {
                _ if !is_difference(kind) => place,
                Some(last) => {
                    last.is_base = last.base + 1 == place;
                    last.base
                }
                None => return Err(Problem::damaged("its first record refers to an earlier one")),
            };
            entries.push(Entry { kind, bytes: self.end..self.end + len, base, is_base: false });
            self.end += len;
        }
        self.block += 1;
        if self.end > file.len() { Err(cut_short()) } else { Ok(entries) }
    }
}
