//! Making blocks of an array's stored rows. A few rows at a time are unpacked and thinned out, while they are in the cache.

use std::ops::Range;

use eigenstream_block::{Block, Values};

use super::coordinates::Coordinate;
use super::others::OtherColumns;
use super::packing::Packing;
use crate::columns::Binding;
use crate::error::Problem;
use crate::format::arrow::to_array;
use crate::format::matrix::Gather;
use crate::format::table::{Batch, Request, Sink};

/// About the stored bytes that are worked on together.
pub(super) const PIECE_BYTES: usize = 128 << 10;

/// What turns the stored rows of one array into blocks.
pub(super) struct RowFormat {
    pub width: usize,
    /// The bytes of a stored row.
    pub row_bytes: usize,
    pub packing: Packing,
    pub coordinates: Vec<Coordinate>,
}

impl RowFormat {
    /// Whether the stored rows are a block as they are.
    pub fn is_plain(&self, binding: &Binding) -> bool {
        self.packing.changes_nothing() && binding.features.iter().copied().eq(0..self.width)
    }
}

#[derive(Default)]
pub(super) struct BlockBuffers {
    unpacked: Vec<u8>,
    features: Vec<u8>,
}

/// Takes consecutive rows, and hands them on in blocks.
pub(super) struct BlockMaker<'a> {
    format: &'a RowFormat,
    request: &'a Request<'a>,
    buffers: &'a mut BlockBuffers,
    features: Gather,
    /// The weights and then the carried columns: the place of each, and its values so far unless it is a coordinate.
    others: Vec<(usize, Vec<u8>)>,
    is_plain: bool,
    /// The rows that wait, and the most in a block.
    rows: Range<u64>,
    step: usize,
}

impl<'a> BlockMaker<'a> {
    pub fn new(
        format: &'a RowFormat,
        request: &'a Request<'a>,
        buffers: &'a mut BlockBuffers,
        first_row: u64,
        step: usize,
    ) -> Self {
        let binding = request.binding;
        buffers.features.clear();
        Self {
            format,
            request,
            buffers,
            features: Gather::new(&binding.features, format.packing.unpacked.size(), 0, format.width),
            others: binding
                .weights
                .iter()
                .chain(&binding.carried)
                .map(|&place| (place, Vec::new()))
                .collect(),
            is_plain: format.is_plain(binding),
            rows: first_row..first_row,
            step,
        }
    }

    /// The number of rows that it best takes at a time.
    pub fn appetite(&self) -> usize {
        if self.is_plain { self.step } else { (PIECE_BYTES / self.format.row_bytes).clamp(1, self.step) }
    }

    /// Takes the little-endian `cells` of the next rows.
    pub fn push(&mut self, mut cells: &[u8], sink: &mut Sink<'_>) -> Result<(), Problem> {
        let RowFormat { width, row_bytes, packing, .. } = self.format;
        while !cells.is_empty() {
            let waiting = (self.rows.end - self.rows.start) as usize;
            let count = (cells.len() / row_bytes).min(self.step - waiting).min(self.appetite());
            let piece = cells.split_off(..count * row_bytes).expect("there are as many");
            let values = packing.unpack(piece, &mut self.buffers.unpacked);
            let size = packing.unpacked.size();
            for (place, column) in self.others.iter_mut().filter(|(place, _)| place < width) {
                Gather::new(&[*place], size, 0, *width).append(values, column);
            }
            self.rows.end += count as u64;
            if self.is_plain && count == self.step {
                self.emit(Some(piece), sink)?;
                continue;
            }
            self.buffers.features.reserve_exact((self.step - waiting) * self.request.binding.width * size);
            self.features.append(values, &mut self.buffers.features);
            if waiting + count == self.step {
                self.emit(None, sink)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self, sink: &mut Sink<'_>) -> Result<(), Problem> {
        if self.rows.is_empty() { Ok(()) } else { self.emit(None, sink) }
    }

    /// Hands on the rows that wait, with the features that were gathered unless they are `borrowed`.
    fn emit(&mut self, borrowed: Option<&[u8]>, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let binding = self.request.binding;
        let number_type = self.format.packing.unpacked;
        let mut gathered = self.others.iter_mut().map(|(_, values)| std::mem::take(values));
        let others = OtherColumns::from_columns(binding, |place| {
            let values = gathered.next().expect("they are in the same order");
            match place.checked_sub(self.format.width) {
                Some(coordinate) => self.format.coordinates[coordinate].of_rows(self.rows.clone()),
                None => Ok(to_array(Values::new(&values, number_type))),
            }
        })?;
        let block = Block::from_rows(
            Values::new(borrowed.unwrap_or(&self.buffers.features), number_type),
            binding.width,
        );
        let block = block.with_weights(others.weights()).with_origin(self.request.origin(self.rows.start));
        sink(Batch { block, carried: others.carried.clone() })?;
        self.buffers.features.clear();
        self.rows.start = self.rows.end;
        Ok(())
    }
}
