//! The rows as the Gram route reads them: some columns of all of them at a time.

use std::ops::Range;
use std::sync::OnceLock;

use eigenstream_block::{Block, Layout, NumberType, Place, SparseRows, Values};
use eigenstream_moments::{BadCell, Centring, Margins, Slab};
use eigenstream_reader::PlainRows;

use super::copy::{Copy, Staging};
use crate::error::{Error, Result};
use crate::preprocess::PreparedScan;
use crate::state::Recipe;

enum Rows<'a> {
    Files(Vec<PlainRows<'a>>),
    Dense(&'a Copy),
    Sparse(SparseRows),
}

pub(super) struct Slabs<'a> {
    rows: Rows<'a>,
    recipe: &'a Recipe,
    /// That of each column's type.
    epsilon: Vec<f64>,
    step: usize,
    /// A place for each dense slab, once they are to stay in memory.
    kept: Vec<OnceLock<Vec<f64>>>,
}

/// One thread's buffers.
#[derive(Default)]
pub(super) struct SlabReader {
    slab: Slab,
    bytes: Vec<u8>,
}

impl<'a> Slabs<'a> {
    /// Slabs of `step` columns, from the copy if there is one, and the rows' weights.
    pub fn new(
        scan: &'a PreparedScan<'a>,
        copy: Option<&'a Copy>,
        recipe: &'a Recipe,
        step: usize,
    ) -> Result<(Self, Vec<f64>)> {
        let mut weights = Vec::new();
        let rows = match copy {
            None => {
                weights.resize(scan.source().rows().unwrap_or(0) as usize, 1.0);
                Rows::Files(scan.plain_rows().expect("any other input is copied"))
            }
            Some(copy) => {
                copy.records
                    .iter()
                    .try_for_each(|record| copy.read_weights(record, &mut weights).map(drop))?;
                if copy.is_sparse { Rows::Sparse(load(copy)?) } else { Rows::Dense(copy) }
            }
        };
        Ok((Self { rows, recipe, epsilon: scan.epsilons(), step, kept: Vec::new() }, weights))
    }

    pub fn count(&self) -> usize {
        self.epsilon.len().div_ceil(self.step)
    }

    pub fn columns(&self, index: usize) -> Range<usize> {
        index * self.step..self.epsilon.len().min((index + 1) * self.step)
    }

    pub fn is_sparse(&self) -> bool {
        matches!(self.rows, Rows::Sparse(_))
    }

    /// Keeps each slab in memory from its next reading on.
    pub fn keep(&mut self) {
        self.kept.resize_with(self.count(), OnceLock::new);
    }

    /// Whether a sweep would read no file.
    pub fn are_in_memory(&self) -> bool {
        self.is_sparse() || self.kept.first().is_some_and(|slab| slab.get().is_some())
    }

    /// Calls `visit` with a slab, prepared and transposed, and adds its columns to `margins`.
    pub fn read<R>(
        &self,
        index: usize,
        reader: &mut SlabReader,
        (centring, single): (&Centring, bool),
        margins: &mut Margins,
        visit: impl FnOnce(&Block<'_>) -> R,
    ) -> Result<R> {
        let (columns, SlabReader { slab, bytes }) = (self.columns(index), reader);
        let (epsilon, width) = (&self.epsilon[columns.clone()], self.epsilon.len());
        slab.cells.clear();
        match (&self.rows, self.kept.get(index).and_then(OnceLock::get)) {
            (Rows::Sparse(rows), _) => {
                let Layout::Sparse(sparse) = rows.block(width, NumberType::F64).layout() else {
                    unreachable!("they are sparse")
                };
                return Ok(visit(&slab.sparse(centring, sparse, columns.start, epsilon, margins)));
            }
            (_, Some(cells)) => slab.cells.extend_from_slice(cells),
            (Rows::Dense(copy), _) => copy
                .records
                .iter()
                .try_for_each(|record| copy.read_columns(record, columns.clone(), bytes, &mut slab.cells))?,
            (Rows::Files(files), _) => {
                for file in files {
                    let size = file.number_type.size();
                    let offsets = (0..file.rows)
                        .map(|row| file.offset + (row * width as u64 + columns.start as u64) * size as u64);
                    bytes.resize(columns.len() * size, 0);
                    file.read(offsets, bytes, |bytes| {
                        Values::new(bytes, file.number_type).widen_into(&mut slab.cells)
                    })?;
                }
            }
        }
        if let Some(place) = self.kept.get(index) {
            place.get_or_init(|| slab.cells.clone());
        }
        slab.dense(centring, epsilon, single, margins, visit)
            .map_err(|bad| self.blame(bad.beyond(columns.start)))
    }

    fn blame(&self, BadCell { row, column, fault }: BadCell) -> Error {
        let Rows::Files(files) = &self.rows else { unreachable!("a copy has been screened") };
        let (mut row, mut files) = (row as u64, files.iter());
        let file = files.find(|file| row.checked_sub(file.rows).map(|later| row = later).is_none());
        Error::Cell {
            file: file.map(|file| file.name.into()),
            place: Place::Row(row),
            column: self.recipe.features.names[column.unwrap_or(0)].clone(),
            fault,
        }
    }
}

fn load(copy: &Copy) -> Result<SparseRows> {
    let (mut rows, mut staging) = (SparseRows::default(), Staging::default());
    rows.indices.reserve_exact(copy.cells() as usize);
    rows.values.reserve_exact(copy.cells() as usize);
    for record in &copy.records {
        let block = copy.read(record, &mut staging)?;
        (0..block.rows()).for_each(|row| rows.push_row_of(&block, row));
    }
    Ok(rows)
}
