//! The messages of an Arrow stream, one after another.

use std::io::{self, Read, Seek, Write};
use std::ops::Range;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::{CompressionType, MessageHeader};
use arrow_schema::SchemaRef;

use super::decoder::{Decoder, Extent, MARKER, MAX_METADATA, buffers_of, parse_message};
use super::schema;
use super::sliced::SlicedBatch;
use crate::error::Problem;
use crate::storage::Object;

/// A batch of a stream.
pub(super) enum Incoming {
    /// In memory, where it takes this many bytes.
    Held(RecordBatch, u64),
    /// Too large for that, and so in a temporary file, with its number of rows.
    Spilled(SlicedBatch, Object, usize),
}

pub(super) struct Messages<R> {
    pub reader: R,
    decoder: Decoder,
    projection: Vec<usize>,
    /// The most bytes of a batch that is held in memory.
    largest_held: u64,
}

/// Every writer leaves an end marker, so a stream without it was cut.
fn cut_short() -> Problem {
    Problem::damaged("the Arrow stream stops before its end marker")
}

fn read_exactly(reader: &mut impl Read, len: u64) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::with_capacity(len.min(1 << 26) as usize);
    if reader.take(len).read_to_end(&mut bytes)? as u64 == len { Ok(bytes) } else { Err(cut_short()) }
}

/// The metadata of the next message after its length, or nothing at the end marker.
fn read_metadata(reader: &mut impl Read, is_first: bool) -> Result<Option<Vec<u8>>, Problem> {
    let mut word = read_exactly(reader, 4)?;
    if is_first && word == b"ARRO" {
        // The file format is a signature, padding, and then a stream.
        read_exactly(reader, 4)?;
        word = read_exactly(reader, 4)?;
        while word == [0; 4] {
            word = read_exactly(reader, 4)?;
        }
    }
    if word == MARKER {
        word = read_exactly(reader, 4)?;
    }
    match u32::from_le_bytes([word[0], word[1], word[2], word[3]]) as usize {
        0 => Ok(None),
        len if len > MAX_METADATA => Err(Problem::damaged("an Arrow message has no valid length")),
        len => Ok(Some([word, read_exactly(reader, len as u64)?].concat())),
    }
}

impl<R: Read> Messages<R> {
    /// Reads the schema. Batches will have the columns at `projection`, or else all.
    pub fn new(mut reader: R, projection: Option<Vec<usize>>, largest_held: u64) -> Result<Self, Problem> {
        let metadata = read_metadata(&mut reader, true)?.unwrap_or_default();
        let (schema, _) = schema::parse(metadata.get(4..).unwrap_or_default(), schema::in_message)?;
        let projection = projection.unwrap_or_else(|| (0..schema.fields().len()).collect());
        Ok(Self { reader, decoder: Decoder::new(schema.into()), projection, largest_held })
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.decoder.schema
    }

    pub fn next_batch(&mut self) -> Result<Option<Incoming>, Problem> {
        while let Some(metadata) = read_metadata(&mut self.reader, false)? {
            let message = parse_message(&metadata)?;
            let stored = message.bodyLength() as u64;
            let is_batch = message.header_type() == MessageHeader::RecordBatch;
            if is_batch && stored > self.largest_held {
                return spill(&mut self.reader, &metadata, &self.decoder, &self.projection).map(Some);
            }
            let body = Buffer::from_vec(read_exactly(&mut self.reader, stored)?);
            let length_at = |offset: u64| {
                let bytes = body.get(offset as usize..).and_then(<[u8]>::first_chunk);
                bytes.copied().ok_or_else(|| Problem::damaged("a buffer lies outside its batch"))
            };
            let size = (metadata.len() + body.len()) as u64
                + Extent::of(&metadata, length_at)?.decompressed.unwrap_or(0);
            if !is_batch {
                self.decoder.read_dictionary(message, &body)?;
            } else if size > self.largest_held {
                return spill(&mut &body[..], &metadata, &self.decoder, &self.projection).map(Some);
            } else {
                return Ok(Some(Incoming::Held(
                    self.decoder.read_batch(message, &body, &self.projection)?,
                    size,
                )));
            }
        }
        Ok(None)
    }
}

/// Copies the body of a batch from `reader` to a temporary file, and decompresses it on the way.
fn spill(
    reader: &mut impl Read,
    metadata: &[u8],
    decoder: &Decoder,
    projection: &[usize],
) -> Result<Incoming, Problem> {
    let message = parse_message(metadata)?;
    let batch =
        message.header_as_record_batch().ok_or_else(|| Problem::damaged("a message is not a batch"))?;
    let mut file = io::BufWriter::new(tempfile::tempfile()?);
    let mut body = reader.take(message.bodyLength() as u64);
    let mut buffers = buffers_of(message, 0)?;
    if let Some(compression) = batch.compression() {
        for buffer in &mut buffers {
            let position = message.bodyLength() as u64 - body.limit();
            if !buffer.is_empty() {
                let gap = buffer
                    .start
                    .checked_sub(position)
                    .ok_or_else(|| Problem::damaged("its buffers are out of order"))?;
                io::copy(&mut body.by_ref().take(gap), &mut io::sink())?;
            }
            *buffer = decompress(
                &mut body.by_ref().take(buffer.end - buffer.start),
                compression.codec(),
                &mut file,
            )?;
        }
        io::copy(&mut body, &mut io::sink())?;
    }
    io::copy(&mut body, &mut file)?;
    if body.limit() > 0 {
        return Err(cut_short());
    }
    let object = Object::unnamed(file.into_inner().map_err(io::IntoInnerError::into_error)?)?;
    let rows = Extent::rows_of(batch, object.len())? as usize;
    Ok(Incoming::Spilled(SlicedBatch::new(decoder, message, buffers, projection)?, object, rows))
}

/// Appends one buffer to `file`, and returns its place there. It starts with its size, or with -1 if it
/// was left uncompressed.
fn decompress(
    stored: &mut io::Take<impl Read>,
    codec: CompressionType,
    file: &mut (impl Write + Seek),
) -> Result<Range<u64>, Problem> {
    let start = file.stream_position()?;
    let mut size = [0; 8];
    if stored.limit() > 0 {
        stored.read_exact(&mut size)?;
    }
    let size = i64::from_le_bytes(size);
    let written = match (size, codec) {
        (0, _) => 0,
        (..0, _) => io::copy(stored, file)?,
        (_, CompressionType::ZSTD) => io::copy(&mut zstd::Decoder::new(stored)?.take(size as u64 + 1), file)?,
        _ => io::copy(&mut lz4_flex::frame::FrameDecoder::new(stored).take(size as u64 + 1), file)?,
    };
    if size >= 0 && written != size as u64 {
        return Err(Problem::damaged("a buffer does not decompress to its stated size"));
    }
    Ok(start..start + written)
}
