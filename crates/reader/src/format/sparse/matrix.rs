//! A sparse matrix as it is stored, before it is known which of its axes are the rows.

use std::ops::Range;

use eigenstream_block::{NumberType, Values};

use super::blocks::extend_indices;
use crate::error::Problem;
use crate::format::array::{Reading, StoredArray};

/// The cells that are read at a time: from a disk, so that they stay in the cache, and from a URL.
const READ_CELLS: [u64; 2] = [32 << 10, 1 << 20];

#[derive(Clone, Copy)]
pub(crate) struct Cell {
    pub row: u32,
    pub column: u32,
    pub value: f64,
}

pub(crate) type CellSink<'a> = dyn FnMut(Cell) -> Result<(), Problem> + 'a;
/// Hands on the cells at some places in the order of their storage. They lie within the shape.
type ListCells = Box<dyn Fn(Range<u64>, &mut CellSink<'_>) -> Result<(), Problem> + Send + Sync>;

/// Compressed sparse rows.
pub(crate) struct Compressed {
    /// Where each row starts among the cells, and then where the last one ends.
    pub(super) starts: Vec<u64>,
    pub(super) indices: StoredArray,
    pub(super) values: StoredArray,
}

pub(super) enum Storage {
    Compressed(Box<Compressed>),
    Listed {
        list: ListCells,
        /// Whether some of the cells can be listed without the others.
        has_parts: bool,
    },
}

pub(crate) struct SparseMatrix {
    /// The rows and the columns, as they are stored.
    stored_shape: [u64; 2],
    pub(super) is_transposed: bool,
    /// About the number of its cells.
    pub(super) cells: u64,
    pub number_type: NumberType,
    pub(super) storage: Storage,
}

impl Compressed {
    /// Reads the `starts` of so many `rows`, and checks that the three arrays fit one another.
    pub fn new([starts, indices, values]: [StoredArray; 3], rows: u64) -> Result<Self, Problem> {
        let is_whole = |array: &StoredArray| !array.element.number_type.is_float();
        if starts.shape != [rows.saturating_add(1)]
            || indices.shape.len() != 1
            || indices.shape != values.shape
        {
            return Err(Problem::damaged("the lengths of its indptr, indices and data don't fit its shape"));
        } else if !is_whole(&starts) || !is_whole(&indices) {
            return Err(Problem::damaged("its indptr or its indices are not whole numbers"));
        }
        // Zarr leaves out chunks of zeros, but hardly all of them.
        if [&starts, &values]
            .iter()
            .any(|array| array.shape[0] > array.written_cells().saturating_mul(16).max(1 << 24))
        {
            return Err(Problem::damaged("most of its indptr or its data were never written"));
        }
        let mut cursor = Cursor::default();
        let mut found = Vec::with_capacity(rows as usize + 1);
        for row in 0..=rows {
            found.push(cursor.read(&starts, row..row + 1, rows + 1)?.get(0) as i64 as u64);
        }
        if found[0] != 0 || !found.is_sorted() || found[rows as usize] != values.shape[0] {
            return Err(Problem::damaged("its indptr does not rise from 0 to the number of its values"));
        }
        Ok(Self { starts: found, indices, values })
    }

    /// Calls `visit` with the indices and the values of each of some `rows`.
    pub(super) fn read(
        &self,
        rows: Range<u64>,
        mut visit: impl FnMut(Values<'_>, Values<'_>) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        let [mut indices, mut values] = <[Cursor; 2]>::default();
        let end = self.starts[rows.end as usize];
        for span in self.starts[rows.start as usize..=rows.end as usize].windows(2) {
            visit(
                indices.read(&self.indices, span[0]..span[1], end)?,
                values.read(&self.values, span[0]..span[1], end)?,
            )?;
        }
        Ok(())
    }

    /// The cells of the longest chunk that has to be decoded whole.
    pub(super) fn grain(&self) -> u64 {
        grain(&self.indices).max(grain(&self.values))
    }

    /// The memory of [`read`](Self::read), for rows of up to `width` cells.
    pub(super) fn reading_bytes(&self, width: u64) -> u64 {
        let bytes = |array: &StoredArray| {
            let held = (READ_CELLS[usize::from(array.chunks.are_remote())] + width + grain(array))
                .min(array.shape[0]);
            2 * held * array.size() as u64 + array.reading_bytes(0)
        };
        bytes(&self.indices) + bytes(&self.values)
    }
}

fn grain(array: &StoredArray) -> u64 {
    if array.is_encoded() { array.chunk_shape[0] } else { 1 }
}

/// Reads rising ranges of a vector, and decodes each chunk once.
#[derive(Default)]
struct Cursor {
    held: Range<u64>,
    bytes: Vec<u8>,
    reading: Reading,
}

impl Cursor {
    /// The `wanted` cells. None from `end` on will be wanted.
    fn read(&mut self, array: &StoredArray, wanted: Range<u64>, end: u64) -> Result<Values<'_>, Problem> {
        let size = array.size();
        let number_type = array.element.number_type;
        if wanted.is_empty() {
            return Ok(Values::new(&[], number_type));
        } else if wanted.end > self.held.end {
            let from = self.held.end.max(wanted.start);
            let least = READ_CELLS[usize::from(array.chunks.are_remote())];
            let to = wanted.end.max(from + least).next_multiple_of(grain(array)).min(end);
            let kept = (from - wanted.start) as usize * size;
            let held = (self.held.end - self.held.start) as usize * size;
            self.bytes.copy_within(held - kept..held, 0);
            self.bytes.resize(self.bytes.len().max((to - wanted.start) as usize * size), 0);
            let fresh = &mut self.bytes[kept..][..(to - from) as usize * size];
            array.read(std::slice::from_ref(&(from..to)), fresh, &[size as u64], &mut self.reading)?;
            array.element.decode(fresh);
            self.held = wanted.start..to;
        }
        let [start, end] = [wanted.start, wanted.end].map(|cell| (cell - self.held.start) as usize * size);
        Ok(Values::new(&self.bytes[start..end], number_type))
    }
}

