//! Sorting the cells of a matrix by their rows, into temporary files and in bounded memory.
//!
//! Each part of the cells is first dealt out to bands of rows, a page at a time. Each band is then sorted in memory.
//! The readers that need the rows share those jobs between them.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

use eigenstream_block::{NumberType, Values};

use super::matrix::{Cell, Compressed, SparseMatrix};
use super::shared_jobs::SharedJobs;
use crate::error::Problem;
use crate::format::array::StoredArray;
use crate::format::element::Element;
use crate::lock::lock;
use crate::storage::{Object, Ranges, write_all_at};

const MOST_BANDS: u64 = 1024;
/// About the cells of a band, where the number of bands allows it. Sorting these stays in the cache.
const BAND_CELLS: u64 = 1 << 18;
/// The most cells that are sorted at a time. A larger band is read once for each such share.
const SORTED_CELLS: u64 = 2 << 20;
/// Each part has a file of its own, so that its writes wait for no others.
const MOST_PARTS: u64 = 32;
const PART_CELLS: u64 = 1 << 20;
/// The copy lies in a few files too, for the same reason. They stay open, so there are fewer.
const MOST_SEGMENTS: u64 = 8;
const SEGMENT_CELLS: u64 = 4 << 20;
const PAGE_BYTES: usize = 16 << 10;
const WRITTEN_BYTES: usize = 256 << 10;
/// A dealt cell has its row, its column and its value.
const CELL_BYTES: usize = 16;

type Check<'a> = &'a dyn Fn() -> Result<(), Problem>;

/// The sorting of one matrix, from its start to the copy.
pub(super) struct Sorting {
    /// The rows of a band are 2 to this power.
    row_bits: u32,
    bands: usize,
    /// The bands of each file of the copy.
    segment_bands: usize,
    parts: u64,
    sorted_cells: u64,
    dealing: SharedJobs<Dealt>,
    /// For each band, where each of its rows ends among its cells.
    gathering: SharedJobs<Vec<u64>>,
    /// The file of each segment, which has its indices and then its values.
    files: Vec<Mutex<Option<File>>>,
    joining: Mutex<()>,
    copy: OnceLock<SortedRows>,
}

/// The copy: segments of equally many rows.
pub(super) struct SortedRows {
    segments: Vec<Compressed>,
    segment_rows: u64,
}

impl SortedRows {
    /// Calls `visit` with the indices and the values of each of some `rows`.
    pub fn read(
        &self,
        rows: Range<u64>,
        mut visit: impl FnMut(Values<'_>, Values<'_>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        for (segment, first) in self.segments.iter().zip((0..).step_by(self.segment_rows as usize)) {
            let [start, end] =
                [rows.start, rows.end].map(|row| row.clamp(first, first + self.segment_rows) - first);
            if start < end {
                segment.read(start..end, &mut visit)?;
            }
        }
        Ok(())
    }
}

/// One part of the cells, dealt out.
struct Dealt {
    file: Ranges,
    /// Where the pages of each band lie.
    pages: Vec<Vec<Range<u64>>>,
    /// Whether float32 holds every value.
    fits_single: bool,
}

impl Dealt {
    fn cells_in(&self, band: usize) -> u64 {
        self.pages[band].iter().map(|page| (page.end - page.start) / CELL_BYTES as u64).sum()
    }
}

impl Sorting {
    pub fn new(matrix: &SparseMatrix) -> Self {
        let rows = matrix.shape()[0];
        let wanted_bands = (matrix.cells / BAND_CELLS).clamp(1, MOST_BANDS);
        let row_bits = rows.div_ceil(wanted_bands).next_power_of_two().ilog2();
        let least_bands = (rows >> row_bits) as usize + 1;
        let segments = (matrix.cells / SEGMENT_CELLS).clamp(1, MOST_SEGMENTS) as usize;
        let segment_bands = least_bands.div_ceil(segments);
        let bands = segments * segment_bands;
        let parts = if matrix.has_parts() { (matrix.cells / PART_CELLS).clamp(1, MOST_PARTS) } else { 1 };
        Self {
            row_bits,
            bands,
            segment_bands,
            parts,
            sorted_cells: (4 * matrix.cells / wanted_bands).clamp(BAND_CELLS, SORTED_CELLS),
            dealing: SharedJobs::new(parts as usize),
            gathering: SharedJobs::new(bands),
            files: (0..segments).map(|_| Mutex::default()).collect(),
            joining: Mutex::default(),
            copy: OnceLock::new(),
        }
    }

