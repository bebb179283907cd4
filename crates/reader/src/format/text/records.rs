//! Splitting text into records and fields.
//!
//! A quote opens a field only at its start, padding aside, so `5" nail` is plain text. Lines end in
//! LF, CRLF or CR.

use std::borrow::Cow;

use eigenstream_block::Place;

use crate::columns::MAX_COLUMNS;
use crate::error::Problem;
use crate::options::Delimiter;

#[derive(Clone, Copy, Debug)]
pub(super) struct Field<'a> {
    /// Without its quotes, and with inner quotes still doubled.
    pub raw: &'a [u8],
    /// The quote that stood around it, if one did.
    pub quote: Option<u8>,
}

/// How records are split into fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Dialect {
    pub delimiter: Delimiter,
    /// Without one, every line is a record.
    pub quote: Option<u8>,
}

impl<'a> Field<'a> {
    pub fn trimmed(&self) -> &'a [u8] {
        self.raw.trim_ascii()
    }

    pub fn is_quoted(&self) -> bool {
        self.quote.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.trimmed().is_empty()
    }

    /// The text, unless it is not UTF-8.
    pub fn text(&self) -> Option<Cow<'a, str>> {
        let text = std::str::from_utf8(self.raw).ok()?;
        Some(match self.quote.map(char::from) {
            Some(quote) if text.contains(quote) => {
                text.replace(&format!("{quote}{quote}"), &quote.to_string()).into()
            }
            _ => text.into(),
        })
    }

    /// The start of the text, for a message.
    pub fn excerpt(&self) -> String {
        String::from_utf8_lossy(&self.trimmed()[..self.trimmed().len().min(60)]).escape_debug().to_string()
    }
}

#[inline]
pub(super) fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

pub(super) fn count_lines(bytes: &[u8]) -> u64 {
    let lone_returns = memchr::memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', bytes).count() + lone_returns.count()) as u64
}

/// The place after the line end at `at`.
#[inline]
pub(super) fn after_line_end(bytes: &[u8], at: usize) -> usize {
    if bytes[at..].starts_with(b"\r\n") { at + 2 } else { bytes.len().min(at + 1) }
}

/// The quote that closes the field opened at `opening`.
pub(super) fn closing_quote(bytes: &[u8], opening: usize) -> Option<usize> {
    let quote = bytes[opening];
    let mut at = opening + 1;
    loop {
        at += memchr::memchr(quote, &bytes[at..])?;
        if bytes.get(at + 1) != Some(&quote) {
            return Some(at);
        }
        at += 2;
    }
}

impl Delimiter {
    #[inline]
    pub(super) fn separates(self, byte: u8) -> bool {
        match self {
            Self::Byte(delimiter) => byte == delimiter,
            Self::Whitespace => byte == b' ' || byte == b'\t',
        }
    }

    #[inline]
    pub(super) fn pads(self, byte: u8) -> bool {
        byte == b' ' || (byte == b'\t' && self != Self::Byte(b'\t'))
    }
}

#[derive(Clone)]
pub(super) struct Records<'a> {
    pub bytes: &'a [u8],
    pub dialect: Dialect,
    pub at: usize,
    /// The line of `at`.
    pub line: u64,
}

impl<'a> Records<'a> {
    pub fn is_done(&self) -> bool {
        self.at >= self.bytes.len()
    }

    #[inline]
    pub fn skip_padding(&mut self) {
        while self.bytes.get(self.at).is_some_and(|&byte| self.dialect.delimiter.pads(byte)) {
            self.at += 1;
        }
    }

    /// Moves to the start of the next line, whatever quotes this one has.
    pub fn skip_line(&mut self) {
        let end = memchr::memchr2(b'\n', b'\r', &self.bytes[self.at..])
            .map_or(self.bytes.len(), |len| self.at + len);
        self.at = after_line_end(self.bytes, end);
        self.line += 1;
    }

    /// Moves past what follows a field. Returns whether that ended the record, or nothing if it is
    /// neither a delimiter nor a line end.
    #[inline(always)]
    pub fn end_field(&mut self) -> Option<bool> {
        let start = self.at;
        if self.bytes.get(start).is_some_and(|&byte| self.dialect.delimiter == Delimiter::Byte(byte)) {
            self.at += 1;
            return Some(false);
        }
        self.skip_padding();
        match self.bytes.get(self.at) {
            None | Some(b'\n' | b'\r') => {
                self.at = after_line_end(self.bytes, self.at);
                self.line += 1;
                Some(true)
            }
            Some(_) if self.dialect.delimiter == Delimiter::Whitespace => (self.at > start).then_some(false),
            Some(&byte) => {
                self.at += 1;
                self.dialect.delimiter.separates(byte).then_some(false)
            }
        }
    }

    /// The next field, up to what follows it; nothing where its quote is not closed.
    #[inline]
    pub fn field(&mut self) -> Option<Field<'a>> {
        let before_padding = self.at;
        self.skip_padding();
        if let Some(quote) = self.dialect.quote
            && self.bytes.get(self.at) == Some(&quote)
        {
            let closing = closing_quote(self.bytes, self.at)?;
            let raw = &self.bytes[self.at + 1..closing];
            self.at = closing + 1;
            if raw.iter().any(|&byte| is_line_end(byte)) {
                self.line += count_lines(raw);
            }
            return Some(Field { raw, quote: Some(quote) });
        }
        let start = if self.dialect.delimiter == Delimiter::Whitespace { self.at } else { before_padding };
        let rest = &self.bytes[self.at..];
        self.at += rest
            .iter()
            .position(|&byte| self.dialect.delimiter.separates(byte) || is_line_end(byte))
            .unwrap_or(rest.len());
        Some(Field { raw: &self.bytes[start..self.at], quote: None })
    }

    /// Reads the next record into `fields`.
    pub fn record(&mut self, fields: &mut Vec<Field<'a>>) -> Result<(), Problem> {
        let place = Place::Line(self.line);
        let complain = |complaint: &str| Problem::Row { place, column: None, complaint: complaint.into() };
        fields.clear();
        loop {
            fields.push(self.field().ok_or_else(|| {
                complain(
                    "a quote is opened and never closed; if quotes are plain text here, give [[quote=none]]",
                )
            })?);
            if self.end_field().ok_or_else(|| {
                complain("text follows a closing quote; a quote inside a quoted field must be doubled, or give [[quote=none]]")
            })? {
                return Ok(());
            } else if fields.len() >= MAX_COLUMNS {
                return Err(Problem::TooLarge(format!(
                    "{place} has more than the limit of {MAX_COLUMNS} columns"
                )));
            }
        }
    }
}
