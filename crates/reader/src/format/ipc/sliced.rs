//! Reading some rows of a record batch that lies in a file, without loading the whole of it.
//!
//! Another program can change a mapped file at any time. Every bit pattern is a valid number, so plain
//! numbers may stay in the map. Text, offsets, keys and null masks are copied first and checked afterwards.

use std::cell::Cell;
use std::ops::Range;

use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, BufferSpec, ByteView};
use arrow_ipc::MetadataVersion;
use arrow_schema::{DataType, Field, FieldRef, SchemaRef};

use super::decoder::{Decoder, SLICE_BYTES};
use crate::decoders::catch_panic;
use crate::error::Problem;
use crate::format::arrow::emit;
use crate::format::table::{Request, Sink};
use crate::storage::{Ranges, Window};

/// The longest text that a view holds itself.
const INLINE: usize = 12;

/// One array of a batch, as places in the file.
struct Node {
    data_type: DataType,
    len: usize,
    nulls: Option<Range<u64>>,
    buffers: Vec<Range<u64>>,
    children: Vec<Node>,
    dictionary: Option<ArrayRef>,
}

/// The columns that a scan needs of one batch.
pub(super) struct SlicedBatch {
    schema: SchemaRef,
    columns: Vec<Node>,
}

/// Where the bytes come from.
pub(super) struct Body<'a> {
    pub ranges: &'a Ranges,
    /// A map of the whole body and its offset, to lend numbers from. Without one they are copied too.
    pub mapped: Option<(std::sync::Arc<Window>, u64)>,
}

/// Lets an Arrow buffer keep its window mapped.
struct Lent(std::sync::Arc<Window>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

fn malformed() -> Problem {
    Problem::damaged("a batch does not fit its schema")
}

/// The parts of a message, which list the arrays depth first.
struct Listed<'a> {
    nodes: std::vec::IntoIter<arrow_ipc::FieldNode>,
    buffers: std::vec::IntoIter<Range<u64>>,
    text_buffers: std::vec::IntoIter<i64>,
    version: MetadataVersion,
    decoder: &'a Decoder,
}

impl Listed<'_> {
    fn node(&mut self, field: &Field) -> Result<Node, Problem> {
        let data_type = field.data_type();
        let stated = self.nodes.next().ok_or_else(malformed)?;
        let layout = arrow_data::layout(data_type);
        let has_mask = layout.can_contain_null_mask
            || (matches!(data_type, DataType::Union(..)) && self.version < MetadataVersion::V5);
        let nulls = if has_mask { Some(self.buffers.next().ok_or_else(malformed)?) } else { None };
        let more = if layout.variadic { self.text_buffers.next().ok_or_else(malformed)? as usize } else { 0 };
        let count = layout.buffers.len().saturating_add(more);
        let buffers: Vec<Range<u64>> = self.buffers.by_ref().take(count).collect();
        if buffers.len() < count {
            return Err(malformed());
        }
        let children: Vec<&FieldRef> = match data_type {
            DataType::Struct(children) => children.iter().collect(),
            DataType::Union(children, _) => children.iter().map(|(_, child)| child).collect(),
            DataType::RunEndEncoded(ends, values) => vec![ends, values],
            DataType::List(item)
            | DataType::LargeList(item)
            | DataType::ListView(item)
            | DataType::LargeListView(item)
            | DataType::FixedSizeList(item, _)
            | DataType::Map(item, _) => vec![item],
            _ => Vec::new(),
        };
        Ok(Node {
            data_type: data_type.clone(),
            len: usize::try_from(stated.length()).map_err(|_| malformed())?,
            nulls: nulls.filter(|_| stated.null_count() > 0 && layout.can_contain_null_mask),
            buffers,
            children: children.into_iter().map(|child| self.node(child)).collect::<Result<_, _>>()?,
            dictionary: self.decoder.dictionary_of(field),
        })
    }
}

impl SlicedBatch {
    /// The columns at `projection` of the batch that `message` describes, whose `buffers` lie uncompressed
    /// at these places.
    pub fn new(
        decoder: &Decoder,
        message: arrow_ipc::Message<'_>,
        buffers: Vec<Range<u64>>,
        projection: &[usize],
    ) -> Result<Self, Problem> {
        let batch = message.header_as_record_batch().ok_or_else(malformed)?;
        let mut listed = Listed {
            nodes: batch.nodes().into_iter().flatten().copied().collect::<Vec<_>>().into_iter(),
            buffers: buffers.into_iter(),
            text_buffers: batch.variadicBufferCounts().into_iter().flatten().collect::<Vec<_>>().into_iter(),
            version: message.version(),
            decoder,
        };
        let mut columns = Vec::new();
        for (place, field) in decoder.schema.fields().iter().enumerate() {
            let node = listed.node(field)?;
            if node.len as i64 != batch.length() {
                return Err(malformed());
            } else if projection.binary_search(&place).is_ok() {
                columns.push(node);
            }
        }
        Ok(Self { schema: decoder.schema.project(projection)?.into(), columns })
    }

