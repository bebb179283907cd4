//! Joining blocks of sparse rows into larger ones, which are summed in far less time for each row.

use eigenstream_block::LabelBuffer;
use eigenstream_block::{Block, Layout, NumberType, Origin, RowLog, RowNumbers, SparseRows, Values};
use eigenstream_moments::Accumulator as Engine;

use crate::budget::GATHERED_CELLS;
use crate::error::Result;

/// Sparse rows that wait for more.
#[derive(Default)]
pub(super) struct SparseBuffer {
    rows: SparseRows,
    weights: Vec<f64>,
    facts: LabelBuffer,
    log: RowLog,
    /// The width and the type of the rows, if there are any.
    kind: Option<(usize, NumberType)>,
}

impl SparseBuffer {
    /// Calls `visit` with the rows of a `block`, now or later, and in their order.
    pub fn push(&mut self, block: &Block<'_>, mut visit: impl FnMut(&Block<'_>) -> Result<()>) -> Result<()> {
        let Layout::Sparse(sparse) = block.layout() else {
            return self.flush(&mut visit).and_then(|()| visit(block));
        };
        let kind = Some((block.width(), sparse.number_type));
        if self.kind != kind || self.rows.rows() + block.rows() > Engine::SPARSE_ROWS {
            self.flush(&mut visit)?;
        }
        if self.kind.is_none() && block.cells() >= GATHERED_CELLS {
            return visit(block);
        }
        self.kind = kind;
        for row in 0..block.rows() {
            self.rows.push_row_of(block, row);
            self.weights.extend(block.weights().map(|weights| weights.get(row)));
            if let Some(facts) = block.side().facts {
                self.facts.push(facts.get(row));
            }
            self.log.push(block.locate(row));
        }
        if self.rows.values.len() >= GATHERED_CELLS { self.flush(visit) } else { Ok(()) }
    }

    /// Calls `visit` with any rows that wait.
    pub fn flush(&mut self, visit: impl FnOnce(&Block<'_>) -> Result<()>) -> Result<()> {
        let Some((width, number_type)) = self.kind.take() else { return Ok(()) };
        let entries = Vec::from_iter(0..self.log.rows() as u32);
        let origin = Origin { file: None, rows: RowNumbers::Logged(&self.log, &entries) };
        let weights = (!self.weights.is_empty()).then(|| Values::of(&self.weights));
        let outcome = visit(
            &self
                .rows
                .block(width, number_type)
                .with_weights(weights)
                .with_facts(self.facts.any_labels())
                .with_origin(origin),
        );
        self.rows.clear();
        self.weights.clear();
        self.facts.clear();
        self.log.clear();
        outcome
    }
}
