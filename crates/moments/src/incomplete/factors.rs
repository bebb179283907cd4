//! The expectation step of EM for rows that are too wide for a covariance matrix.
//!
//! A row is modelled as a few factors, which lie along the first vectors of an orthonormal basis, and a noise of each
//! column's own. The pass finds the expected scatter matrix times that basis. The rows go through the usual product with
//! their gaps at the mean. Between its two halves, each row's scores get what its gaps are expected to add.

use std::ops::Range;

use eigenstream_block::{Block, GapLists};
use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, MatMut, MatRef, Par};
use serde::{Deserialize, Serialize};

use super::inverses::{BATCH, Inverter};
use super::table::{PIECE, Table, dot, padded};
use crate::counts::{Counts, WeightKind};
use crate::kernel::RUN;
use crate::multiplier::Multiplier;
use crate::product::{Multiplicand, Products};
use crate::profile::Centre;
use crate::screen::{BadCell, Missing};
use crate::simd::InstructionSet;
use crate::slices::add_to;
use crate::stats::ColumnStats;

/// What a [`FactorModel`] is made of. All but the centre are in the units of the scaled rows.
#[derive(Debug)]
pub struct FactorParts<'a> {
    /// The means that are taken off the rows.
    pub centre: Centre,
    /// What each column is then multiplied by.
    pub scaling: Vec<f64>,
    /// The orthonormal basis, as columns.
    pub basis: MatRef<'a, f64>,
    /// The deviation of each factor.
    pub deviations: Vec<f64>,
    /// How much each column counts in estimating the factors: the reciprocal of its noise variance.
    pub precisions: Vec<f64>,
}

/// A factor model of the rows, packed for the kernels. Threads share it.
#[derive(Debug, Serialize, Deserialize)]
pub struct FactorModel {
    /// The basis, and then the vectors of the factors once more, with each column times its precision.
    by: Multiplicand,
    basis: Table,
    count: usize,
    scaling: Vec<f64>,
    /// What a scaled value of each column is in the units in which the rows are packed, and so the products are kept.
    packed_units: Vec<f64>,
    deviations: Vec<f64>,
    precisions: Vec<f64>,
    /// What a row without gaps would tell of the factors: their vectors' products, weighted by the precisions.
    information: Vec<f64>,
}

impl FactorModel {
    /// For rows whose weights are of this `kind`.
    pub fn new(
        FactorParts { centre, scaling, basis, deviations, precisions }: FactorParts<'_>,
        kind: WeightKind,
    ) -> Self {
        let (width, count) = basis.shape();
        let factors = deviations.len();
        let entry = |column: usize, vector: usize| match vector.checked_sub(count) {
            None => basis[(column, vector)] * scaling[column],
            Some(factor) => basis[(column, factor)] * precisions[column] * scaling[column],
        };
        let by = Multiplicand::new(InstructionSet::best(), centre, Missing::Em, kind, count + factors, entry);
        let weighted =
            Mat::from_fn(width, factors, |column, factor| basis[(column, factor)] * precisions[column]);
        let mut information = vec![0.0; factors * factors];
        let square = MatMut::from_column_major_slice_mut(&mut information, factors, factors);
        matmul(square, Accum::Add, weighted.transpose(), basis.subcols(0, factors), 1.0, Par::Seq);
        let basis = Table::new(width, count, |column, vector| basis[(column, vector)]);
        let packed_unit = |(scale, &scaling): (&f64, &f64)| if scaling > 0.0 { scale / scaling } else { 0.0 };
        let packed_units = by.centre.frame.scale.iter().zip(&scaling).map(packed_unit).collect();
        Self { by, basis, count, scaling, packed_units, deviations, precisions, information }
    }

    /// The most bytes of one with a basis of `count` vectors of this `width`, and so many `factors`.
    pub fn bytes_for(width: usize, count: usize, factors: usize) -> u64 {
        Products::bytes_for(width, count + factors) + Table::bytes_for(width, count)
    }

    /// The vectors of its basis, and its factors.
    pub fn counts(&self) -> (usize, usize) {
        (self.count, self.deviations.len())
    }

    /// The sums of no rows.
    pub fn no_products(&self) -> ExpectedProducts {
        let gaps = vec![[0.0; 3]; self.scaling.len()];
        ExpectedProducts { products: self.by.no_products(false), gaps, counts: Counts::default() }
    }

    /// The expected scatter about the `mean` that made its centre, times the basis, as `entry(column, vector)`. It still
    /// lacks the noise of the gaps. With it come the [sums of each column's gaps](ExpectedProducts::gaps).
    pub fn finish<'a>(
        &self,
        sums: &'a mut ExpectedProducts,
        mean: &[f64],
    ) -> (impl Fn(usize, usize) -> f64 + Sync + use<'a>, &'a [[f64; 3]]) {
        (self.by.finish(&mut sums.products, mean, &self.scaling), &sums.gaps)
    }
}

/// What a [`FactorModel`] expects of the sums of some rows. Those without any value are not in them.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExpectedProducts {
    products: Products,
    /// For the gaps of each column: their weight, and the weighted sums of their expected values and squares.
    pub gaps: Vec<[f64; 3]>,
    counts: Counts,
}

