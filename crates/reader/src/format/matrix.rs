//! Dense binary matrices, whatever their header: mapped from a file, or read from a stream.

use std::io::Read;
use std::ops::Range;

use eigenstream_block::{Block, NumberType, Place, Values};

use super::arrow::to_array;
use super::element::Element;
use super::table::{
    Batch, Buffers, ColumnRanges, Footprint, Opened, Part, Piece, Pieces, Request, Sink, Table,
};
use crate::columns::{Binding, Schema, check_width};
use crate::error::Problem;
use crate::options::RawLayout;
use crate::storage::{Object, Stream, room};

/// Large enough that mapping costs little, and small beside any memory budget.
const WINDOW_BYTES: usize = 8 << 20;
/// Skipping fewer bytes than this saves nothing.
const GRAIN_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct MatrixHeader {
    pub element: Element,
    pub width: usize,
    /// Where the values start.
    pub offset: u64,
    /// Where the header states them.
    pub rows: Option<u64>,
    pub by_columns: bool,
    /// Whether each row starts with the width, as a 32-bit integer.
    pub width_prefix: bool,
}

impl MatrixHeader {
    pub fn new(number_type: NumberType, width: usize) -> Self {
        Self {
            element: Element::little_endian(number_type),
            width,
            offset: 0,
            rows: None,
            by_columns: false,
            width_prefix: false,
        }
    }

    fn prefix(&self) -> usize {
        if self.width_prefix { 4 } else { 0 }
    }

    fn row_bytes(&self) -> usize {
        self.prefix() + self.width * self.element.number_type.size()
    }

    /// The rows in `bytes` of values, which must be all that the header promised.
    fn count_rows(&self, bytes: u64) -> Result<u64, Problem> {
        let row_bytes = self.row_bytes() as u64;
        let width = self.width;
        let number_type = self.element.number_type;
        match self.rows {
            Some(rows) if rows.checked_mul(row_bytes) != Some(bytes) => Err(Problem::damaged(format!(
                "its header promises {rows} rows of {row_bytes} bytes, but {bytes} bytes follow"
            ))),
            _ if !bytes.is_multiple_of(row_bytes) => {
                let hint = if self.width_prefix { "" } else { "; check [[raw]] and [[width]]" };
                Err(Problem::damaged(format!(
                    "{bytes} bytes are not whole rows of {width} {number_type} values{hint}"
                )))
            }
            _ => Ok(bytes / row_bytes),
        }
    }
}

struct Matrix {
    shape: MatrixHeader,
    stream: Stream,
}

pub(crate) fn open_raw(stream: Stream, layout: RawLayout) -> Result<Opened, Problem> {
    open(stream, MatrixHeader::new(layout.number_type, check_width(layout.width as u64)?))
}

pub(super) fn open(stream: Stream, mut shape: MatrixHeader) -> Result<Opened, Problem> {
    if shape.width == 0 {
        return Err(Problem::Nothing("the matrix has no columns".into()));
    }
    if let Some(object) = stream.plain_file() {
        shape.rows = Some(shape.count_rows(object.len().saturating_sub(shape.offset))?);
    }
    Ok((Schema::matrix(shape.width, shape.element.number_type), Box::new(Matrix { shape, stream })))
}

impl Matrix {
    fn window_rows(&self, request: &Request<'_>) -> usize {
        request.block_rows(WINDOW_BYTES / self.shape.row_bytes() * request.row_bytes())
    }
}

