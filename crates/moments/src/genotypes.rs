//! Products with packed genotypes. A strip of variants is decoded straight to its centred values, with its gaps
//! filled, and is multiplied while it is in the cache. Nothing is transposed, searched or tallied cell by cell.

use std::ops::Range;

use eigenstream_block::Calls;

use crate::aligned::{Aligned, LARGE_PANELS};
use crate::kernel::{Half, NextStrip, RUN, Strip};
use crate::profile::ColumnSums;
use crate::simd::{InstructionSet, Isa, MAX_LANES, MAX_TILE_COLUMNS, Real, VectorJob};

/// The variants of a strip.
const VARIANTS: usize = 128;
/// The cells from one variant to the next. A power of two would put them all in the same sets of the cache.
const STRIDE: usize = RUN + MAX_LANES;

/// Up to [`RUN`] rows of some genotypes.
pub(crate) struct Genotypes<'a, T> {
    pub set: InstructionSet,
    pub calls: Calls<'a>,
    pub rows: Range<usize>,
    /// What the four codes stand for, in each column.
    pub values: &'a [[T; 4]],
}

/// The buffer of one strip: a row for each variant.
#[derive(Debug, Default)]
pub(crate) struct DecodedStrip<T>(Aligned<T>);

impl<T: Real> Genotypes<'_, T> {
    /// Adds `Y * matrix` to `scores`. Both lie row after row, `depth` wide.
    pub fn add_scores(&self, buffer: &mut DecodedStrip<T>, matrix: &[T], depth: usize, scores: &mut [f64]) {
        for columns in self.strips() {
            let (strip, factor) =
                (self.decode(buffer, &columns), &matrix[columns.start * depth..columns.end * depth]);
            Half { strip, is_transposed: true, factor, depth, sums: scores, next: NextStrip::none() }
                .add(self.set);
        }
    }

    /// Adds `Y' * scores` to `sums`.
    pub fn add_sums(&self, buffer: &mut DecodedStrip<T>, scores: &[T], depth: usize, sums: &mut [f64]) {
        for columns in self.strips() {
            let (strip, sums) =
                (self.decode(buffer, &columns), &mut sums[columns.start * depth..columns.end * depth]);
            Half { strip, is_transposed: false, factor: scores, depth, sums, next: NextStrip::none() }
                .add(self.set);
        }
    }

    fn strips(&self) -> impl Iterator<Item = Range<usize>> {
        (0..self.values.len()).step_by(VARIANTS).map(|left| left..self.values.len().min(left + VARIANTS))
    }

    fn decode<'b>(
        &self,
        DecodedStrip(cells): &'b mut DecodedStrip<T>,
        columns: &Range<usize>,
    ) -> Strip<'b, T> {
        if cells.is_empty() {
            *cells = Aligned::zeros((VARIANTS + MAX_TILE_COLUMNS) * STRIDE, LARGE_PANELS);
        }
        self.set.run(Decode { genotypes: self, columns: columns.clone(), cells });
        Strip::padded(self.set, cells, (columns.len(), self.rows.len()), STRIDE)
    }
}

struct Decode<'a, T> {
    genotypes: &'a Genotypes<'a, T>,
    columns: Range<usize>,
    cells: &'a mut [T],
}

impl<T: Real> VectorJob for Decode<'_, T> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        let Genotypes { calls, rows, values, .. } = self.genotypes;
        for (column, to) in self.columns.zip(self.cells.chunks_exact_mut(STRIDE)) {
            calls.decode(column, rows.start, values[column], &mut to[..rows.len()]);
        }
    }
}

/// Adds each column of some `calls` to its sums, from how often its codes occur.
pub(crate) struct TallyCalls<'a, T> {
    pub calls: Calls<'a>,
    pub values: &'a [[T; 4]],
    pub weights: Option<&'a [f64]>,
    pub sums: &'a mut ColumnSums,
}

impl<T: Real> VectorJob for TallyCalls<'_, T> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        let ColumnSums { tally, absent, missing, .. } = self.sums;
        for (column, values) in self.values.iter().enumerate() {
            let counts = self.calls.count(column);
            let mut weights = if self.weights.is_some() { [0.0; 4] } else { counts.map(f64::from) };
            for (row, weight) in self.weights.unwrap_or_default().iter().enumerate() {
                weights[self.calls.code(row, column)] += weight;
            }
            absent[column] += weights[Calls::MISSING];
            missing[column] += u64::from(counts[Calls::MISSING]);
            for code in (0..4).filter(|&code| code != Calls::MISSING && counts[code] > 0) {
                let (stored, packed) = (f64::from(Calls::VALUES[code]), values[code].to_f64());
                tally.minima[column] = tally.minima[column].min(stored);
                tally.maxima[column] = tally.maxima[column].max(stored);
                tally.sums[column] += weights[code] * packed;
                tally.squares[column] += weights[code] * packed * packed;
            }
        }
    }
}
