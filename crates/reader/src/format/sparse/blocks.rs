//! Making blocks of sparse rows: their size, the check of their indices, and the choice of columns.

use eigenstream_block::{Block, Number, NumberType, Place, SparseRows, Values, with_number};

use crate::error::Problem;
use crate::format::array::{Coordinate, OtherColumns};
use crate::format::table::{Batch, Footprint, Request, Sink};

/// A block ends with the row that reaches this many cells.
const BLOCK_CELLS: usize = 128 << 10;
const BLOCK_ROWS: usize = 4096;
const UNUSED: u32 = u32::MAX;

pub(crate) fn is_full(rows: &SparseRows, request: &Request<'_>) -> bool {
    rows.values.len() >= BLOCK_CELLS || rows.rows() >= request.sizes.max_block_rows.min(BLOCK_ROWS)
}

/// For a file of `cells` cells, in partitions that hold `queued` bytes.
pub(crate) fn footprint(request: &Request<'_>, cells: u64, queued: u64) -> Footprint {
    let block = cells.min((BLOCK_CELLS + request.binding.width) as u64);
    let carried_row = 16 * request.binding.carried.len() as u64;
    Footprint {
        queued,
        carried_row,
        once: 4 * request.binding.width as u64,
        // A vector that grows can be twice as long as its cells.
        widened_block: 2 * 12 * block + 8 * BLOCK_ROWS as u64,
        ..Footprint::fixed(40 * block + (1 << 20))
    }
}

/// Finds the features among the columns of a sparse matrix.
pub(crate) struct Picker {
    /// Each column's place among the features; nothing where they are the same.
    places: Option<Vec<u32>>,
    width: usize,
}

impl Picker {
    pub fn new(features: &[usize], columns: usize) -> Self {
        let places = (!features.iter().copied().eq(0..columns)).then(|| {
            let mut places = vec![UNUSED; columns];
            for (&column, place) in features.iter().zip(0..) {
                places[column] = place;
            }
            places
        });
        Self { places, width: features.len() }
    }

    /// The features of `rows`, in `spare` if they have to be copied.
    pub fn block<'a>(
        &self,
        rows: &'a SparseRows,
        spare: &'a mut SparseRows,
        number_type: NumberType,
    ) -> Block<'a> {
        let Some(places) = &self.places else { return rows.block(self.width, number_type) };
        spare.clear();
        for span in rows.starts.windows(2) {
            let cells = (span[0]..span[1]).map(|at| (places[rows.indices[at] as usize], rows.values[at]));
            for (place, value) in cells.filter(|(place, _)| *place != UNUSED) {
                spare.push(place as usize, value);
            }
            spare.end_row();
        }
        spare.block(self.width, number_type)
    }
}

/// Appends indices, with one that is negative or too large as the largest.
pub(super) fn extend_indices(to: &mut Vec<u32>, indices: Values<'_>) {
    match indices.number_type() {
        NumberType::I32 | NumberType::U32 => {
            to.extend(indices.bytes().as_chunks().0.iter().copied().map(u32::from_le_bytes))
        }
        number_type => {
            with_number!(number_type, N => to.extend(indices.bytes().chunks_exact(size_of::<N>()).map(|bytes| u32::try_from(N::read(bytes).to_f64() as i64).unwrap_or(u32::MAX))))
        }
    }
}

/// Adds one row to `rows`. Its indices may come in any order, and the values of equal ones add up.
fn push_row(
    rows: &mut SparseRows,
    indices: Values<'_>,
    values: Values<'_>,
    width: usize,
    row: u64,
) -> Result<(), Problem> {
    extend_indices(&mut rows.indices, indices);
    values.widen_into(&mut rows.values);
    rows.end_row();
    if !indices.is_empty() && rows.indices.last().is_some_and(|&last| last as usize >= width) {
        return Err(Problem::Row {
            place: Place::Row(row),
            column: None,
            complaint: format!("an index lies outside the {width} columns"),
        });
    }
    Ok(())
}

/// Checks and copies CSR arrays whose `starts` may begin anywhere in the other two.
pub fn sparse_rows(
    starts: Values<'_>,
    indices: Values<'_>,
    values: Values<'_>,
    width: usize,
) -> Result<SparseRows, crate::error::ReadError> {
    let mut rows = SparseRows::default();
    for row in 0..starts.len().saturating_sub(1) {
        let [start, end] = [row, row + 1].map(|index| starts.get(index));
        if !(0.0 <= start && start <= end && end <= indices.len().min(values.len()) as f64) {
            let complaint = "the row starts must rise, and stay within the indices and the values".into();
            return Err(Problem::Row { place: Place::Row(row as u64), column: None, complaint }.into());
        }
        let span = start as usize..end as usize;
        push_row(&mut rows, indices.slice(span.clone()), values.slice(span), width, row as u64)?;
    }
    Ok(rows)
}

/// The rows of a block as they are stored, and with just the features.
#[derive(Default)]
pub(super) struct RowBuffers {
    stored: SparseRows,
    picked: SparseRows,
}

/// Takes consecutive rows, and hands them on in blocks.
pub(super) struct BlockMaker<'a> {
    request: &'a Request<'a>,
    width: usize,
    number_type: NumberType,
    picker: &'a Picker,
    coordinates: &'a [Coordinate],
    buffers: &'a mut RowBuffers,
    first_row: u64,
}

impl<'a> BlockMaker<'a> {
    pub fn new(
        request: &'a Request<'a>,
        (width, number_type): (usize, NumberType),
        picker: &'a Picker,
        coordinates: &'a [Coordinate],
        buffers: &'a mut RowBuffers,
        first_row: u64,
    ) -> Self {
        buffers.stored.clear();
        Self { request, width, number_type, picker, coordinates, buffers, first_row }
    }

    pub fn push(
        &mut self,
        indices: Values<'_>,
        values: Values<'_>,
        sink: &mut Sink<'_>,
    ) -> Result<(), Problem> {
        let row = self.first_row + self.buffers.stored.rows() as u64;
        push_row(&mut self.buffers.stored, indices, values, self.width, row)?;
        if is_full(&self.buffers.stored, self.request) { self.finish(sink) } else { Ok(()) }
    }

    /// Hands on the rows that wait.
    pub fn finish(&mut self, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let RowBuffers { stored, picked } = self.buffers;
        if stored.rows() == 0 {
            return Ok(());
        }
        let whole =
            stored.block(self.width, self.number_type).with_origin(self.request.origin(self.first_row));
        let others = OtherColumns::read(self.request.binding, self.coordinates, &whole, self.first_row)?;
        let block = self.picker.block(stored, picked, self.number_type);
        let block = block.with_weights(others.weights()).with_origin(whole.origin());
        sink(Batch { block, carried: others.carried.clone() })?;
        self.first_row += stored.rows() as u64;
        stored.clear();
        Ok(())
    }
}
