//! Joining small blocks into larger ones, which are summed in far less time for each row.

use eigenstream_block::LabelBuffer;
use eigenstream_block::{Block, Layout, NumberType, Origin, RowLog, RowNumbers, SparseRows, Values};
use eigenstream_moments::Accumulator as Engine;

use crate::budget::GATHERED_CELLS;
use crate::error::Result;

/// Rows that wait for more.
#[derive(Default)]
pub(super) struct RowBuffer {
    sparse: SparseRows,
    dense: Vec<u8>,
    weights: Vec<f64>,
    facts: LabelBuffer,
    log: RowLog,
    /// What the rows are, if there are any.
    kind: Option<Kind>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Kind {
    width: usize,
    number_type: NumberType,
    is_sparse: bool,
}

impl RowBuffer {
    /// Calls `visit` with the rows of a `block`, now or later, and in their order. Dense ones wait only if they
    /// `were_sparse`, since those come in blocks of few rows.
    pub fn push(
        &mut self,
        block: &Block<'_>,
        were_sparse: bool,
        mut visit: impl FnMut(&Block<'_>) -> Result<()>,
    ) -> Result<()> {
        let width = block.width();
        match block.layout() {
            Layout::Sparse(sparse) => {
                let kind = Some(Kind { width, number_type: sparse.number_type, is_sparse: true });
                if self.kind != kind || self.log.rows() + block.rows() > Engine::SPARSE_ROWS {
                    self.flush(&mut visit)?;
                }
                if self.kind.is_none() && block.cells() >= GATHERED_CELLS {
                    return visit(block);
                }
                self.kind = kind;
                for row in 0..block.rows() {
                    self.sparse.push_row_of(block, row);
                    self.push_side(block, row);
                }
                if self.sparse.values.len() >= GATHERED_CELLS { self.flush(visit) } else { Ok(()) }
            }
            Layout::Rows(values) if were_sparse => {
                let kind = Some(Kind { width, number_type: values.number_type(), is_sparse: false });
                let step = Engine::rows_per_step(width);
                for row in 0..block.rows() {
                    if self.kind != kind || self.log.rows() == step {
                        self.flush(&mut visit)?;
                        self.kind = kind;
                        self.dense.reserve_exact(step * width * values.number_type().size());
                    }
                    self.dense.extend_from_slice(block.row_values(row, &mut Vec::new()).bytes());
                    self.push_side(block, row);
                }
                Ok(())
            }
            _ => self.flush(&mut visit).and_then(|()| visit(block)),
        }
    }

    fn push_side(&mut self, block: &Block<'_>, row: usize) {
        self.weights.extend(block.weights().map(|weights| weights.get(row)));
        if let Some(facts) = block.side().facts {
            self.facts.push(facts.get(row));
        }
        self.log.push(block.locate(row));
    }

    /// Calls `visit` with any rows that wait.
    pub fn flush(&mut self, visit: impl FnOnce(&Block<'_>) -> Result<()>) -> Result<()> {
        let Some(Kind { width, number_type, is_sparse }) = self.kind.take() else { return Ok(()) };
        let entries = Vec::from_iter(0..self.log.rows() as u32);
        let origin = Origin { file: None, rows: RowNumbers::Logged(&self.log, &entries) };
        let weights = (!self.weights.is_empty()).then(|| Values::of(&self.weights));
        let block = match is_sparse {
            true => self.sparse.block(width, number_type),
            false => Block::from_rows(Values::new(&self.dense, number_type), width),
        };
        let outcome =
            visit(&block.with_weights(weights).with_facts(self.facts.any_labels()).with_origin(origin));
        self.sparse.clear();
        self.dense.clear();
        self.weights.clear();
        self.facts.clear();
        self.log.clear();
        outcome
    }
}
