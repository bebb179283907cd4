//! The Gram route on a cluster. It needs some columns of all rows at a time, so each part of the rows is cut into
//! ranges of columns, and one task gathers each range and answers for it.

use std::ops::Range;

use eigenstream_block::{Block, Layout, NumberType, SparseRows, Values};
use eigenstream_moments::{
    Accumulator as Engine, Arithmetic, BadCell, ColumnStats, Missing, Moments, Omitted, Rotator, Scaling,
    Slab,
};
use serde::{Deserialize, Serialize};

use super::slabs::Slabs;
use crate::error::{Error, Result};
use crate::pass::{GramSums, Partial, PassRequest, decoded, other_rows};
use crate::preprocess::{Recipe, check_enough};

const SLAB_COLUMNS: usize = 1024;

/// Some columns of some rows that have been screened.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct ColumnPiece {
    left: usize,
    epsilons: Vec<f64>,
    is_single_precision: bool,
    /// The values row by row, as float32 or float64.
    #[serde(with = "serde_bytes")]
    pub cells: Vec<u8>,
    /// Where each row ends among the cells, and their columns, if the rows are sparse.
    sparse: Option<(Vec<usize>, Vec<u32>)>,
    weights: Vec<f64>,
    omitted: Omitted,
    /// A digest of all columns of these rows.
    digest: u64,
}

impl ColumnPiece {
    /// For the columns from `left` on, which have these `epsilons`.
    pub fn new(left: usize, epsilons: &[f64], is_single_precision: bool, is_sparse: bool) -> Self {
        Self {
            left,
            epsilons: epsilons.into(),
            is_single_precision,
            sparse: is_sparse.then(Default::default),
            ..Self::default()
        }
    }

    fn columns(&self) -> Range<usize> {
        self.left..self.left + self.epsilons.len()
    }

    fn values(&self) -> Values<'_> {
        Values::new(
            &self.cells,
            if self.is_single_precision && self.sparse.is_none() { NumberType::F32 } else { NumberType::F64 },
        )
    }

    pub fn push(&mut self, block: &Block<'_>) {
        let (columns, is_single, mut cells) =
            (self.columns(), self.values().number_type() == NumberType::F32, Vec::new());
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

    /// Notes the rows that were `omitted`, and the `digest` of those that were not.
    pub fn finish(self, omitted: &Omitted, digest: u64) -> Self {
        Self { omitted: omitted.with_columns(&Vec::from_iter(self.columns())), digest, ..self }
    }
}

/// One range of columns of all rows.
#[derive(Default)]
pub(crate) struct HeldColumns(Vec<ColumnPiece>);

impl HeldColumns {
    /// Adds the `piece` of the rows that follow.
    pub fn push(&mut self, piece: &[u8]) -> Result<()> {
        let piece: ColumnPiece = decoded(piece)?;
        if self.0.first().is_some_and(|first| first.columns() != piece.columns()) {
            return Err(Error::Incompatible("these pieces are of different columns".into()));
        }
        self.0.push(piece);
        Ok(())
    }

    fn slabs(&self, recipe: &Recipe, scaling: &Scaling) -> Slabs {
        let sparse = self.0[0].sparse.is_some().then(|| {
            let mut rows = SparseRows::default();
            for piece in &self.0 {
                let (before, (ends, indices)) =
                    (rows.indices.len(), piece.sparse.as_ref().expect("all were cut alike"));
                rows.starts.extend(ends.iter().map(|end| before + end));
                rows.indices.extend_from_slice(indices);
                piece.values().widen_into(&mut rows.values);
            }
            rows
        });
        let coarsest = |column: usize| self.0.iter().map(|piece| piece.epsilons[column]).fold(0.0, f64::max);
        let types = (
            (0..self.0[0].epsilons.len()).map(coarsest).collect(),
            self.0.iter().all(|piece| piece.is_single_precision),
        );
        let weights = self.0.iter().flat_map(|piece| piece.weights.iter().copied()).collect();
        Slabs::new((recipe, scaling.from_column(self.0[0].left)), weights, types, sparse, SLAB_COLUMNS)
    }

