//! Arrow IPC: files (Feather 2), which are mapped, and streams.
//!
//! The messages are framed here and decoded by the library, so that their sizes can be checked
//! before anything is allocated for them.

mod file;
mod flow;

use std::sync::Arc;

use arrow_schema::SchemaRef;

use self::file::File;
use self::flow::Flow;
pub(super) use self::flow::Received;
use super::{MAX_COMPRESSION, Opened};
use crate::error::{Problem, guarded};
use crate::storage::Stream;

/// The rows between releases of mapped pages, or in one partition of a stream.
const SLICE_BYTES: usize = 8 << 20;

pub(super) fn open(stream: Stream) -> Result<Opened, Problem> {
    guarded(|| match stream.plain_file() {
        Some(object) if stream.head(6)? == b"ARROW1" => File::open(object.clone()),
        _ => Flow::open(stream),
    })
}

fn parse_schema(schema: Option<arrow_ipc::Schema<'_>>) -> Result<SchemaRef, Problem> {
    let schema = schema.ok_or_else(|| Problem::damaged("it has no schema"))?;
    if !schema.endianness().equals_to_target_endianness() {
        return Err(Problem::Unsupported("big-endian Arrow data is not supported".into()));
    }
    Ok(Arc::new(arrow_ipc::convert::try_fb_to_schema(schema)?))
}

/// The message in `framed`, which starts with a length, after a marker in all but the oldest files.
fn parse_message(framed: &[u8]) -> Result<arrow_ipc::Message<'_>, Problem> {
    let start = if framed.starts_with(&[0xff; 4]) { 8 } else { 4 };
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
        // A column of nothing but nulls takes no bytes, so only this bounds the work that it makes.
        let bits = 8 * decompressed.unwrap_or(0).saturating_add(message.bodyLength() as u64).min(1 << 50);
        let rows = u64::try_from(batch.length()).ok().filter(|&rows| rows <= bits.max(i32::MAX as u64));
        Ok(Self {
            rows: rows.ok_or_else(|| Problem::damaged("a batch claims an impossible length"))?,
            decompressed,
        })
    }
}
