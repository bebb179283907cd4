//! Guessing a text file's layout from its start. A guess that could misread in silence is an error.

use std::io::Read;
use std::sync::Arc;

use arrow_schema::DataType;
use eigenstream_block::NumberType;

use super::chunks::{last_line_end, too_long};
use super::header::{self, Record};
use super::number::{Cell, Spelling, evidence};
use super::records::{Field, Records};
use super::{Decimal, Delimiter, MAX_RECORD, TextOptions, not_text};
use crate::error::Problem;
use crate::schema::{Column, Kind, Role, Schema, is_index_name};

const SAMPLE_BYTES: usize = 256 << 10;
/// The sample grows until it has this many lines, or is as long as a record may be.
const SAMPLE_LINES: u64 = 8;
const RECORDS_FOR_DELIMITER: usize = 200;

pub(super) struct Layout {
    pub delimiter: Delimiter,
    pub spelling: Spelling,
    /// Where the rows start, in bytes of UTF-8 and in lines.
    pub body: usize,
    pub body_line: u64,
    /// The columns that hold only `true` and `false`.
    pub booleans: Vec<usize>,
    pub record_bytes: usize,
    pub is_empty: bool,
    pub guesses: Option<String>,
}

struct Sample {
    bytes: Vec<u8>,
    is_whole: bool,
    start: usize,
    start_line: u64,
}

impl Sample {
    fn read(mut reader: impl Read, options: &TextOptions) -> Result<Self, Problem> {
        let (mut bytes, mut size) = (Vec::new(), SAMPLE_BYTES);
        let skipped = options.skip_rows.unwrap_or(0) as u64;
        loop {
            reader.by_ref().take((size - bytes.len()) as u64).read_to_end(&mut bytes)?;
            let head = &bytes[..bytes.len().min(4096)];
            if 20 * head.iter().filter(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()).count()
                > head.len().max(80)
            {
                return Err(not_text());
            }
            let (is_whole, lines) = (bytes.len() < size, super::records::count_lines(&bytes));
            if is_whole
                || lines >= skipped.saturating_add(SAMPLE_LINES)
                || (size >= MAX_RECORD && lines > skipped)
            {
                let mut records = Records { bytes: &bytes, delimiter: Delimiter::Whitespace, at: 0, line: 1 };
                (0..skipped.min(lines + 1)).for_each(|_| records.skip_line());
                let (start, start_line) = (records.at, records.line);
                return Ok(Self { bytes, is_whole, start, start_line });
            } else if size >= MAX_RECORD {
                return Err(too_long(lines + 1));
            }
            size *= 2;
        }
    }

    /// Up to `most` records that are not blank, and the error that ended them early, if one did.
    fn records(&self, delimiter: Delimiter, most: usize) -> (Vec<Record<'_>>, Option<Problem>) {
        let cut = || {
            last_line_end(&self.bytes[self.start..], delimiter)
                .map_or(self.bytes.len(), |len| self.start + len)
        };
        let bytes = &self.bytes[..if self.is_whole { self.bytes.len() } else { cut() }];
        let mut reader = Records { bytes, delimiter, at: self.start, line: self.start_line };
        let mut records = Vec::new();
        while !reader.is_done() && records.len() < most {
            let mut record = Record { start: reader.at, line: reader.line, fields: Vec::new() };
            if let Err(problem) = reader.record(&mut record.fields) {
                return (records, Some(problem));
            } else if !record.fields.iter().all(Field::is_empty) {
                records.push(record);
            }
        }
        (records, None)
    }

    /// The first delimiter that gives a steady table with numbers in it, unless a later one gives
    /// more numbers without merging fields.
    fn guess_delimiter(&self) -> Delimiter {
        let candidates =
            [b'\t', b';', b'|', b','].map(Delimiter::Byte).into_iter().chain([Delimiter::Whitespace]);
        let mut best: Option<(Delimiter, usize, f64)> = None;
        for delimiter in candidates {
            let (records, _) = self.records(delimiter, RECORDS_FOR_DELIMITER);
            let (width, steady) = header::typical_rows(&records);
            let spelling = Spelling::new(None, delimiter, &[]);
            let cells = steady
                .iter()
                .flat_map(|record| record.fields.iter().take(200))
                .map(|field| spelling.read(field.trimmed()));
            let (numbers, all) =
                cells.fold((0, 0), |(numbers, all), cell| (numbers + u32::from(cell != Cell::Word), all + 1));
            let share = f64::from(numbers) / f64::from(all.max(1));
            let is_better = match best {
                None => delimiter != Delimiter::Whitespace || share > 0.0,
                Some((_, fields, known)) => {
                    share > known
                        && (share == 1.0
                            || known == 0.0
                            || (width >= fields && delimiter != Delimiter::Whitespace))
                }
            };
            // Words and numbers between spaces are more often one text than several columns.
            let splits_text = delimiter == Delimiter::Whitespace && best.is_some() && share <= 0.5;
            if width > 1
                && 4 * steady.len() > records.iter().filter(|record| !record.is_comment()).count()
                && is_better
                && !splits_text
            {
                best = Some((delimiter, width, share));
            }
        }
        best.map_or(Delimiter::Byte(b','), |(delimiter, ..)| delimiter)
    }
}

