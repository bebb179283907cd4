//! What the sparse formats share: the size of their blocks, and the choice of columns.

use eigenstream_block::{Block, NumberType, SparseRows};

use super::table::{Footprint, Request};

/// A block ends with the row that reaches this many cells.
const BLOCK_CELLS: usize = 128 << 10;
const BLOCK_ROWS: usize = 4096;
const UNUSED: u32 = u32::MAX;

pub(super) fn is_full(rows: &SparseRows, request: &Request<'_>) -> bool {
    rows.values.len() >= BLOCK_CELLS || rows.rows() >= request.sizes.max_block_rows.min(BLOCK_ROWS)
}

/// For a file of `cells` cells, in partitions that hold `queued` bytes.
pub(super) fn footprint(request: &Request<'_>, cells: u64, queued: u64) -> Footprint {
    let block = cells.min((BLOCK_CELLS + request.binding.width) as u64);
    let carried_row = 16 * request.binding.carried.len() as u64;
    Footprint {
        queued,
        carried_row,
        once: 4 * request.binding.width as u64,
        ..Footprint::fixed(40 * block + (1 << 20))
    }
}

/// Finds the features among the columns of a sparse matrix.
pub(super) struct Picker {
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
