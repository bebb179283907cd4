//! A binary copy of the rows in a temporary file, for inputs that are slow or impossible to read
//! again. Its rows have been screened, so whatever reads it meets no bad cell.

use std::ops::Range;
use std::path::PathBuf;

use eigenstream_block::{Block, Layout, NumberType, SparseRows, Values};
use eigenstream_moments::{CompactRows, Omitted};
use eigenstream_reader::Scratch;

use crate::error::{Error, Result};
use crate::pass::columns::ColumnSource;
use crate::profile::fits_single;

/// Some rows in the file: their weights, and then their values, or their compact form if they are sparse.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Record {
    offset: u64,
    pub rows: usize,
    cells: usize,
    bytes: usize,
    pub number_type: NumberType,
}

pub(crate) struct SpillFile {
    pub file: Scratch,
    pub folder: PathBuf,
    pub records: Vec<Record>,
    pub omitted: Omitted,
    pub width: usize,
    pub is_weighted: bool,
    pub is_sparse: bool,
}

/// The rows of a record that is being made.
#[derive(Default)]
pub(crate) struct RecordBuffer {
    pub weights: Vec<f64>,
    pub rows: usize,
    width: usize,
    pub dense: Vec<u8>,
    pub number_type: Option<NumberType>,
    pub sparse: SparseRows,
    pub row: Vec<f64>,
    encoded: Vec<u64>,
}

fn extend_as(to: &mut Vec<u8>, values: &[f64], number_type: NumberType) {
    match number_type {
        NumberType::F32 => to.extend(values.iter().flat_map(|&value| (value as f32).to_le_bytes())),
        _ => to.extend_from_slice(bytemuck::cast_slice(values)),
    }
}

impl RecordBuffer {
    pub fn dense_type(block: &Block<'_>) -> NumberType {
        match block.layout() {
            Layout::Rows(values) => values.number_type(),
            _ if block.all_types(fits_single) => NumberType::F32,
            _ => NumberType::F64,
        }
    }

    /// Adds a row. `dense_type` is nothing for a sparse record.
    pub fn push(&mut self, block: &Block<'_>, row: usize, dense_type: Option<NumberType>) {
        self.weights.extend(block.weights().map(|weights| weights.get(row)));
        self.rows += 1;
        self.width = block.width();
        self.number_type = dense_type;
        match (dense_type, block.layout()) {
            (None, _) => self.sparse.push_row_of(block, row),
            (_, Layout::Rows(values)) => self
                .dense
                .extend_from_slice(values.slice(row * block.width()..(row + 1) * block.width()).bytes()),
            (Some(number_type), _) => {
                self.row.clear();
                block.copy_row(row, &mut self.row);
                extend_as(&mut self.dense, &self.row, number_type);
            }
        }
    }

    /// Takes the rows out, as a record and its bytes.
    pub fn encode(&mut self) -> (Record, Vec<u8>) {
        let width = self.width.max(1);
        self.encoded.clear();
        if let (None, Layout::Sparse(sparse)) =
            (self.number_type, self.sparse.block(width, NumberType::F64).layout())
        {
            CompactRows::encode(sparse, width, &mut self.encoded);
        }
        let bytes =
            [bytemuck::cast_slice(&self.weights), &self.dense[..], bytemuck::cast_slice(&self.encoded)]
                .concat();
        let record = Record {
            offset: 0,
            rows: std::mem::take(&mut self.rows),
            cells: self.sparse.values.len(),
            bytes: self.dense.len() + size_of_val(&self.encoded[..]),
            number_type: self.number_type.unwrap_or(NumberType::F64),
        };
        self.weights.clear();
        self.dense.clear();
        self.sparse.clear();
        (record, bytes)
    }
}

fn failure(folder: &std::path::Path, source: std::io::Error) -> Error {
    let path = format!(
        "a temporary copy of the rows in {} (TMPDIR or the cache chooses the folder)",
        folder.display()
    );
    Error::Io { path: path.into(), source }
}

impl SpillFile {
    /// An empty file in `folder`, for rows of this `width`.
    pub fn new(folder: PathBuf, width: usize, is_weighted: bool, is_sparse: bool) -> Result<Self> {
        let file = Scratch::new(&folder).map_err(|source| failure(&folder, source))?;
        Ok(Self {
            file,
            folder,
            records: Vec::new(),
            omitted: Omitted::default(),
            width,
            is_weighted,
            is_sparse,
        })
    }

