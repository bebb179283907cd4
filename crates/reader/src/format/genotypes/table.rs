//! Genotypes as a table with a row for each person. Calls stay packed, at two bits each, and dosages become float32.
//!
//! Each variant's calls lie together, so some rows are a few bytes of every variant. A reader takes a band of as many
//! rows as its memory allows, and deals those bytes out to its blocks.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use eigenstream_block::{Block, Calls, Values};

use super::bed::WINDOW_BYTES;
use super::stores::{Stores, Wanted, append_rows};
use crate::columns::{Annotations, Binding};
use crate::error::Problem;
use crate::format::array::{Coordinate, OtherColumns};
use crate::format::arrow::to_array;
use crate::format::table::{
    Batch, Buffers, ColumnRanges, Footprint, Part, Piece, Pieces, Request, Sink, Table, split_rows,
};

const BAND_BYTES: usize = 32 << 20;
/// A band of this many rows is a page of each variant, and a larger one would be read no faster.
const BAND_ROWS: usize = 16 << 10;
/// The kernels do best with this many rows at a time.
const BLOCK_ROWS: usize = 256;

/// A block of dosages has about this size.
const DENSE_BLOCK_BYTES: usize = 4 << 20;

pub(super) struct Genotypes {
    pub stores: Stores,
    pub people: usize,
    pub coordinates: Vec<Coordinate>,
    pub annotations: Annotations,
    pub notes: Vec<String>,
}

impl Genotypes {
    /// Appends the copies in the `wanted` columns, for each of some `rows` in turn.
    fn read_dense<T: From<f32>>(
        &self,
        wanted: &Wanted,
        rows: &Range<usize>,
        to: &mut Vec<T>,
    ) -> Result<(), Problem> {
        let mut dosages = Vec::new();
        self.stores.read_dosages(wanted, rows, &mut dosages, &mut Vec::new())?;
        append_rows(&dosages, rows.len(), 0..rows.len(), to);
        Ok(())
    }

    /// The column at a `place` that is no feature.
    fn other_column(&self, place: usize, rows: &Range<usize>) -> Result<ArrayRef, Problem> {
        if let Some(coordinate) = place.checked_sub(self.stores.width()) {
            return self.coordinates[coordinate].of_rows(rows.start as u64..rows.end as u64);
        }
        let mut values = Vec::<f32>::new();
        self.read_dense(&self.stores.wanted(&[place], |_| false), rows, &mut values)?;
        Ok(to_array(Values::of(&values)))
    }

    fn block_rows(&self, request: &Request<'_>) -> usize {
        let packed = BLOCK_ROWS.next_multiple_of(request.sizes.step_rows) * request.row_bytes();
        request.block_rows(if self.stores.has_dosages() { DENSE_BLOCK_BYTES } else { packed })
    }

    /// How many rows of a `request` fit into a band of so many `bytes`.
    fn rows_within(&self, bytes: usize, request: &Request<'_>) -> usize {
        4 * bytes / request.binding.width / if self.stores.has_dosages() { 8 } else { 1 }
    }

    /// The rows of the largest band.
    fn band_rows(&self, request: &Request<'_>) -> usize {
        self.rows_within(BAND_BYTES, request).min(BAND_ROWS).min(self.people).max(self.block_rows(request))
    }
}

impl Table for Genotypes {
    fn options(&self) -> &[&'static str] {
        &["autosomes"]
    }