    /// The first of `rows`: all of them, or as many as keep the copied text within `SLICE_BYTES`.
    pub fn slice(&self, body: &Body<'_>, mut rows: Range<usize>) -> Result<RecordBatch, Problem> {
        loop {
            let slicer =
                Slicer { body, room: Cell::new(if rows.len() > 1 { SLICE_BYTES / 4 } else { usize::MAX }) };
            let columns = self.columns.iter().map(|node| Ok(make_array(slicer.array(node, rows.clone())?)));
            match catch_panic(|| columns.collect::<Result<Vec<_>, _>>()) {
                Err(Problem::TooLarge(_)) => rows.end = rows.start + rows.len().div_ceil(4),
                columns => {
                    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
                    return Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns?, &options)?);
                }
            }
        }
    }

    /// Hands `rows` to `sink`, `step` at a time. The batch starts at the file's `first_row`.
    pub fn emit(
        &self,
        body: &Body<'_>,
        (mut rows, step): (Range<usize>, usize),
        first_row: u64,
        request: &Request<'_>,
        sink: &mut Sink<'_>,
    ) -> Result<(), Problem> {
        while !rows.is_empty() {
            let window = body.mapped.as_ref().map(|(window, _)| window);
            if let Some(window) = window {
                window.release();
            }
            let slice = self.slice(body, rows.start..rows.end.min(rows.start + step))?;
            let outcome = emit(&slice, first_row + rows.start as u64, request, sink);
            window.map_or(Ok(()), |window| window.verify()).and(outcome)?;
            rows.start += slice.num_rows();
        }
        Ok(())
    }
}

struct Slicer<'a> {
    body: &'a Body<'a>,
    /// The bytes of text that may still be copied.
    room: Cell<usize>,
}

/// The place in the file of the items `within` of a `buffer` whose items take `size` bytes.
fn locate(buffer: &Range<u64>, within: &Range<usize>, size: usize) -> Result<Range<u64>, Problem> {
    let at = |item: usize| {
        (item as u64).checked_mul(size as u64)?.checked_add(buffer.start).filter(|&at| at <= buffer.end)
    };
    Ok(at(within.start).ok_or_else(malformed)?..at(within.end).ok_or_else(malformed)?)
}

