//! Inflating bgzip on all threads. It is a series of small gzip members, each of which states its own size.

use std::io::{BufReader, Read};

use flate2::{Decompress, FlushDecompress, Status};
use rayon::prelude::*;

use crate::error::Problem;
use crate::storage::Object;

/// The size of a block is in the last two bytes of its header.
const HEADER_BYTES: usize = 18;
/// The checksum and the inflated size follow the deflated bytes.
const TRAILER_BYTES: usize = 8;
const MOST_BLOCK_BYTES: usize = 1 << 16;

pub(super) struct Bgzip {
    stored: Box<dyn Read + Send>,
    /// The blocks that are inflated together, without their headers.
    blocks: Vec<u8>,
    /// A whole file ends in an empty block.
    was_last_empty: bool,
}

fn is_header(bytes: &[u8]) -> bool {
    bytes.len() == HEADER_BYTES
        && bytes.starts_with(b"\x1f\x8b\x08\x04")
        && bytes[10..16] == *b"\x06\0BC\x02\0"
}

fn cut_short() -> Problem {
    Problem::damaged("its bgzip blocks end early, so it is cut short")
}

impl Bgzip {
    /// Nothing if the `object` is not in bgzip.
    pub fn open(object: &Object) -> Result<Option<Self>, Problem> {
        let file = object.open()?;
        if !is_header(&file.read(0, HEADER_BYTES.min(file.len() as usize))?) {
            return Ok(None);
        }
        let stored = Box::new(BufReader::with_capacity(1 << 18, file.reader(0..u64::MAX)));
        Ok(Some(Self { stored, blocks: Vec::new(), was_last_empty: false }))
    }

    /// Appends the next block to the others, and returns its stored and its inflated size.
    fn next_block(&mut self) -> Result<Option<(usize, usize)>, Problem> {
        let mut header = Vec::with_capacity(HEADER_BYTES);
        match (&mut self.stored).take(HEADER_BYTES as u64).read_to_end(&mut header)? {
            0 if self.was_last_empty => return Ok(None),
            HEADER_BYTES => {}
            _ => return Err(cut_short()),
        }
        let len =
            (usize::from(u16::from_le_bytes([header[16], header[17]])) + 1).saturating_sub(HEADER_BYTES);
        if !is_header(&header) || len < TRAILER_BYTES {
            return Err(Problem::damaged("a bgzip block has no header"));
        } else if (&mut self.stored).take(len as u64).read_to_end(&mut self.blocks)? < len {
            return Err(cut_short());
        }
        let inflated = u32::from_le_bytes(*self.blocks.last_chunk().expect("it has a trailer")) as usize;
        if inflated > MOST_BLOCK_BYTES {
            return Err(Problem::damaged("a bgzip block is larger than the format allows"));
        }
        self.was_last_empty = inflated == 0;
        Ok(Some((len, inflated)))
    }

    /// Fills the start of `to`, which has room for a block, and returns how much. That is 0 only at the end.
    pub fn inflate(&mut self, mut to: &mut [u8]) -> Result<usize, Problem> {
        self.blocks.clear();
        let mut sizes = Vec::new();
        let mut filled = 0;
        while filled + MOST_BLOCK_BYTES <= to.len() && self.blocks.len() <= to.len() || filled == 0 {
            let Some((stored, inflated)) = self.next_block()? else { break };
            if inflated == 0 {
                self.blocks.truncate(self.blocks.len() - stored);
            } else {
                sizes.push((stored, inflated));
                filled += inflated;
            }
        }
        let mut blocks = &self.blocks[..];
        let mut tasks = Vec::with_capacity(sizes.len());
        for (stored, inflated) in sizes {
            tasks.push(blocks.split_off(..stored).zip(to.split_off_mut(..inflated)).expect("there is room"));
        }
        tasks.into_par_iter().with_min_len(4).try_for_each_init(|| Decompress::new(false), inflate_block)?;
        Ok(filled)
    }
}

fn inflate_block(inflater: &mut Decompress, (block, to): (&[u8], &mut [u8])) -> Result<(), Problem> {
    let (deflated, trailer) = block.split_at(block.len() - TRAILER_BYTES);
    inflater.reset(false);
    let status = inflater.decompress(deflated, to, FlushDecompress::Finish);
    let is_whole = matches!(status, Ok(Status::StreamEnd)) && inflater.total_out() == to.len() as u64;
    if is_whole && crc32fast::hash(to).to_le_bytes() == trailer[..4] {
        Ok(())
    } else {
        Err(Problem::damaged("a bgzip block fails its checksum"))
    }
}
