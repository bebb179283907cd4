//! A binary copy of the rows in a temporary file, for inputs that are slow or impossible to read
//! again. Its rows have been screened, so whatever reads it meets no bad cell.

use std::ops::Range;
use std::path::PathBuf;

use eigenstream_block::{Block, Layout, NumberType, SparseRows, Values};
use eigenstream_moments::{CompactRows, Omitted};
use eigenstream_reader::Scratch;

use crate::error::{Error, Result};
use crate::profile::fits_single;

/// Some rows in the file: their weights, and then their values, or their compact form if they are sparse.
#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    offset: u64,
    pub rows: usize,
    cells: usize,
    bytes: usize,
    pub number_type: NumberType,
}

pub(super) struct SpillFile {
    pub file: Scratch,
    pub folder: PathBuf,
    pub records: Vec<Record>,
    pub omitted: Omitted,
    pub width: usize,
    pub is_weighted: bool,
    pub is_sparse: bool,
}

/// The rows of a record that is being made or was just read.
#[derive(Default)]
pub(super) struct RecordBuffer {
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
        (self.rows, self.width, self.number_type) = (self.rows + 1, block.width(), dense_type);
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
        let (mut from, mut to) = (RecordBuffer::default(), RecordBuffer::default());
        for record in &self.records {
            self.read(record, &mut from)?.with_columns(kept, |block| {
                for row in 0..block.rows() {
                    to.push(block, row, (!self.is_sparse).then_some(record.number_type));
                }
            });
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

    pub fn read_into(&self, offset: u64, to: &mut [u8]) -> Result<u64> {
        self.file.read_into(offset, to).map_err(|source| failure(&self.folder, source))?;
        Ok(offset + to.len() as u64)
    }

    /// Appends a record's weights, which are 1 if the rows have none, and returns where its cells start.
    fn read_weights(&self, record: &Record, to: &mut Vec<f64>) -> Result<u64> {
        let start = to.len();
        to.resize(start + record.rows, 1.0);
        if self.is_weighted {
            self.read_into(record.offset, bytemuck::cast_slice_mut(&mut to[start..]))
        } else {
            Ok(record.offset)
        }
    }

    /// The weights of all rows.
    pub fn weights(&self) -> Result<Vec<f64>> {
        let mut weights = Vec::new();
        for record in &self.records {
            self.read_weights(record, &mut weights)?;
        }
        Ok(weights)
    }

    /// All rows of a sparse file.
    pub fn sparse_rows(&self) -> Result<SparseRows> {
        let (mut rows, mut buffer) = (SparseRows::default(), RecordBuffer::default());
        rows.indices.reserve_exact(self.cells() as usize);
        rows.values.reserve_exact(self.cells() as usize);
        for record in &self.records {
            let block = self.read(record, &mut buffer)?;
            for row in 0..block.rows() {
                rows.push_row_of(&block, row);
            }
        }
        Ok(rows)
    }

    /// Appends some `columns` of each row of a dense file.
    pub fn read_columns(&self, columns: Range<usize>, to: &mut Vec<f64>) -> Result<()> {
        for &Record { offset, rows, number_type, .. } in &self.records {
            let (size, start) =
                (number_type.size(), offset + if self.is_weighted { 8 * rows as u64 } else { 0 });
            let mut bytes = vec![0; columns.len() * size];
            for row in 0..rows {
                self.read_into(start + ((row * self.width + columns.start) * size) as u64, &mut bytes)?;
                Values::new(&bytes, number_type).widen_into(to);
            }
        }
        Ok(())
    }

    /// A record of a sparse file, with any weights.
    pub fn read_compact<'a>(
        &self,
        record: &Record,
        buffer: &'a mut RecordBuffer,
    ) -> Result<(CompactRows<'a>, Option<&'a [f64]>)> {
        let RecordBuffer { weights, encoded, .. } = buffer;
        weights.clear();
        encoded.resize(record.bytes / 8, 0);
        self.read_into(self.read_weights(record, weights)?, bytemuck::cast_slice_mut(encoded))?;
        Ok((CompactRows::new(encoded), self.is_weighted.then_some(weights)))
    }

    pub fn read<'a>(&self, record: &Record, buffer: &'a mut RecordBuffer) -> Result<Block<'a>> {
        let block = if self.is_sparse {
            self.read_compact(record, buffer)?;
            CompactRows::new(&buffer.encoded).decode(&mut buffer.sparse);
            buffer.sparse.block(self.width, NumberType::F64)
        } else {
            buffer.weights.clear();
            buffer.dense.resize(record.bytes, 0);
            self.read_into(self.read_weights(record, &mut buffer.weights)?, &mut buffer.dense)?;
            Block::from_rows(Values::new(&buffer.dense, record.number_type), self.width)
        };
        Ok(block.with_weights(self.is_weighted.then(|| Values::of(&buffer.weights))))
    }
}
