//! The file format, whose footer lists the batches, so that they can be mapped in any order.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_buffer::Buffer;
use arrow_ipc::reader::{FileDecoder, read_footer_length};
use arrow_ipc::{Block, MetadataVersion};
use arrow_schema::SchemaRef;

use super::{Extent, SLICE_BYTES, parse_schema};
use crate::arrow::{emit, first_vector_width};
use crate::binding::Binding;
use crate::error::{Problem, guarded};
use crate::format::{Buffers, Footprint, Opened, Part, Piece, Pieces, Request, Sink, Table};
use crate::schema::Schema;
use crate::storage::{Object, Ranges, Window};

pub(super) struct File {
    object: Object,
    schema: SchemaRef,
    version: MetadataVersion,
    dictionaries: Vec<(Block, Extent)>,
    batches: Vec<(Block, Extent)>,
}

/// Lets an Arrow buffer keep its window mapped.
struct Mapped(Arc<Window>);

impl AsRef<[u8]> for Mapped {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl File {
    pub fn open(object: Object) -> Result<Opened, Problem> {
        let ranges = object.open()?;
        let (mut tail, cut) = ([0; 10], || Problem::damaged("it has no footer"));
        let end = ranges.len().checked_sub(10).ok_or_else(cut)?;
        ranges.read_into(end, &mut tail)?;
        let len = read_footer_length(tail)?;
        let footer = ranges.read(end.checked_sub(len as u64).ok_or_else(cut)?, len)?;
        let footer = arrow_ipc::root_as_footer(&footer).map_err(Problem::damaged)?;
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
            schema: parse_schema(footer.schema())?,
            version: footer.version(),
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

    fn decoder(&self, ranges: &Ranges, projection: Vec<usize>) -> Result<FileDecoder, Problem> {
        let mut decoder = FileDecoder::new(self.schema.clone(), self.version).with_projection(projection);
        for (block, _) in &self.dictionaries {
            let bytes = Buffer::from_vec(ranges.read(block.offset() as u64, block_len(block))?);
            guarded(|| Ok(decoder.read_dictionary(block, &bytes)?))?;
        }
        Ok(decoder)
    }

    fn decode(
        &self,
        ranges: &Ranges,
        decoder: &FileDecoder,
        index: usize,
    ) -> Result<(RecordBatch, Arc<Window>), Problem> {
        let (block, extent) = &self.batches[index];
        let window = Arc::new(ranges.window(block.offset() as u64, block_len(block))?);
        let bytes = Buffer::from(bytes::Bytes::from_owner(Mapped(window.clone())));
        let batch = guarded(|| Ok(decoder.read_record_batch(block, &bytes)?))?
            .filter(|batch| batch.num_rows() as u64 == extent.rows);
        Ok((batch.ok_or_else(|| Problem::damaged("a batch is not what the footer lists"))?, window))
    }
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
        let decoder = self.decoder(&ranges, vec![place])?;
        let widths = (0..self.batches.len())
            .map(|index| Ok(first_vector_width(self.decode(&ranges, &decoder, index)?.0.column(0))));
        widths.filter_map(Result::transpose).next().transpose()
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
        let (sizes, mut next_row) = (request.sizes, 0);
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
    /// Of the batch.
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
        let decoder = self.file.decoder(&ranges, self.request.binding.projection())?;
        let (batch, window) = self.file.decode(&ranges, &decoder, self.index)?;
        let step = self.request.block_rows(SLICE_BYTES);
        for start in self.rows.clone().step_by(step) {
            window.release();
            let outcome = emit(
                &batch.slice(start, step.min(self.rows.end - start)),
                self.first_row + start as u64,
                &self.request,
                sink,
            );
            window.verify().and(outcome)?;
        }
        Ok(())
    }
}
