//! Cutting a stream of text into chunks of whole records.

use std::io::Read;

use super::records::{Dialect, after_line_end, closing_quote, count_lines, is_line_end};
use crate::error::Problem;
use crate::options::Delimiter;

/// The text that stays behind each cut, so that the last chunk has the whole of any footer.
pub(crate) const HELD_BACK: usize = 64 << 10;

pub(crate) struct Chunk {
    pub bytes: Vec<u8>,
    pub first_line: u64,
    pub is_last: bool,
}

pub(super) struct Chunker<R> {
    /// The input, until it has ended or failed.
    reader: Option<R>,
    dialect: Dialect,
    line: u64,
    size: usize,
    rest: Vec<u8>,
}

pub(super) fn too_long(line: u64) -> Problem {
    Problem::TooLarge(format!(
        "line {line} is longer than the limit of {} MiB, or opens a quote that is never closed (see [[quote]])",
        MAX_RECORD >> 20
    ))
}

/// Chunks of about `size` bytes of text in which nothing is quoted across lines.
pub(crate) fn chunks_of_lines(
    reader: impl Read,
    size: usize,
) -> impl Iterator<Item = Result<Chunk, Problem>> {
    Chunker::new(reader, Dialect { delimiter: Delimiter::Whitespace, quote: None }, 1, size)
}

impl<R: Read> Chunker<R> {
    pub fn new(reader: R, dialect: Dialect, line: u64, size: usize) -> Self {
        Self { reader: Some(reader), dialect, line, size: size.max(1), rest: Vec::new() }
    }

    fn cut(&mut self, mut reader: R) -> Result<Chunk, Problem> {
        let mut bytes = std::mem::take(&mut self.rest);
        let first_line = self.line;
        let mut size = self.size.max(bytes.len().saturating_sub(HELD_BACK));
        loop {
            let wanted = size + HELD_BACK - bytes.len();
            bytes.reserve_exact(wanted);
            if reader.by_ref().take(wanted as u64).read_to_end(&mut bytes)? < wanted {
                bytes.shrink_to_fit();
                return Ok(Chunk { bytes, first_line, is_last: true });
            }
            if let Some(line_end) = last_line_end(&bytes[..size], self.dialect) {
                self.rest = bytes.split_off(after_line_end(&bytes, line_end));
                self.reader = Some(reader);
                self.line = first_line + count_lines(&bytes);
                return Ok(Chunk { bytes, first_line, is_last: false });
            } else if size >= MAX_RECORD {
                return Err(too_long(first_line));
            }
            size = (2 * size).min(MAX_RECORD);
        }
    }
}

impl<R: Read> Iterator for Chunker<R> {
    type Item = Result<Chunk, Problem>;

    fn next(&mut self) -> Option<Self::Item> {
        self.reader.take().map(|reader| self.cut(reader))
    }
}

/// The last line end outside quotes, in text that starts with a record. It hops from quote to
/// quote, so text without any costs one search.
pub(super) fn last_line_end(bytes: &[u8], dialect: Dialect) -> Option<usize> {
    let delimiter = dialect.delimiter;
    let mut at = 0;
    let mut last = None;
    loop {
        let quote = dialect.quote.and_then(|quote| memchr::memchr(quote, &bytes[at..])).map(|len| at + len);
        let outside = &bytes[at..quote.unwrap_or(bytes.len())];
        last = memchr::memrchr2(b'\n', b'\r', outside).map(|len| at + len).or(last);
        let Some(quote) = quote else { return last };
        let before =
            bytes[..quote].iter().rev().find(|&&byte| delimiter.separates(byte) || !delimiter.pads(byte));
        at = match before {
            Some(&byte) if !delimiter.separates(byte) && !is_line_end(byte) => quote + 1,
            _ => match closing_quote(bytes, quote) {
                Some(closing) => closing + 1,
                None => return last,
            },
        };
    }
}

/// The most bytes in a record, the header and quoted line breaks included, and so in a field.
pub(super) const MAX_RECORD: usize = 64 << 20;
