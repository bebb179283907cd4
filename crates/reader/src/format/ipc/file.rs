//! The file format, whose footer lists the batches, so that they can be mapped in any order.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::Block;
use arrow_ipc::reader::read_footer_length;
use arrow_schema::SchemaRef;

use super::decoder::{Decoder, Extent, SLICE_BYTES, buffers_of, parse_message};
use super::schema;
use super::sliced::{Body, SlicedBatch};
use crate::columns::{Binding, Schema};
use crate::error::Problem;
use crate::format::arrow::{emit, first_vector_width};
use crate::format::table::{Buffers, Footprint, OWN_KEYS, Opened, Part, Piece, Pieces, Request, Sink, Table};
use crate::storage::{Object, Ranges};

/// The rows that are previewed together for the length of a vector.
const PREVIEW_ROWS: usize = 1024;

pub(super) struct File {
    object: Object,
    schema: SchemaRef,
    dictionaries: Vec<(Block, Extent)>,
    batches: Vec<(Block, Extent)>,
    own_metadata: Vec<(String, String)>,
}

impl File {
    pub fn open(object: Object) -> Result<Opened, Problem> {
        let ranges = object.open()?;
        let mut tail = [0; 10];
        let cut = || Problem::damaged("it has no footer");
        let end = ranges.len().checked_sub(10).ok_or_else(cut)?;
        ranges.read_into(end, &mut tail)?;
        let len = read_footer_length(tail)?;
        let footer = ranges.read(end.checked_sub(len as u64).ok_or_else(cut)?, len)?;
        let (schema, _) = schema::parse(&footer, |bytes| arrow_ipc::root_as_footer(bytes).ok()?.schema())?;
        let footer = arrow_ipc::root_as_footer(&footer).map_err(Problem::damaged)?;
        let pairs =
            footer.custom_metadata().into_iter().flatten().filter_map(|pair| pair.key().zip(pair.value()));
        let own_metadata = pairs
            .filter(|(key, _)| key.starts_with(OWN_KEYS))
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        for block in footer.recordBatches().into_iter().flatten().filter(|_| object.is_remote()) {
            let start = block.offset() as u64;
            object.prefetch(std::slice::from_ref(
                &(start..start.saturating_add(block.metaDataLength() as u32 as u64)),
            ));
        }
        let measure = |block: &Block| {
            let framed = ranges.read(block.offset() as u64, block.metaDataLength() as usize)?;
            let body = block.offset() as u64 + framed.len() as u64;
            let length_at = |offset: u64| {
                let mut length = [0; 8];
                ranges.read_into(body.saturating_add(offset), &mut length).map(|()| length)
            };
            Ok::<_, Problem>((*block, Extent::of(&framed, length_at)?))
        };
        let file = Self {
            schema: schema.into(),
            own_metadata,
            dictionaries: footer
                .dictionaries()
                .into_iter()
                .flatten()
                .map(measure)
                .collect::<Result<_, _>>()?,
            batches: footer.recordBatches().into_iter().flatten().map(measure).collect::<Result<_, _>>()?,
            object,
        };
        Ok((Schema::from_arrow(&file.schema), Box::new(file)))
    }

    /// A compressed or remote batch is, and so it is not shared out.
    fn is_loaded_whole(&self, extent: &Extent) -> bool {
        extent.decompressed.is_some() || self.object.is_remote()
    }

    fn decoder(&self, ranges: &Ranges) -> Result<Decoder, Problem> {
        let mut decoder = Decoder::new(self.schema.clone());
        for (block, _) in &self.dictionaries {
            let (metadata, body) = load(ranges, block)?;
            decoder.read_dictionary(parse_message(&metadata)?, &body)?;
        }
        Ok(decoder)
    }

    fn decode_whole(
        &self,
        ranges: &Ranges,
        index: usize,
        projection: &[usize],
    ) -> Result<RecordBatch, Problem> {
        let (block, extent) = &self.batches[index];
        let (metadata, body) = load(ranges, block)?;
        let batch = self.decoder(ranges)?.read_batch(parse_message(&metadata)?, &body, projection)?;
        if batch.num_rows() as u64 == extent.rows { Ok(batch) } else { Err(Problem::Changed) }
    }

    /// An uncompressed batch, with its body mapped.
    fn sliced<'a>(
        &self,
        ranges: &'a Ranges,
        index: usize,
        projection: &[usize],
    ) -> Result<(SlicedBatch, Body<'a>), Problem> {
        let block = &self.batches[index].0;
        let metadata = ranges.read(block.offset() as u64, block.metaDataLength() as usize)?;
        let message = parse_message(&metadata)?;
        let start = block.offset() as u64 + metadata.len() as u64;
        let window = ranges
            .window(block.offset() as u64, metadata.len().saturating_add(message.bodyLength() as usize))?;
        let batch =
            SlicedBatch::new(&self.decoder(ranges)?, message, buffers_of(message, start)?, projection)?;
        Ok((batch, Body { ranges, mapped: Some((Arc::new(window), block.offset() as u64)) }))
    }
}

/// Copies of the metadata and of the body of a message.
fn load(ranges: &Ranges, block: &Block) -> Result<(Vec<u8>, Buffer), Problem> {
    let metadata = ranges.read(block.offset() as u64, block.metaDataLength() as usize)?;
    let body = ranges.read(block.offset() as u64 + metadata.len() as u64, block.bodyLength() as usize)?;
    Ok((metadata, Buffer::from_vec(body)))
}

