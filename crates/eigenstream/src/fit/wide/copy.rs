//! A binary copy of the rows in a temporary file, for inputs that are slow or impossible to read
//! again. Its rows have been screened, so whatever reads it meets no bad cell.

use std::ops::Range;
use std::path::PathBuf;

use eigenstream_block::{Block, Layout, NumberType, SparseRows, Values};
use eigenstream_moments::{Missing, Multiplier, Omitted, screen};
use eigenstream_reader::{Batch, Partition, Scratch, Sizes};

use crate::driver::{Hand, Pass, group};
use crate::error::{Error, Result};
use crate::fit::route::Shape;
use crate::fit::{Inputs, Reading};
use crate::pca::Pca;
use crate::plan::{Budget, Demand, Staffing, tiny_sizes};
use crate::runtime::Stage;
use crate::state::{Recipe, RowLocation, common, others};

const SHORT_INDICES: usize = 1 << 16;

/// The size of the blocks that the wide routes work on. It follows the budget and never the threads.
#[derive(Clone, Copy, Debug)]
pub(in crate::fit) struct BlockSize {
    pub rows: usize,
    pub cells: usize,
    pub bytes: u64,
}

impl BlockSize {
    pub fn new(pca: &Pca, reading: &Reading<'_>, shape: Shape) -> Self {
        let allowed = (pca.runtime.budget() / 8).min(64 << 20) as usize;
        let size = [1, 2, 4]
            .into_iter()
            .find(|&size| reading.scan.all_types(|found| found.size() <= size))
            .unwrap_or(8);
        let (rows, cell_bytes) = match shape.listed {
            Some(listed) => (((allowed / 128) as f64 / listed.max(16.0)) as usize, 12),
            None => ((allowed / (size * shape.width) / 8 * 8).clamp(8, Multiplier::ROWS), size),
        };
        let rows = pca
            .runtime
            .block_rows
            .unwrap_or(rows)
            .min(shape.rows.max(1) as usize * if shape.is_counted { 1 } else { 128 })
            .max(1);
        let cells =
            shape.listed.map_or(rows * shape.width, |listed| (rows as f64 * listed.max(16.0)) as usize);
        Self { rows, cells, bytes: ((cells + shape.width) * cell_bytes + 16 * rows) as u64 }
    }
}

/// Some rows in the file: their weights, and then their values or their ends, indices and values.
#[derive(Clone, Copy, Debug)]
pub(in crate::fit) struct Record {
    offset: u64,
    pub rows: usize,
    cells: usize,
    pub number_type: NumberType,
}

pub(in crate::fit) struct Copy {
    file: Scratch,
    folder: PathBuf,
    pub records: Vec<Record>,
    pub omitted: Omitted,
    width: usize,
    is_weighted: bool,
    pub is_sparse: bool,
}

pub(in crate::fit) struct CopyPlan {
    size: BlockSize,
    sizes: Sizes,
    staffing: Staffing,
    is_sparse: bool,
    pub bytes: u64,
}

/// The rows of a record that is being made or was just read.
#[derive(Default)]
pub(in crate::fit) struct Staging {
    weights: Vec<f64>,
    rows: usize,
    dense: Vec<u8>,
    number_type: Option<NumberType>,
    sparse: SparseRows,
    row: Vec<f64>,
}

/// Whether float32 holds every value of this type.
pub(super) fn fits_single(number_type: NumberType) -> bool {
    number_type.is_narrow_float() || number_type.size() <= 2
}

fn extend_as(to: &mut Vec<u8>, values: &[f64], number_type: NumberType) {
    match number_type {
        NumberType::U8 => to.extend(values.iter().map(|&value| value as i32 as u8)),
        NumberType::F32 => to.extend(values.iter().flat_map(|&value| (value as f32).to_le_bytes())),
        _ => to.extend_from_slice(bytemuck::cast_slice(values)),
    }
}

impl Staging {
    fn dense_type(block: &Block<'_>) -> NumberType {
        match block.layout() {
            Layout::Rows(values) => values.number_type(),
            _ if block.all_types(fits_single) => NumberType::F32,
            _ => NumberType::F64,
        }
    }