    /// Hands each prepared slab to `visit` with its index, and returns the statistics of the columns.
    fn sweep(
        &self,
        slabs: &Slabs,
        recipe: &Recipe,
        mut visit: impl FnMut(usize, &Block<'_>) -> Result<(), BadCell>,
    ) -> Result<ColumnStats> {
        let (mut slab, mut stats, width) = (Slab::default(), slabs.centring.stats(), slabs.epsilons.len());
        let with_omitted = |mut stats: ColumnStats| {
            stats.missing.resize(width, 0);
            for piece in &self.0 {
                stats.add_omitted(&piece.omitted);
            }
            stats
        };
        check_enough(&with_omitted(stats.clone()), recipe, None)?;
        for index in 0..slabs.count() {
            let read = |columns: Range<usize>, to: &mut Vec<f64>| {
                for piece in &self.0 {
                    for start in (0..piece.values().len()).step_by(width) {
                        piece.values().slice(start + columns.start..start + columns.end).widen_into(to);
                    }
                }
                Ok(())
            };
            slabs
                .visit(index, (&mut slab, &mut stats), Arithmetic::Double, read, |block| visit(index, block))?
                .expect("the rows were screened");
        }
        Ok(with_omitted(stats))
    }

    /// Answers a `request` of the Gram route for these columns; nothing if there are no pieces.
    pub fn answer(&self, request: &PassRequest, recipe: &Recipe) -> Result<Option<Partial>> {
        let mut rotator = Rotator::default();
        let answer = match request {
            _ if self.0.is_empty() => return Ok(None),
            PassRequest::Gram { rotation: Some(map), .. } | PassRequest::Loadings { vectors: map, .. }
                if map.inputs() != self.0.iter().map(|piece| piece.weights.len()).sum::<usize>() =>
            {
                return Err(other_rows());
            }
            PassRequest::Gram { scaling, rotation } => {
                let slabs = self.slabs(recipe, scaling);
                let mut moments = Moments::new(rotation.as_ref().map_or(slabs.order, |map| map.outputs()));
                let (mut engine, rotation) = (
                    Engine::new(Arithmetic::Double, Missing::Error),
                    rotation.as_ref().map(|map| slabs.packed(map)),
                );
                engine.share_products(true);
                let stats = self.sweep(&slabs, recipe, |_, block| match &rotation {
                    None => engine.push(&mut moments, block),
                    Some(rotation) => engine.push(&mut moments, &rotator.apply(rotation, block)?),
                })?;
                Partial::Gram(GramSums { moments, stats, uncentred: slabs.uncentred }.into())
            }
            PassRequest::Loadings { scaling, vectors } => {
                let slabs = self.slabs(recipe, scaling);
                let (projection, mut components) =
                    (slabs.packed(vectors), vec![0.0; vectors.outputs() * slabs.epsilons.len()]);
                self.sweep(&slabs, recipe, |index, block| {
                    let (mapped, mut loadings) = (rotator.apply(&projection, block)?, Vec::new());
                    for row in 0..mapped.rows() {
                        mapped.copy_row(row, &mut loadings);
                    }
                    slabs.transpose(index, &loadings, &mut components);
                    Ok(())
                })?;
                Partial::Loadings(vec![components])
            }
            _ => return Err(Error::Incompatible("this request is for rows, and not for columns".into())),
        };
        Ok(Some(Partial::OfColumns(self.digest(), answer.into())))
    }

    /// A digest of the rows in their order.
    fn digest(&self) -> u64 {
        self.0.iter().fold(0, |all: u64, piece| all.wrapping_mul(0x100_0000_01b3) ^ piece.digest)
    }
}
