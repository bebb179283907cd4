//! The lines of a JSON Lines file in chunks, which any thread parses.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::sync::Mutex;

use arrow_array::RecordBatch;
use arrow_schema::Field;
use eigenstream_block::{NumberType, Place};
use serde_json::Value;

use super::fields::{Cells, Holds, for_each_field};
use super::syntax::parse_leniently;
use crate::columns::{Kind, Schema, check_width, list};
use crate::error::Problem;
use crate::format::arrow::emit;
use crate::format::table::{
    Buffers, Candidate, Footprint, Opened, Part, Piece, Pieces, Request, Sink, Table,
};
use crate::format::text::{Chunk, HELD_BACK, as_utf8, chunks_of_lines};
use crate::lock::lock;
use crate::options::TextOptions;
use crate::storage::Stream;

/// The fields and their types come from this much of the start.
const SAMPLE_BYTES: usize = 1 << 20;
/// A block ends after about this much text.
const BLOCK_BYTES: usize = 1 << 20;

struct JsonLines {
    stream: Stream,
    options: TextOptions,
    holds: Vec<Holds>,
    places: HashMap<String, usize>,
    /// The mean length of a line, and the number of lines, in the sample.
    line_bytes: usize,
    lines: usize,
    /// Some of the fields that only came after the sample.
    late: Mutex<BTreeSet<String>>,
}

/// Each line of a `chunk` with its number, and its object unless it is blank.
fn objects(chunk: &Chunk) -> impl Iterator<Item = Result<(u64, usize, Option<Value>), Problem>> {
    chunk.bytes.split_inclusive(|&byte| byte == b'\n').zip(chunk.first_line..).map(|(line, number)| {
        let complain = |complaint| Problem::Row { place: Place::Line(number), column: None, complaint };
        match (!line.trim_ascii().is_empty()).then(|| parse_leniently(line)) {
            Some(Err(error)) => {
                let cause = error.to_string();
                Err(complain(format!(
                    "each line must be one JSON object, but there is: {}",
                    cause.split(" at line").next().unwrap_or_default()
                )))
            }
            Some(Ok(value)) if !value.is_object() => {
                Err(complain("each line must be one JSON object, such as {\"vector\": [1, 2]}".into()))
            }
            parsed => Ok((number, line.len(), parsed.and_then(Result::ok))),
        }
    })
}

pub(super) fn open(Candidate { stream, options, .. }: Candidate<'_>) -> Result<Opened, Problem> {
    let sample = stream.preview(|reader| {
        chunks_of_lines(as_utf8(reader, &options.text)?, SAMPLE_BYTES)
            .next()
            .expect("there is always a last chunk")
    })?;
    let mut names = Vec::new();
    let mut holds = Vec::new();
    let mut places = HashMap::new();
    let mut lines = 0;
    // For each field, how many more of its values are text than are not.
    let mut text_lead = Vec::<i64>::new();
    for line in objects(&sample) {
        let (.., Some(object)) = line? else { continue };
        for_each_field(&object, "", &mut |name, value| {
            let place = *places.entry(name.to_owned()).or_insert_with(|| {
                names.push(name.to_owned());
                holds.push(Holds::Nothing);
                text_lead.push(0);
                names.len() - 1
            });
            let found = Holds::of(value);
            let is_marker = value.as_str().is_some_and(|text| {
                text == "NaN" || options.text.missing_values.iter().any(|marker| marker == text)
            });
            text_lead[place] += if found == Holds::Nothing || is_marker {
                0
            } else if found == Holds::Text {
                1
            } else {
                -1
            };
            if !is_marker && !matches!(holds[place], Holds::Vectors(_)) {
                holds[place] = holds[place].max(found);
            }
        });
        lines += 1;
    }
    check_width(names.len() as u64)?;
    for (holds, _) in holds
        .iter_mut()
        .zip(text_lead)
        .filter(|(holds, lead)| *lead > 0 && !matches!(holds, Holds::Vectors(_)))
    {
        *holds = Holds::Text;
    }
    let fields = names.iter().zip(&holds).map(|(name, holds)| Field::new(name, holds.data_type(), true));
    let mut schema = Schema::from_arrow(&arrow_schema::Schema::new(Vec::from_iter(fields)));
    for (column, holds) in schema.columns_mut().iter_mut().zip(&holds) {
        // A later line may have a fraction, or the first value of a field.
        column.kind = match holds {
            Holds::Nothing => Kind::Blank,
            Holds::Booleans | Holds::Integers => Kind::Number(NumberType::F64),
            _ => column.kind,
        };
    }
    let line_bytes = sample.bytes.len() / lines.max(1) + 1;
    let options = options.text.clone();
    Ok((
        schema,
        Box::new(JsonLines { stream, options, holds, places, line_bytes, lines, late: Mutex::default() }),
    ))
}

