//! Guessing a text file's layout from its start. A guess that could misread in silence is an error.

use std::io::Read;
use std::sync::Arc;

use arrow_schema::DataType;
use eigenstream_block::NumberType;

use super::chunks::{MAX_RECORD, last_line_end, too_long};
use super::content::{Content, are_serial_dates, classify};
use super::encoding::not_text;
use super::header::{self, Heading, Record};
use super::number::{Cell, Spelling, evidence};
use super::records::{Dialect, Field, Records};
use super::style::{Style, WORDS, find_fence, gct_style};
use crate::columns::Column;
use crate::columns::{Kind, Role, Schema, is_index_name};
use crate::error::Problem;
use crate::meaning::Meaning;
use crate::options::{Decimal, Delimiter, Quote, TextOptions};

const SAMPLE_BYTES: usize = 256 << 10;
/// The sample grows until it has this many lines, or is as long as a record may be.
const SAMPLE_LINES: u64 = 8;
const RECORDS_FOR_DELIMITER: usize = 200;
/// With fewer numbers in a line, and no line of counts, a file is not taken for word vectors.
const SHORTEST_WORD_VECTOR: usize = 16;

/// The columns that describe each person in PLINK's `.raw`. Its other columns count alleles.
const PLINK_LABELS: [&str; 6] = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"];

pub(super) struct Layout {
    pub dialect: Dialect,
    pub style: Style,
    pub spelling: Spelling,
    /// Where the rows start, in bytes of UTF-8 and in lines.
    pub body: usize,
    pub body_line: u64,
    /// What each column holds.
    pub contents: Vec<Content>,
    pub record_bytes: usize,
    pub is_empty: bool,
    pub guesses: Option<String>,
}

struct Sample {
    bytes: Vec<u8>,
    is_whole: bool,
    start: usize,
    start_line: u64,
    style: Style,
}

impl Sample {
    fn read(mut reader: impl Read, options: &TextOptions) -> Result<Self, Problem> {
        let mut bytes = Vec::new();
        let mut size = SAMPLE_BYTES;

        loop {
            reader.by_ref().take((size - bytes.len()) as u64).read_to_end(&mut bytes)?;
            let head = &bytes[..bytes.len().min(4096)];
            if 20 * head.iter().filter(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()).count()
                > head.len().max(80)
            {
                return Err(not_text());
            }
            let is_whole = bytes.len() < size;
            let lines = super::records::count_lines(&bytes);
            let (fence, is_in_preamble) =
                if options.skip_rows.is_none() { find_fence(&bytes) } else { (None, false) };
            let gct = if options.skip_rows.is_none() && bytes.starts_with(b"#1.") {
                gct_style(&bytes)
            } else {
                None
            };
            let skipped = gct.map(|_| 2).or(fence).or(options.skip_rows).unwrap_or(0) as u64;
            let notes = if let Some(Style::Gct { notes, .. }) = gct { notes as u64 } else { 0 };
            if is_whole
                || (lines >= skipped.saturating_add(notes + SAMPLE_LINES) && !is_in_preamble)
                || (size >= MAX_RECORD && lines > skipped)
            {
                let mut records = Records { bytes: &bytes, dialect: WORDS, at: 0, line: 1 };
                for _ in 0..skipped.min(lines + 1) {
                    records.skip_line();
                }
                let (start, start_line) = (records.at, records.line);
                let style = gct.unwrap_or(if fence.is_some() { Style::Fenced } else { Style::Plain });
                return Ok(Self { bytes, is_whole, start, start_line, style });
            } else if size >= MAX_RECORD {
                return Err(too_long(lines + 1));
            }
            size *= 2;
        }
    }