impl SparseMatrix {
    /// Compressed `rows` of this `width`. Compressed columns are the rows of the transposed matrix.
    pub fn by_rows(rows: Compressed, width: u64) -> Result<Self, Problem> {
        let shape = [rows.starts.len() as u64 - 1, width];
        let cells = rows.values.shape[0];
        let number_type = rows.values.element.number_type;
        Self::new(shape, cells, number_type, Storage::Compressed(rows.into()))
    }

    /// A matrix whose `cells` come in any order. Those of one place add up.
    pub fn listed(
        shape: [u64; 2],
        cells: u64,
        number_type: NumberType,
        list: impl Fn(&mut CellSink<'_>) -> Result<(), Problem> + Send + Sync + 'static,
    ) -> Result<Self, Problem> {
        Self::new(
            shape,
            cells,
            number_type,
            Storage::Listed { list: Box::new(move |_, sink| list(sink)), has_parts: false },
        )
    }

    /// A matrix from three vectors, which have the row, the column and the value of each cell.
    pub fn from_coordinates(vectors: [StoredArray; 3], shape: [u64; 2]) -> Result<Self, Problem> {
        let cells = vectors[2].shape[0];
        let number_type = vectors[2].element.number_type;
        if vectors.iter().any(|vector| vector.shape != [cells]) {
            return Err(Problem::damaged("its rows, columns and values differ in number"));
        }
        let list = move |part: Range<u64>, sink: &mut CellSink<'_>| {
            let [mut rows, mut columns, mut values] = <[Cursor; 3]>::default();
            let mut indices = [Vec::new(), Vec::new()];
            let mut widened = Vec::new();
            for start in part.clone().step_by(READ_CELLS[0] as usize) {
                let span = start..part.end.min(start + READ_CELLS[0]);
                indices.iter_mut().for_each(Vec::clear);
                widened.clear();
                extend_indices(&mut indices[0], rows.read(&vectors[0], span.clone(), part.end)?);
                extend_indices(&mut indices[1], columns.read(&vectors[1], span.clone(), part.end)?);
                values.read(&vectors[2], span, part.end)?.widen_into(&mut widened);
                for ((&row, &column), &value) in indices[0].iter().zip(&indices[1]).zip(&widened) {
                    if u64::from(row) >= shape[0] || u64::from(column) >= shape[1] {
                        return Err(Problem::damaged("a cell lies outside its shape"));
                    }
                    sink(Cell { row, column, value })?;
                }
            }
            Ok(())
        };
        Self::new(shape, cells, number_type, Storage::Listed { list: Box::new(list), has_parts: true })
    }

    fn new(
        stored_shape: [u64; 2],
        cells: u64,
        number_type: NumberType,
        storage: Storage,
    ) -> Result<Self, Problem> {
        if stored_shape.iter().any(|&len| len >= u32::MAX.into()) {
            return Err(Problem::TooLarge(format!(
                "it has the shape {stored_shape:?}, and the limit is 2^32 - 2 on either side"
            )));
        }
        Ok(Self { stored_shape, is_transposed: false, cells, number_type, storage })
    }

    pub fn transposed(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    pub fn shape(&self) -> [u64; 2] {
        let [rows, columns] = self.stored_shape;
        if self.is_transposed { [columns, rows] } else { [rows, columns] }
    }

    /// Up to `most` of its first values, if they can be had without the others.
    pub fn first_values(&self, most: u64) -> Result<Vec<f64>, Problem> {
        match &self.storage {
            Storage::Compressed(compressed) => compressed.values.first_values(most),
            Storage::Listed { .. } => Ok(Vec::new()),
        }
    }

    /// Whether [`list`](Self::list) can hand on a part of the cells without reading the others.
    pub(super) fn has_parts(&self) -> bool {
        !matches!(self.storage, Storage::Listed { has_parts: false, .. })
    }

    /// Hands on the cells of one `part` among so many `parts`, in the order in which they are stored.
    pub(super) fn list(&self, part: u64, parts: u64, sink: &mut CellSink<'_>) -> Result<(), Problem> {
        let mut turned = |cell: Cell| {
            sink(if self.is_transposed { Cell { row: cell.column, column: cell.row, ..cell } } else { cell })
        };
        let [first, end] = [part, part + 1].map(|edge| edge * self.cells / parts);
        let compressed = match &self.storage {
            Storage::Listed { list, .. } => return list(first..end, &mut turned),
            Storage::Compressed(compressed) => compressed,
        };
        // A part has the stored rows that start in it.
        let [first, end] =
            [first, end].map(|cell| compressed.starts.partition_point(|&start| start < cell) as u64);
        let width = self.stored_shape[1];
        let mut row = first as u32;
        let mut columns = Vec::new();
        let mut widened = Vec::new();
        compressed.read(first..end, |indices, values| {
            columns.clear();
            widened.clear();
            extend_indices(&mut columns, indices);
            values.widen_into(&mut widened);
            if columns.iter().any(|&column| u64::from(column) >= width) {
                return Err(Problem::damaged(format!(
                    "an index of column {} lies outside the {width} rows",
                    u64::from(row) + 1
                )));
            }
            columns
                .iter()
                .zip(&widened)
                .try_for_each(|(&column, &value)| turned(Cell { row, column, value }))?;
            row += 1;
            Ok(())
        })
    }
}