impl Table for JsonLines {
    fn options(&self) -> &[&'static str] {
        &["encoding"]
    }

    fn extension(&self) -> &'static str {
        "parquet"
    }

    fn rows(&self) -> Option<u64> {
        (self.lines == 0).then_some(0)
    }

    fn vector_width(&self, place: usize) -> Result<Option<usize>, Problem> {
        Ok(if let Holds::Vectors(width) = self.holds[place] { Some(width) } else { None })
    }

    fn notes(&self) -> Vec<String> {
        let late = lock(&self.late);
        let names = Vec::from_iter(late.iter().map(String::as_str));
        Vec::from_iter((!late.is_empty()).then(|| {
            format!("these fields are not in the first MiB, so they are not read: {}", list(&names))
        }))
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let line = self.line_bytes as u64;
        Ok(Footprint {
            queued: (request.piece_bytes(self.line_bytes) + HELD_BACK) as u64 + 4 * line,
            carried_row: if request.binding.carried.is_empty() { 0 } else { line.min(4096) },
            ..Footprint::fixed(8 * BLOCK_BYTES as u64 + 64 * line)
        })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let (reader, consumed) = self.stream.read()?;
        let reader: Box<dyn Read + Send> = Box::new(as_utf8(reader, &self.options)?);
        Ok(Box::new(chunks_of_lines(reader, request.piece_bytes(self.line_bytes)).map(move |chunk| {
            Ok(Piece {
                rows: None,
                stored_bytes: consumed.take(),
                part: Box::new(Unparsed { table: self, request, chunk: chunk? }),
            })
        })))
    }
}

struct Unparsed<'a> {
    table: &'a JsonLines,
    request: Request<'a>,
    chunk: Chunk,
}

impl Unparsed<'_> {
    /// A number keeps its own type only where it is carried.
    fn cells_for(&self, place: usize) -> Cells {
        let binding = self.request.binding;
        Cells::new(match self.table.holds[place] {
            Holds::Nothing if binding.is_vector && binding.features == [place] => Holds::Vectors(0),
            Holds::Nothing | Holds::Booleans | Holds::Integers if !binding.carried.contains(&place) => {
                Holds::Floats
            }
            holds => holds,
        })
    }

    /// The value of each of the table's fields in an `object`.
    fn values_in<'v>(&self, object: &'v Value) -> Vec<&'v Value> {
        let mut values = vec![&Value::Null; self.table.holds.len()];
        for_each_field(object, "", &mut |name, value| match self.table.places.get(name) {
            Some(&place) => values[place] = value,
            None if value.is_null() => {}
            None => {
                let mut late = lock(&self.table.late);
                if late.len() < 100 {
                    late.insert(name.into());
                }
            }
        });
        values
    }
}

impl Part for Unparsed<'_> {
    fn held_bytes(&self) -> u64 {
        self.chunk.bytes.capacity() as u64
    }

    /// A block has consecutive lines, and a row is counted as its line is.
    fn read(self: Box<Self>, _: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let request = &self.request;
        let projection = self.request.binding.projection();
        let markers = [request.markers, &self.table.options.missing_values].concat();
        let mut columns = Vec::from_iter(projection.iter().map(|&place| self.cells_for(place)));
        let mut flush = |columns: &mut [Cells], first_line: u64| {
            let arrays = columns.iter_mut().map(|cells| ("", cells.finish()));
            emit(&RecordBatch::try_from_iter(arrays)?, first_line - 1, request, sink)
        };
        let mut first_line = self.chunk.first_line;
        let mut bytes = 0;
        let step = request.sizes.step_rows as u64;
        for line in objects(&self.chunk) {
            let (number, len, object) = line?;
            let values = object.as_ref().map(|object| self.values_in(object));
            for (cells, &place) in columns.iter_mut().zip(&projection) {
                let Some(values) = &values else { break };
                cells.push(values[place], &markers).map_err(|wanted| Problem::Row {
                    place: Place::Line(number),
                    column: Some(request.schema.columns[place].name.clone()),
                    complaint: format!("expected {wanted}"),
                })?;
            }
            bytes += len;
            if values.is_none()
                || bytes >= 2 * BLOCK_BYTES
                || (bytes >= BLOCK_BYTES && (number + 1 - first_line).is_multiple_of(step))
            {
                flush(&mut columns, first_line)?;
                first_line = number + 1;
                bytes = 0;
            }
        }
        flush(&mut columns, first_line)
    }
}
