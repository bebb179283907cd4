//! The stream format, and the file format behind a pipe or a decompressor.

use std::io::Read;

use super::decoder::{MARKER, MAX_METADATA, SLICE_BYTES};
use super::messages::{Incoming, Messages};
use super::sliced::{Body, SlicedBatch};
use crate::columns::{Binding, Schema};
use crate::error::Problem;
use crate::format::arrow::{Received, first_vector_width};
use crate::format::table::{Buffers, Footprint, Opened, Part, Piece, Pieces, Request, Sink, Table};
use crate::storage::{Object, Stream};

pub(super) struct IpcStream {
    stream: Stream,
    /// The first batch, which stands for the others in the plan.
    first_bytes: u64,
    first_rows: u64,
}

impl IpcStream {
    pub fn open(stream: Stream) -> Result<Opened, Problem> {
        let (schema, first) = stream.preview(|reader| {
            let mut messages = Messages::new(reader, None, u64::MAX)?;
            Ok((messages.schema().clone(), messages.next_batch()?))
        })?;
        let (first_rows, first_bytes) = match first {
            Some(Incoming::Held(batch, bytes)) => (batch.num_rows() as u64, bytes),
            _ => (0, 0),
        };
        Ok((Schema::from_arrow(&schema), Box::new(Self { stream, first_bytes, first_rows })))
    }

    /// The largest batch that the plan has room for. Larger ones go through a temporary file.
    fn largest_held(&self) -> u64 {
        (self.first_bytes + self.first_bytes / 8).max(SLICE_BYTES as u64 / 4)
    }
}

impl Table for IpcStream {
    fn extension(&self) -> &'static str {
        "arrow"
    }

    fn rows(&self) -> Option<u64> {
        (self.first_bytes == 0).then_some(0)
    }

    fn vector_width(&self, place: usize) -> Result<Option<usize>, Problem> {
        self.stream.preview(|reader| {
            let mut messages = Messages::new(reader, Some(vec![place]), u64::MAX)?;
            while let Some(Incoming::Held(batch, _)) = messages.next_batch()? {
                if let Some(width) = first_vector_width(batch.column(0)) {
                    return Ok(Some(width));
                }
            }
            Ok(None)
        })
    }

    fn listed_per_row(&self, schema: &Schema, binding: &Binding) -> Option<f64> {
        binding.is_spark(schema).then_some(self.first_bytes as f64 / 12.0 / self.first_rows.max(1) as f64)
    }

    fn resident_bytes(&self) -> u64 {
        2 * self.first_bytes
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let carried_row =
            if request.binding.carried.is_empty() { 0 } else { self.first_bytes / self.first_rows.max(1) };
        let block =
            (request.block_rows(1 << 20) * (8 * request.binding.width).min(8 * request.row_bytes())) as u64;
        Ok(Footprint {
            queued: SLICE_BYTES as u64 + self.largest_held(),
            carried_row,
            ..Footprint::fixed(2 * block)
        })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let (reader, consumed) = self.stream.read()?;
        let mut messages =
            Some(Messages::new(reader, Some(request.binding.projection()), self.largest_held())?);
        let (mut next_row, mut spilled) = (0, None);
        let mut next_part = move || -> Result<Option<Box<dyn Part>>, Problem> {
            if let Some(part) = spilled.take() {
                return Ok(Some(Box::new(part)));
            }
            let Some(mut open) = messages.take() else { return Ok(None) };
            let mut part = Received { request, first_row: next_row, batches: Vec::new(), held: 0 };
            while let Some(incoming) = open.next_batch()? {
                match incoming {
                    Incoming::Held(batch, bytes) => {
                        next_row += batch.num_rows() as u64;
                        part.held += bytes + 256 * batch.num_columns() as u64;
                        part.batches.push(batch);
                    }
                    Incoming::Spilled(batch, object, rows) => {
                        spilled = Some(Spilled { request, first_row: next_row, batch, object, rows });
                        next_row += rows as u64;
                    }
                }
                let is_full = part.held >= SLICE_BYTES as u64
                    || next_row - part.first_row >= request.sizes.partition_rows;
                if is_full || spilled.is_some() {
                    messages = Some(open);
                    return Ok(Some(Box::new(part)));
                }
            }
            // What follows the end is a file's footer, or the rows of a second stream.
            let mut rest = Vec::new();
            open.reader.take(MAX_METADATA as u64).read_to_end(&mut rest)?;
            if rest.starts_with(&MARKER) {
                return Err(Problem::Unsupported(
                    "a second Arrow stream follows the first; give them as separate files".into(),
                ));
            }
            Ok(Some(Box::new(part)))
        };
        let piece = move |part| Piece { rows: None, stored_bytes: consumed.take(), part };
        Ok(Box::new(std::iter::from_fn(move || next_part().transpose()).map(move |part| part.map(&piece))))
    }
}

/// A batch that was too large to hold.
struct Spilled<'a> {
    request: Request<'a>,
    first_row: u64,
    batch: SlicedBatch,
    object: Object,
    rows: usize,
}

impl Part for Spilled<'_> {
    /// It counts as a full partition, so that no more temporary files wait than tasks do.
    fn held_bytes(&self) -> u64 {
        SLICE_BYTES as u64
    }

    fn read(self: Box<Self>, _: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let body = Body { ranges: &self.object.open()?, mapped: None };
        let step = self.request.block_rows(1 << 20);
        self.batch.emit(&body, (0..self.rows, step), self.first_row, &self.request, sink)
    }
}