    /// The memory that all threads need once: for the starts of the rows, and for the places of the pages.
    pub fn shared_bytes(&self, matrix: &SparseMatrix) -> u64 {
        let pages = matrix.cells / (PAGE_BYTES / CELL_BYTES) as u64 + 3 * self.parts * self.bands as u64;
        16 * (matrix.shape()[0] + pages)
    }

    /// The memory of each thread that takes jobs, beside what listing the cells takes.
    pub fn thread_bytes(&self, matrix: &SparseMatrix) -> u64 {
        let gathering = 16 * matrix.cells.min(self.sorted_cells + matrix.shape()[1]) + (8 << self.row_bits);
        gathering.max((self.bands * PAGE_BYTES) as u64) + (2 << 20)
    }

    /// The copy by rows of the `matrix`. Until there is one, the caller works on it or waits for others to. Of the
    /// callers without `room` for that in their own budget, only one works at a time.
    pub fn rows(
        &self,
        matrix: &SparseMatrix,
        has_room: bool,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<&SortedRows, Problem> {
        if let Some(copy) = self.copy.get() {
            return Ok(copy);
        }
        let check = || if is_cancelled() { Err(Problem::Stopped) } else { Ok(()) };
        let dealt = self.dealing.finish(has_room, |part| self.deal(matrix, part as u64, &check))?;
        let fits_single = dealt.iter().all(|part| part.fits_single);
        let number_type = if fits_single { NumberType::F32 } else { NumberType::F64 };
        // Consecutive jobs are of different segments.
        let segments = self.files.len();
        let band_of = |job: usize| job % segments * self.segment_bands + job / segments;
        let ends = self
            .gathering
            .finish(has_room, |job| check().and_then(|()| self.gather(&dealt, band_of(job), number_type)))?;

        let _joining = lock(&self.joining);
        if self.copy.get().is_none() {
            let segment =
                |index: usize| self.segment(index, ends.iter().skip(index).step_by(segments), number_type);
            let segments = (0..segments).map(segment).collect::<Result<_, _>>()?;
            self.copy.get_or_init(|| SortedRows {
                segments,
                segment_rows: (self.segment_bands as u64) << self.row_bits,
            });
            self.dealing.forget();
            self.gathering.forget();
            for file in &self.files {
                *lock(file) = None;
            }
        }
        Ok(self.copy.get().expect("it has been made"))
    }

    /// The finished segment at an `index`, whose bands have these `ends`.
    fn segment<'a>(
        &self,
        index: usize,
        ends: impl Iterator<Item = &'a Vec<u64>>,
        number_type: NumberType,
    ) -> Result<Compressed, Problem> {
        let mut starts = vec![0];
        let mut cells = 0;
        for ends in ends {
            starts.extend(ends.iter().map(|end| cells + end));
            cells = starts[starts.len() - 1];
        }
        let object = Object::unnamed(self.file(index)?)?;
        let vector = |number_type, offset| {
            StoredArray::contiguous(Element::little_endian(number_type), &[cells], &object, offset, None)
        };
        Ok(Compressed {
            starts,
            indices: vector(NumberType::U32, 0)?,
            values: vector(number_type, 4 * cells)?,
        })
    }

    /// The file of a `segment`, which is made on first use.
    fn file(&self, segment: usize) -> Result<File, Problem> {
        Ok(match &mut *lock(&self.files[segment]) {
            Some(file) => file.try_clone()?,
            absent => absent.insert(tempfile::tempfile()?).try_clone()?,
        })
    }

    fn deal(&self, matrix: &SparseMatrix, part: u64, check: Check<'_>) -> Result<Dealt, Problem> {
        let mut open = vec![Vec::new(); self.bands];
        let mut pages = vec![Vec::new(); self.bands];
        let mut file = BufWriter::with_capacity(WRITTEN_BYTES, tempfile::tempfile()?);
        let mut written = 0;
        let mut flush = |band: usize, page: &mut Vec<u8>| {
            file.write_all(page)?;
            pages[band].push(written..written + page.len() as u64);
            written += page.len() as u64;
            page.clear();
            check()
        };
        let mut fits_single = true;
        matrix.list(part, self.parts, &mut |Cell { row, column, value }| {
            let band = row as usize >> self.row_bits;
            fits_single &= f64::from(value as f32) == value;
            let cell = u128::from(row) | u128::from(column) << 32 | u128::from(value.to_bits()) << 64;
            open[band].extend_from_slice(&cell.to_le_bytes());
            if open[band].len() == PAGE_BYTES { flush(band, &mut open[band]) } else { Ok(()) }
        })?;
        for (band, page) in open.iter_mut().enumerate() {
            flush(band, page)?;
        }
        let file = file.into_inner().map_err(std::io::IntoInnerError::into_error)?;
        Ok(Dealt { file: Object::unnamed(file)?.open()?, pages, fits_single })
    }

