//! Sorting the cells of a matrix by their rows, into temporary files and in bounded memory.
//!
//! The cells are first dealt out to bands of rows, a page at a time. Each band is then sorted in memory.

use std::fs::File;
use std::io::Write;
use std::ops::Range;

use eigenstream_block::{NumberType, Values};

use super::matrix::{Cell, Compressed, SparseMatrix};
use crate::error::Problem;
use crate::format::array::StoredArray;
use crate::format::element::Element;
use crate::storage::{Object, Ranges};

const MOST_BANDS: u64 = 1024;
/// About the cells of a band, where the number of bands allows it. Sorting these stays in the cache.
const BAND_CELLS: u64 = 1 << 18;
/// The most cells that are sorted at a time. A larger band is read once for each such part.
const SORTED_CELLS: u64 = 2 << 20;
const PAGE_BYTES: usize = 16 << 10;
/// A dealt cell has its row, its column and its value.
const CELL_BYTES: usize = 16;

/// The most memory that sorting this `matrix` takes, with the starts of its rows.
pub(super) fn sorting_bytes(matrix: &SparseMatrix) -> u64 {
    let [rows, width] = matrix.shape();
    let pages = matrix.cells / (PAGE_BYTES / CELL_BYTES) as u64;
    let held = (band_count(matrix) * PAGE_BYTES as u64).max(16 * matrix.cells.min(SORTED_CELLS + width));
    16 * (rows + pages) + held + (4 << 20)
}

fn band_count(matrix: &SparseMatrix) -> u64 {
    (matrix.cells / BAND_CELLS).clamp(1, MOST_BANDS)
}

/// The cells, dealt out.
struct Bands {
    file: Ranges,
    /// The rows of a band are 2 to this power.
    row_bits: u32,
    /// Where the pages of each band lie.
    pages: Vec<Vec<Range<u64>>>,
    starts: Vec<u64>,
    /// Whether float32 holds every value.
    fits_single: bool,
}

pub(super) fn sort_by_rows(
    matrix: &SparseMatrix,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Compressed, Problem> {
    let check = || if is_cancelled() { Err(Problem::Stopped) } else { Ok(()) };
    let bands = deal(matrix, &check)?;
    let (starts, mut files) = (&bands.starts, [tempfile::tempfile()?, tempfile::tempfile()?]);
    let (mut first, mut indices, mut values) = (0, Vec::new(), Vec::new());
    while first + 1 < starts.len() {
        check()?;
        let band_end = (((first >> bands.row_bits) + 1) << bands.row_bits).min(starts.len() - 1);
        let fitting =
            starts[first + 1..=band_end].partition_point(|&end| end - starts[first] <= SORTED_CELLS);
        let rows = first..first + fitting.max(1);
        bands.gather(&rows, &mut indices, &mut values)?;
        files[0].write_all(Values::of(&indices).bytes())?;
        match bands.fits_single {
            true => files[1]
                .write_all(Values::of(&Vec::from_iter(values.iter().map(|&value| value as f32))).bytes())?,
            false => files[1].write_all(Values::of(&values).bytes())?,
        }
        first = rows.end;
    }
    let vector = |file: File, number_type| {
        StoredArray::contiguous(
            Element::little_endian(number_type),
            &[starts[first]],
            &Object::unnamed(file)?,
            0,
            None,
        )
    };
    let [indices, values] = files;
    let indices = vector(indices, NumberType::U32)?;
    let values = vector(values, if bands.fits_single { NumberType::F32 } else { NumberType::F64 })?;
    Ok(Compressed { starts: bands.starts, indices, values })
}

fn deal(matrix: &SparseMatrix, check: &dyn Fn() -> Result<(), Problem>) -> Result<Bands, Problem> {
    let rows = matrix.shape()[0] as usize;
    let row_bits = rows.div_ceil(band_count(matrix) as usize).next_power_of_two().ilog2();
    let count = (rows >> row_bits) + 1;
    let (mut open, mut pages) = (vec![Vec::new(); count], vec![Vec::new(); count]);
    let (mut file, mut written) = (tempfile::tempfile()?, 0);
    let mut flush = |band: usize, page: &mut Vec<u8>| {
        file.write_all(page)?;
        pages[band].push(written..written + page.len() as u64);
        written += page.len() as u64;
        page.clear();
        check()
    };
    let (mut starts, mut fits_single) = (vec![0; rows + 1], true);
    matrix.list(&mut |Cell { row, column, value }| {
        let band = row as usize >> row_bits;
        starts[row as usize + 1] += 1;
        fits_single &= f64::from(value as f32) == value;
        let cell = u128::from(row) | u128::from(column) << 32 | u128::from(value.to_bits()) << 64;
        open[band].extend_from_slice(&cell.to_le_bytes());
        if open[band].len() == PAGE_BYTES { flush(band, &mut open[band]) } else { Ok(()) }
    })?;
    for (band, page) in open.iter_mut().enumerate() {
        flush(band, page)?;
    }
    for row in 0..rows {
        starts[row + 1] += starts[row];
    }
    Ok(Bands { file: Object::unnamed(file)?.open()?, row_bits, pages, starts, fits_single })
}

impl Bands {
    /// Puts the cells of some `rows` of one band in place of the `indices` and the `values`.
    fn gather(
        &self,
        rows: &Range<usize>,
        indices: &mut Vec<u32>,
        values: &mut Vec<f64>,
    ) -> Result<(), Problem> {
        let origin = self.starts[rows.start];
        let mut next =
            Vec::from_iter(self.starts[rows.clone()].iter().map(|start| (start - origin) as usize));
        indices.resize((self.starts[rows.end] - origin) as usize, 0);
        values.resize(indices.len(), 0.0);
        let mut page = [0; PAGE_BYTES];
        for range in &self.pages[rows.start >> self.row_bits] {
            let page = &mut page[..(range.end - range.start) as usize];
            self.file.read_into(range.start, page)?;
            for cell in page.as_chunks::<CELL_BYTES>().0.iter().copied().map(u128::from_le_bytes) {
                if let Some(place) = next.get_mut((cell as u32 as usize).wrapping_sub(rows.start)) {
                    (indices[*place], values[*place]) =
                        ((cell >> 32) as u32, f64::from_bits((cell >> 64) as u64));
                    *place += 1;
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_in_any_order_come_out_by_rows_even_where_one_band_has_most_of_them() {
        let (rows, cells) = (5000, 5 * SORTED_CELLS as u32 / 4);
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
            (row, seen) = (row + 1, seen + indices.len());
            Ok(())
        };
        sort_by_rows(&matrix, &|| false).unwrap().read(0..rows.into(), check).unwrap();
        assert_eq!((row, seen), (rows, cells as usize));
    }
}
