//! Framing and decoding single messages.

use std::collections::HashMap;
use std::ops::Range;

use arrow_array::{ArrayRef, RecordBatch, new_empty_array};
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field, SchemaRef};

use crate::decoders::catch_panic;
use crate::error::Problem;
use crate::format::table::MAX_COMPRESSION;

/// The rows between releases of mapped pages, or in one partition of a stream.
pub(super) const SLICE_BYTES: usize = 8 << 20;

/// What starts each message, but for those of writers before Arrow 0.15.
pub(super) const MARKER: [u8; 4] = [0xff; 4];

pub(super) const MAX_METADATA: usize = 256 << 20;

/// Decodes messages that are in memory, each by the version of the format that it states.
pub(super) struct Decoder {
    pub schema: SchemaRef,
    pub dictionaries: HashMap<i64, ArrayRef>,
}

impl Decoder {
    pub fn new(schema: SchemaRef) -> Self {
        Self { schema, dictionaries: HashMap::new() }
    }

    pub fn read_dictionary(&mut self, message: arrow_ipc::Message<'_>, body: &Buffer) -> Result<(), Problem> {
        let batch = message
            .header_as_dictionary_batch()
            .ok_or_else(|| Problem::damaged("a message is no dictionary"))?;
        let Self { schema, dictionaries } = self;
        catch_panic(|| {
            Ok(arrow_ipc::reader::read_dictionary(body, batch, schema, dictionaries, &message.version())?)
        })
    }

    pub fn read_batch(
        &self,
        message: arrow_ipc::Message<'_>,
        body: &Buffer,
        projection: &[usize],
    ) -> Result<RecordBatch, Problem> {
        let batch =
            message.header_as_record_batch().ok_or_else(|| Problem::damaged("a message is not a batch"))?;
        let schema = self.schema.clone();
        let version = message.version();
        catch_panic(|| {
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
    pub fn dictionary_of(&self, field: &Field) -> Option<ArrayRef> {
        let DataType::Dictionary(_, values) = field.data_type() else { return None };
        #[allow(deprecated, reason = "the library's own decoder finds a dictionary by this id")]
        let known = field.dict_id().and_then(|id| self.dictionaries.get(&id));
        Some(known.cloned().unwrap_or_else(|| new_empty_array(values)))
    }
}

/// Where the buffers of the batch in `message` lie, if its body starts at `start`.
pub(super) fn buffers_of(message: arrow_ipc::Message<'_>, start: u64) -> Result<Vec<Range<u64>>, Problem> {
    let locate = |buffer: &arrow_ipc::Buffer| {
        let offset = u64::try_from(buffer.offset()).ok()?;
        let len = u64::try_from(buffer.length()).ok()?;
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
pub(super) fn parse_message(framed: &[u8]) -> Result<arrow_ipc::Message<'_>, Problem> {
    let start = if framed.starts_with(&MARKER) { 8 } else { 4 };
    arrow_ipc::root_as_message(framed.get(start..).unwrap_or_default()).map_err(Problem::damaged)
}

/// What a batch's or dictionary's message says of it.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub rows: u64,
    /// The size of the batch once it is decompressed, if it is compressed.
    pub decompressed: Option<u64>,
}

impl Extent {
    /// `length_at` reads the 8 bytes at an offset of the body, where a compressed buffer has its size.
    pub fn of(framed: &[u8], length_at: impl Fn(u64) -> Result<[u8; 8], Problem>) -> Result<Self, Problem> {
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
    pub fn rows_of(batch: arrow_ipc::RecordBatch<'_>, bytes: u64) -> Result<u64, Problem> {
        // A column of nothing but nulls takes no bytes, so only this bounds the work that it makes.
        let most = (8 * bytes.min(1 << 50)).max(i32::MAX as u64);
        let rows = u64::try_from(batch.length()).ok().filter(|&rows| rows <= most);
        rows.ok_or_else(|| Problem::damaged("a batch claims an impossible length"))
    }
}