impl Table for Matrix {
    fn extension(&self) -> &'static str {
        "npy"
    }

    /// A stream's header is believed only once the stream has ended.
    fn rows(&self) -> Option<u64> {
        self.stream.plain_file().and(self.shape.rows)
    }

    fn column_ranges(&self, binding: &Binding) -> Option<&dyn ColumnRanges> {
        let is_local = self.stream.plain_file().is_some_and(|object| !object.is_remote());
        (is_local && is_borrowed(&self.shape, binding) && !self.shape.by_columns).then_some(self)
    }

    fn can_skip(&self) -> bool {
        self.rows().is_some()
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let rows = self.rows().unwrap_or(u64::MAX).min(self.window_rows(request) as u64);
        let window = rows * self.shape.row_bytes() as u64;
        let copies = if is_borrowed(&self.shape, request.binding) { 1 } else { 2 };
        Ok(Footprint {
            queued: if self.rows().is_some() { 0 } else { window },
            carried_row: 8 * request.binding.carried.len() as u64,
            ..Footprint::fixed(copies * window + (1 << 20))
        })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let shape = &self.shape;
        let step = self.window_rows(&request);
        let grain =
            GRAIN_BYTES / if shape.by_columns { shape.element.number_type.size() } else { shape.row_bytes() };
        if let (Some(object), Some(rows)) = (self.stream.plain_file(), shape.rows) {
            return Ok(Box::new(request.split(0, rows, request.sizes.partition_rows, grain as u64).map(
                move |rows| {
                    Ok(Piece {
                        rows: Some(rows.end - rows.start),
                        stored_bytes: 0,
                        part: Box::new(Stored { shape, object, request, rows, step }),
                    })
                },
            )));
        }
        let (mut reader, consumed) = self.stream.read()?;
        std::io::copy(&mut reader.by_ref().take(shape.offset), &mut std::io::sink())?;
        let wanted = step * shape.row_bytes();
        let mut total = 0;
        let mut ended = false;
        let mut next = move || {
            let mut bytes = Vec::with_capacity(wanted.min(2 * WINDOW_BYTES));
            let first_row = total / shape.row_bytes() as u64;
            if std::mem::replace(&mut ended, true) {
                return Ok(None);
            }
            total += reader.by_ref().take(wanted as u64).read_to_end(&mut bytes)? as u64;
            ended = bytes.len() < wanted;
            if ended {
                shape.count_rows(total)?;
                bytes.shrink_to_fit();
            }
            Ok(Some(Piece {
                rows: None,
                stored_bytes: consumed.take(),
                part: Box::new(Received { shape, request, first_row, bytes }),
            }))
        };
        Ok(Box::new(std::iter::from_fn(move || next().transpose())))
    }
}

impl ColumnRanges for Matrix {
    fn read_columns(&self, _: &Binding, columns: Range<usize>, to: &mut Vec<f64>) -> Result<(), Problem> {
        let MatrixHeader { element: Element { number_type, .. }, offset, rows, .. } = self.shape;
        let ranges = self.stream.plain_file().expect("only a plain file offers ranges").open()?;
        let left = columns.start * number_type.size();
        let mut bytes = vec![0; columns.len() * number_type.size()];
        for row in 0..rows.unwrap_or(0) {
            ranges.read_into(offset + row * self.shape.row_bytes() as u64 + left as u64, &mut bytes)?;
            Values::new(&bytes, number_type).widen_into(to);
        }
        Ok(())
    }
}

/// Rows of a file.
struct Stored<'a> {
    shape: &'a MatrixHeader,
    object: &'a Object,
    request: Request<'a>,
    rows: Range<u64>,
    step: usize,
}

impl Stored<'_> {
    fn row_offset(&self, row: u64) -> u64 {
        self.shape.offset + row * self.shape.row_bytes() as u64
    }

    /// Where a cell lies in a matrix that is stored by columns.
    fn cell_offset(&self, row: u64, column: usize) -> u64 {
        self.shape.offset
            + (column as u64 * self.shape.rows.unwrap_or(0) + row)
                * self.shape.element.number_type.size() as u64
    }
}

impl Part for Stored<'_> {
    fn read(self: Box<Self>, _: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let ranges = self.object.open()?;
        let shape = self.shape;
        let binding = self.request.binding;
        let projection = binding.projection();
        let mut copy = Vec::new();
        for first in self.rows.clone().step_by(self.step) {
            let rows = (self.rows.end - first).min(self.step as u64) as usize;
            if !shape.by_columns {
                let window = ranges.window(self.row_offset(first), rows * shape.row_bytes())?;
                let outcome = emit_rows(shape, &window, first, &self.request, &mut copy, sink);
                window.verify().and(outcome)?;
                continue;
            }
            // A map for each column would cost more than this copy.
            let len = rows * shape.element.number_type.size();
            let copy = room(&mut copy, projection.len() * len);
            for (&place, to) in projection.iter().zip(copy.chunks_exact_mut(len)) {
                ranges.read_into(self.cell_offset(first, place), to)?;
            }
            shape.element.decode(copy);
            let column = |place: &usize| {
                Values::new(
                    &copy[projection.partition_point(|other| other < place) * len..][..len],
                    shape.element.number_type,
                )
            };
            let features: Vec<Values<'_>> = binding.features.iter().map(column).collect();
            let block = Block::from_columns(&features).with_weights(binding.weights.as_ref().map(column));
            let carried = binding.carried.iter().map(|place| to_array(column(place))).collect();
            sink(Batch { block: block.with_origin(self.request.origin(first)), carried })?;
        }
        Ok(())
    }

    fn ranges(&self) -> Vec<Range<u64>> {
        let Range { start, end } = self.rows;
        let in_column = |&place: &usize| self.cell_offset(start, place)..self.cell_offset(end, place);
        match self.shape.by_columns {
            true => self.request.binding.projection().iter().map(in_column).collect(),
            false => std::iter::once(self.row_offset(start)..self.row_offset(end)).collect(),
        }
    }
}