impl ExpectedProducts {
    /// Moves the sums of `other` here, which leaves it ready for other rows.
    pub fn drain(&mut self, other: &mut Self) {
        self.products.drain(&mut other.products);
        add_to(self.gaps.as_flattened_mut(), other.gaps.as_flattened());
        other.gaps.fill([0.0; 3]);
        self.counts.add(&std::mem::take(&mut other.counts));
    }

    /// The counts of the rows, without any column.
    pub fn stats(&self, kind: WeightKind) -> ColumnStats {
        ColumnStats::counted(&self.counts, kind)
    }
}

/// The buffers that one thread needs to add rows to [`ExpectedProducts`].
#[derive(Debug, Default)]
pub struct FactorImputer {
    multiplier: Multiplier,
    lists: GapLists,
    inverter: Inverter,
    /// Some rows of the basis, one after another.
    piece: Vec<f64>,
    /// What those add to the sums of their columns.
    added: Vec<f64>,
}

/// Where one step of rows and its results lie.
struct Step<'a> {
    model: &'a FactorModel,
    weights: &'a [f64],
    first_row: usize,
    scores: &'a mut [f64],
    products: &'a mut [f64],
    gap_sums: &'a mut [[f64; 3]],
}

impl FactorImputer {
    /// The most bytes that it takes besides those of a [`Multiplier`], for a model of this shape.
    pub fn bytes_for(width: usize, count: usize, factors: usize) -> u64 {
        let matrices = 8 * (count + factors + 24) * ((BATCH + 4) * factors + 2 * PIECE);
        GapLists::bytes_for(width) + Inverter::bytes_for(factors) + matrices as u64
    }

    /// Adds the rows of a `block` that an earlier pass has checked.
    pub fn push(
        &mut self,
        model: &FactorModel,
        sums: &mut ExpectedProducts,
        block: &Block<'_>,
    ) -> Result<(), BadCell> {
        let counts = block.count_gaps();
        let weights =
            Vec::from_iter((0..block.rows()).map(|row| block.weights().map_or(1.0, |all| all.get(row))));
        let has_values = |row: &usize| (counts[*row] as usize) < block.width();
        for weight in (0..block.rows()).filter(has_values).map(|row| weights[row]) {
            let weightless = Counts { weightless: 1, ..Counts::default() };
            sums.counts.add(&if weight > 0.0 { Counts::weighted(&[weight]) } else { weightless });
        }
        let mut multiplier = std::mem::take(&mut self.multiplier);
        let mut adjust = |rows: Range<usize>, scores: &mut [f64], products: &mut [f64]| {
            let gap_sums = &mut sums.gaps;
            let mut step =
                Step { model, weights: &weights, first_row: rows.start, scores, products, gap_sums };
            for stretch in GapLists::stretches(&counts, rows, RUN) {
                self.lists.find(block, &counts, stretch);
                self.add_gaps(&mut step);
            }
        };
        let outcome = multiplier.add(&model.by, &mut sums.products, block, &mut adjust);
        self.multiplier = multiplier;
        outcome
    }

    /// Adds what is expected of the gaps that are listed to the scores of their rows, and to the sums of their columns.
    fn add_gaps(&mut self, step: &mut Step<'_>) {
        let FactorModel { count, ref deviations, ref information, .. } = *step.model;
        let factors = deviations.len();
        let lists = std::mem::take(&mut self.lists);
        let mut order = Vec::new();
        for batch in lists.patterns(&mut order).chunks(BATCH) {
            self.inverter.start(factors);
            let overlaps =
                Vec::from_iter(batch.iter().map(|rows| self.overlaps(step.model, lists.of(rows[0]))));
            for (lane, overlaps) in overlaps.iter().enumerate() {
                let weighted = overlaps.get(padded(count).., ..);
                let precision = move |a: usize, b: usize| {
                    let observed = information[a * factors + b] - weighted[(a, b)];
                    f64::from(a == b) + deviations[a] * observed * deviations[b]
                };
                self.inverter.load(lane, (0..factors).map(|a| (0..factors).map(move |b| precision(a, b))));
            }
            self.inverter.invert(InstructionSet::best());
            for (lane, (rows, overlaps)) in batch.iter().zip(&overlaps).enumerate() {
                let inverse = self.inverter.inverse(lane, factors);
                let entry =
                    |place: usize| deviations[place / factors] * inverse[place] * deviations[place % factors];
                let covariance = Vec::from_iter((0..factors * factors).map(entry));
                let (expected, weight) = step.complete_scores(rows, overlaps.subrows(0, count), &covariance);
                self.add_to_columns(step, lists.of(rows[0]), expected.as_ref(), weight);
            }
        }
        self.lists = lists;
    }

