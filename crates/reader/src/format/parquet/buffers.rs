//! The memory of a cursor: its page, its dictionary and the values that it has decoded.

use std::ops::{Deref, DerefMut};

use bytes::BytesMut;

/// A buffer that is reused, and so is neither shrunk nor cleared. It may be a piece of an allocation that others share.
#[derive(Debug, Default)]
pub(super) struct PageBuffer {
    bytes: BytesMut,
    /// The length of a piece that it has outgrown, which stays allocated for as long as the other pieces do.
    outgrown: usize,
    is_piece: bool,
}

impl PageBuffer {
    /// Its first `len` bytes.
    pub fn room(&mut self, len: usize) -> &mut [u8] {
        if self.bytes.len() < len {
            if std::mem::take(&mut self.is_piece) {
                self.outgrown = self.bytes.len();
            }
            self.bytes = BytesMut::new();
            // Pages of one column differ a little in size.
            self.bytes = BytesMut::zeroed(len + len / 64);
        }
        &mut self.bytes[..len]
    }
}

impl Deref for PageBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for PageBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

/// One column's memory.
#[derive(Debug, Default)]
pub(super) struct ColumnBuffers {
    pub page: PageBuffer,
    pub dictionary: PageBuffer,
    pub out: Vec<u8>,
}

impl ColumnBuffers {
    /// The buffers of several columns, whose dictionaries and pages have these `lengths`, as pieces of one allocation.
    /// That can lie in huge pages. An allocation for each page makes many threads queue for the kernel's lock on the
    /// address space.
    pub fn in_one_allocation(lengths: &[[usize; 2]]) -> Vec<Self> {
        let mut all = BytesMut::zeroed(lengths.as_flattened().iter().sum());
        let mut piece = |len| PageBuffer { bytes: all.split_to(len), outgrown: 0, is_piece: true };
        let of_column = |&[dictionary, page]: &[usize; 2]| Self {
            dictionary: piece(dictionary),
            page: piece(page),
            out: Vec::new(),
        };
        lengths.iter().map(of_column).collect()
    }

    pub fn bytes(&self) -> u64 {
        let held = |buffer: &PageBuffer| buffer.len() + buffer.outgrown;
        (held(&self.page) + held(&self.dictionary) + self.out.capacity()) as u64
    }
}
