//! Holding the scaled values within a limit, so that a few rows can't make a component of their own.
//!
//! That is the same as holding each unscaled value between two bounds of its column. So the rows keep their units,
//! and their zeros wherever 0 lies between the bounds. The routes then centre them again, but keep the scales.

use eigenstream_block::{Block, Layout, NumberType, SparseRows};
use eigenstream_moments::{InstructionSet, clipped};
use serde::{Deserialize, Serialize};

use super::step::RowBuffers;
use crate::files::Graph;

/// The limit, and each column as it was measured before it was clipped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Clip {
    pub limit: f64,
    pub is_centred: bool,
    pub mean: Vec<f64>,
    pub scale: Vec<f64>,
}

/// A [`Clip`] that is ready for rows.
#[derive(Debug)]
pub(crate) struct Clipper {
    /// Each column's least and greatest value, and what fills its gaps.
    columns: Vec<[f64; 3]>,
    /// The same as three rows, which suits dense cells.
    rows: [Vec<f64>; 3],
    /// The columns whose zeros lie beyond their bounds. Under standardizing they have hardly any.
    moved_zeros: Vec<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct ClippedCells {
    sparse: SparseRows,
    dense: RowBuffers,
}

impl Clip {
    pub fn bounds(&self, column: usize) -> [f64; 2] {
        let centre = if self.is_centred { self.mean[column] } else { 0.0 };
        let reach = self.limit * self.scale[column];
        [centre - reach, centre + reach]
    }

    /// What fills the gaps of a `column` with its mean.
    pub fn fill(&self, column: usize) -> f64 {
        let [low, high] = self.bounds(column);
        self.mean[column].max(low).min(high)
    }

    /// Whether the zeros of a `column` become another value.
    pub fn moves_zeros(&self, column: usize) -> bool {
        let [low, high] = self.bounds(column);
        low > 0.0 || high < 0.0
    }

    /// Adds the same change to an ONNX graph. Unlike its Min and Max, a comparison surely leaves a NaN as it is.
    pub fn add_to(&self, graph: &mut Graph) {
        for (side, (comparison, name)) in [("Less", "low"), ("Greater", "high")].into_iter().enumerate() {
            let rows = graph.last.clone();
            let beyond = format!("too_{name}");
            graph.constant(
                name,
                &[self.mean.len()],
                (0..self.mean.len()).map(|column| self.bounds(column)[side]),
            );
            graph.step(comparison, &[&rows, name], &beyond);
            graph.step("Where", &[&beyond, name, &rows], &format!("held_{name}"));
        }
    }
}

impl Clipper {
    /// Gaps have to be filled here if at all, since the means change afterwards.
    pub fn new(clip: &Clip, fills_gaps: bool) -> Self {
        let column = |j: usize| {
            let [low, high] = clip.bounds(j);
            [low, high, if fills_gaps { clip.fill(j) } else { f64::NAN }]
        };
        let all = 0..clip.mean.len();
        Self {
            rows: [0, 1, 2].map(|place| all.clone().map(|j| column(j)[place]).collect()),
            columns: all.clone().map(column).collect(),
            moved_zeros: all.filter(|&j| clip.moves_zeros(j)).map(|j| j as u32).collect(),
        }
    }

    /// The cells that it can add to a sparse row.
    pub fn added_cells(&self) -> usize {
        self.moved_zeros.len()
    }

    /// Dense rows become this `number_type`, and sparse ones float64.
    pub fn apply<'a>(
        &self,
        block: &Block<'a>,
        number_type: NumberType,
        buffers: &'a mut ClippedCells,
    ) -> Block<'a> {
        let Layout::Sparse(sparse) = block.layout() else {
            let instructions = InstructionSet::best();
            let bounds = self.rows.each_ref().map(Vec::as_slice);
            return buffers.dense.change(block, number_type, |_, cells| instructions.clip(cells, bounds));
        };
        let rows = &mut buffers.sparse;
        sparse.map_into(0..block.rows(), &self.moved_zeros, rows, |column, value| {
            clipped(value, self.columns[column])
        });
        rows.block(block.width(), NumberType::F64).in_place_of(block)
    }
}
