//! Scoring a row from the cells that it has.
//!
//! With its gaps at the mean, a row's scores are pulled toward 0. Here its components are fitted to the other cells by
//! least squares, each held back by the noise, and the gaps get what those components give there. The scores are those
//! of the row so filled, and so they pass smoothly into those of a complete row.

use eigenstream_block::{Block, GapLists};
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::inverses::{BATCH, Inverter, multiply};
use super::table::{PIECE, Table};
use crate::simd::InstructionSet;

/// Orthonormal components, packed for rows with gaps. Threads share it.
#[derive(Debug)]
pub struct GapScorer {
    loadings: Table,
    count: usize,
    /// The root of the share of each component's variance that is not noise. It ends with the last that has any.
    signals: Vec<f64>,
    /// Each column's mean squared loading in those components.
    leverages: Vec<f64>,
    is_unshrunk: bool,
}

/// The buffers that one thread needs for a [`GapScorer`].
#[derive(Debug, Default)]
pub struct GapWork {
    lists: GapLists,
    inverter: Inverter,
    piece: Vec<f64>,
    overlaps: Vec<f64>,
}

/// The vectors of one row: its padded scores, the fit of the components, and two that have any length.
#[derive(Default)]
struct Vectors {
    scores: Vec<f64>,
    fitted: Vec<f64>,
    right_side: Vec<f64>,
    solution: Vec<f64>,
}

impl GapScorer {
    /// For `components` that lie one after another, and have these `variances` above a `noise`. Each gap gets its
    /// expected value under probabilistic PCA.
    pub fn new(components: &[f64], variances: &[f64], noise: f64) -> Self {
        let count = variances.len();
        let width = components.len() / count;
        let above = variances.iter().take_while(|&&variance| variance > noise);
        let signals = Vec::from_iter(above.map(|variance| (1.0 - noise / variance).sqrt()));
        let loadings = Table::new(width, count, |column, component| components[component * width + column]);
        let leverage = |column: u32| {
            loadings.row(column)[..signals.len()]
                .iter()
                .map(|loading| loading * loading / signals.len() as f64)
                .sum()
        };
        Self {
            leverages: (0..width as u32).map(leverage).collect(),
            loadings,
            count,
            signals,
            is_unshrunk: false,
        }
    }

    /// Expected values lie too near the mean, the more so the fewer cells a row has. This undoes as much of that as gaps
    /// would cause that were spread evenly. A component that lies mostly in the gaps is still held back, and so is a row
    /// with hardly more cells than there are components.
    pub fn unshrunk(self) -> Self {
        Self { is_unshrunk: true, ..self }
    }

    /// The bytes of one for `count` components of this `width`, and the most of each thread's [`GapWork`].
    pub fn bytes_for(width: usize, count: usize) -> (u64, u64) {
        let work = GapLists::bytes_for(width)
            + Inverter::bytes_for(count)
            + 8 * (count * (2 * count + PIECE)) as u64;
        (Table::bytes_for(width, count + 1), work + 24 * width as u64)
    }