    /// Adds a row. `dense_type` is nothing for a sparse record.
    fn push(&mut self, block: &Block<'_>, row: usize, dense_type: Option<NumberType>) {
        self.weights.extend(block.weights().map(|weights| weights.get(row)));
        (self.rows, self.number_type) = (self.rows + 1, dense_type);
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

    /// Sparse rows take the narrowest types that hold them.
    fn encode(&mut self, width: usize) -> (Record, Vec<u8>) {
        let SparseRows { starts, indices, values } = &self.sparse;
        let number_type = self.number_type.unwrap_or_else(|| match () {
            _ if values.iter().all(|&value| f64::from(value as i32 as u8) == value) => NumberType::U8,
            _ if values.iter().all(|&value| f64::from(value as f32) == value) => NumberType::F32,
            _ => NumberType::F64,
        });
        let mut bytes =
            Vec::with_capacity(16 * self.rows + self.dense.len() + values.len() * (4 + number_type.size()));
        for part in [bytemuck::cast_slice(&self.weights), &self.dense[..], bytemuck::cast_slice(&starts[1..])]
        {
            bytes.extend_from_slice(part);
        }
        if width <= SHORT_INDICES {
            bytes.extend(indices.iter().flat_map(|&index| (index as u16).to_le_bytes()));
        } else {
            bytes.extend_from_slice(bytemuck::cast_slice(indices));
        }
        extend_as(&mut bytes, values, number_type);
        let record =
            Record { offset: 0, rows: std::mem::take(&mut self.rows), cells: values.len(), number_type };
        self.weights.clear();
        self.dense.clear();
        self.sparse.clear();
        (record, bytes)
    }
}

enum Event {
    Rows(Record, Vec<u8>),
    /// Ends the records of a stretch.
    End(Stretch),
}

/// Consecutive blocks that have the same columns without any value. Unless gaps are filled, those are
/// copied as zeros, until the last row shows whether they are empty throughout.
struct Stretch {
    empty: Vec<usize>,
    first_row: RowLocation,
    omitted: Omitted,
}

impl CopyPlan {
    pub fn new(pca: &Pca, reading: &Reading<'_>, shape: Shape, budget: &Budget) -> Result<Self> {
        let size = BlockSize::new(pca, reading, shape);
        let step_rows = size.rows.min(if shape.listed.is_some() { 64 } else { 16 });
        let sizes = tiny_sizes(&pca.runtime).unwrap_or(Sizes {
            step_rows,
            max_block_rows: size.rows.next_multiple_of(step_rows),
            partition_rows: size.rows as u64,
        });
        let screened = if pca.missing.unwrap_or_default() == Missing::Drop || pca.weights.is_some() {
            size.bytes
        } else {
            0
        };
        let demand = Demand {
            shared: 0,
            reader: reading.footprint(sizes)?,
            worker: 3 * size.bytes / 2 + screened + 8 * shape.width as u64,
            result: size.bytes,
            results_per_task: 3,
            most_readers: pca.runtime.threads(),
        };
        let staffing = demand.staff(budget);
        Ok(Self { size, sizes, staffing, is_sparse: shape.listed.is_some(), bytes: demand.bytes(staffing) })
    }

