//! The expectation step of EM for a whole covariance matrix.
//!
//! Given the cells that a row has, its gaps are Gaussian. Their covariance is the inverse of their part of the precision
//! matrix, and their mean follows from that. The sums take the row with that mean filled in, and that covariance too.
//! Without the second, the variances would come out too low.

use std::ops::Range;

use eigenstream_block::{Block, GapLists, Layout, Values};
use serde::{Deserialize, Serialize};

use super::inverses::{BATCH, Inverter};
use super::table::Table;
use crate::accumulator::Accumulator;
use crate::arithmetic::Arithmetic;
use crate::counts::WeightKind;
use crate::pack::{Packer, ShiftAndScale};
use crate::screen::{BadCell, Missing};
use crate::simd::InstructionSet;
use crate::slices::add_to;
use crate::sparse::with_dense;
use crate::state::{Moments, WidthMismatch};

/// A Gaussian model of the standardized rows.
#[derive(Debug, Serialize, Deserialize)]
pub struct Gaussian {
    frame: ShiftAndScale,
    factors: Vec<f64>,
    precision: Table,
}

impl Gaussian {
    /// A row is standardized by taking off the `mean`, and multiplying by the `factors`. `precision` is the inverse of
    /// the covariance of such rows.
    pub fn new(mean: Vec<f64>, factors: Vec<f64>, precision: impl Fn(usize, usize) -> f64) -> Self {
        let width = mean.len();
        let frame = ShiftAndScale { shift: mean, scale: vec![1.0; width] };
        Self { frame, factors, precision: Table::new(width, width, precision) }
    }

    /// The bytes of one for this `width`.
    pub fn bytes_for(width: usize) -> u64 {
        Table::bytes_for(width, width + 3)
    }
}

/// What a [`Gaussian`] expects of the sums of some standardized rows. Those without any value are not in them.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExpectedMoments {
    /// The sums of the rows, with each gap at its expected value.
    pub filled: Moments,
    /// The weighted sum of the covariances of their gaps, row after row. Only the lower triangle is kept.
    pub uncertainty: Vec<f64>,
}

impl ExpectedMoments {
    /// Those of no rows.
    pub fn new(width: usize) -> Self {
        Self { filled: Moments::new(width), uncertainty: vec![0.0; width * width] }
    }

    /// The bytes that they take.
    pub fn bytes_for(width: usize) -> u64 {
        Moments::bytes_for(width, false) + 8 * (width * width) as u64
    }

    /// Adds the rows of `other`.
    pub fn merge(&mut self, other: Self) -> Result<(), WidthMismatch> {
        self.filled.merge(other.filled).map(|()| add_to(&mut self.uncertainty, &other.uncertainty))
    }
}

/// The buffers that one thread needs to add rows to [`ExpectedMoments`].
#[derive(Debug, Default)]
pub struct GaussianImputer {
    engine: Option<Accumulator>,
    packer: Packer<f64>,
    lists: GapLists,
    inverter: Inverter,
    /// The standardized rows of one step.
    cells: Vec<f64>,
}

impl GaussianImputer {
    /// The most bytes that it takes for this `width`.
    pub fn bytes_for(width: usize) -> u64 {
        let step = Accumulator::bytes_for(width, Arithmetic::Double, Missing::Error);
        5 * step + GapLists::bytes_for(width) + Inverter::bytes_for(width)
    }

    /// Adds the rows of a `block` that an earlier pass has checked.
    pub fn push(
        &mut self,
        model: &Gaussian,
        kind: WeightKind,
        sums: &mut ExpectedMoments,
        block: &Block<'_>,
    ) -> Result<(), BadCell> {
        let width = block.width();
        let counts = block.count_gaps();
        for rows in GapLists::stretches(&counts, 0..block.rows(), Accumulator::rows_per_step(width)) {
            self.standardize(model, block, rows.clone());
            self.lists.find(block, &counts, rows.clone());
            self.fill(model, block, rows.start, &mut sums.uncertainty);

            let weights = block.weights().map(|weights| weights.slice(rows.clone()));
            let filled = Block::from_rows(Values::of(&self.cells), width).with_weights(weights);
            let engine = self.engine.get_or_insert_with(|| {
                Accumulator::new(Arithmetic::Double, Missing::Error).with_weight_kind(kind)
            });
            let kept =
                Vec::from_iter((0..rows.len()).filter(|row| (counts[rows.start + row] as usize) < width));
            let outcome = match kept.len() == rows.len() {
                true => engine.push(&mut sums.filled, &filled),
                false => filled.with_rows(&kept, |filled| engine.push(&mut sums.filled, filled)),
            };
            outcome.map_err(|bad| BadCell { row: rows.start + kept[bad.row], ..bad })?;
        }
        Ok(())
    }