    /// Up to `most` records that are not blank, and the error that ended them early, if one did.
    fn records(&self, dialect: Dialect, most: usize) -> (Vec<Record<'_>>, Option<Problem>) {
        let cut = || {
            last_line_end(&self.bytes[self.start..], dialect).map_or(self.bytes.len(), |len| self.start + len)
        };
        let bytes = &self.bytes[..if self.is_whole { self.bytes.len() } else { cut() }];
        let mut reader = Records { bytes, dialect, at: self.start, line: self.start_line };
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
    fn guess_delimiter(&self, quote: Option<u8>) -> Delimiter {
        let candidates =
            [b'\t', b';', b'|', b','].map(Delimiter::Byte).into_iter().chain([Delimiter::Whitespace]);
        let mut best: Option<(Delimiter, usize, f64)> = None;
        for delimiter in candidates {
            let (records, _) = self.records(Dialect { delimiter, quote }, RECORDS_FOR_DELIMITER);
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

    /// If these are word vectors: the length of a vector, and the number of records above the first.
    /// Their words can be quotes, `#` or numbers, which would all mislead the usual guesses.
    fn word_vectors(&self) -> Option<(usize, usize)> {
        let (records, _) = self.records(WORDS, RECORDS_FOR_DELIMITER);
        let is_number = |field: &Field<'_>| fast_float2::parse::<f64, _>(field.raw).is_ok();
        let whole = |field: &Field<'_>| field.text()?.parse::<usize>().ok();
        let (length, above) = match &records.first()?.fields[..] {
            [count, length] => (whole(count).and(whole(length)).filter(|&length| length > 1)?, 1),
            fields if fields.len() > SHORTEST_WORD_VECTOR => (fields.len() - 1, 0),
            _ => return None,
        };
        let rows = &records[above..];
        let is_vector =
            |row: &Record<'_>| row.fields[1..].len() == length && row.fields[1..].iter().all(is_number);
        // Without a line of counts, the first line must not be a header of years or ids above labelled rows.
        let is_headless = rows.first()?.fields[1..].iter().any(|field| field.raw.starts_with(b"-"));
        let is_word = |row: &&Record<'_>| {
            !is_number(&row.fields[0]) && !matches!(row.fields[0].raw, [b'"', _, .., b'"'])
        };
        let has_words = 2 * rows.iter().filter(is_word).count() > rows.len();
        (rows.iter().all(is_vector) && (above == 1 || (has_words && is_headless))).then_some((length, above))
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
    let allows_words = options.delimiter.is_none_or(|delimiter| delimiter == Delimiter::Whitespace)
        && options.quote.is_none_or(|quote| quote == Quote::None)
        && options.header_rows.is_none_or(|rows| rows == 0);
    let word_vectors = allows_words.then(|| sample.word_vectors()).flatten();
    let quote = match options.quote {
        None => Some(b'"'),
        Some(Quote::Byte(quote)) => Some(quote),
        Some(Quote::None) => None,
    };
    let (style, dialect) = match word_vectors {
        Some(_) => (Style::WordVectors, WORDS),
        None => {
            let delimiter = options.delimiter.unwrap_or_else(|| sample.guess_delimiter(quote));
            (sample.style, Dialect { delimiter, quote })
        }
    };
    let delimiter = dialect.delimiter;
    let (mut records, stopped) = sample.records(dialect, usize::MAX);
    // The rows are parsed again later, so an error far enough down is reported then.
    let is_whole = sample.is_whole && stopped.is_none();
    if let Some(problem) = stopped.filter(|_| records.len() < 2) {
        return Err(problem);
    } else if is_whole {
        records.truncate(
            records.len().saturating_sub(options.skip_footer.unwrap_or(usize::from(style == Style::Fenced))),
        );
    }
    let spelling = Spelling::new(
        options.decimal.or_else(|| guess_decimal(&records)),
        delimiter,
        &options.missing_values,
    );
    let heading = match word_vectors {
        Some((length, above)) => Heading {
            names: (0..=length).map(|place| place.to_string()).collect(),
            has_names: false,
            labels: 1,
            first_row: above,
            guess: Some("each line is a word and its vector".into()),
        },
        // The marks say where the table starts, and its first row names the samples.
        None if style != Style::Plain => {
            let (labels, notes) =
                if let Style::Gct { labels, notes } = style { (labels, notes) } else { (1, 0) };
            let options = TextOptions {
                skip_rows: Some(0),
                header_rows: options.header_rows.or(Some(1)),
                ..options.clone()
            };
            let found = header::find(&records, delimiter, &spelling, &options)?;
            Heading { labels, first_row: (found.first_row + notes).min(records.len()), ..found }
        }
        None => header::find(&records, delimiter, &spelling, options)?,
    };
    let is_of_plink = heading.names.iter().take(PLINK_LABELS.len()).eq(PLINK_LABELS);
    let labels = if is_of_plink { PLINK_LABELS.len() } else { heading.labels };
    let rows: Vec<&Record<'_>> = records[heading.first_row..]
        .iter()
        .filter(|record| record.fields.len() >= heading.names.len())
        .collect();

    let content = |place: usize| match place {
        0 if matches!(style, Style::WordVectors | Style::Gct { .. }) => Content::Words,
        _ => classify(rows.iter().map(|row| &row.fields[place]), &spelling),
    };
    let contents: Vec<Content> = (0..heading.names.len()).map(content).collect();
    let column = |(place, name): (usize, &String)| {
        let fields = || rows.iter().map(|row| &row.fields[place]);
        let kind = match contents[place] {
            _ if is_whole && fields().all(Field::is_empty) => Kind::Blank,
            Content::Words => Kind::Other,
            Content::Vectors(_) => Kind::Vector(NumberType::F64),
            Content::Numbers | Content::Booleans | Content::Nothing => Kind::Number(NumberType::F64),
        };
        let field = Some(Arc::new(arrow_schema::Field::new(name, DataType::Utf8, true)));
        let dates = if are_serial_dates(name, fields(), &spelling) { Role::SerialDates } else { Role::Data };
        Column {
            name: name.clone(),
            kind,
            role: dates.max(Role::index_if(place < labels || is_index_name(name))),
            field,
        }
    };
    let schema = Schema {
        columns: Vec::from_iter(heading.names.iter().enumerate().map(column)).into(),
        named: heading.has_names,
        meaning: match style {
            Style::Gct { .. } => Meaning::of_each("gene", "sample"),
            _ if is_of_plink => Meaning::of_each("person", "variant"),
            _ => Meaning::default(),
        },
        ..Schema::default()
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
            let mut reader = Records { bytes: &sample.bytes, dialect, at: last.start, line: last.line };
            reader.record(&mut Vec::new())?;
            (reader.at, reader.line)
        }
    };
    let layout = Layout {
        dialect,
        style,
        spelling,
        body,
        body_line,
        contents,
        record_bytes: (sample.bytes.len() - body) / rows.len().max(1) + 1,
        is_empty: is_whole && heading.first_row == records.len(),
        guesses: (!guesses.is_empty() && !records.is_empty())
            .then(|| format!("guessed that {}", guesses.join(", "))),
    };
    Ok((schema, layout))
}
