//! A Zarr vector of text, which can label an axis.

use eigenstream_block::NumberType;

use super::chunks::locate;
use super::metadata::{Metadata, Spelling};
use crate::error::Problem;
use crate::format::array::{Chunk, MAX_TEXT_BYTES};
use crate::format::element::Element;
use crate::storage::Folder;

fn counted(mut bytes: &[u8]) -> Option<Vec<String>> {
    let number = |bytes: &mut &[u8]| Some(u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?) as usize);
    let count = number(&mut bytes)?;
    (0..count)
        .map(|_| {
            number(&mut bytes)
                .and_then(|len| bytes.split_off(..len))
                .map(|text| String::from_utf8_lossy(text).into())
        })
        .collect()
}

impl Spelling {
    fn texts(self, bytes: &[u8]) -> Option<Vec<String>> {
        let letter = |bytes: &[u8; 4]| {
            char::from_u32(u32::from_le_bytes(*bytes)).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        let (Self::Padded(size) | Self::Utf32(size)) = self else { return counted(bytes) };
        let text = |cell: &[u8]| match self {
            Self::Utf32(_) => cell.as_chunks().0.iter().map(letter).collect(),
            _ => String::from_utf8_lossy(cell).into_owned(),
        };
        Some(
            bytes
                .chunks_exact(size.max(1) as usize)
                .map(|cell| text(cell).trim_end_matches('\0').into())
                .collect(),
        )
    }
}

pub(super) fn read(folder: &Folder, metadata: &Metadata, spelling: Spelling) -> Result<Vec<String>, Problem> {
    // Its chunks are found as those of numbers are, but have no fixed size.
    let fill = metadata.json["fill_value"].as_str().unwrap_or_default().to_owned();
    let array = locate(folder, metadata, Element::little_endian(NumberType::U8))?;
    if array.chunks.are_whole() {
        return Err(Problem::Unsupported(
            "text in shards that are compressed as a whole is not supported".into(),
        ));
    }
    let (len, step) = (array.shape[0], array.chunk_shape[0]);
    let mut texts = Vec::new();
    for (number, first) in (0..).zip((0..len).step_by(step as usize)) {
        let count = step.min(len - first) as usize;
        let Some(Chunk::Stored { object, range, .. }) = array.chunks.find(number)? else {
            texts.resize(texts.len() + count, fill.clone());
            continue;
        };
        let stored = object.open()?.read(range.start, (range.end - range.start) as usize)?;
        let bytes = array.decode(stored, 0, (1024 * step).clamp(1 << 20, MAX_TEXT_BYTES) as usize)?;
        texts.extend(
            spelling
                .texts(&bytes)
                .ok_or_else(|| Problem::damaged("a chunk of text is cut short"))?
                .into_iter()
                .take(count),
        );
    }
    Ok(texts)
}
