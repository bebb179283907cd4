//! The rows of an array, in partitions that never share a chunk.
//!
//! The rows that share their chunks are a band. Small bands are read whole, and larger ones through a [`BandCopy`].

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;

use super::band_copy::{BandCopy, TILE_BYTES};
use super::blocks::{BlockBuffers, BlockMaker, PIECE_BYTES, RowFormat};
use super::coordinates::{Coordinate, carrying_bytes};
use super::grid::Grid;
use super::packing::Packing;
use super::region::Region;
use super::stored::{Reading, StoredArray};
use super::strided::{boxes_of_rows, c_strides, extents, index_of};
use crate::columns::{Annotations, Binding};
use crate::error::Problem;
use crate::format::table::{
    Buffers, Footprint, Part, Piece, Pieces, Request, RowTimes, Sink, Table, split_rows,
};
use crate::storage::{Fingerprint, room};

const BLOCK_BYTES: usize = 2 << 20;
/// The largest band that is held, unless a single chunk is larger.
const HELD_BYTES: u64 = 16 << 20;

pub(crate) struct ArrayTable {
    /// With the axes of the rows first.
    array: StoredArray,
    row_axes: usize,
    format: RowFormat,
    pub notes: Vec<String>,
    /// Whether it is the copy of a text file.
    pub is_from_text: bool,
    /// The options that apply to the table that it was copied from.
    pub options: Vec<&'static str>,
    pub times: Option<RowTimes>,
    /// The middle of the bounds of each time that has some.
    pub(super) middles: Vec<Coordinate>,
    pub annotations: Annotations,
    /// Holding it lets the next file share its columns.
    pub(super) grid: Option<Arc<Grid>>,
    rows: u64,
    band_rows: u64,
    /// The bands start afresh after this many rows, where one of several axes ends.
    period: u64,
}

impl ArrayTable {
    pub fn new(
        array: StoredArray,
        row_axes: usize,
        packing: Packing,
        coordinates: Vec<Coordinate>,
        notes: Vec<String>,
    ) -> Self {
        let (of_rows, of_features) = array.shape.split_at(row_axes);
        let grain = array.grain();
        let axis = grain[..row_axes].iter().position(|&len| len > 1).unwrap_or(row_axes - 1);
        let inner = c_strides(of_rows, 1)[axis];
        let rows = of_rows.iter().product();
        let width = of_features.iter().product::<u64>() as usize;
        Self {
            band_rows: grain[axis] * inner,
            period: of_rows[axis] * inner,
            format: RowFormat { width, row_bytes: width * array.size(), packing, coordinates },
            array,
            row_axes,
            notes,
            is_from_text: false,
            options: Vec::new(),
            times: None,
            middles: Vec::new(),
            annotations: Annotations::default(),
            grid: None,
            rows,
        }
    }

    fn row_bytes(&self) -> usize {
        self.format.row_bytes
    }

    fn is_copied(&self) -> bool {
        let chunk = if self.array.is_encoded() { self.array.chunk_bytes() } else { 0 };
        self.band_rows > 1 && self.band_rows * self.row_bytes() as u64 > HELD_BYTES.max(chunk)
    }

    pub(super) fn block_rows(&self, request: &Request<'_>) -> u64 {
        request.block_rows((BLOCK_BYTES / self.row_bytes()).max(1) * request.row_bytes()) as u64
    }

    /// The rows that are best read together, unless they go through a copy.
    pub(super) fn held_band_rows(&self) -> u64 {
        if self.is_copied() { 1 } else { self.band_rows }
    }

    /// The coordinate at this place among those of the rows, for some `rows`.
    pub(super) fn coordinate_of_rows(&self, index: usize, rows: Range<u64>) -> Result<ArrayRef, Problem> {
        self.format.coordinates[index].of_rows(rows)
    }

    /// The part of the array that a `binding` reads.
    fn region(&self, binding: &Binding) -> Region {
        let others =
            binding.weights.iter().chain(&binding.carried).filter(|&&place| place < self.format.width);
        Region::of(
            &self.array,
            self.row_axes,
            &Vec::from_iter(binding.features.iter().chain(others).copied()),
        )
    }

    /// Cuts some `rows` where they go from one copy of a band to the next, if they go through such copies. The `last` copy
    /// is used again for as long as the rows lie in it.
    pub(super) fn sources(
        &self,
        binding: &Binding,
        mut rows: Range<u64>,
        last: &mut Option<CopiedBand>,
    ) -> Result<Vec<RowSource>, Problem> {
        if !self.is_copied() {
            return Ok(vec![RowSource { rows, band: None }]);
        }
        let mut sources = Vec::new();
        while !rows.is_empty() {
            if last.as_ref().is_none_or(|band| !band.rows.contains(&rows.start)) {
                let band = self.stretches(rows.start..self.rows, 1).next().expect("there are rows");
                let cells = boxes_of_rows(band.clone(), &self.array.shape, self.row_axes).remove(0);
                *last = Some(CopiedBand {
                    rows: band,
                    copy: BandCopy::new(&self.array, cells, self.region(binding))?.into(),
                });
            }
            let end = last.as_ref().map_or(rows.end, |band| band.rows.end.min(rows.end));
            sources
                .push(RowSource { rows: std::mem::replace(&mut rows.start, end)..end, band: last.clone() });
        }
        Ok(sources)
    }

