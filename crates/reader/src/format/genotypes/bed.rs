//! A .bed: a few bytes of signature, and then the same number of bytes for each variant. Any of them can be read in place.

use std::ops::Range;

use eigenstream_block::prefetch_run;
use rayon::prelude::*;

use crate::error::Problem;
use crate::storage::{Object, room};

pub(super) const HEADER_BYTES: u64 = 3;
/// One read takes at most this, unless a single variant is longer.
pub(super) const WINDOW_BYTES: u64 = 1 << 20;
const LEAST_MAPPED_BYTES: usize = 512 << 10;
/// Reading over this many bytes costs less than another read: on a disk, and from a URL.
const SKIPPED_BYTES: [u64; 2] = [4 << 10, 256 << 10];
/// A preview takes up to this many bytes of each variant, and a thread gathers them for so many variants at a time.
const PREVIEW_BYTES: usize = 64;
const TASK_VARIANTS: usize = 64;
/// With fewer variants, one person may well have two copies of every counted allele.
const TELLING_VARIANTS: usize = 100;

#[derive(Clone)]
pub(super) struct Bed {
    pub object: Object,
    pub variants: usize,
    /// The bytes of one variant.
    pub stride: u64,
}

impl Bed {
    /// A file whose variants each take `stride` bytes.
    pub fn new(object: Object, stride: u64) -> Self {
        let variants = object
            .len()
            .saturating_sub(HEADER_BYTES)
            .checked_div(stride)
            .map_or(usize::MAX, |count| count as usize);
        Self { object, variants, stride }
    }

    /// A .fam that is wrong by up to three people can still fit the length. The last byte of each variant then has
    /// calls where padding should be, or padding in place of the last person's calls.
    pub fn check_last_bytes(&self, people: usize) -> Result<(), Problem> {
        let last_bytes = |count: usize| {
            let wanted = Vec::from_iter((0..count).zip(0..));
            let mut found = Vec::new();
            self.read(&wanted, self.stride - 1..self.stride, &mut Vec::new(), |_, byte| {
                found.push(u32::from(byte[0]))
            })?;
            Ok::<_, Problem>(found)
        };
        let used = 2 * ((people - 1) % 4 + 1);
        let first = last_bytes(self.variants.min(TELLING_VARIANTS))?;
        let is_padding = |bytes: &[u32]| {
            bytes.iter().all(|byte| byte >> (used - 2) == 0) && bytes.iter().any(|&byte| byte != 0)
        };
        let cause = if first.iter().any(|byte| byte >> used != first[0] >> used) {
            "more"
        } else if first.len() == TELLING_VARIANTS
            && is_padding(&first)
            && is_padding(&last_bytes(self.variants)?)
        {
            "fewer"
        } else {
            return Ok(());
        };
        Err(Problem::damaged(format!("it has the calls of {cause} people than the {people} of its .fam")))
    }

    /// Calls `visit` with these `bytes` of each variant that is `wanted`. Those rise, and each has a tag for `visit`.
    pub fn read(
        &self,
        wanted: &[(usize, usize)],
        bytes: Range<u64>,
        scratch: &mut Vec<u8>,
        mut visit: impl FnMut(usize, &[u8]),
    ) -> Result<(), Problem> {
        let len = (bytes.end - bytes.start) as usize;
        let is_preview = (1..=PREVIEW_BYTES).contains(&len) && 16 * len as u64 <= self.stride;
        if !is_preview || rayon::current_thread_index().is_none() {
            return self.read_in_order(wanted, bytes, scratch, visit);
        }
        // A few people's calls lie all over the file, so idle threads help to gather them.
        let gather = |wanted: &[(usize, usize)]| {
            let mut calls = Vec::new();
            self.read_in_order(wanted, bytes.clone(), &mut Vec::new(), |_, stored| {
                calls.extend_from_slice(stored)
            })?;
            Ok(calls)
        };
        let gathered = wanted.par_chunks(TASK_VARIANTS).map(gather).collect::<Result<Vec<_>, Problem>>()?;
        for (&(_, tag), stored) in wanted.iter().zip(gathered.iter().flat_map(|calls| calls.chunks(len))) {
            visit(tag, stored);
        }
        Ok(())
    }

    pub fn read_in_order(
        &self,
        mut wanted: &[(usize, usize)],
        bytes: Range<u64>,
        scratch: &mut Vec<u8>,
        mut visit: impl FnMut(usize, &[u8]),
    ) -> Result<(), Problem> {
        let file = self.object.open()?;
        let len = bytes.end - bytes.start;
        let start_of = |variant: usize| HEADER_BYTES + variant as u64 * self.stride + bytes.start;
        let skipped = SKIPPED_BYTES[usize::from(self.object.is_remote())];
        while let Some(&(first, _)) = wanted.first() {
            let is_near = |pair: &&[(usize, usize)]| {
                let [last, next] = [pair[0].0, pair[1].0].map(start_of);
                next - last <= len + skipped && next + len - start_of(first) <= WINDOW_BYTES
            };
            let together = wanted
                .split_off(..1 + wanted.windows(2).take_while(is_near).count())
                .expect("there are as many");
            let span = (start_of(together[together.len() - 1].0) + len - start_of(first)) as usize;
            let mut visit_all = |window: &[u8]| {
                for &(variant, tag) in together {
                    let stored = &window[(start_of(variant) - start_of(first)) as usize..][..len as usize];
                    // The variants lie too far apart for the processor to see the next ones coming.
                    prefetch_run(stored.as_ptr().wrapping_add(2 * self.stride as usize), stored.len());
                    visit(tag, stored);
                }
            };
            // A map spares copying the bytes between the wanted ones, but costs more than a short read.
            if span >= LEAST_MAPPED_BYTES && len < self.stride {
                let window = file.window(start_of(first), span)?;
                visit_all(&window);
                window.verify()?;
            } else {
                file.read_into(start_of(first), room(scratch, span))?;
                visit_all(&scratch[..span]);
            }
        }
        Ok(())
    }
}
