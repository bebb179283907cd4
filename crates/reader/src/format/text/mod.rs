//! Delimited text. One thread cuts the stream into chunks of whole records, and any thread parses one.

mod chunks;
mod content;
mod header;
mod labels;
pub(super) mod libsvm;
mod number;
mod parse;
mod records;
mod sniff;
mod vector;

use std::io::Read;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};

use self::chunks::{Chunker, HELD_BACK};
use self::content::Content;
use self::sniff::Layout;
use super::{Footprint, Opened, Piece, Pieces, Request, Table};
use crate::error::Problem;
use crate::storage::Stream;

/// The most bytes in a record, the header and quoted line breaks included, and so in a field.
const MAX_RECORD: usize = 64 << 20;
const BLOCK_BYTES: usize = 256 << 10;

/// What separates fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delimiter {
    /// One ASCII character.
    Byte(u8),
    /// Any run of spaces and tabs.
    Whitespace,
}

impl FromStr for Delimiter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match (text, text.as_bytes()) {
            ("tab" | "\\t", _) => Ok(Self::Byte(b'\t')),
            ("space" | "whitespace" | " ", _) => Ok(Self::Whitespace),
            (_, &[byte]) if !byte.is_ascii_alphanumeric() && !b"\"\r\n.+-".contains(&byte) => {
                Ok(Self::Byte(byte))
            }
            _ => Err("expected tab, space, or one character that can't be part of a number".into()),
        }
    }
}

impl std::fmt::Display for Delimiter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Self::Byte(b'\t') => f.write_str("tabs"),
            Self::Byte(byte) => write!(f, "'{}'", char::from(byte)),
            Self::Whitespace => f.write_str("spaces"),
        }
    }
}

/// What stands around a field that holds delimiters or line breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quote {
    /// One ASCII character, which is doubled inside the field.
    Byte(u8),
    /// Nothing: quotes are plain text, and every line is a row.
    None,
}

impl FromStr for Quote {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.as_bytes() {
            b"none" => Ok(Self::None),
            &[byte] if byte.is_ascii_punctuation() && !b".,+-".contains(&byte) => Ok(Self::Byte(byte)),
            _ => Err("expected none, or one character that can't be part of a number".into()),
        }
    }
}

/// The decimal mark. The other mark may then group thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

impl FromStr for Decimal {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "." | "point" => Ok(Self::Point),
            "," | "comma" => Ok(Self::Comma),
            _ => Err("expected . or ,".into()),
        }
    }
}

/// What the user knows of a text file. Whatever is left unset is guessed from its start.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TextOptions {
    /// What separates fields.
    pub delimiter: Option<Delimiter>,
    /// The quote. The default is `"`, with an error where a pair of them seems to hold whole rows.
    pub quote: Option<Quote>,
    /// The decimal mark.
    pub decimal: Option<Decimal>,
    /// The number of header rows; 0 for none. The first has the names, and the others complete those that repeat.
    pub header_rows: Option<usize>,
    /// The lines above the table.
    pub skip_rows: Option<usize>,
    /// The lines below it, blank ones aside.
    pub skip_footer: Option<usize>,
    /// More markers of a missing value. A fit matches one that is a number by its value, in any format.
    pub missing_values: Vec<String>,
    /// A WHATWG label such as `latin1`. Without one, text is UTF-8, or what its byte-order mark says.
    pub encoding: Option<String>,
    /// In libsvm text, the index of the first column: 0 or 1.
    pub first_index: Option<u8>,
    /// In libsvm text, the number of columns, where the last ones may not occur.
    pub width: Option<usize>,
    /// In libsvm text, whether lines start with XGBoost's `label:weight`.
    pub label_weights: Option<bool>,
}

struct Text {
    stream: Stream,
    options: TextOptions,
    layout: Layout,
    skipped_empty_rows: AtomicBool,
    skipped_comments: AtomicBool,
}

pub(super) fn not_text() -> Problem {
    Problem::Unsupported("this is neither text nor a known format; for headerless binary give --raw TYPE --width N, and for UTF-16 give --encoding".into())
}

