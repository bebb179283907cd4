//! Arrow IPC: files (Feather 2), which are mapped, and streams.
//!
//! The messages are framed here and decoded by the library, so that their sizes can be checked
//! before anything is allocated for them.

mod file;
mod flow;
mod messages;
pub(crate) mod schema;
mod sliced;

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::{ArrayRef, RecordBatch, new_empty_array};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field, SchemaRef};

use self::file::File;
use self::flow::Flow;
pub(super) use self::flow::Received;
use super::{MAX_COMPRESSION, Opened};
use crate::error::{Problem, guarded};
use crate::storage::{Object, Stream};

/// The rows between releases of mapped pages, or in one partition of a stream.
const SLICE_BYTES: usize = 8 << 20;

/// What starts each message, but for those of writers before Arrow 0.15.
const MARKER: [u8; 4] = [0xff; 4];
const MAX_METADATA: usize = 256 << 20;

/// Whether a file that starts with these eight bytes is a stream. One without markers starts with the
/// length that aligns its first message, and then with the small offset of that message's root.
pub(super) fn starts_a_stream(head: &[u8]) -> bool {
    head.starts_with(&MARKER) || matches!(*head, [low, _, _, 0, 4..=64, 0, 0, 0] if low % 8 == 4)
}

pub(super) fn open(stream: Stream) -> Result<Opened, Problem> {
    guarded(|| {
        let head = stream.head(16)?;
        match (head.strip_prefix(b"ARROW1\0\0"), stream.plain_file()) {
            (Some(_), Some(object)) => File::open(object.clone()),
            // Polars gives a file's first message no length, so only the footer leads to the others.
            (Some(rest), None) if !starts_a_stream(rest) && rest != [0; 8] => {
                File::open(Object::copy_of(&mut stream.read()?.0)?)
            }
            _ => Flow::open(stream),
        }
    })
}

/// Decodes messages that are in memory, each by the version of the format that it states.
struct Decoder {
    schema: SchemaRef,
    dictionaries: HashMap<i64, ArrayRef>,
}

impl Decoder {
    fn new(schema: SchemaRef) -> Self {
        Self { schema, dictionaries: HashMap::new() }
    }

    fn read_dictionary(&mut self, message: arrow_ipc::Message<'_>, body: &Buffer) -> Result<(), Problem> {
        let batch = message
            .header_as_dictionary_batch()
            .ok_or_else(|| Problem::damaged("a message is no dictionary"))?;
        let Self { schema, dictionaries } = self;
        guarded(|| {
            Ok(arrow_ipc::reader::read_dictionary(body, batch, schema, dictionaries, &message.version())?)
        })
    }

    fn read_batch(
        &self,
        message: arrow_ipc::Message<'_>,
        body: &Buffer,
        projection: &[usize],
    ) -> Result<RecordBatch, Problem> {
        let batch =
            message.header_as_record_batch().ok_or_else(|| Problem::damaged("a message is not a batch"))?;
        let (schema, version) = (self.schema.clone(), message.version());
        guarded(|| {
            Ok(arrow_ipc::reader::read_record_batch(
                body,
                batch,
                schema,
                &self.dictionaries,
                Some(projection),
                &version,
            )?)
        })
    }

    /// The values of a dictionary column. One that holds only nulls need not have any.
    fn dictionary_of(&self, field: &Field) -> Option<ArrayRef> {
        let DataType::Dictionary(_, values) = field.data_type() else { return None };
        #[allow(deprecated, reason = "the library's own decoder finds a dictionary by this id")]
        let known = field.dict_id().and_then(|id| self.dictionaries.get(&id));
        Some(known.cloned().unwrap_or_else(|| new_empty_array(values)))
    }
}

/// Where the buffers of the batch in `message` lie, if its body starts at `start`.
fn buffers_of(message: arrow_ipc::Message<'_>, start: u64) -> Result<Vec<Range<u64>>, Problem> {
    let locate = |buffer: &arrow_ipc::Buffer| {
        let (offset, len) = (u64::try_from(buffer.offset()).ok()?, u64::try_from(buffer.length()).ok()?);
        (offset + len <= u64::try_from(message.bodyLength()).ok()?)
            .then(|| start + offset..start + offset + len)
    };
    let listed = message.header_as_record_batch().and_then(|batch| batch.buffers()).into_iter().flatten();
    listed
        .map(locate)
        .collect::<Option<_>>()
        .ok_or_else(|| Problem::damaged("a buffer lies outside its batch"))
}

/// The message in `framed`, which starts with a length, after a marker in all but the oldest files.
fn parse_message(framed: &[u8]) -> Result<arrow_ipc::Message<'_>, Problem> {
    let start = if framed.starts_with(&MARKER) { 8 } else { 4 };
    arrow_ipc::root_as_message(framed.get(start..).unwrap_or_default()).map_err(Problem::damaged)
}

/// What a batch's or dictionary's message says of it.
#[derive(Clone, Copy)]
struct Extent {
    rows: u64,
    /// Nothing, unless the batch is compressed.
    decompressed: Option<u64>,
}

impl Extent {
    /// `length_at` reads the 8 bytes at an offset of the body, where a compressed buffer has its size.
    fn of(framed: &[u8], length_at: impl Fn(u64) -> Result<[u8; 8], Problem>) -> Result<Self, Problem> {
        let message = parse_message(framed)?;
        let batch = message.header_as_record_batch().or_else(|| message.header_as_dictionary_batch()?.data());
        let batch = batch.ok_or_else(|| Problem::damaged("a message is not a batch"))?;
        let mut decompressed = batch.compression().map(|_| 0);
        for buffer in batch.buffers().into_iter().flatten().filter(|buffer| buffer.length() >= 8) {
            let Some(total) = &mut decompressed else { break };
            let stored = (buffer.length() as u64).min(message.bodyLength() as u64);
            let claimed = i64::from_le_bytes(length_at(buffer.offset() as u64)?).max(0) as u64;
            if claimed > stored.saturating_mul(MAX_COMPRESSION as u64) {
                return Err(Problem::damaged("a compressed buffer claims an impossible size"));
            }
            *total += claimed;
        }
        let bytes = decompressed.unwrap_or(0).saturating_add(message.bodyLength() as u64);
        Ok(Self { rows: Self::rows_of(batch, bytes)?, decompressed })
    }

    /// The rows of a batch whose buffers take `bytes`.
    fn rows_of(batch: arrow_ipc::RecordBatch<'_>, bytes: u64) -> Result<u64, Problem> {
        // A column of nothing but nulls takes no bytes, so only this bounds the work that it makes.
        let most = (8 * bytes.min(1 << 50)).max(i32::MAX as u64);
        let rows = u64::try_from(batch.length()).ok().filter(|&rows| rows <= most);
        rows.ok_or_else(|| Problem::damaged("a batch claims an impossible length"))
    }
}