    /// Cuts some `rows` at the ends of bands, into stretches of at least `least` rows.
    pub(super) fn stretches(
        &self,
        mut rows: Range<u64>,
        least: u64,
    ) -> impl Iterator<Item = Range<u64>> + Send {
        std::iter::from_fn(move || {
            let last = (!rows.is_empty()).then(|| rows.end.min(rows.start + least.max(1)) - 1)?;
            let within = last % self.period;
            let end =
                rows.end.min(last - within + self.period.min((within + 1).next_multiple_of(self.band_rows)));
            Some(std::mem::replace(&mut rows.start, end)..end)
        })
    }
}

impl Table for ArrayTable {
    fn options(&self) -> &[&'static str] {
        if self.times.is_some() { &["repeated_times"] } else { &self.options }
    }

    /// Only a table can hold the coordinates beside the scores.
    fn extension(&self) -> &'static str {
        if self.format.coordinates.is_empty() { "npy" } else { "parquet" }
    }

    fn rows(&self) -> Option<u64> {
        Some(self.rows)
    }

    fn is_text(&self) -> bool {
        self.is_from_text
    }

    fn times(&self) -> Option<&RowTimes> {
        self.times.as_ref()
    }

    fn coordinate(&self, place: usize) -> Result<Option<ArrayRef>, Problem> {
        let coordinate = place.checked_sub(self.format.width).map(|index| &self.format.coordinates[index]);
        coordinate.map(|coordinate| coordinate.of_rows(0..self.rows)).transpose()
    }

    fn middle_times(&self, name: &str, rows: Range<u64>) -> Option<Result<ArrayRef, Problem>> {
        Some(self.middles.iter().find(|middles| middles.name == name)?.of_rows(rows))
    }

    fn cause_of_gap(&self, row: u64, place: usize) -> Option<String> {
        let width = self.format.width;
        let packing = &self.format.packing;
        if packing.changes_nothing() || row >= self.rows || place >= width {
            return None;
        }
        let index = index_of(row * width as u64 + place as u64, &self.array.shape);
        packing
            .cause_of_gap(&self.array.read_region(&Vec::from_iter(index.iter().map(|&at| at..at + 1))).ok()?)
    }

    fn can_skip(&self) -> bool {
        !self.is_slow()
    }

    fn is_slow(&self) -> bool {
        self.array.is_encoded() || self.is_copied()
    }

    fn version(&self) -> Option<Fingerprint> {
        self.array.version
    }

    fn annotations(&self) -> Option<&Annotations> {
        Some(&self.annotations)
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    fn resident_bytes(&self) -> u64 {
        self.array.index_bytes()
            + self.annotations.resident_bytes
            + self.format.coordinates.iter().map(|coordinate| coordinate.bytes().0).sum::<u64>()
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let rows = self.block_rows(request).min(self.rows);
        let binding = request.binding;
        let RowFormat { width, packing, coordinates, .. } = &self.format;
        let is_plain = self.format.is_plain(binding);
        let piece = (PIECE_BYTES / self.row_bytes()).max(1) as u64;
        let held = match self.is_copied() {
            true => (rows * self.row_bytes() as u64)
                .max(TILE_BYTES)
                .max(self.array.grain().iter().product::<u64>() * self.array.size() as u64),
            false => {
                (if is_plain || self.array.chunks.are_remote() { rows } else { piece } + self.band_rows - 1)
                    .min(self.rows)
                    * self.row_bytes() as u64
            }
        };
        let made = (rows * (binding.width + binding.carried.len()) as u64 + piece * *width as u64)
            * packing.unpacked.size() as u64;
        Ok(Footprint {
            once: carrying_bytes(binding, coordinates, *width),
            carried_row: 32 * binding.carried.len() as u64,
            ..Footprint::fixed(held + self.array.reading_bytes(held) + made + (1 << 20))
        })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let piece = move |source: RowSource| {
            let rows = Some(source.rows.end - source.rows.start);
            Ok(Piece { rows, stored_bytes: 0, part: Box::new(Rows { table: self, request, source }) })
        };
        let uncopied = move |rows| piece(RowSource { rows, band: None });
        let least = request.sizes.partition_rows;
        let step = request.sizes.step_rows;
        // A gap shorter than a block is read over, since blocks end at those that are not.
        let grain = self.band_rows.max(self.block_rows(&request));
        let passing = move |rows| request.passing_parts(rows, grain);
        if self.can_skip() {
            return Ok(Box::new(
                request.split(0, self.rows, least, self.band_rows).flat_map(passing).map(uncopied),
            ));
        } else if !self.is_copied() {
            let least = split_rows(self.rows, least, step).next().map_or(1, |first| first.end);
            return Ok(Box::new(self.stretches(0..self.rows, least).flat_map(passing).map(uncopied)));
        }
        let of_band = move |band: Range<u64>| {
            split_rows(band.end - band.start, least, step)
                .map(move |rows| band.start + rows.start..band.start + rows.end)
        };
        let mut last = None;
        Ok(Box::new(
            self.stretches(0..self.rows, 1)
                .flat_map(of_band)
                .map(move |rows| piece(self.sources(request.binding, rows, &mut last)?.remove(0))),
        ))
    }
}