impl Slicer<'_> {
    fn copy(&self, buffer: &Range<u64>, within: Range<usize>, size: usize) -> Result<Buffer, Problem> {
        let Range { start, end } = locate(buffer, &within, size)?;
        Ok(Buffer::from_vec(self.body.ranges.read(start, (end - start) as usize)?))
    }

    fn copy_text(&self, buffer: &Range<u64>, within: Range<usize>) -> Result<Buffer, Problem> {
        let left = self.room.get().checked_sub(within.len());
        self.room.set(left.ok_or_else(|| Problem::TooLarge(String::new()))?);
        self.copy(buffer, within, 1)
    }

    fn lend(&self, buffer: &Range<u64>, within: Range<usize>, size: usize) -> Result<Buffer, Problem> {
        let Some((window, offset)) = &self.body.mapped else { return self.copy(buffer, within, size) };
        let Range { start, end } = locate(buffer, &within, size)?;
        let whole = Buffer::from(bytes::Bytes::from_owner(Lent(window.clone())));
        Ok(whole.slice_with_length((start - offset) as usize, (end - start) as usize))
    }

    fn bits(&self, buffer: &Range<u64>, rows: &Range<usize>) -> Result<BooleanBuffer, Problem> {
        let bytes = self.copy(buffer, rows.start / 8..rows.end.div_ceil(8), 1)?;
        Ok(BooleanBuffer::new(bytes, rows.start % 8, rows.len()))
    }

    /// The offsets of `rows`, moved to start at 0, and the items that they span.
    fn offsets<O: ArrowNativeType>(
        &self,
        buffer: &Range<u64>,
        rows: &Range<usize>,
    ) -> Result<(Buffer, Range<usize>), Problem> {
        // Some writers leave out the one offset of an empty array.
        if rows.is_empty() {
            return Ok((Buffer::from_vec(vec![O::default()]), 0..0));
        }
        let stored = Buffer::from_slice_ref(self.copy(buffer, rows.start..rows.end + 1, size_of::<O>())?);
        let offsets: Option<Vec<usize>> =
            stored.typed_data::<O>().iter().map(|offset| offset.to_usize()).collect();
        let offsets = offsets.filter(|offsets| offsets.is_sorted()).ok_or_else(malformed)?;
        let moved = offsets.iter().map(|offset| O::usize_as(offset - offsets[0]));
        Ok((Buffer::from_vec(moved.collect()), offsets[0]..offsets[rows.len()]))
    }

    /// The views of `rows`, and the stretches of the text buffers that they point to.
    fn views(&self, node: &Node, rows: Range<usize>) -> Result<Vec<Buffer>, Problem> {
        let stored = self.copy(&node.buffers[0], rows, 16)?;
        let texts = &node.buffers[1..];
        let mut views: Vec<u128> = stored.as_chunks().0.iter().copied().map(u128::from_le_bytes).collect();
        let is_long = |view: u128| view as u32 as usize > INLINE;
        let mut spans: Vec<Option<Range<usize>>> = vec![None; texts.len()];
        for view in views.iter().filter(|&&view| is_long(view)).map(|&view| ByteView::from(view)) {
            let span = spans.get_mut(view.buffer_index as usize).ok_or_else(malformed)?;
            let start = view.offset as usize;
            let end = view.offset as usize + view.length as usize;
            *span = Some(span.take().map_or(start..end, |span| span.start.min(start)..span.end.max(end)));
        }
        let spans: Vec<Range<usize>> = spans.into_iter().map(Option::unwrap_or_default).collect();
        for view in views.iter_mut().filter(|view| is_long(**view)) {
            let parts = ByteView::from(*view);
            *view =
                parts.with_offset(parts.offset - spans[parts.buffer_index as usize].start as u32).as_u128();
        }
        let texts = texts.iter().zip(spans).map(|(text, span)| self.copy_text(text, span));
        std::iter::once(Ok(Buffer::from_vec(views))).chain(texts).collect()
    }

    fn array(&self, node: &Node, rows: Range<usize>) -> Result<ArrayData, Problem> {
        use DataType::*;
        if rows.end > node.len {
            return Err(malformed());
        }
        let layout = arrow_data::layout(&node.data_type);
        let children = |rows: Range<usize>| -> Result<Vec<ArrayData>, Problem> {
            node.children.iter().map(|child| self.array(child, rows.clone())).collect()
        };
        let nulls = node.nulls.as_ref().map(|mask| self.bits(mask, &rows)).transpose()?.map(NullBuffer::new);
        let (buffers, children) = match (&node.data_type, layout.buffers.first()) {
            (Boolean, _) => (vec![self.bits(&node.buffers[0], &rows)?.sliced()], Vec::new()),
            (Null | Struct(_), _) => (Vec::new(), children(rows.clone())?),
            (&FixedSizeList(_, size), _) => {
                let [start, end] = [rows.start, rows.end].map(|row| row.saturating_mul(size as usize));
                (Vec::new(), children(start..end)?)
            }
            (Utf8 | Binary | LargeUtf8 | LargeBinary | List(_) | LargeList(_) | Map(..), _) => {
                let (offsets, items) = match node.data_type {
                    LargeUtf8 | LargeBinary | LargeList(_) => self.offsets::<i64>(&node.buffers[0], &rows)?,
                    _ => self.offsets::<i32>(&node.buffers[0], &rows)?,
                };
                match node.buffers.get(1) {
                    Some(text) => (vec![offsets, self.copy_text(text, items)?], Vec::new()),
                    None => (vec![offsets], children(items)?),
                }
            }
            (Utf8View | BinaryView, _) => (self.views(node, rows.clone())?, Vec::new()),
            (Dictionary(..), Some(&BufferSpec::FixedWidth { byte_width, .. })) => {
                let values = node.dictionary.as_ref().ok_or_else(malformed)?.to_data();
                (vec![self.copy(&node.buffers[0], rows.clone(), byte_width)?], vec![values])
            }
            (Union(..) | RunEndEncoded(..) | ListView(_) | LargeListView(_), _) => {
                return Ok(self.whole(node)?.slice(rows.start, rows.len()));
            }
            (_, Some(&BufferSpec::FixedWidth { byte_width, .. })) => {
                (vec![self.lend(&node.buffers[0], rows.clone(), byte_width)?], Vec::new())
            }
            _ => return Err(malformed()),
        };
        let data = ArrayData::builder(node.data_type.clone()).len(rows.len()).nulls(nulls);
        Ok(data.buffers(buffers).child_data(children).align_buffers(true).build()?)
    }

    /// A copy of a whole array, for the rare types whose rows can point anywhere in it.
    fn whole(&self, node: &Node) -> Result<ArrayData, Problem> {
        let unbounded =
            Slicer { body: &Body { ranges: self.body.ranges, mapped: None }, room: Cell::new(usize::MAX) };
        let buffers =
            node.buffers.iter().map(|buffer| self.copy(buffer, 0..(buffer.end - buffer.start) as usize, 1));
        let children = node.children.iter().map(|child| unbounded.array(child, 0..child.len));
        let nulls = node.nulls.as_ref().map(|mask| self.bits(mask, &(0..node.len))).transpose()?;
        let data = ArrayData::builder(node.data_type.clone()).len(node.len).nulls(nulls.map(NullBuffer::new));
        let data =
            data.buffers(buffers.collect::<Result<_, _>>()?).child_data(children.collect::<Result<_, _>>()?);
        Ok(data.align_buffers(true).build()?)
    }
}
