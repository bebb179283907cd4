//! Parsing one chunk into blocks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_array::ArrayRef;
use arrow_array::builder::StringBuilder;
use eigenstream_block::{Block, Origin, Place, RowNumbers, Values};

use super::chunks::{Chunk, HELD_BACK};
use super::content::Content;
use super::header::is_comment;
use super::number::{Cell, Spelling};
use super::records::{Dialect, Field, Records, is_line_end};
use super::sniff::Layout;
use super::style::{Style, is_fence};
use super::vector;
use crate::error::Problem;
use crate::format::table::{Batch, Buffers, Part, Request, Sink};
use crate::options::TextOptions;
use crate::storage::Stream;

/// What a spreadsheet's last row is called when it sums up the others.
const TOTALS: [&str; 12] = [
    "total",
    "totals",
    "grand total",
    "sum",
    "summe",
    "gesamt",
    "totale",
    "totaal",
    "somme",
    "average",
    "mean",
    "合计",
];

pub(super) struct Unparsed<'a> {
    pub text: &'a Text,
    pub request: Request<'a>,
    pub chunk: Chunk,
}

/// What becomes of one column.
#[derive(Clone, Copy, Default)]
struct Role {
    /// Its place in a row of features. The weight comes after the last of those.
    number: Option<usize>,
    /// Whether it holds all the features, as a vector.
    is_vector: bool,
    carried: Option<usize>,
}

struct Parser<'a> {
    text: &'a Text,
    request: Request<'a>,
    /// The file's, with the markers of this scan.
    spelling: Spelling,
    roles: Vec<Role>,
    /// The current row's features, and its weight.
    row: Vec<f64>,
    /// The current row's carried fields.
    carried: Vec<Field<'a>>,
    values: Vec<f64>,
    weights: Vec<f64>,
    lines: Vec<u64>,
    strings: Vec<StringBuilder>,
}

impl Part for Unparsed<'_> {
    fn held_bytes(&self) -> u64 {
        self.chunk.bytes.len() as u64
    }

    fn read(self: Box<Self>, _: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let (layout, options) = (&self.text.layout, &self.text.options);
        let bytes = if self.chunk.is_last { self.without_footer()? } else { &self.chunk.bytes };
        let mut records = Records { bytes, dialect: layout.dialect, at: 0, line: self.chunk.first_line };
        let mut parser = Parser::new(self.text, self.request);
        let is_plain = layout.spelling.trusts_points && !self.request.binding.is_vector;
        let block_rows = self.request.block_rows(BLOCK_BYTES);
        let mut fields = Vec::new();
        let mut last_row = None;
        while !records.is_done() {
            let start = records.clone();
            if !(is_plain && parser.read_plain(&mut records)) {
                records = start.clone();
                records.record(&mut fields)?;
                if !parser.read_any(&fields, start.line)? {
                    continue;
                }
            }
            if records.line > start.line + 1 && options.quote.is_none() {
                parser.refuse_swallowed_rows(&bytes[start.at..records.at], start.line)?;
            }
            parser.keep_row(start.line)?;
            last_row = Some(start);
            if parser.lines.len() == block_rows {
                parser.flush(sink)?;
            }
        }
        let may_have_totals =
            self.chunk.is_last && options.skip_footer.is_none() && layout.style == Style::Plain;
        if let Some(mut last) = last_row.filter(|_| may_have_totals) {
            let line = last.line;
            last.record(&mut fields)?;
            refuse_totals(&fields, line)?;
        }
        parser.flush(sink)
    }
}

impl Unparsed<'_> {
    fn without_footer(&self) -> Result<&[u8], Problem> {
        let mut bytes = &self.chunk.bytes[..];
        let delimiter = self.text.layout.dialect.delimiter;
        let is_fenced = self.text.layout.style == Style::Fenced && self.text.options.skip_footer.is_none();
        for _ in 0..self.text.options.skip_footer.unwrap_or(usize::from(is_fenced)) {
            let filled =
                bytes.iter().rposition(|&byte| !byte.is_ascii_whitespace() && !delimiter.separates(byte));
            let Some(filled) = filled else {
                let is_first = self.chunk.first_line == self.text.layout.body_line;
                return if is_first {
                    Ok(&[])
                } else {
                    Err(Problem::TooLarge(format!(
                        "[[skip_footer]] covers more than the limit of {} KiB",
                        HELD_BACK >> 10
                    )))
                };
            };
            bytes = &bytes
                [..bytes[..filled].iter().rposition(|&byte| is_line_end(byte)).map_or(0, |end| end + 1)];
        }
        if is_fenced && !is_fence(&self.chunk.bytes[bytes.len()..], "table_end") {
            return Err(Problem::damaged("its last line is not the mark that ends the table"));
        }
        Ok(bytes)
    }
}