    /// Calls `visit` with each cell of a `band`: its row within the band, its column and its value.
    fn for_each_cell(
        &self,
        dealt: &[Dealt],
        band: usize,
        mut visit: impl FnMut(usize, u32, f64),
    ) -> Result<(), Problem> {
        let mut page = [0; PAGE_BYTES];
        for part in dealt {
            for range in &part.pages[band] {
                let page = &mut page[..(range.end - range.start) as usize];
                part.file.read_into(range.start, page)?;
                for cell in page.as_chunks::<CELL_BYTES>().0.iter().copied().map(u128::from_le_bytes) {
                    let row = cell as u32 as usize - (band << self.row_bits);
                    visit(row, (cell >> 32) as u32, f64::from_bits((cell >> 64) as u64));
                }
            }
        }
        Ok(())
    }

    /// Writes the cells of a `band` by rows, with values of this type. Returns where each row ends among them.
    fn gather(&self, dealt: &[Dealt], band: usize, number_type: NumberType) -> Result<Vec<u64>, Problem> {
        let mut ends = vec![0; 1 << self.row_bits];
        self.for_each_cell(dealt, band, |row, _, _| ends[row] += 1)?;
        for row in 1..ends.len() {
            ends[row] += ends[row - 1];
        }
        let cells_in = |bands: Range<usize>| -> u64 {
            dealt.iter().flat_map(|part| bands.clone().map(|band| part.cells_in(band))).sum()
        };
        let segment = band / self.segment_bands;
        let first_band = segment * self.segment_bands;
        let before = cells_in(first_band..band);
        let values_start = 4 * cells_in(first_band..first_band + self.segment_bands);
        let file = self.file(segment)?;
        let mut first = 0;
        let mut origin = 0;
        while origin < ends[ends.len() - 1] {
            let fitting = ends[first..].partition_point(|&end| end - origin <= self.sorted_cells);
            let rows = first..first + fitting.max(1);
            let starts = std::iter::once(&origin).chain(&ends[rows.start..rows.end - 1]);
            let mut next = Vec::from_iter(starts.map(|start| (start - origin) as usize));
            let mut indices = vec![0; (ends[rows.end - 1] - origin) as usize];
            let mut values = vec![0.0; indices.len()];
            self.for_each_cell(dealt, band, |row, column, value| {
                if let Some(place) = next.get_mut(row.wrapping_sub(rows.start)) {
                    indices[*place] = column;
                    values[*place] = value;
                    *place += 1;
                }
            })?;
            let single = (number_type == NumberType::F32)
                .then(|| Vec::from_iter(values.iter().map(|&value| value as f32)));
            let values = single.as_deref().map_or(Values::of(&values), Values::of);
            write_all_at(&file, Values::of(&indices).bytes(), 4 * (before + origin))?;
            write_all_at(
                &file,
                values.bytes(),
                values_start + number_type.size() as u64 * (before + origin),
            )?;
            first = rows.end;
            origin = ends[first - 1];
        }
        Ok(ends)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_in_any_order_come_out_by_rows_even_where_one_band_has_most_of_them() {
        let rows = 5000;
        let cells = 2 * SEGMENT_CELLS as u32 + 5;
        let cell = move |at: u32| Cell {
            row: at % if at.is_multiple_of(9) { rows } else { 7 },
            column: at,
            value: f64::from(at) / 3.0,
        };
        let list = move |sink: &mut super::super::CellSink<'_>| (0..cells).map(cell).try_for_each(sink);
        let matrix =
            SparseMatrix::listed([rows.into(), cells.into()], cells.into(), NumberType::F64, list).unwrap();
        let (mut row, mut seen) = (0, 0);
        let check = |indices: Values<'_>, values: Values<'_>| {
            for place in 0..indices.len() {
                let expected = cell(indices.get(place) as u32);
                assert!(expected.row == row && expected.value == values.get(place));
                assert!(place == 0 || indices.get(place - 1) < indices.get(place));
            }
            row += 1;
            seen += indices.len();
            Ok(())
        };
        let sorting = Sorting::new(&matrix);
        std::thread::scope(|scope| {
            for has_room in [true, false, false] {
                let sorting = &sorting;
                let matrix = &matrix;
                scope.spawn(move || sorting.rows(matrix, has_room, &|| false).map(drop).unwrap());
            }
        });
        sorting.rows(&matrix, false, &|| true).unwrap().read(0..rows.into(), check).unwrap();
        assert_eq!((row, seen), (rows, cells as usize));
    }
}
