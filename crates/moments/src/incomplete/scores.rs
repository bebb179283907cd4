//! Scoring a row from the cells that it has.
//!
//! With its gaps at the mean, a row's scores are pulled toward 0. Here its components are fitted to the other cells by
//! least squares, each held back by the noise, and the gaps get what those components give there. The scores are those
//! of the row so filled, and so they pass smoothly into those of a complete row.

use eigenstream_block::{Block, GapLists};
use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::inverses::{BATCH, Inverter};
use super::table::{PIECE, Table, padded};
use crate::simd::InstructionSet;

/// The most rows whose patterns of gaps are found together.
const STRETCH: usize = 1024;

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
    /// The right side and then the solution for each row of a batch.
    solutions: Vec<f64>,
    /// One row's padded scores, the fit of its components, and the values of its gaps.
    scores: Vec<f64>,
    fitted: Vec<f64>,
    values: Vec<f64>,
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
            + 8 * (count * (2 * count + PIECE + STRETCH)) as u64;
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
        let mut lists = std::mem::take(&mut work.lists);
        let mut order = Vec::new();
        for vector in [&mut work.scores, &mut work.fitted] {
            vector.clear();
            vector.resize(self.loadings.depth, 0.0);
        }
        for stretch in GapLists::stretches(counts, 0..block.rows(), STRETCH) {
            lists.find(block, counts, stretch);
            for batch in lists.patterns(&mut order).chunks(BATCH) {
                let unknowns = self.unknowns(lists.of(batch[batch.len() - 1][0]));
                work.inverter.start(unknowns);
                for (lane, rows) in batch.iter().enumerate() {
                    self.load_equations(set, work, lane, lists.of(rows[0]));
                }
                work.inverter.invert(set);

                let rows = || batch.iter().flat_map(|rows| rows.iter().copied()).enumerate();
                let mut solutions = std::mem::take(&mut work.solutions);
                solutions.clear();
                solutions.resize(rows().count() * unknowns, 0.0);
                for (place, row) in rows() {
                    let right_side = &mut solutions[place * unknowns..][..unknowns];
                    self.right_side(
                        set,
                        work,
                        lists.of(row),
                        &scores[row * self.count..][..self.count],
                        right_side,
                    );
                }
                work.inverter.solve(set, batch, &mut solutions, unknowns);
                for (place, row) in rows() {
                    let gaps = lists.of(row);
                    let scores = &mut scores[row * self.count..][..self.count];
                    work.scores[..self.count].copy_from_slice(scores);
                    self.fit(set, work, gaps, &solutions[place * unknowns..][..self.unknowns(gaps)]);
                    work.values.resize(gaps.len(), 0.0);
                    self.loadings.times(set, gaps, &work.fitted, &mut work.values);
                    self.loadings.add_rows(set, gaps, &work.values, &mut work.scores);
                    scores.copy_from_slice(&work.scores[..self.count]);
                    visit(row, gaps, &work.values);
                }
                work.solutions = solutions;
            }
        }
        work.lists = lists;
    }

    /// The equations can be solved for the components or for the gaps, and the fewer are taken.
    fn unknowns(&self, gaps: &[u32]) -> usize {
        gaps.len().min(self.signals.len())
    }

    fn are_for_gaps(&self, gaps: &[u32]) -> bool {
        gaps.len() < self.signals.len()
    }

    /// With `U` the loadings at the `gaps` times the signals, their matrix is `I - U'U`, or `I - U U'` for the gaps.
    fn load_equations(&self, set: InstructionSet, work: &mut GapWork, lane: usize, gaps: &[u32]) {
        let GapWork { inverter, piece, overlaps, .. } = work;
        let signals = &self.signals;
        let order = self.unknowns(gaps);
        let depth = padded(signals.len());
        if order == 0 {
            return;
        }
        overlaps.resize(order * order, 0.0);
        let pieces = gaps.chunks(if self.are_for_gaps(gaps) { order } else { PIECE });
        for (index, some) in pieces.enumerate() {
            piece.resize(some.len() * depth, 0.0);
            set.vectorised(
                #[inline(always)]
                || {
                    self.loadings.copy_rows((some, signals.len()), |_| 1.0, piece.chunks_exact_mut(depth));
                    for loadings in piece.chunks_exact_mut(depth).filter(|_| self.are_for_gaps(gaps)) {
                        loadings.iter_mut().zip(signals).for_each(|(loading, signal)| *loading *= signal);
                    }
                },
            );
            let piece = MatRef::from_column_major_slice_with_stride(piece, signals.len(), some.len(), depth);
            let piece = if self.are_for_gaps(gaps) { piece.transpose() } else { piece };
            let sums = MatMut::from_column_major_slice_mut(overlaps, order, order);
            let how = if index == 0 { Accum::Replace } else { Accum::Add };
            matmul(sums, how, piece, piece.transpose(), -1.0, Par::Seq);
        }
        for (row, entries) in overlaps.chunks_exact_mut(order).enumerate() {
            if !self.are_for_gaps(gaps) {
                entries.iter_mut().zip(signals).for_each(|(entry, signal)| *entry *= signal * signals[row]);
            }
            entries[row] += 1.0;
        }
        inverter.load(lane, overlaps.chunks_exact(order).map(|entries| entries.iter().copied()));
    }

    /// Sets the first places of `to` to the `values`, each times this `power` of its component's signal.
    #[inline(always)]
    fn scale_by_signals(&self, values: &[f64], power: i32, to: &mut [f64]) {
        for (to, (value, signal)) in to.iter_mut().zip(values.iter().zip(&self.signals)) {
            *to = value * signal.powi(power);
        }
    }

    /// Writes the right side of the equations for a row with these `gaps` and `scores`.
    fn right_side(
        &self,
        set: InstructionSet,
        work: &mut GapWork,
        gaps: &[u32],
        scores: &[f64],
        to: &mut [f64],
    ) {
        if self.are_for_gaps(gaps) {
            self.scale_by_signals(scores, 2, &mut work.fitted);
            self.loadings.times(set, gaps, &work.fitted, to);
        } else {
            self.scale_by_signals(scores, 1, to);
        }
    }

    /// Fits the components to a row with these `gaps`, from its scores and the `solution` of its equations.
    fn fit(
        &self,
        set: InstructionSet,
        GapWork { scores, fitted, values, .. }: &mut GapWork,
        gaps: &[u32],
        solution: &[f64],
    ) {
        if self.are_for_gaps(gaps) {
            values.clone_from(scores);
            self.loadings.add_rows(set, gaps, solution, values);
            self.scale_by_signals(values, 2, fitted);
        } else {
            self.scale_by_signals(solution, 1, fitted);
        }
        if self.is_unshrunk {
            let present = (1.0 - gaps.iter().map(|&gap| self.leverages[gap as usize]).sum::<f64>()).max(0.0);
            let caution = (self.count as f64 / (self.leverages.len() - gaps.len()) as f64).min(1.0);
            for (fitted, signal) in fitted.iter_mut().zip(&self.signals) {
                let share = signal * signal;
                *fitted *= (present * share + (1.0 - share)) / (present * share + caution * (1.0 - share));
            }
        }
    }
}
