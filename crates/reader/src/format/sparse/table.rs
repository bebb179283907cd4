//! The rows of a sparse matrix, in partitions that any thread reads for itself.

use std::ops::Range;
use std::sync::Arc;

use eigenstream_block::Values;

use super::blocks::{BlockMaker, Picker, RowBuffers, footprint};
use super::copy::Sorting;
use super::matrix::{Compressed, SparseMatrix, Storage};
use crate::columns::{Annotations, Binding, Schema};
use crate::error::Problem;
use crate::format::array::{Coordinate, carrying_bytes};
use crate::format::table::{Buffers, Footprint, Part, Piece, Pieces, Request, Sink, Table, split_rows};
use crate::storage::Fingerprint;

/// A chunk at either end of a partition is decoded twice, so a partition holds at least this many.
const LEAST_CHUNKS: u64 = 6;

pub(crate) struct SparseTable {
    matrix: SparseMatrix,
    /// The copy by rows of a matrix that is stored otherwise, which the first readers make.
    sorting: Sorting,
    pub coordinates: Vec<Coordinate>,
    pub annotations: Annotations,
    pub notes: Vec<String>,
    /// Those of the options for some formats that apply to it.
    pub options: Vec<&'static str>,
}

impl SparseTable {
    pub fn new(matrix: SparseMatrix) -> Self {
        let (coordinates, annotations, notes, options) = Default::default();
        Self { sorting: Sorting::new(&matrix), matrix, coordinates, annotations, notes, options }
    }

    fn compressed(&self) -> Option<&Compressed> {
        if let Storage::Compressed(compressed) = &self.matrix.storage { Some(compressed) } else { None }
    }

    /// The stored rows, if they can be read in place.
    fn in_place(&self) -> Option<&Compressed> {
        self.compressed().filter(|_| !self.matrix.is_transposed)
    }

    /// The memory of each reader that takes part in the sorting.
    fn sorter_bytes(&self) -> u64 {
        let listing = self.compressed().map_or(0, |columns| columns.reading_bytes(self.matrix.shape()[0]));
        self.sorting.thread_bytes(&self.matrix) + listing
    }

    fn listed(&self) -> f64 {
        self.matrix.cells as f64 / self.matrix.shape()[0].max(1) as f64
    }
}

impl Table for SparseTable {
    fn options(&self) -> &[&'static str] {
        &self.options
    }

    fn extension(&self) -> &'static str {
        if self.coordinates.is_empty() { "npy" } else { "parquet" }
    }

    fn rows(&self) -> Option<u64> {
        Some(self.matrix.shape()[0])
    }

    fn listed_per_row(&self, _: &Schema, binding: &Binding) -> Option<f64> {
        Some(self.listed() * binding.width as f64 / self.matrix.shape()[1] as f64)
    }

    fn is_slow(&self) -> bool {
        self.in_place().is_some_and(|rows| rows.grain() > 1)
    }

    fn version(&self) -> Option<Fingerprint> {
        let Compressed { indices, values, .. } = self.compressed()?;
        Some(values.version?.joined(indices.version?))
    }

    fn annotations(&self) -> Option<&Annotations> {
        Some(&self.annotations)
    }

    fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    fn resident_bytes(&self) -> u64 {
        let stored = self.compressed().map_or(0, |Compressed { starts, indices, values }| {
            8 * starts.len() as u64 + indices.index_bytes() + values.index_bytes()
        });
        stored
            + self.annotations.resident_bytes
            + if self.in_place().is_none() { 8 * self.matrix.shape()[0] } else { 0 }
    }

    fn footprint(&self, request: &Request<'_>) -> Result<Footprint, Problem> {
        let width = self.matrix.shape()[1];
        let own = footprint(request, self.matrix.cells, 0);
        let (reading, sorting, sorter) = match self.in_place() {
            Some(stored) => (stored.reading_bytes(width), 0, 0),
            None => (24 * width + (1 << 20), self.sorting.shared_bytes(&self.matrix), self.sorter_bytes()),
        };
        let least = own.least + reading + 24 * width;
        let once =
            4 * width + sorting + sorter + carrying_bytes(request.binding, &self.coordinates, width as usize);
        Ok(Footprint { least, ample: least + sorter, once, carried_row: 2 * own.carried_row, ..own })
    }

    fn pieces<'a>(&'a self, request: Request<'a>) -> Result<Pieces<'a>, Problem> {
        let [rows, width] = self.matrix.shape();
        let picker = Arc::new(Picker::new(&request.binding.features, width as usize));
        let chunk_rows =
            self.in_place().map_or(0.0, |stored| (stored.grain() - 1) as f64 / self.listed().max(1.0));
        let least = request.sizes.partition_rows.max(LEAST_CHUNKS * chunk_rows as u64);
        Ok(Box::new(split_rows(rows, least, request.sizes.step_rows).map(move |rows| {
            let count = Some(rows.end - rows.start);
            Ok(Piece {
                rows: count,
                stored_bytes: 0,
                part: Box::new(Rows { table: self, request, picker: picker.clone(), rows }),
            })
        })))
    }
}

struct Rows<'a> {
    table: &'a SparseTable,
    request: Request<'a>,
    picker: Arc<Picker>,
    rows: Range<u64>,
}

impl Part for Rows<'_> {
    fn read(self: Box<Self>, buffers: &mut Buffers, sink: &mut Sink<'_>) -> Result<(), Problem> {
        let SparseTable { matrix, sorting, coordinates, .. } = self.table;
        let has_room = buffers.spare >= self.table.sorter_bytes();
        let is_cancelled = buffers.is_cancelled.clone();
        let rows = buffers.of_format::<RowBuffers>();
        let columns = (matrix.shape()[1] as usize, matrix.number_type);
        let mut maker =
            BlockMaker::new(&self.request, columns, &self.picker, coordinates, rows, self.rows.start);
        let push = |indices: Values<'_>, values: Values<'_>| maker.push(indices, values, sink);
        match self.table.in_place() {
            Some(stored) => stored.read(self.rows.clone(), push)?,
            None => sorting.rows(matrix, has_room, &*is_cancelled.0)?.read(self.rows.clone(), push)?,
        }
        maker.finish(sink)
    }
}
