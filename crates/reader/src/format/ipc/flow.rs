//! The stream format, and the file format behind a pipe or a decompressor.

use std::io::Read;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::FileDecoder;
use arrow_ipc::{Block, MessageHeader};
use arrow_schema::SchemaRef;

use super::{Extent, SLICE_BYTES, parse_message, parse_schema};
use crate::arrow::{emit, first_vector_width};
use crate::binding::Binding;
use crate::error::{Problem, guarded};
use crate::format::{Buffers, Footprint, Opened, Part, Piece, Pieces, Request, Sink, Table};
use crate::schema::Schema;
use crate::storage::Stream;

const MAX_METADATA: usize = 256 << 20;

pub(super) struct Flow {
    stream: Stream,
    /// The first batch, which stands for the others in the plan.
    first_bytes: u64,
    first_rows: u64,
}

struct Messages<R> {
    reader: R,
    decoder: FileDecoder,
    schema: SchemaRef,
}

impl<R: Read> Messages<R> {
    fn new(mut reader: R, projection: Option<Vec<usize>>) -> Result<Self, Problem> {
        let (_, bytes) = read_message(&mut reader)?.ok_or_else(|| Problem::damaged("it has no schema"))?;
        let message = parse_message(&bytes)?;
        let schema = guarded(|| parse_schema(message.header_as_schema()))?;
        let decoder = FileDecoder::new(schema.clone(), message.version());
        Ok(Self {
            reader,
            schema,
            decoder: if let Some(places) = projection { decoder.with_projection(places) } else { decoder },
        })
    }

    /// The next batch, and the bytes that it holds.
    fn next_batch(&mut self) -> Result<Option<(RecordBatch, u64)>, Problem> {
        while let Some((block, bytes)) = read_message(&mut self.reader)? {
            let body = &bytes[block.metaDataLength() as usize..];
            let length_at = |offset: u64| {
                body.get(offset as usize..)
                    .and_then(<[u8]>::first_chunk)
                    .copied()
                    .ok_or_else(|| Problem::damaged("a buffer lies outside its batch"))
            };
            let size = bytes.len() as u64 + Extent::of(&bytes, length_at)?.decompressed.unwrap_or(0);
            if parse_message(&bytes)?.header_type() == MessageHeader::DictionaryBatch {
                guarded(|| Ok(self.decoder.read_dictionary(&block, &bytes)?))?;
            } else if let Some(batch) = guarded(|| Ok(self.decoder.read_record_batch(&block, &bytes)?))? {
                return Ok(Some((batch, size)));
            }
        }
        Ok(None)
    }
}

/// The next message with its framing, or nothing at the end marker. Every writer leaves that
/// marker, so a stream without it was cut.
fn read_message(reader: &mut impl Read) -> Result<Option<(Block, Buffer)>, Problem> {
    let mut bytes = Vec::new();
    let mut read = |bytes: &mut Vec<u8>, len: u64| {
        bytes.reserve_exact(len.min(1 << 26) as usize);
        let complete = reader.by_ref().take(len).read_to_end(bytes)? as u64 == len;
        if complete { Ok(()) } else { Err(Problem::damaged("the Arrow stream stops before its end marker")) }
    };
    read(&mut bytes, 8)?;
    // The file format is a signature, padding, and then a stream.
    while bytes.starts_with(b"ARROW1") || bytes == [0; 8] {
        bytes.clear();
        read(&mut bytes, 8)?;
    }
    let len = u32::from_le_bytes([bytes[4], bytes[5], bytes[6], bytes[7]]) as usize;
    if bytes[..4] != [0xff; 4] || len > MAX_METADATA {
        return Err(Problem::damaged("an Arrow message has no valid length"));
    } else if len == 0 {
        return Ok(None);
    }
    read(&mut bytes, len as u64)?;
    let block = Block::new(0, bytes.len() as i32, parse_message(&bytes)?.bodyLength());
    read(&mut bytes, block.bodyLength() as u64)?;
    Ok(Some((block, Buffer::from_vec(bytes))))
}

impl Flow {
    pub fn open(stream: Stream) -> Result<Opened, Problem> {
        let (schema, first) = stream.look(|reader| {
            let mut messages = Messages::new(reader, None)?;
            Ok((messages.schema.clone(), messages.next_batch()?))
        })?;
        let (first_rows, first_bytes) =
            first.map_or((0, 0), |(batch, bytes)| (batch.num_rows() as u64, bytes));
        Ok((Schema::from_arrow(&schema), Box::new(Self { stream, first_bytes, first_rows })))
    }
}

impl Table for Flow {
    fn extension(&self) -> &'static str {
        "arrow"
    }

    fn rows(&self) -> Option<u64> {
        (self.first_bytes == 0).then_some(0)
    }

    fn vector_width(&self, place: usize) -> Result<Option<usize>, Problem> {
        self.stream.look(|reader| {
            let mut messages = Messages::new(reader, Some(vec![place]))?;
            while let Some((batch, _)) = messages.next_batch()? {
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
            queued: SLICE_BYTES as u64 + self.first_bytes,
            carried_row,
            ..Footprint::fixed(block)
        })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let (reader, consumed) = self.stream.read()?;
        let mut messages = Some(Messages::new(reader, Some(request.binding.projection()))?);
        let mut next_row = 0;
        let mut next = move || {
            let Some(mut open) = messages.take() else { return Ok(None) };
            let mut part = Received { request, first_row: next_row, batches: Vec::new(), held: 0 };
            while let Some((batch, bytes)) = open.next_batch()? {
                next_row += batch.num_rows() as u64;
                part.held += bytes + 256 * batch.num_columns() as u64;
                part.batches.push(batch);
                if part.held >= SLICE_BYTES as u64
                    || next_row - part.first_row >= request.sizes.partition_rows
                {
                    messages = Some(open);
                    return Ok(Some(Piece {
                        rows: None,
                        stored_bytes: consumed.take(),
                        part: Box::new(part),
                    }));
                }
            }
            // What follows the end is a file's footer, or the rows of a second stream.
            let mut rest = Vec::new();
            open.reader.take(MAX_METADATA as u64).read_to_end(&mut rest)?;
            if rest.starts_with(&[0xff; 4]) {
                return Err(Problem::Unsupported(
                    "a second Arrow stream follows the first; give them as separate files".into(),
                ));
            }
            Ok(Some(Piece { rows: None, stored_bytes: consumed.take(), part: Box::new(part) }))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

/// Batches that came from a stream.
pub(in crate::format) struct Received<'a> {
    pub request: Request<'a>,
    pub first_row: u64,
    pub batches: Vec<RecordBatch>,
    pub held: u64,
}

impl Part for Received<'_> {
    fn held_bytes(&self) -> u64 {
        self.held
    }

    fn read(self: Box<Self>, _: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let mut first_row = self.first_row;
        for batch in &self.batches {
            emit(batch, first_row, &self.request, sink)?;
            first_row += batch.num_rows() as u64;
        }
        Ok(())
    }
}