fn guess_decimal(records: &[Record<'_>]) -> Option<Decimal> {
    let fields = records[records.len().min(2) / 2..]
        .iter()
        .filter(|record| !record.is_comment())
        .flat_map(|record| &record.fields);
    let mut marks = fields.filter_map(|field| evidence(field.trimmed()));
    marks.next().filter(|&first| marks.all(|mark| mark == first))
}

pub(super) fn sniff(reader: impl Read, options: &TextOptions) -> Result<(Schema, Layout), Problem> {
    let sample = Sample::read(reader, options)?;
    let delimiter = options.delimiter.unwrap_or_else(|| sample.guess_delimiter());
    let (mut records, stopped) = sample.records(delimiter, usize::MAX);
    // The rows are parsed again later, so an error far enough down is reported then.
    let is_whole = sample.is_whole && stopped.is_none();
    if let Some(problem) = stopped.filter(|_| records.len() < 2) {
        return Err(problem);
    } else if is_whole {
        records.truncate(records.len().saturating_sub(options.skip_footer.unwrap_or(0)));
    }
    let spelling = Spelling::new(
        options.decimal.or_else(|| guess_decimal(&records)),
        delimiter,
        &options.missing_values,
    );
    let heading = header::find(&records, delimiter, &spelling, options)?;
    let rows: Vec<&Record<'_>> = records[heading.first_row..]
        .iter()
        .filter(|record| record.fields.len() >= heading.names.len())
        .collect();

    let mut booleans = Vec::new();
    let column = |(place, name): (usize, &String)| {
        let fields = || rows.iter().map(|row| &row.fields[place]);
        let kind = match header::classify(fields(), &spelling) {
            _ if is_whole && fields().all(Field::is_empty) => Kind::Blank,
            header::Content::Words => Kind::Other,
            header::Content::Booleans => {
                booleans.push(place);
                Kind::Number(NumberType::F64)
            }
            header::Content::Numbers | header::Content::Nothing => Kind::Number(NumberType::F64),
        };
        let field = Some(Arc::new(arrow_schema::Field::new(name, DataType::Utf8, true)));
        let dates =
            if header::are_serial_dates(name, fields(), &spelling) { Role::SerialDates } else { Role::Data };
        Column {
            name: name.clone(),
            kind,
            role: dates.max(Role::index_if(place < heading.labels || is_index_name(name))),
            field,
        }
    };
    let schema = Schema {
        columns: heading.names.iter().enumerate().map(column).collect(),
        named: heading.has_names,
        indexing: None,
    };

    let guesses = [
        options.delimiter.is_none().then(|| format!("fields are separated by {delimiter}")),
        (options.decimal.is_none() && spelling.decimal == Some(Decimal::Comma))
            .then(|| "the decimal mark is a comma".into()),
        heading.guess,
    ];
    let guesses: Vec<String> = guesses.into_iter().flatten().collect();
    let (body, body_line) = match heading.first_row.checked_sub(1).map(|last| &records[last]) {
        None => (sample.start, sample.start_line),
        Some(last) => {
            let mut reader = Records { bytes: &sample.bytes, delimiter, at: last.start, line: last.line };
            reader.record(&mut Vec::new())?;
            (reader.at, reader.line)
        }
    };
    let layout = Layout {
        delimiter,
        spelling,
        body,
        body_line,
        booleans,
        record_bytes: (sample.bytes.len() - body) / rows.len().max(1) + 1,
        is_empty: is_whole && heading.first_row == records.len(),
        guesses: (!guesses.is_empty() && !records.is_empty())
            .then(|| format!("guessed that {}", guesses.join(", "))),
    };
    Ok((schema, layout))
}
