//! Matrix Market text, alone or with lists of barcodes and features beside it.

use std::io::{BufRead, BufReader, Read};

use eigenstream_block::{NumberType, Place};

use super::annotated::{Frames, Matrix, files_beside, frames_beside, open_annotated};
use super::sparse::{Cell, CellSink, SparseMatrix};
use super::table::{Candidate, Format, Holds, Opened};
use super::text::{as_utf8, chunks_of_lines};
use crate::error::Problem;
use crate::options::TextOptions;
use crate::storage::Stream;

pub(super) const MATRIX_MARKET: Format = Format {
    companions: files_beside,
    ..Format::new("Matrix Market", is_market, open).holding(Holds::OneArray)
};

const BANNER: &str = "matrixmarket";
const MAX_HEADER: u64 = 16 << 20;
const CHUNK_BYTES: usize = 1 << 20;

/// Its lines of row, column and value must never pass for a table of three features.
fn is_market(file: &Candidate<'_>) -> bool {
    let has_banner = || {
        let mut start = String::new();
        let _ = file.stream.preview(|reader| {
            Ok(as_utf8(reader, &file.options.text)?.take(32).read_to_string(&mut start)?)
        });
        start.starts_with('%')
            && start.trim_start_matches(['%', ' ']).to_ascii_lowercase().starts_with(BANNER)
    };
    // A byte-order mark starts with one of the last three.
    file.extension == "mtx" || (matches!(file.head.first(), Some(b'%' | 0xef | 0xfe | 0xff)) && has_banner())
}

#[derive(Clone, Copy)]
struct Header {
    shape: [u64; 2],
    /// The entries that it lists.
    entries: u64,
    /// Whether they are all cells, column by column and without indices.
    is_dense: bool,
    /// Nothing for a pattern, each of whose entries is 1.
    number_type: Option<NumberType>,
    /// What an entry is multiplied by to give its mirror image, if only one triangle is listed.
    mirror: Option<f64>,
    lines: u64,
}

fn open(Candidate { stream, path, options, companions, .. }: Candidate<'_>) -> Result<Opened, Problem> {
    let text = options.text.clone();
    let header =
        stream.preview(|reader| read_header(BufReader::new(as_utf8(reader, &text)?.take(MAX_HEADER))))?;
    let cells = header.entries.saturating_mul(if header.mirror.is_some() { 2 } else { 1 });
    let list = move |sink: &mut CellSink<'_>| read_entries(&stream, &text, header, sink);
    let matrix =
        SparseMatrix::listed(header.shape, cells, header.number_type.unwrap_or(NumberType::I64), list)?;
    let (matrix, frames) = frames_beside(matrix, (path, companions), &options.array)?;
    open_annotated(Matrix::Sparse(matrix), Frames { options: vec!["encoding"], ..frames }, &options.array)
}

fn read_header(reader: impl BufRead) -> Result<Header, Problem> {
    let mut lines =
        reader.split(b'\n').map(|line| line.map(|line| String::from_utf8_lossy(&line).to_ascii_lowercase()));
    let banner = lines.next().transpose()?.unwrap_or_default();
    let words = Vec::from_iter(banner.trim_start_matches('%').split_whitespace());
    let (&[BANNER, "matrix", layout @ ("coordinate" | "array"), field, symmetry], true) =
        (&words[..], banner.starts_with('%'))
    else {
        return Err(Problem::damaged(
            "its first line is not like '%%MatrixMarket matrix coordinate real general'",
        ));
    };
    let unknown = || {
        Problem::Unsupported(format!(
            "a {field:.20} {symmetry:.20} matrix can't be read; its entries must be real"
        ))
    };
    let number_type = match (field, layout) {
        ("real" | "double", _) => Some(NumberType::F64),
        ("integer" | "unsigned-integer", _) => Some(NumberType::I64),
        ("pattern", "coordinate") => None,
        _ => return Err(unknown()),
    };
    let mirror = match symmetry {
        "general" => None,
        "symmetric" | "hermitian" => Some(1.0),
        "skew-symmetric" => Some(-1.0),
        _ => return Err(unknown()),
    };
    for (line, number) in lines.zip(2..) {
        let line = line?;
        if is_comment(line.as_bytes()) {
            continue;
        }
        let sizes: Option<Vec<u64>> =
            line.split_whitespace().map(|word| whole_number(word.as_bytes())).collect();
        let (shape, entries) = match (sizes.as_deref(), layout, mirror) {
            (Some(&[rows, columns, ..]), _, Some(_)) if rows != columns => break,
            (Some(&[rows, columns, entries]), "coordinate", _) => ([rows, columns], entries),
            (Some(&[rows, columns]), "array", None) => ([rows, columns], rows.saturating_mul(columns)),
            (Some(&[rows, _]), "array", Some(1.0)) => ([rows; 2], rows.saturating_mul(rows + 1) / 2),
            (Some(&[rows, _]), "array", _) => ([rows; 2], rows.saturating_mul(rows.saturating_sub(1)) / 2),
            _ => break,
        };
        return Ok(Header {
            shape,
            entries,
            is_dense: layout == "array",
            number_type,
            mirror,
            lines: number,
        });
    }
    Err(Problem::damaged("no line of sizes that fits its first line comes after the comments"))
}