    /// Reads the input, and returns the copy and the empty columns, which it leaves out. It lies in the
    /// cache's folder, or else in the system's temporary one.
    pub fn run(&self, pca: &Pca, inputs: &Inputs<'_>, reading: &Reading<'_>) -> Result<(Copy, Vec<usize>)> {
        let (recipe, folder) = (&inputs.recipe, pca.cache.clone().unwrap_or_else(std::env::temp_dir));
        let mut copy = Copy {
            file: Scratch::new(&folder).map_err(|source| failure(&folder, source))?,
            folder,
            records: Vec::new(),
            omitted: Omitted::default(),
            width: recipe.features.width(),
            is_weighted: recipe.weights.is_some(),
            is_sparse: self.is_sparse,
        };
        let flush = |staging: &mut Staging, send: &dyn Fn(Event) -> Result<()>| {
            let (record, bytes) = staging.encode(recipe.features.width());
            if record.rows > 0 { send(Event::Rows(record, bytes)) } else { Ok(()) }
        };
        let end = |staging: &mut Staging, stretch: Option<Stretch>, send: &dyn Fn(Event) -> Result<()>| {
            flush(staging, send)?;
            stretch.map_or(Ok(()), |stretch| send(Event::End(stretch)))
        };
        let stage = |staging: &mut Staging, kept: &Block<'_>, send: &dyn Fn(Event) -> Result<()>| {
            let dense_type = (!self.is_sparse).then(|| Staging::dense_type(kept));
            for row in 0..kept.rows() {
                let is_full =
                    staging.rows >= self.size.rows || staging.sparse.values.len() >= self.size.cells;
                if is_full || staging.number_type != dense_type {
                    flush(staging, send)?;
                }
                staging.push(kept, row, dense_type);
            }
            Ok(())
        };
        let work = |staging: &mut Staging, partitions: Vec<Partition<'_>>, hand: &mut Hand<'_, Event>| {
            let mut current = None::<Stretch>;
            for partition in partitions {
                hand.read(partition, |Batch { block, .. }, send| {
                    let mut empty = block.empty_columns();
                    if let Some(stretch) = &mut current {
                        // Columns that had a value earlier in this task are known not to be empty.
                        empty = common(&stretch.empty, &empty);
                        if recipe.missing == Missing::Mean {
                            stretch.empty.clone_from(&empty);
                        } else if stretch.empty != empty {
                            end(staging, current.take(), send)?;
                        }
                    }
                    let Stretch { empty, omitted, .. } = current.get_or_insert_with(|| Stretch {
                        empty,
                        first_row: RowLocation::of_first_row(&block),
                        omitted: Omitted::default(),
                    });
                    let mut staged = Ok(());
                    block
                        .with_zeros_in(if recipe.missing == Missing::Mean { &[] } else { empty }, |block| {
                            screen(block, recipe.missing, recipe.weight_kind(), omitted, |kept| {
                                staged = stage(staging, kept, send)
                            })
                        })
                        .map_err(|bad| recipe.blame(bad, &block))?;
                    staged
                })?;
            }
            end(staging, current, &|event| hand.send(event))
        };
        let (mut stretches, mut records) = (Vec::new(), Vec::new());
        let consume = |event| {
            match event {
                Event::End(stretch) => stretches.push((stretch, std::mem::take(&mut records))),
                Event::Rows(record, bytes) => records.push(copy.append(record, &bytes)?),
            }
            Ok(())
        };
        let tasks = group(reading.scan.partitions(self.sizes), self.size.rows as u64);
        Pass::new(&pca.runtime, &reading.pool, &reading.scan, self.staffing, Stage::Copy).run(
            tasks,
            Staging::default,
            work,
            consume,
        )?;
        let empty = copy.adopt(stretches, recipe)?;
        // Where nothing would be left, the caller has an error to give.
        let is_narrowed = !empty.is_empty() && empty.len() < copy.width;
        Ok((if is_narrowed { copy.with_columns(&others(&empty, copy.width))? } else { copy }, empty))
    }
}

fn failure(folder: &std::path::Path, source: std::io::Error) -> Error {
    let path = format!(
        "a temporary copy of the rows in {} (TMPDIR or --cache chooses the folder)",
        folder.display()
    );
    Error::Io { path: path.into(), source }
}

impl Copy {
    fn append(&mut self, record: Record, bytes: &[u8]) -> Result<Record> {
        let offset = self.file.append(bytes).map_err(|source| failure(&self.folder, source))?;
        Ok(Record { offset, ..record })
    }

    /// Takes the records of all stretches, and returns the columns that are empty in every one. A stretch
    /// with a further empty column has a gap in each of its rows, to which the policy now applies.
    fn adopt(&mut self, stretches: Vec<(Stretch, Vec<Record>)>, recipe: &Recipe) -> Result<Vec<usize>> {
        let all = stretches.iter().map(|(stretch, _)| stretch.empty.clone());
        let empty = all.reduce(|a, b| common(&a, &b)).unwrap_or_default();
        for (mut stretch, records) in stretches {
            stretch.empty.retain(|column| empty.binary_search(column).is_err());
            match (stretch.empty.first(), recipe.missing) {
                (None, _) | (_, Missing::Mean) => self.records.extend(records),
                (Some(&column), Missing::Error) => {
                    return Err(stretch.first_row.gap_in(&recipe.features.names[column]));
                }
                (Some(_), Missing::Drop) => {
                    stretch
                        .omitted
                        .drop_the_rest(records.iter().map(|record| record.rows as u64).sum(), &stretch.empty);
                }
            }
            self.omitted.merge(&stretch.omitted);
        }
        Ok(empty)
    }

