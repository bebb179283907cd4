//! The rows themselves, cut into ranges of columns.
//!
//! The Gram route needs some columns of all rows at a time. A group's rows are gathered for it as one piece. On a
//! cluster each part of the rows is cut into several, and one task takes all the pieces of a range.

use std::ops::Range;

use eigenstream_block::{Block, Layout, NumberType, SparseRows, Values};
use eigenstream_moments::Omitted;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use crate::budget::FoldBytes;
use crate::error::{Error, Result};
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};

#[derive(Serialize, Deserialize)]
pub(crate) struct PiecesRequest {
    /// The number of ranges.
    pub count: usize,
    pub is_sparse: bool,
}

/// Some columns of some rows that have been screened.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub columns: Range<usize>,
    pub epsilons: Vec<f64>,
    pub is_single_precision: bool,
    /// The values row by row, as float32 or float64.
    #[serde(with = "serde_bytes")]
    cells: Vec<u8>,
    /// Where each row ends among the cells, and their columns, if the rows are sparse.
    sparse: Option<(Vec<usize>, Vec<u32>)>,
    pub weights: Vec<f64>,
    pub omitted: Omitted,
    /// A digest of all columns of these rows.
    pub digest: u64,
}

impl Piece {
    pub fn values(&self) -> Values<'_> {
        let is_single = self.is_single_precision && self.sparse.is_none();
        Values::new(&self.cells, if is_single { NumberType::F32 } else { NumberType::F64 })
    }

    pub fn is_sparse(&self) -> bool {
        self.sparse.is_some()
    }

    /// Appends its rows `to` others, if they are sparse.
    pub fn append_sparse_to(&self, to: &mut SparseRows) {
        let Some((ends, indices)) = &self.sparse else { return };
        let before = to.indices.len();
        to.starts.extend(ends.iter().map(|end| before + end));
        to.indices.extend_from_slice(indices);
        self.values().widen_into(&mut to.values);
    }

    fn push(&mut self, block: &Block<'_>) {
        let columns = self.columns.clone();
        let is_single = self.values().number_type() == NumberType::F32;
        let mut cells = Vec::new();
        for row in 0..block.rows() {
            self.weights.push(block.weights().map_or(1.0, |weights| weights.get(row)));
            match (block.layout(), &mut self.sparse) {
                (Layout::Sparse(sparse), Some((ends, listed))) => {
                    let (indices, values) = sparse.row(row);
                    let [first, end] = [columns.start, columns.end]
                        .map(|column| indices.partition_point(|&index| (index as usize) < column));
                    listed.extend(indices[first..end].iter().map(|index| index - columns.start as u32));
                    cells.extend_from_slice(&values[first..end]);
                    ends.push(listed.len());
                }
                (_, Some((ends, listed))) => {
                    block.columns(columns.clone()).copy_row(row, &mut cells);
                    listed.extend(0..columns.len() as u32);
                    ends.push(listed.len());
                }
                (Layout::Sparse(_), None) => {
                    cells.extend(columns.clone().map(|column| block.get(row, column)))
                }
                (_, None) => block.columns(columns.clone()).copy_row(row, &mut cells),
            }
        }
        if is_single {
            self.cells.extend(cells.iter().flat_map(|&cell| (cell as f32).to_le_bytes()));
        } else {
            self.cells.extend_from_slice(Values::of(&cells).bytes());
        }
    }

    /// Adds the rows that follow.
    fn append(&mut self, later: Self) {
        if let Some(((ends, indices), (later_ends, later_indices))) = self.sparse.as_mut().zip(later.sparse) {
            ends.extend(later_ends.iter().map(|end| indices.len() + end));
            indices.extend(later_indices);
        }
        self.cells.extend(later.cells);
        self.weights.extend(later.weights);
    }
}

/// A piece for each range of columns.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pieces {
    pieces: Vec<Piece>,
    omitted: Omitted,
}

impl Pieces {
    pub fn merge(&mut self, later: Self) -> Result<()> {
        for (ours, theirs) in self.pieces.iter_mut().zip(later.pieces) {
            if ours.is_single_precision != theirs.is_single_precision {
                return Err(Error::Incompatible("these pieces hold different types".into()));
            }
            ours.append(theirs);
        }
        self.omitted.merge(&later.omitted);
        Ok(())
    }

    /// The pieces, each with its share of what is known of all.
    pub fn finish(mut self) -> Vec<Piece> {
        let mut digest = XxHash3_128::new();
        for piece in &self.pieces {
            digest.write(&piece.cells);
        }
        for piece in &mut self.pieces {
            piece.omitted = self.omitted.with_columns(&Vec::from_iter(piece.columns.clone()));
            piece.digest = digest.finish_128() as u64;
        }
        self.pieces
    }
}

pub(crate) struct PiecesFold<'a> {
    request: &'a PiecesRequest,
    input: &'a FoldInput,
}

impl<'a> PiecesFold<'a> {
    pub fn new(request: &'a PiecesRequest, input: &'a FoldInput) -> Self {
        Self { request, input }
    }
}

impl Fold for PiecesFold<'_> {
    type State = Pieces;
    type Worker = ();

    fn start(&self) -> Pieces {
        let edge = |index: usize| index * self.input.width() / self.request.count;
        let piece = |index: usize| Piece {
            columns: edge(index)..edge(index + 1),
            epsilons: self.input.epsilons[edge(index)..edge(index + 1)].into(),
            is_single_precision: self.input.profile.is_single_precision,
            cells: Vec::new(),
            sparse: self.request.is_sparse.then(Default::default),
            weights: Vec::new(),
            omitted: Omitted::default(),
            digest: 0,
        };
        Pieces { pieces: (0..self.request.count).map(piece).collect(), omitted: Omitted::default() }
    }

    fn add(&self, (): &mut (), state: &mut Pieces, block: &Block<'_>) -> Result<()> {
        self.input.screen(block, &mut state.omitted, |kept| {
            for piece in &mut state.pieces {
                piece.push(kept);
            }
            Ok(())
        })
    }

    fn merge(&self, earlier: &mut Pieces, later: Pieces) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        let profile = &self.input.profile;
        let value_bytes = if profile.is_single_precision { 4.0 } else { 8.0 };
        let row_bytes =
            profile.shape.listed.map_or(value_bytes * profile.shape.width as f64, |listed| 12.0 * listed);
        // A stream doesn't say how long it is. The cluster that has cut it into parts answers for their size.
        let rows = if profile.shape.is_counted { profile.shape.rows } else { 0 };
        FoldBytes {
            // The states share the rows between them, in vectors that may be half empty.
            shared: (2.0 * rows as f64 * (row_bytes + 16.0)) as u64,
            block_copies: 2,
            state: 8 * self.input.width() as u64,
            ..FoldBytes::default()
        }
    }

    fn cut(&self) -> Cut {
        Cut::usual(self.input, self.footprint().state, Reading::Whole)
    }
}