/// Rows that came from a stream.
struct Received<'a> {
    shape: &'a MatrixHeader,
    request: Request<'a>,
    first_row: u64,
    bytes: Vec<u8>,
}

impl Part for Received<'_> {
    fn held_bytes(&self) -> u64 {
        self.bytes.capacity() as u64
    }

    fn read(self: Box<Self>, _: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        if self.bytes.is_empty() {
            Ok(())
        } else {
            emit_rows(self.shape, &self.bytes, self.first_row, &self.request, &mut Vec::new(), sink)
        }
    }
}

/// Whether the stored rows are a block as they are.
fn is_borrowed(shape: &MatrixHeader, binding: &Binding) -> bool {
    shape.element.is_plain() && !shape.width_prefix && binding.features.iter().copied().eq(0..shape.width)
}

fn emit_rows(
    shape: &MatrixHeader,
    stored: &[u8],
    first_row: u64,
    request: &Request<'_>,
    copy: &mut Vec<u8>,
    sink: &mut Sink<'_>,
) -> Result<(), Problem> {
    let binding = request.binding;
    let number_type = shape.element.number_type;
    if shape.width_prefix
        && let Some(row) = stored
            .chunks_exact(shape.row_bytes())
            .position(|row| row[..4] != (shape.width as u32).to_le_bytes())
    {
        let complaint = format!("the vector does not state the {} values that the first has", shape.width);
        return Err(Problem::Row { place: Place::Row(first_row + row as u64), column: None, complaint });
    }
    let single = |place: &usize| {
        let mut column = Vec::new();
        gather(shape, stored, &[*place], &mut column);
        column
    };
    let weights = binding.weights.as_ref().map(single);
    let carried =
        binding.carried.iter().map(|place| to_array(Values::new(&single(place), number_type))).collect();
    let features = if is_borrowed(shape, binding) {
        stored
    } else {
        gather(shape, stored, &binding.features, copy);
        copy
    };
    let block = Block::from_rows(Values::new(features, number_type), binding.width)
        .with_weights(weights.as_ref().map(|weights| Values::new(weights, number_type)));
    sink(Batch { block: block.with_origin(request.origin(first_row)), carried })
}

/// Copies the columns at `places` out of each stored row.
fn gather(shape: &MatrixHeader, stored: &[u8], places: &[usize], to: &mut Vec<u8>) {
    to.clear();
    to.reserve_exact(stored.len() / shape.row_bytes() * places.len() * shape.element.number_type.size());
    Gather::new(places, shape.element.number_type.size(), shape.prefix(), shape.width).append(stored, to);
    shape.element.decode(to);
}

/// Copies some columns out of rows.
pub(super) struct Gather {
    /// The runs of bytes that it takes of each row.
    spans: Vec<Range<usize>>,
    row_bytes: usize,
}

impl Gather {
    /// For the cells at some `places` of rows that have a `prefix` of other bytes, and then `width` cells of one `size`.
    pub fn new(places: &[usize], size: usize, prefix: usize, width: usize) -> Self {
        let span = |run: &[usize]| prefix + run[0] * size..prefix + (run[0] + run.len()) * size;
        Self {
            spans: places.chunk_by(|a, b| a + 1 == *b).map(span).collect(),
            row_bytes: prefix + width * size,
        }
    }

    pub fn append(&self, rows: &[u8], to: &mut Vec<u8>) {
        for row in rows.chunks_exact(self.row_bytes) {
            for span in &self.spans {
                to.extend_from_slice(&row[span.clone()]);
            }
        }
    }
}