fn is_totals(field: &&Field<'_>) -> bool {
    let label = field.trimmed().strip_suffix(b":").unwrap_or(field.trimmed());
    TOTALS.iter().any(|total| total.as_bytes().eq_ignore_ascii_case(label))
}

fn refuse_totals(fields: &[Field<'_>], line: u64) -> Result<(), Problem> {
    fields.iter().find(is_totals).map_or(Ok(()), |label| {
        Err(Problem::Ambiguous(format!(
            "line {line} is the last row and says '{}', like a row of totals; give [[skip_footer=1]] to leave it out, or [[skip_footer=0]] if it is data",
            label.excerpt()
        )))
    })
}

impl<'a> Parser<'a> {
    fn new(text: &'a Text, request: Request<'a>) -> Self {
        let binding = request.binding;
        let mut roles = vec![Role::default(); request.schema.columns.len()];
        for (slot, &place) in binding.features.iter().enumerate() {
            roles[place].is_vector = binding.is_vector;
            roles[place].number = (!binding.is_vector).then_some(slot);
        }
        if let Some(place) = binding.weights {
            roles[place].number = Some(binding.width);
        }
        for (slot, &place) in binding.carried.iter().enumerate() {
            roles[place].carried = Some(slot);
        }
        let mut spelling = text.layout.spelling.clone();
        spelling.missing_values.extend_from_slice(request.markers);
        Self {
            text,
            request,
            spelling,
            roles,
            row: vec![0.0; binding.width + 1],
            carried: vec![Field { raw: &[], quote: None }; binding.carried.len()],
            values: Vec::new(),
            weights: Vec::new(),
            lines: Vec::new(),
            strings: binding.carried.iter().map(|_| StringBuilder::with_capacity(0, 0)).collect(),
        }
    }

    /// Reads a record whose numbers are all plain, parsing them where they stand. Anything else makes
    /// it give up, and `read_any` starts the record again.
    #[inline]
    fn read_plain(&mut self, records: &mut Records<'a>) -> bool {
        let last = self.roles.len() - 1;
        for (place, role) in self.roles.iter().enumerate() {
            let field = if let Some(slot) = role.number {
                let before_padding = records.at;
                records.skip_padding();
                let Ok((number, len)) = fast_float2::parse_partial(&records.bytes[records.at..]) else {
                    return false;
                };
                self.row[slot] = number;
                records.at += len;
                Field { raw: &records.bytes[before_padding..records.at], quote: None }
            } else {
                let Some(field) = records.field() else { return false };
                field
            };
            if let Some(slot) = role.carried {
                self.carried[slot] = field;
            }
            if records.end_field() != Some(place == last) {
                return false;
            }
        }
        true
    }

    /// Reads any record, and returns whether it is a row.
    fn read_any(&mut self, fields: &[Field<'a>], line: u64) -> Result<bool, Problem> {
        let width = self.roles.len();
        // pandas writes a missing value that is alone in its row as "", to tell it from a blank line.
        let is_blank = fields.iter().all(Field::is_empty) && !(width == 1 && fields[0].is_quoted());
        if is_blank && (fields.len() != width || width == 1 || !self.request.keep_empty_rows) {
            self.text.skipped_empty_rows.fetch_or(fields.len() > 1, Ordering::Relaxed);
            return Ok(false);
        }
        let has_label =
            self.request.schema.columns[0].kind == crate::columns::Kind::Other && fields.len() == width;
        if is_comment(fields) && !has_label {
            self.text.skipped_comments.store(true, Ordering::Relaxed);
            return Ok(false);
        }
        if fields.len() < width || !fields[width..].iter().all(Field::is_empty) {
            let complaint = format!(
                "it has {} fields where the table has {width}, and starts with '{}'; check [[delimiter]], or leave notes out with [[skip_rows]] or [[skip_footer]]",
                fields.len(),
                fields[0].excerpt()
            );
            return Err(Problem::Row { place: Place::Line(line), column: None, complaint });
        }
        for (place, field) in fields[..width].iter().enumerate() {
            let role = self.roles[place];
            if let Some(slot) = role.number {
                self.row[slot] = self.number(field, place, line)?;
            } else if role.is_vector {
                self.read_vector(field, place, line)?;
            }
            if let Some(slot) = role.carried {
                self.carried[slot] = *field;
            }
        }
        Ok(true)
    }

    fn number(&self, field: &Field<'_>, place: usize, line: u64) -> Result<f64, Problem> {
        let advice = match self.spelling.read(field.trimmed()) {
            Cell::Number(number) => return Ok(number),
            Cell::Missing => return Ok(f64::NAN),
            Cell::Boolean(value) if self.text.layout.contents[place] == Content::Booleans => {
                return Ok(f64::from(value));
            }
            Cell::Ambiguous => {
                "may have a decimal mark or grouped thousands; give [[decimal=.]] or [[decimal=,]]"
            }
            Cell::OtherMark => {
                "has another decimal mark than the rest of the file; correct it, or give [[decimal]]"
            }
            Cell::Dressed => {
                "is not a plain number; save the column without its formatting, or use [[exclude]]"
            }
            _ if is_totals(&field) => "is not a number; leave a row of totals out with [[skip_footer=1]]",
            Cell::Word | Cell::Boolean(_) | Cell::Vector(_) => {
                "is not a number; correct it, or name it with [[na]] if it means missing, or use [[exclude]]"
            }
        };
        Err(self.bad_cell(place, line, format!("'{}' {advice}", field.excerpt())))
    }

    fn read_vector(&mut self, field: &Field<'_>, place: usize, line: u64) -> Result<(), Problem> {
        let features = &mut self.row[..self.request.binding.width];
        match vector::read(field.trimmed(), features) {
            Ok(()) => {}
            Err(_) if self.spelling.read(field.trimmed()) == Cell::Missing => features.fill(f64::NAN),
            Err(complaint) => {
                return Err(self.bad_cell(place, line, format!("'{}' {complaint}", field.excerpt())));
            }
        }
        Ok(())
    }

    /// Two stray quotes make one valid record of all the lines between them. A record of several lines
    /// is taken for that if more than one of them would be a row by itself.
    fn refuse_swallowed_rows(&self, record: &[u8], line: u64) -> Result<(), Problem> {
        let dialect = Dialect { quote: None, ..self.text.layout.dialect };
        let mut lines = Records { bytes: record, dialect, at: 0, line };
        let mut fields = Vec::new();
        let mut rows = 0;
        while !lines.is_done() {
            lines.record(&mut fields)?;
            let fits = |(role, field): (&Role, &Field<'_>)| {
                (role.number.is_none() && !role.is_vector)
                    || self.spelling.read(field.trimmed()) != Cell::Word
            };
            rows += usize::from(fields.len() == self.roles.len() && self.roles.iter().zip(&fields).all(fits));
        }
        if rows < 2 {
            return Ok(());
        }
        Err(Problem::Ambiguous(format!(
            "a quote opens on line {line} and closes on line {}, and {rows} of those lines look like rows; give [[quote=none]] if quotes are plain text here, or [[quote=\"]] if the lines are one field",
            lines.line - 1
        )))
    }

    fn bad_cell(&self, place: usize, line: u64, complaint: String) -> Problem {
        Problem::Row {
            place: Place::Line(line),
            column: Some(self.request.schema.columns[place].name.clone()),
            complaint,
        }
    }

    fn keep_row(&mut self, line: u64) -> Result<(), Problem> {
        let binding = self.request.binding;
        self.values.extend_from_slice(&self.row[..binding.width]);
        self.weights.push(self.row[binding.width]);
        self.lines.push(line);
        for (slot, field) in self.carried.iter().enumerate() {
            let Some(text) = field.text() else {
                return Err(self.bad_cell(
                    binding.carried[slot],
                    line,
                    "the text is not UTF-8; give [[encoding]], such as windows-1252".into(),
                ));
            };
            self.strings[slot].append_option((field.is_quoted() || !text.is_empty()).then_some(text));
        }
        Ok(())
    }

    fn flush(&mut self, sink: &mut Sink<'_>) -> Result<(), Problem> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let block = Block::from_rows(Values::of(&self.values), self.request.binding.width)
            .with_weights(self.request.binding.weights.map(|_| Values::of(&self.weights)))
            .with_origin(Origin { file: Some(self.request.file), rows: RowNumbers::Lines(&self.lines) });
        sink(Batch {
            block,
            carried: self.strings.iter_mut().map(|strings| Arc::new(strings.finish()) as ArrayRef).collect(),
        })?;
        self.values.clear();
        self.weights.clear();
        self.lines.clear();
        Ok(())
    }
}

pub(super) const BLOCK_BYTES: usize = 256 << 10;

pub(super) struct Text {
    pub stream: Stream,
    pub options: TextOptions,
    pub layout: Layout,
    pub skipped_empty_rows: AtomicBool,
    pub skipped_comments: AtomicBool,
}