fn is_comment(line: &[u8]) -> bool {
    matches!(line.trim_ascii_start(), [] | [b'%', ..])
}

/// R writes 100000 as `1e+05`.
fn whole_number(word: &[u8]) -> Option<u64> {
    let digit = |number: u64, byte: &u8| byte.is_ascii_digit().then(|| 10 * number + u64::from(byte - b'0'));
    let spelt = || {
        fast_float2::parse(word)
            .ok()
            .filter(|number: &f64| number.fract() == 0.0 && (0.0..1e15).contains(number))
    };
    (word.len() < 16).then(|| word.iter().try_fold(0, digit)).flatten().or_else(|| Some(spelt()? as u64))
}

/// Follows the entries of one file.
struct Entries {
    header: Header,
    count: u64,
    /// The row and the column of the next entry of a dense matrix.
    next: [u64; 2],
    /// Whether there has been an entry above the diagonal, and one below it.
    sides: [bool; 2],
}

fn read_entries(
    stream: &Stream,
    options: &TextOptions,
    header: Header,
    sink: &mut CellSink<'_>,
) -> Result<(), Problem> {
    let mut entries = Entries { header, count: 0, next: [header.first_row(0), 0], sides: [false; 2] };
    for chunk in chunks_of_lines(as_utf8(stream.read()?.0, options)?, CHUNK_BYTES) {
        let chunk = chunk?;
        for (line, number) in chunk.bytes.split(|&byte| byte == b'\n').zip(chunk.first_line..) {
            if number <= header.lines || is_comment(line) {
                continue;
            }
            let blame = |complaint| Problem::Row { place: Place::Line(number), column: None, complaint };
            let cell = entries.parse(line).map_err(blame)?;
            if cell.value != 0.0 {
                sink(cell)?;
                if let Some(factor) = header.mirror.filter(|_| cell.row != cell.column) {
                    sink(Cell { row: cell.column, column: cell.row, value: factor * cell.value })?;
                }
            }
        }
    }
    match entries.count {
        count if count == header.entries => Ok(()),
        count => Err(Problem::damaged(format!("it states {} entries, and has {count}", header.entries))),
    }
}

impl Header {
    /// The first row that a dense matrix lists of a `column`.
    fn first_row(&self, column: u64) -> u64 {
        self.mirror.map_or(0, |factor| column + u64::from(factor < 0.0))
    }
}

impl Entries {
    fn parse(&mut self, line: &[u8]) -> Result<Cell, String> {
        let Header { shape, entries, is_dense, number_type, mirror, .. } = self.header;
        let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let malformed = || {
            format!("'{:.60}' is not an entry of this kind of matrix", String::from_utf8_lossy(line).trim())
        };
        self.count += 1;
        if self.count > entries {
            return Err(format!("the file states only {entries} entries"));
        }
        let [row, column] = if is_dense {
            let [row, column] = self.next;
            self.next = if row + 1 < shape[0] {
                [row + 1, column]
            } else {
                [self.header.first_row(column + 1), column + 1]
            };
            [row, column]
        } else {
            let mut index = || {
                words.next().and_then(whole_number).map(|index| index.wrapping_sub(1)).ok_or_else(malformed)
            };
            [index()?, index()?]
        };
        if row >= shape[0] || column >= shape[1] {
            return Err(format!(
                "an index lies outside the {} rows and {} columns, which count from 1",
                shape[0], shape[1]
            ));
        }
        let number =
            |word| whole_number(word).map(|whole| whole as f64).or_else(|| fast_float2::parse(word).ok());
        let value = if number_type.is_some() { words.next().and_then(number) } else { Some(1.0) };
        self.sides = [self.sides[0] | (row < column), self.sides[1] | (row > column)];
        if mirror.is_some() && self.sides == [true; 2] {
            return Err("a symmetric matrix lists one triangle, and this one has entries in both".into());
        }
        let value = value.filter(|_| words.next().is_none()).ok_or_else(malformed)?;
        Ok(Cell { row: row as u32, column: column as u32, value })
    }
}
