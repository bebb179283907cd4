//! libsvm and SVMlight text: `label qid:N index:value ... # comment`. The width is not stated, so
//! opening a file looks at the ends of all its lines.

use std::io::Read;
use std::sync::Arc;

use arrow_array::builder::StringBuilder;
use arrow_schema::{DataType, Field};
use eigenstream_block::{NumberType, Origin, Place, RowNumbers, SparseRows, Values};

use super::chunks::{Chunk, Chunker, HELD_BACK};
use super::encoding::as_utf8;
use super::libsvm_lines::lines;
use super::libsvm_lines::{FirstWords, Line, split_index, split_word};
use super::number::{Cell, Spelling};
use super::records::Dialect;
use crate::columns::Column;
use crate::columns::{Binding, Indexing, Kind, MAX_COLUMNS, Role, Schema};
use crate::error::Problem;
use crate::format::sparse::{Picker, footprint, is_full};
use crate::format::table::{Batch, Buffers, Footprint, Opened, Part, Piece, Pieces, Request, Sink, Table};
use crate::options::{Decimal, Delimiter, TextOptions};
use crate::storage::Stream;

const LINES: Dialect = Dialect { delimiter: Delimiter::Whitespace, quote: None };
/// The columns that a line can have besides its pairs.
const TAGS: [&str; 3] = ["label", "weight", "qid"];

struct Libsvm {
    stream: Stream,
    options: TextOptions,
    rows: u64,
    cells: u64,
    bytes: u64,
    longest_line: usize,
    /// The place in `TAGS` of each column of its schema.
    tags: Vec<usize>,
}

pub(crate) fn open_libsvm(stream: Stream, options: &TextOptions) -> Result<Opened, Problem> {
    let delimited = [
        (options.skip_footer.is_some_and(|lines| lines > 0), "[[skip_footer]]"),
        (options.header_rows.is_some_and(|rows| rows > 0), "a header"),
        (options.decimal == Some(Decimal::Comma), "a decimal comma"),
    ];
    if let Some((_, option)) = delimited.into_iter().find(|(is_given, _)| *is_given) {
        return Err(Problem::Unsupported(format!("this is libsvm text, which can't be read with {option}")));
    }
    let stream = stream.into_repeatable()?;
    let mut file = Libsvm {
        stream,
        options: options.clone(),
        rows: 0,
        cells: 0,
        bytes: 0,
        longest_line: 0,
        tags: Vec::new(),
    };
    let (mut indexing, first_words) = file.measure()?;
    if options.label_weights.is_none() && first_words.are_labels()? {
        file.options.label_weights = Some(true);
        (indexing, _) = file.measure()?;
    }
    let column = |&tag: &usize| Column {
        name: TAGS[tag].into(),
        kind: Kind::Number(NumberType::F64),
        role: Role::Index,
        field: Some(Arc::new(Field::new(TAGS[tag], DataType::Utf8, true))),
    };
    let columns = file.tags.iter().map(column).collect();
    Ok((
        Schema { columns: Arc::new(columns), named: true, indexing: Some(indexing), ..Schema::default() },
        Box::new(file),
    ))
}

impl Libsvm {
    /// Reads the whole file for its size and its indices.
    fn measure(&mut self) -> Result<(Indexing, FirstWords), Problem> {
        self.rows = 0;
        self.cells = 0;
        self.bytes = 0;
        let options = &self.options;
        let mut first_words = FirstWords::default();
        let mut indexing =
            Indexing { first: options.first_index, width: options.width, has_zero: false, highest: 0 };
        let mut has_tag = [true, false, false];
        for chunk in self.chunks(1 << 20)? {
            let Chunk { bytes, first_line, .. } = chunk?;
            // scikit-learn says so in the comments that it writes.
            let says = |words: &str| {
                self.rows == 0
                    && bytes.starts_with(b"#")
                    && memchr::memmem::find(&bytes, format!("# Column indices are {words}-based").as_bytes())
                        .is_some()
            };
            indexing.first = indexing.first.or(says("zero").then_some(0)).or(says("one").then_some(1));
            for (number, line) in lines(&bytes, first_line, options) {
                first_words.note(&line);
                let Line { tags, pairs } = line;
                let last = pairs
                    .iter()
                    .rposition(u8::is_ascii_whitespace)
                    .map_or(pairs, |space| &pairs[space + 1..]);
                let [lowest, highest] = [pairs, last].map(|pair| split_index(pair).map(|(index, _)| index));
                if let Some(index) = highest.filter(|&index| index > MAX_COLUMNS as u64) {
                    return Err(Problem::TooLarge(format!(
                        "line {number} has the index {index}, and the limit is {MAX_COLUMNS} columns"
                    )));
                }
                indexing.has_zero |= lowest == Some(0);
                indexing.highest = indexing.highest.max(highest.unwrap_or(0) as usize);
                has_tag = std::array::from_fn(|tag| has_tag[tag] || tags[tag].is_some());
                self.rows += 1;
                self.cells += memchr::memchr_iter(b':', pairs).count() as u64;
                self.longest_line = self.longest_line.max(pairs.len());
            }
            self.bytes += bytes.len() as u64;
        }
        self.tags = (0..TAGS.len()).filter(|&tag| has_tag[tag]).collect();
        Ok((indexing, first_words))
    }

    fn chunks(&self, size: usize) -> Result<Chunker<impl Read + Send + use<>>, Problem> {
        Ok(Chunker::new(as_utf8(self.stream.read()?.0, &self.options)?, LINES, 1, size))
    }