    fn extension(&self) -> &'static str {
        "parquet"
    }

    fn rows(&self) -> Option<u64> {
        Some(self.people as u64)
    }

    fn coordinate(&self, place: usize) -> Result<Option<ArrayRef>, Problem> {
        (place >= self.stores.width()).then(|| self.other_column(place, &(0..self.people))).transpose()
    }

    fn annotations(&self) -> Option<&Annotations> {
        Some(&self.annotations)
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    fn resident_bytes(&self) -> u64 {
        self.annotations.resident_bytes
    }

    fn is_slow(&self) -> bool {
        self.stores.has_dosages()
    }

    fn is_repeatable(&self) -> bool {
        true
    }

    fn column_ranges(&self, _: &Binding) -> Option<&dyn ColumnRanges> {
        Some(self)
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let bytes = |rows: usize| {
            let rows = rows.min(self.people);
            let column = if self.stores.has_dosages() { 2 * rows } else { Calls::column_bytes(rows + 4) };
            (column * request.binding.width) as u64
        };
        let block = bytes(self.block_rows(request));
        let band = bytes(self.band_rows(request));
        let copy = if self.stores.has_dosages() { 2 * block } else { block };
        // A kernel keeps what each variant's four codes stand for.
        let own = copy + WINDOW_BYTES + 2 * self.people as u64 + 32 * request.binding.width as u64;
        let once = 32 * request.binding.width as u64;
        let carried_row = 32 * request.binding.carried.len() as u64;
        Ok(Footprint { least: own + block, ample: own + band, once, carried_row, ..Footprint::default() })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let Binding { features, swapped, .. } = request.binding;
        let wanted = Arc::new(self.stores.wanted(features, |column| swapped.binary_search(&column).is_ok()));
        // Partitions are from one to two times this long, and a few people still make work for several threads.
        let least =
            request.sizes.partition_rows.max((self.band_rows(&request) / 2).min(self.people / 4) as u64);
        Ok(Box::new(split_rows(self.people as u64, least, request.sizes.step_rows).map(move |rows| {
            let part = People {
                table: self,
                request,
                wanted: wanted.clone(),
                rows: rows.start as usize..rows.end as usize,
            };
            Ok(Piece { rows: Some(rows.end - rows.start), stored_bytes: 0, part: Box::new(part) })
        })))
    }
}

impl ColumnRanges for Genotypes {
    fn read_columns(
        &self,
        binding: &Binding,
        columns: Range<usize>,
        to: &mut Vec<f64>,
    ) -> Result<(), Problem> {
        let is_swapped = |column| binding.swapped.binary_search(&(columns.start + column)).is_ok();
        self.read_dense(
            &self.stores.wanted(&binding.features[columns.clone()], is_swapped),
            &(0..self.people),
            to,
        )
    }
}

struct People<'a> {
    table: &'a Genotypes,
    request: Request<'a>,
    wanted: Arc<Wanted>,
    rows: Range<usize>,
}

#[derive(Default)]
struct BandBuffers {
    calls: Vec<u8>,
    shifted: Vec<u8>,
    dosages: Vec<u16>,
    copies: Vec<f32>,
    scratch: Vec<u8>,
}

impl Part for People<'_> {
    fn read(self: Box<Self>, buffers: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let Self { table, request, wanted, rows } = *self;
        let spare_rows = table.rows_within(buffers.spare as usize, &request);
        let BandBuffers { calls, shifted, dosages, copies, scratch } = buffers.of_format();
        let mut hand_on = |block: Block<'_>, rows: Range<usize>| {
            let others =
                OtherColumns::from_columns(request.binding, |place| table.other_column(place, &rows))?;
            let block = block.with_weights(others.weights()).with_origin(request.origin(rows.start as u64));
            sink(Batch { block, carried: others.carried.clone() })
        };
        let step = table.block_rows(&request);
        let band_rows = (step + spare_rows).min(table.band_rows(&request)) / step * step;
        // Blocks that start within a byte are read one by one, and cut to their rows.
        let band_rows = if step.is_multiple_of(4) && rows.start.is_multiple_of(4) { band_rows } else { step };
        for top in rows.clone().step_by(band_rows) {
            let end = rows.end.min(top + band_rows);
            let blocks = (top..end).step_by(step).map(|first| first..end.min(first + step));
            if table.stores.has_dosages() {
                table.stores.read_dosages(&wanted, &(top..end), dosages, scratch)?;
                for rows in blocks {
                    copies.clear();
                    append_rows(dosages, end - top, rows.start - top..rows.end - top, copies);
                    hand_on(Block::from_rows(Values::of(copies), wanted.width()), rows)?;
                }
            } else {
                let skipped = top % 4;
                let packed = table.stores.read_calls(
                    &wanted,
                    &(top - skipped..end),
                    skipped + step,
                    calls,
                    scratch,
                )?;
                for (rows, calls) in blocks.zip(packed) {
                    let calls = if skipped > 0 { calls.without_first(skipped, shifted) } else { calls };
                    hand_on(Block::from_calls(calls), rows)?;
                }
            }
        }
        Ok(())
    }
}