fn block_len(block: &Block) -> usize {
    (block.metaDataLength() as usize).saturating_add(block.bodyLength() as usize)
}

impl Table for File {
    fn extension(&self) -> &'static str {
        "arrow"
    }

    fn rows(&self) -> Option<u64> {
        Some(self.batches.iter().map(|(_, extent)| extent.rows).sum())
    }

    fn listed_per_row(&self, schema: &Schema, binding: &Binding) -> Option<f64> {
        let bytes =
            self.batches.iter().map(|(block, extent)| extent.decompressed.unwrap_or(block_len(block) as u64));
        binding.is_spark(schema).then_some(bytes.sum::<u64>() as f64 / 12.0 / self.rows()?.max(1) as f64)
    }

    fn can_skip(&self) -> bool {
        true
    }

    fn resident_bytes(&self) -> u64 {
        size_of_val(&self.batches[..]) as u64
    }

    fn vector_width(&self, place: usize) -> Result<Option<usize>, Problem> {
        let ranges = self.object.open()?;
        for (index, (_, extent)) in self.batches.iter().enumerate() {
            let width = if self.is_loaded_whole(extent) {
                first_vector_width(self.decode_whole(&ranges, index, &[place])?.column(0))
            } else {
                let (batch, body) = self.sliced(&ranges, index, &[place])?;
                let rows = extent.rows as usize;
                let preview = |start: usize| {
                    Ok(first_vector_width(
                        batch.slice(&body, start..rows.min(start + PREVIEW_ROWS))?.column(0),
                    ))
                };
                (0..rows)
                    .step_by(PREVIEW_ROWS)
                    .map(preview)
                    .find_map(Result::<_, Problem>::transpose)
                    .transpose()?
            };
            if width.is_some() {
                return Ok(width);
            }
        }
        Ok(None)
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        self.own_metadata.iter().find(|(known, _)| known == key).map(|(_, value)| value.as_str())
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let loaded =
            |(block, extent): &(Block, Extent)| block_len(block) as u64 + extent.decompressed.unwrap_or(0);
        let slice = (request.block_rows(SLICE_BYTES) * request.row_bytes()) as u64;
        // The system maps the pages around each one that is touched, in every column.
        let around = (2 << 20) * request.binding.projection().len() as u64;
        let held = |batch: &(Block, Extent)| {
            if self.is_loaded_whole(&batch.1) { loaded(batch) } else { loaded(batch).min(slice + 2 * around) }
        };
        let row = |batch: &(Block, Extent)| {
            (loaded(batch) / batch.1.rows.max(1)).saturating_sub(request.row_bytes() as u64)
        };
        let bytes = self.batches.iter().map(held).max().unwrap_or(0)
            + self.dictionaries.iter().map(loaded).sum::<u64>();
        let carried_row = if request.binding.carried.is_empty() {
            0
        } else {
            self.batches.iter().map(row).max().unwrap_or(0)
        };
        Ok(Footprint { carried_row, ..Footprint::fixed(bytes + slice.min(2 * bytes)) })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let sizes = request.sizes;
        let mut next_row = 0;
        Ok(Box::new(self.batches.iter().enumerate().flat_map(move |(index, (_, extent))| {
            let first_row = next_row;
            next_row += extent.rows;

            let least = if self.is_loaded_whole(extent) { u64::MAX } else { sizes.partition_rows };
            request.split(first_row, extent.rows, least, u64::MAX).map(move |rows| {
                let part = Box::new(Listed {
                    file: self,
                    request,
                    index,
                    first_row,
                    rows: rows.start as usize..rows.end as usize,
                });
                Ok(Piece { rows: Some(rows.end - rows.start), stored_bytes: 0, part })
            })
        })))
    }
}

/// Some rows of one batch of a file.
struct Listed<'a> {
    file: &'a File,
    request: Request<'a>,
    index: usize,
    /// The place of the batch's first row in the file.
    first_row: u64,
    rows: Range<usize>,
}

impl Part for Listed<'_> {
    /// Only the bytes of a whole batch, of which most columns are read, lie together.
    fn ranges(&self) -> Vec<Range<u64>> {
        let (block, extent) = &self.file.batches[self.index];
        let is_whole = self.rows.len() as u64 == extent.rows
            && 2 * self.request.binding.projection().len() >= self.request.schema.columns.len();
        let end = (block.offset() as u64).saturating_add(block_len(block) as u64).min(self.file.object.len());
        Vec::from_iter((is_whole || self.file.object.is_remote()).then_some(block.offset() as u64..end))
    }

    fn read(self: Box<Self>, _: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let ranges = self.file.object.open()?;
        let Self { file, request, index, first_row, rows } = &*self;
        let projection = self.request.binding.projection();
        if file.is_loaded_whole(&file.batches[*index].1) {
            let batch = file.decode_whole(&ranges, *index, &projection)?;
            return emit(&batch.slice(rows.start, rows.len()), first_row + rows.start as u64, request, sink);
        }
        let (batch, body) = file.sliced(&ranges, *index, &projection)?;
        batch.emit(&body, (rows.clone(), request.block_rows(SLICE_BYTES)), *first_row, request, sink)
    }
}