    fn piece_bytes(&self, request: &Request<'_>) -> usize {
        request.piece_bytes((self.bytes / self.rows.max(1)) as usize).min(self.bytes as usize)
    }
}

impl Table for Libsvm {
    fn is_text(&self) -> bool {
        true
    }

    fn options(&self) -> &[&'static str] {
        &["first_index", "width", "label_weights", "no_header", "skip_rows", "encoding"]
    }

    fn extension(&self) -> &'static str {
        "parquet"
    }

    fn rows(&self) -> Option<u64> {
        Some(self.rows)
    }

    fn listed_per_row(&self, _: &Schema, _: &Binding) -> Option<f64> {
        Some(self.cells as f64 / self.rows.max(1) as f64)
    }

    fn is_slow(&self) -> bool {
        true
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        Ok(footprint(
            request,
            self.cells,
            (self.piece_bytes(request) + HELD_BACK + 2 * self.longest_line) as u64,
        ))
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let indexed = request.binding.indexed.as_ref().expect("its schema has an indexing");
        let picker = Arc::new(Picker::new(&indexed.features, indexed.width));
        Ok(Box::new(self.chunks(self.piece_bytes(&request))?.map(move |chunk| {
            let part = Unparsed { file: self, request, picker: picker.clone(), chunk: chunk? };
            Ok(Piece { rows: None, stored_bytes: 0, part: Box::new(part) })
        })))
    }
}

struct Unparsed<'a> {
    file: &'a Libsvm,
    request: Request<'a>,
    picker: Arc<Picker>,
    chunk: Chunk,
}

fn read_number(text: &[u8], spelling: &Spelling) -> Result<f64, String> {
    match spelling.read(text) {
        Cell::Number(number) => Ok(number),
        Cell::Missing if !text.is_empty() => Ok(f64::NAN),
        _ => Err(format!("'{}' is not a number", excerpt(text))),
    }
}

fn excerpt(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(40)]).into()
}

impl Unparsed<'_> {
    fn parse_pairs(
        &self,
        mut pairs: &[u8],
        spelling: &Spelling,
        rows: &mut SparseRows,
    ) -> Result<(), String> {
        let indexed = self.request.binding.indexed.as_ref().expect("its schema has an indexing");
        let first = u64::from(indexed.first);
        let mut least = 0;
        while !pairs.is_empty() {
            let (index, rest) = split_index(pairs).ok_or_else(|| {
                format!(
                    "'{}' is not INDEX:VALUE; leave lines above the rows out with [[skip_rows]]",
                    excerpt(split_word(pairs).0)
                )
            })?;
            let (value, rest) = split_word(rest);
            if index < least {
                return Err(format!(
                    "the index {index} follows {}, and the indices of a line must rise",
                    least - 1
                ));
            } else if index < first {
                return Err(
                    "there is an index 0, where the columns are counted from 1; see [[first_index]]".into()
                );
            } else if index - first >= indexed.width as u64 {
                return Err(format!(
                    "the index {index} lies beyond the {} columns; to leave room for it, fit with [[width]]",
                    indexed.width
                ));
            }
            rows.push((index - first) as usize, read_number(value, spelling)?);
            pairs = rest;
            least = index + 1;
        }
        rows.starts.push(rows.indices.len());
        Ok(())
    }
}

impl Part for Unparsed<'_> {
    fn held_bytes(&self) -> u64 {
        self.chunk.bytes.capacity() as u64
    }

    fn read(self: Box<Self>, _: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let binding = self.request.binding;
        let spelling = Spelling::new(
            Some(Decimal::Point),
            Delimiter::Whitespace,
            &[&self.file.options.missing_values, self.request.markers].concat(),
        );
        let mut rows = SparseRows::default();
        let mut spare = SparseRows::default();
        let mut numbers = Vec::new();
        let mut weights = Vec::new();
        let mut carried: Vec<StringBuilder> = binding.carried.iter().map(|_| StringBuilder::new()).collect();
        let mut lines = lines(&self.chunk.bytes, self.chunk.first_line, &self.file.options).peekable();
        while let Some((number, Line { tags, pairs })) = lines.next() {
            let refuse = |complaint| Problem::Row { place: Place::Line(number), column: None, complaint };
            self.parse_pairs(pairs, &spelling, &mut rows).map_err(refuse)?;
            // XGBoost gives a line without a weight the weight 1.
            let tag = |place: usize| match self.file.tags[place] {
                tag if TAGS[tag] == "weight" => tags[tag].or(Some(b"1")),
                tag => tags[tag],
            };
            weights.extend(
                binding
                    .weights
                    .map(|place| read_number(tag(place).unwrap_or(b"nan"), &spelling))
                    .transpose()
                    .map_err(refuse)?,
            );
            for (&place, column) in binding.carried.iter().zip(&mut carried) {
                column.append_option(tag(place).map(String::from_utf8_lossy));
            }
            numbers.push(number);
            if is_full(&rows, &self.request) || lines.peek().is_none() {
                let block = self
                    .picker
                    .block(&rows, &mut spare, NumberType::F64)
                    .with_weights(binding.weights.map(|_| Values::of(&weights)));
                let origin = Origin { file: Some(self.request.file), rows: RowNumbers::Lines(&numbers) };
                sink(Batch {
                    block: block.with_origin(origin),
                    carried: carried.iter_mut().map(|column| Arc::new(column.finish()) as _).collect(),
                })?;
                rows.clear();
                numbers.clear();
                weights.clear();
            }
        }
        Ok(())
    }
}
