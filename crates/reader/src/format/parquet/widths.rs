//! How large the carried values of one row can be once they are decoded.
//!
//! A dictionary stores a long text once, however many rows hold it, so the size of a column says little.

use std::sync::Arc;

use parquet::basic::{Encoding, Type};
use parquet::column::page::Page;
use parquet::column::page::PageReader;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;

use super::footer::{Chunk, Shared};
use super::header::{PageHeader, PageKind};
use crate::decoders::catch_panic;
use crate::error::Problem;
use crate::format::table::CARRIED_BYTES;
use crate::storage::Ranges;

/// Values that share their prefixes show their lengths only when decoded, so few are taken at a time.
const PREFIXED_ROWS: u64 = 32;

/// About the most bytes that a row takes of one column chunk of `rows` rows. Walking over all page headers
/// would cost a request each where the file `is_remote`, so there the mean stands in for the plain pages.
pub(super) fn widest_row(
    ranges: &Arc<Ranges>,
    (chunk, stated): (&Chunk, &ColumnChunkMetaData),
    rows: u64,
    is_remote: bool,
) -> Result<u64, Problem> {
    if stated.column_type() != Type::BYTE_ARRAY {
        // Flat columns of one size are in the plan, which knows them exactly.
        return Ok(if chunk.levels > rows { 8 * chunk.levels / rows } else { 0 });
    }
    let mut widest = chunk.uncompressed / chunk.levels.max(1);
    if stated.encodings().any(|encoding| encoding == Encoding::DELTA_BYTE_ARRAY) {
        widest = widest.max(CARRIED_BYTES / PREFIXED_ROWS);
    }
    let mut offset = chunk.start;
    while offset < chunk.end && (offset == chunk.start || !is_remote) {
        let header = PageHeader::read(ranges, offset, chunk.end)?;
        let value = match header.kind {
            PageKind::Dictionary => longest_entry(ranges, stated, rows)?,
            _ => (header.len / header.count.max(1)) as u64,
        };
        widest = widest.max(value);
        offset = header.end();
    }
    Ok(widest.saturating_mul(chunk.levels.div_ceil(rows.max(1))))
}

/// The longest value in the dictionary of a chunk, where each stands behind its 32-bit length.
fn longest_entry(ranges: &Arc<Ranges>, stated: &ColumnChunkMetaData, rows: u64) -> Result<u64, Problem> {
    let mut pages = SerializedPageReader::new(Arc::new(Shared(ranges.clone())), stated, rows as usize, None)?;
    let Some(Page::DictionaryPage { buf, .. }) = catch_panic(|| Ok(pages.get_next_page()?))? else {
        return Ok(0);
    };
    let mut rest = &buf[..];
    let mut longest = 0;
    while let Some((len, after)) = rest.split_first_chunk() {
        let len = u32::from_le_bytes(*len);
        rest = after.get(len as usize..).unwrap_or_default();
        longest = longest.max(len);
    }
    Ok(longest.into())
}