    /// The products, over just the `gaps`, of each factor's vector: with the basis, and below the padding of that, with
    /// the factors' vectors times the precisions.
    fn overlaps(&mut self, model: &FactorModel, gaps: &[u32]) -> Mat<f64> {
        let (count, factors) = model.counts();
        let depth = padded(count) + padded(factors);
        let mut overlaps = Mat::zeros(padded(count) + factors, factors);
        for gaps in gaps.chunks(PIECE) {
            self.piece.resize(gaps.len() * depth, 0.0);
            InstructionSet::best().vectorised(
                #[inline(always)]
                || {
                    model.basis.copy_rows((gaps, count), |_| 1.0, self.piece.chunks_exact_mut(depth));
                    let below =
                        self.piece.chunks_exact_mut(depth).map(|entries| &mut entries[padded(count)..]);
                    model.basis.copy_rows((gaps, factors), |gap| model.precisions[gap as usize], below);
                },
            );
            let piece =
                MatRef::from_column_major_slice_with_stride(&self.piece, overlaps.nrows(), gaps.len(), depth);
            matmul(
                overlaps.as_mut(),
                Accum::Add,
                piece,
                piece.subrows(0, factors).transpose(),
                1.0,
                Par::Seq,
            );
        }
        overlaps
    }

    /// Turns the `expected` products of the factors into those of each of the `gaps`, which rows of this `weight` lack.
    fn add_to_columns(&mut self, step: &mut Step<'_>, gaps: &[u32], expected: MatRef<'_, f64>, weight: f64) {
        let set = InstructionSet::best();
        let model = step.model;
        let (count, factors) = model.counts();
        let depth = padded(factors);
        for gaps in gaps.chunks(PIECE) {
            self.piece.resize(gaps.len() * depth, 0.0);
            set.vectorised(
                #[inline(always)]
                || model.basis.copy_rows((gaps, factors), |_| 1.0, self.piece.chunks_exact_mut(depth)),
            );
            self.added.resize(expected.nrows() * gaps.len(), 0.0);
            let piece = MatRef::from_column_major_slice_with_stride(&self.piece, factors, gaps.len(), depth);
            let added = MatMut::from_column_major_slice_mut(&mut self.added, expected.nrows(), gaps.len());
            matmul(added, Accum::Replace, expected, piece, 1.0, Par::Seq);
            let each = self.added.chunks_exact(expected.nrows()).zip(self.piece.chunks_exact(depth));
            set.vectorised(
                #[inline(always)]
                || {
                    for (column, (added, loadings)) in gaps.iter().map(|&gap| gap as usize).zip(each) {
                        let unit = model.packed_units[column];
                        let sums = step.products[column * model.by.depth..][..count.next_multiple_of(4)]
                            .as_chunks_mut::<4>()
                            .0;
                        for (sums, more) in sums.iter_mut().zip(added[depth..].as_chunks::<4>().0) {
                            *sums = std::array::from_fn(|lane| sums[lane] + unit * more[lane]);
                        }
                        let [absent, sum, squares] = &mut step.gap_sums[column];
                        *absent += weight;
                        *sum += added[depth + count];
                        *squares += dot(added, loadings);
                    }
                },
            );
        }
    }
}

impl Step<'_> {
    /// Completes the scores of some `rows` that lack the same columns, over which the basis and the factors' vectors have
    /// these `overlaps`. The factors have this `covariance`, given the other cells.
    ///
    /// It returns the weight of the rows, and for each factor the weighted sums of its expected products: with the
    /// factors, then after their padding with the scores, and then with 1.
    fn complete_scores(
        &mut self,
        rows: &[usize],
        overlaps: MatRef<'_, f64>,
        covariance: &[f64],
    ) -> (Mat<f64>, f64) {
        let (count, factors) = self.model.counts();
        let covariance = MatRef::from_column_major_slice(covariance, factors, factors);
        let mut expected = Mat::zeros(padded(factors) + (count + 1).next_multiple_of(4), factors);
        // A row's estimated factors, its scores and a 1, which lie as the products with them do.
        let mut terms = Mat::zeros(expected.nrows(), 1);
        terms[(padded(factors) + count, 0)] = 1.0;
        let mut weight = 0.0;
        for &row in rows {
            let all = &mut self.scores[(row - self.first_row) * self.model.by.depth..][..count + factors];
            let (mut scores, weighted) =
                MatMut::from_column_major_slice_mut(all, count + factors, 1).split_at_row_mut(count);
            matmul(
                terms.subrows_mut(0, factors),
                Accum::Replace,
                covariance,
                weighted.as_ref(),
                1.0,
                Par::Seq,
            );
            matmul(scores.as_mut(), Accum::Add, overlaps, terms.subrows(0, factors), 1.0, Par::Seq);
            terms.subrows_mut(padded(factors), count).copy_from(scores);
            let estimates = terms.subrows(0, factors).transpose();
            matmul(expected.as_mut(), Accum::Add, terms.as_ref(), estimates, self.weights[row], Par::Seq);
            weight += self.weights[row];
        }
        matmul(
            expected.subrows_mut(padded(factors), count),
            Accum::Add,
            overlaps,
            covariance,
            weight,
            Par::Seq,
        );
        let mut of_factors = expected.subrows_mut(0, factors);
        of_factors += weight * covariance;
        (expected, weight)
    }
}