    /// Another copy, of just the `kept` columns.
    fn with_columns(&self, kept: &[usize]) -> Result<Self> {
        let mut copy = Self {
            file: Scratch::new(&self.folder).map_err(|source| failure(&self.folder, source))?,
            folder: self.folder.clone(),
            records: Vec::new(),
            omitted: self.omitted.with_columns(kept),
            width: kept.len(),
            ..*self
        };
        let (mut from, mut to) = (Staging::default(), Staging::default());
        for record in &self.records {
            self.read(record, &mut from)?.with_columns(kept, |block| {
                for row in 0..block.rows() {
                    to.push(block, row, (!self.is_sparse).then_some(record.number_type));
                }
            });
            let (record, bytes) = to.encode(kept.len());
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

    fn read_into(&self, offset: u64, to: &mut [u8]) -> Result<u64> {
        self.file.read_into(offset, to).map_err(|source| failure(&self.folder, source))?;
        Ok(offset + to.len() as u64)
    }

    /// Appends a record's weights, which are 1 if the rows have none, and returns where its cells start.
    pub fn read_weights(&self, record: &Record, to: &mut Vec<f64>) -> Result<u64> {
        let start = to.len();
        to.resize(start + record.rows, 1.0);
        if self.is_weighted {
            self.read_into(record.offset, bytemuck::cast_slice_mut(&mut to[start..]))
        } else {
            Ok(record.offset)
        }
    }

    /// Appends some `columns` of each row of a dense record.
    pub fn read_columns(
        &self,
        record: &Record,
        columns: Range<usize>,
        bytes: &mut Vec<u8>,
        to: &mut Vec<f64>,
    ) -> Result<()> {
        let (size, start) = (
            record.number_type.size(),
            record.offset + if self.is_weighted { 8 * record.rows as u64 } else { 0 },
        );
        bytes.resize(columns.len() * size, 0);
        (0..record.rows).try_for_each(|row| {
            self.read_into(start + ((row * self.width + columns.start) * size) as u64, bytes)?;
            Values::new(bytes, record.number_type).widen_into(to);
            Ok(())
        })
    }

    pub fn read<'a>(&self, record: &Record, staging: &'a mut Staging) -> Result<Block<'a>> {
        let Staging { weights, dense, sparse, .. } = staging;
        weights.clear();
        let mut offset = self.read_weights(record, weights)?;
        if self.is_sparse {
            sparse.starts.resize(record.rows + 1, 0);
            offset = self.read_into(offset, bytemuck::cast_slice_mut(&mut sparse.starts[1..]))?;
            if self.width <= SHORT_INDICES {
                dense.resize(2 * record.cells, 0);
                offset = self.read_into(offset, dense)?;
                sparse.indices.clear();
                sparse
                    .indices
                    .extend(dense.as_chunks().0.iter().map(|&index| u32::from(u16::from_le_bytes(index))));
            } else {
                sparse.indices.resize(record.cells, 0);
                offset = self.read_into(offset, bytemuck::cast_slice_mut(&mut sparse.indices))?;
            }
        }
        dense.resize(
            if self.is_sparse { record.cells } else { record.rows * self.width } * record.number_type.size(),
            0,
        );
        self.read_into(offset, dense)?;
        let values = Values::new(dense, record.number_type);
        let block = if self.is_sparse {
            sparse.values.clear();
            values.widen_into(&mut sparse.values);
            sparse.block(self.width, NumberType::F64)
        } else {
            Block::from_rows(values, self.width)
        };
        Ok(block.with_weights(self.is_weighted.then(|| Values::of(weights))))
    }
}