    /// Puts some `rows` in the cells, with 0 in their gaps.
    fn standardize(&mut self, model: &Gaussian, block: &Block<'_>, rows: Range<usize>) {
        let set = InstructionSet::best();
        match block.layout() {
            Layout::Sparse(_) => with_dense(block, rows.clone(), |dense| {
                self.packer.pack(set, dense, 0..rows.len(), &model.frame)
            }),
            _ => self.packer.pack(set, block, rows.clone(), &model.frame),
        }
        self.cells.resize(rows.len() * block.width(), 0.0);
        let panels = &self.packer.panels;
        let lanes = panels.lanes();
        set.vectorised(
            #[inline(always)]
            || {
                for (left, factors) in (0..).step_by(lanes).zip(model.factors.chunks(lanes)) {
                    let packed = panels.panel(left / lanes).chunks_exact(lanes);
                    for (cells, packed) in self.cells.chunks_exact_mut(block.width()).zip(packed) {
                        for (cell, (value, factor)) in
                            cells[left..].iter_mut().zip(packed.iter().zip(factors))
                        {
                            *cell = if value.is_nan() { 0.0 } else { value * factor };
                        }
                    }
                }
            },
        );
    }

    /// Gives the gaps of the rows from `first` on their expected values, and adds what stays unknown to the `uncertainty`.
    fn fill(&mut self, model: &Gaussian, block: &Block<'_>, first: usize, uncertainty: &mut [f64]) {
        let Self { lists, inverter, cells, .. } = self;
        let set = InstructionSet::best();
        let width = block.width();
        let mut order = Vec::new();
        let mut padded = vec![0.0; model.precision.depth];
        let mut excesses = Vec::new();
        for batch in lists.patterns(&mut order).chunks(BATCH) {
            let most_gaps = lists.of(batch[batch.len() - 1][0]).len();
            inverter.start(most_gaps);
            for (lane, rows) in batch.iter().enumerate() {
                let gaps = lists.of(rows[0]);
                let precisions = gaps.iter().map(|&gap| model.precision.row(gap));
                inverter.load(lane, precisions.map(|row| gaps.iter().map(|&other| row[other as usize])));
            }
            inverter.invert(set);

            let rows = || batch.iter().flat_map(|rows| rows.iter().copied());
            excesses.clear();
            excesses.resize(rows().count() * most_gaps, 0.0);
            for (row, slopes) in rows().zip(excesses.chunks_exact_mut(most_gaps)) {
                padded[..width].copy_from_slice(&cells[(row - first) * width..][..width]);
                model.precision.times(set, lists.of(row), &padded, slopes);
            }
            inverter.solve(set, batch, &mut excesses, most_gaps);
            for (row, excesses) in rows().zip(excesses.chunks_exact(most_gaps)) {
                for (&gap, excess) in lists.of(row).iter().zip(excesses) {
                    cells[(row - first) * width + gap as usize] = -excess;
                }
            }

            for (lane, rows) in batch.iter().enumerate() {
                let gaps = lists.of(rows[0]);
                let weight: f64 =
                    rows.iter().map(|&row| block.weights().map_or(1.0, |all| all.get(row))).sum();
                for (&gap, covariances) in gaps.iter().zip(inverter.lower_rows(lane)) {
                    let sums = &mut uncertainty[gap as usize * width..][..width];
                    for (&other, covariance) in gaps.iter().zip(covariances) {
                        sums[other as usize] += weight * covariance;
                    }
                }
            }
        }
    }
}