#[derive(Clone)]
pub(super) struct CopiedBand {
    rows: Range<u64>,
    copy: Arc<BandCopy>,
}

/// Some rows, with the copy of their band if they are read from one.
pub(super) struct RowSource {
    rows: Range<u64>,
    band: Option<CopiedBand>,
}

pub(super) struct Rows<'a> {
    pub table: &'a ArrayTable,
    pub request: Request<'a>,
    pub source: RowSource,
}

#[derive(Default)]
struct ArrayBuffers {
    held: Vec<u8>,
    of_blocks: BlockBuffers,
}

/// Fills `to` with the little-endian cells of some `rows`, as far as they lie in a `region`.
fn read_rows(
    (array, row_axes): (&StoredArray, usize),
    region: &Region,
    rows: Range<u64>,
    to: &mut [u8],
    reading: &mut Reading,
) -> Result<(), Problem> {
    let mut start = 0;
    for whole in boxes_of_rows(rows, &array.shape, row_axes) {
        let shape = extents(&whole);
        region.read(array, &whole, (&mut to[start..], &c_strides(&shape, array.size())), reading)?;
        start += shape.iter().product::<u64>() as usize * array.size();
    }
    array.element.decode(to);
    Ok(())
}

impl Part for Rows<'_> {
    fn read(self: Box<Self>, buffers: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let Self { table, request, source: RowSource { rows, band } } = *self;
        let region = table.region(request.binding);
        let is_cancelled = buffers.is_cancelled.clone();
        let ArrayBuffers { held, of_blocks } = buffers.of_format();
        let reading = &mut Reading::default();
        let step = table.block_rows(&request).min(rows.end - rows.start);
        let row_bytes = table.row_bytes();
        let mut maker = BlockMaker::new(&table.format, &request, of_blocks, rows.start, step as usize);
        let blocks = rows.clone().step_by(step as usize).map(|first| first..rows.end.min(first + step));
        let len = |rows: &Range<u64>| (rows.end - rows.start) as usize * row_bytes;

        if let Some(CopiedBand { rows: Range { start, .. }, copy }) = band {
            copy.complete(&table.array, held, reading, &*is_cancelled.0)?;
            for rows in blocks {
                let cells = room(held, len(&rows));
                read_rows(
                    (&copy.tiles, table.row_axes),
                    &region,
                    rows.start - start..rows.end - start,
                    cells,
                    reading,
                )?;
                maker.push(cells, sink)?;
            }
        } else if let Some((object, offset)) = table
            .array
            .in_one_piece()
            .filter(|_| table.array.element.is_plain() && table.format.is_plain(request.binding))
        {
            let file = object.open()?;
            for rows in blocks {
                let window = file.window(offset + rows.start * row_bytes as u64, len(&rows))?;
                let outcome = maker.push(&window, sink);
                window.verify().and(outcome)?;
            }
        } else {
            // A request takes long, so a whole block is asked for at once.
            let least = if table.array.chunks.are_remote() { step } else { maker.appetite() as u64 };
            for rows in table.stretches(rows.clone(), least) {
                let cells = room(held, len(&rows));
                read_rows((&table.array, table.row_axes), &region, rows, cells, reading)?;
                maker.push(cells, sink)?;
            }
        }
        maker.finish(sink)
    }

    fn ranges(&self) -> Vec<Range<u64>> {
        let row_bytes = self.table.row_bytes() as u64;
        let is_in_the_file = self.table.array.version.is_none();
        let piece = self
            .table
            .array
            .in_one_piece()
            .filter(|(object, _)| is_in_the_file && !object.path.as_os_str().is_empty());
        let rows = &self.source.rows;
        Vec::from_iter(
            piece.map(|(_, offset)| offset + rows.start * row_bytes..offset + rows.end * row_bytes),
        )
    }
}