    /// Corrects the `scores` that the rows of a `block` have with their gaps at the mean. `counts` are its
    /// [gaps](Block::count_gaps). Each corrected row is handed to `visit`, with its gaps and their scaled values.
    /// A row without any value is passed over.
    pub fn correct(
        &self,
        work: &mut GapWork,
        (block, counts): (&Block<'_>, &[u32]),
        scores: &mut [f64],
        mut visit: impl FnMut(usize, &[u32], &[f64]),
    ) {
        let set = InstructionSet::best();
        let zeros = vec![0.0; self.loadings.depth];
        let mut vectors = Vectors { scores: zeros.clone(), fitted: zeros, ..Vectors::default() };
        let mut lists = std::mem::take(&mut work.lists);
        let mut order = Vec::new();
        for stretch in GapLists::stretches(counts, 0..block.rows(), 1024) {
            lists.find(block, counts, stretch);
            for batch in lists.patterns(&mut order).chunks(BATCH) {
                work.inverter.start(self.unknowns(lists.of(batch[batch.len() - 1][0])));
                for (lane, rows) in batch.iter().enumerate() {
                    self.load_equations(work, lane, lists.of(rows[0]));
                }
                work.inverter.invert(set);
                for (lane, rows) in batch.iter().enumerate() {
                    let gaps = lists.of(rows[0]);
                    let inverse = work.inverter.inverse(lane, self.unknowns(gaps));
                    for &row in *rows {
                        let scores = &mut scores[row * self.count..][..self.count];
                        vectors.scores[..self.count].copy_from_slice(scores);
                        self.fit(set, gaps, inverse, &mut vectors);
                        self.loadings.times(set, gaps, &vectors.fitted, &mut vectors.solution);
                        self.loadings.add_rows(set, gaps, &vectors.solution, &mut vectors.scores);
                        scores.copy_from_slice(&vectors.scores[..self.count]);
                        visit(row, gaps, &vectors.solution);
                    }
                }
            }
        }
        work.lists = lists;
    }

    /// The equations can be solved for the components or for the gaps, and the fewer are taken.
    fn unknowns(&self, gaps: &[u32]) -> usize {
        gaps.len().min(self.signals.len())
    }

    /// With `U` the loadings at the `gaps` times the signals, their matrix is `I - U'U`, or `I - U U'` for the gaps.
    fn load_equations(
        &self,
        GapWork { inverter, piece, overlaps, .. }: &mut GapWork,
        lane: usize,
        gaps: &[u32],
    ) {
        let order = self.unknowns(gaps);
        let is_for_gaps = order < self.signals.len();
        overlaps.clear();
        overlaps.resize(order * order, 0.0);
        for gaps in gaps.chunks(if is_for_gaps { order } else { PIECE }) {
            piece.clear();
            for &gap in gaps {
                piece.extend(
                    self.loadings
                        .row(gap)
                        .iter()
                        .zip(&self.signals)
                        .map(|(loading, signal)| loading * signal),
                );
            }
            let piece = MatRef::from_column_major_slice(piece, self.signals.len(), gaps.len());
            let piece = if is_for_gaps { piece.transpose() } else { piece };
            let sums = MatMut::from_column_major_slice_mut(overlaps, order, order);
            matmul(sums, Accum::Add, piece, piece.transpose(), 1.0, Par::Seq);
        }
        inverter.load(lane, order, |a, b| f64::from(a == b) - overlaps[a * order + b]);
    }

    /// Fits the components to a row with these `gaps`, whose equations have this `inverse`.
    fn fit(&self, set: InstructionSet, gaps: &[u32], inverse: &[f64], vectors: &mut Vectors) {
        let Vectors { scores, fitted, right_side, solution } = vectors;
        let signals = &self.signals;
        let shrink = |fitted: &mut [f64]| {
            let (real, others) = fitted.split_at_mut(signals.len());
            real.iter_mut().zip(signals).for_each(|(score, signal)| *score *= signal * signal);
            others.fill(0.0);
        };
        if gaps.len() < signals.len() {
            fitted.copy_from_slice(scores);
            shrink(fitted);
            self.loadings.times(set, gaps, fitted, right_side);
            multiply(inverse, right_side, solution);
            fitted.copy_from_slice(scores);
            self.loadings.add_rows(set, gaps, solution, fitted);
            shrink(fitted);
        } else if !signals.is_empty() {
            right_side.clear();
            right_side.extend(scores.iter().zip(signals).map(|(score, signal)| score * signal));
            multiply(inverse, right_side, solution);
            for (fitted, (score, signal)) in fitted.iter_mut().zip(solution.iter().zip(signals)) {
                *fitted = score * signal;
            }
        }
        if self.is_unshrunk {
            let present = (1.0 - gaps.iter().map(|&gap| self.leverages[gap as usize]).sum::<f64>()).max(0.0);
            let caution = (self.count as f64 / (self.leverages.len() - gaps.len()) as f64).min(1.0);
            for (fitted, signal) in fitted.iter_mut().zip(signals) {
                let share = signal * signal;
                *fitted *= (present * share + (1.0 - share)) / (present * share + caution * (1.0 - share));
            }
        }
    }
}