fn as_utf8<R: Read>(reader: R, options: &TextOptions) -> Result<impl Read + use<R>, Problem> {
    let named = |label: &String| {
        encoding_rs::Encoding::for_label(label.as_bytes())
            .ok_or_else(|| Problem::Unsupported(format!("--encoding {label} is not a known encoding")))
    };
    let encoding = options.encoding.as_ref().map(named).transpose()?;
    Ok(encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(reader))
}

/// Its lines of row, column and value would pass for a table of three features.
pub(super) fn refuse_matrix_market(stream: &Stream, options: &TextOptions) -> Result<(), Problem> {
    const BANNER: &[u8] = b"%matrixmarket";
    let mut head = Vec::new();
    stream.look(|reader| Ok(as_utf8(reader, options)?.take(32).read_to_end(&mut head)?))?;
    if head.starts_with(b"%") && head.windows(BANNER.len()).any(|word| word.eq_ignore_ascii_case(BANNER)) {
        return Err(Problem::Unsupported("this is a Matrix Market file, which is not read; convert it with scipy.io.mmread and scipy.sparse.save_npz, as a CSR matrix with one row for each sample".into()));
    }
    Ok(())
}

pub(super) fn open(stream: Stream, options: &TextOptions) -> Result<Opened, Problem> {
    if matches!((options.delimiter, options.quote), (Some(Delimiter::Byte(a)), Some(Quote::Byte(b))) if a == b)
    {
        return Err(Problem::Unsupported("--quote and --delimiter must differ".into()));
    }
    let (schema, layout) = stream.look(|reader| sniff::sniff(as_utf8(reader, options)?, options))?;
    let (skipped_empty_rows, skipped_comments) = Default::default();
    Ok((
        schema,
        Box::new(Text { stream, options: options.clone(), layout, skipped_empty_rows, skipped_comments }),
    ))
}

impl Text {
    fn chunk_bytes(&self, request: &Request<'_>) -> usize {
        request.piece_bytes(self.layout.record_bytes)
    }
}

impl Table for Text {
    fn is_text(&self) -> bool {
        true
    }

    fn extension(&self) -> &'static str {
        "csv"
    }

    fn rows(&self) -> Option<u64> {
        self.layout.is_empty.then_some(0)
    }

    fn vector_width(&self, place: usize) -> Result<Option<usize>, Problem> {
        Ok(if let Content::Vectors(length) = self.layout.contents[place] { Some(length) } else { None })
    }

    fn notes(&self) -> Vec<String> {
        let skipped = [
            (&self.skipped_empty_rows, "rows of bare delimiters were skipped as blank"),
            (&self.skipped_comments, "# comments were skipped"),
        ];
        let happened =
            skipped.into_iter().filter(|(flag, _)| flag.load(Ordering::Relaxed)).map(|(_, note)| note.into());
        self.layout.guesses.iter().cloned().chain(happened).collect()
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let (record, carried) = (self.layout.record_bytes as u64, request.binding.carried.len() as u64);
        let carried_row = if carried == 0 { 0 } else { record + 8 * carried };
        let block =
            request.block_rows(BLOCK_BYTES) as u64 * (request.row_bytes() as u64 + 16 + 2 * carried_row);
        let queued = (self.chunk_bytes(request) + HELD_BACK) as u64 + 4 * record;
        Ok(Footprint {
            queued,
            carried_row,
            ..Footprint::fixed(block + 64 * request.schema.columns.len() as u64)
        })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let (reader, consumed) = self.stream.read()?;
        let mut reader = as_utf8(reader, &self.options)?;
        std::io::copy(&mut reader.by_ref().take(self.layout.body as u64), &mut std::io::sink())?;
        let chunks =
            Chunker::new(reader, self.layout.dialect, self.layout.body_line, self.chunk_bytes(&request));
        Ok(Box::new(chunks.map(move |chunk| {
            Ok(Piece {
                rows: None,
                stored_bytes: consumed.take(),
                part: Box::new(parse::Unparsed { text: self, request, chunk: chunk? }),
            })
        })))
    }
}