    pub fn append(&mut self, record: Record, bytes: &[u8]) -> Result<Record> {
        let offset = self.file.append(bytes).map_err(|source| failure(&self.folder, source))?;
        Ok(Record { offset, ..record })
    }

    /// Another copy, of just the `kept` columns.
    pub fn with_columns(&self, kept: &[usize]) -> Result<Self> {
        let mut copy = Self::new(self.folder.clone(), kept.len(), self.is_weighted, self.is_sparse)?;
        copy.omitted = self.omitted.with_columns(kept);
        let mut to = RecordBuffer::default();
        for record in &self.records {
            let push = |block: &Block<'_>| {
                for row in 0..block.rows() {
                    to.push(block, row, (!self.is_sparse).then_some(record.number_type));
                }
            };
            self.with_block(record, |block| block.with_columns(kept, push))?;
            let (record, bytes) = to.encode();
            let record = copy.append(record, &bytes)?;
            copy.records.push(record);
        }
        Ok(copy)
    }

    pub fn rows(&self) -> u64 {
        self.records.iter().map(|record| record.rows as u64).sum()
    }

    /// The listed cells, if it is sparse.
    pub fn cells(&self) -> u64 {
        self.records.iter().map(|record| record.cells as u64).sum()
    }

    fn read_into(&self, offset: u64, to: &mut [u8]) -> Result<()> {
        self.file.read_into(offset, to).map_err(|source| failure(&self.folder, source))
    }

    /// The weights of all rows, which are 1 if they have none.
    pub fn weights(&self) -> Result<Vec<f64>> {
        let mut weights = vec![1.0; self.rows() as usize];
        let mut start = 0;
        for record in self.records.iter().filter(|_| self.is_weighted) {
            self.read_into(record.offset, bytemuck::cast_slice_mut(&mut weights[start..][..record.rows]))?;
            start += record.rows;
        }
        Ok(weights)
    }

    /// All rows of a sparse file.
    pub fn sparse_rows(&self) -> Result<SparseRows> {
        let mut rows = SparseRows::default();
        rows.indices.reserve_exact(self.cells() as usize);
        rows.values.reserve_exact(self.cells() as usize);
        for record in &self.records {
            self.with_block(record, |block| {
                for row in 0..block.rows() {
                    rows.push_row_of(block, row);
                }
            })?;
        }
        Ok(rows)
    }

    /// Shows `visit` the cells of a record as they are stored, and any weights.
    fn with_bytes<T>(&self, record: &Record, visit: impl FnOnce(&[u8], Option<&[u8]>) -> T) -> Result<T> {
        let weights = if self.is_weighted { 8 * record.rows } else { 0 };
        let split = |bytes: &[u8]| visit(&bytes[weights..], self.is_weighted.then(|| &bytes[..weights]));
        self.file
            .with_bytes(record.offset, weights + record.bytes, split)
            .map_err(|source| failure(&self.folder, source))
    }

    /// Shows `visit` a record of a sparse file, with any weights. Such a file holds only whole words, so they are aligned.
    pub fn with_compact<T>(
        &self,
        record: &Record,
        visit: impl FnOnce(CompactRows<'_>, Option<&[f64]>) -> T,
    ) -> Result<T> {
        self.with_bytes(record, |cells, weights| {
            visit(CompactRows::new(bytemuck::cast_slice(cells)), weights.map(bytemuck::cast_slice))
        })
    }

    /// Shows `visit` a record of any file.
    pub fn with_block<T>(&self, record: &Record, visit: impl FnOnce(&Block<'_>) -> T) -> Result<T> {
        self.with_bytes(record, |cells, weights| {
            let mut decoded = SparseRows::default();
            let block = if self.is_sparse {
                CompactRows::new(bytemuck::cast_slice(cells)).decode(&mut decoded);
                decoded.block(self.width, NumberType::F64)
            } else {
                Block::from_rows(Values::new(cells, record.number_type), self.width)
            };
            visit(&block.with_weights(weights.map(|weights| Values::new(weights, NumberType::F64))))
        })
    }
}

impl ColumnSource for SpillFile {
    fn read_columns(&self, columns: Range<usize>, to: &mut Vec<f64>) -> Result<()> {
        for &Record { offset, rows, number_type, .. } in &self.records {
            let size = number_type.size();
            let start = offset + if self.is_weighted { 8 * rows as u64 } else { 0 };
            let mut bytes = vec![0; columns.len() * size];
            for row in 0..rows {
                self.read_into(start + ((row * self.width + columns.start) * size) as u64, &mut bytes)?;
                Values::new(&bytes, number_type).widen_into(to);
            }
        }
        Ok(())
    }
}
