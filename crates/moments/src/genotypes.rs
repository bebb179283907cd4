//! The two halves of `Y'(Y Q)` for genotypes, which stay packed throughout. Their gaps are filled on the way.

use std::ops::Range;

use eigenstream_block::Calls;

use crate::aligned::{Aligned, LARGE_PANELS};
use crate::kernel::RUN;
use crate::kernel::lookup::{
    SLICE, WORD, WORD_TABLES, add_multiple, add_words, fill_tables, transpose_words,
};
use crate::profile::SumsOfColumns;
use crate::simd::{InstructionSet, Isa, Real, VectorJob};
use crate::slices::add_to;

/// The words of one variant in a run of rows.
const WORDS: usize = RUN / WORD;
/// The variants that are worked on together. Their products are summed before they go to float64.
const VARIANTS: usize = 256;
/// The low bit of each call in a word.
const LOW_BITS: u64 = 0x5555_5555_5555_5555;

/// Up to [`RUN`] rows of some genotypes, from a multiple of that on.
pub(crate) struct Genotypes<'a, T> {
    pub set: InstructionSet,
    pub calls: Calls<'a>,
    pub rows: Range<usize>,
    /// What the four codes stand for, in each column. But for a gap's, they are linear in the count.
    pub values: &'a [[T; 4]],
}

/// One thread's buffers.
#[derive(Debug, Default)]
pub(crate) struct Tables<T> {
    tables: Aligned<T>,
    sums: Aligned<T>,
}

impl<T: Real> Genotypes<'_, T> {
    /// Adds `Y * matrix` to `scores`. Both lie row after row, and their `depth` is whole slices.
    pub fn add_scores(&self, buffers: &mut Tables<T>, matrix: &[T], depth: usize, scores: &mut [f64]) {
        self.set.run(Scores(Half {
            genotypes: self,
            buffers: buffers.for_depth(depth),
            factor: matrix,
            depth,
            to: scores,
        }));
    }

    /// Adds `Y' * scores` to `sums`.
    pub fn add_sums(&self, buffers: &mut Tables<T>, scores: &[T], depth: usize, sums: &mut [f64]) {
        self.set.run(Sums(Half {
            genotypes: self,
            buffers: buffers.for_depth(depth),
            factor: scores,
            depth,
            to: sums,
        }));
    }

    /// The calls of one variant. Those beyond the rows mean nothing.
    #[inline(always)]
    fn words(&self, column: usize) -> [u64; WORDS] {
        self.calls.words(column, self.rows.start)
    }
}

impl<T: Real> Tables<T> {
    fn for_depth(&mut self, depth: usize) -> &mut Self {
        if self.sums.len() != RUN.max(VARIANTS) * depth {
            self.tables = Aligned::zeros(WORDS * WORD_TABLES, LARGE_PANELS);
            self.sums = Aligned::zeros(RUN.max(VARIANTS) * depth, LARGE_PANELS);
        }
        self
    }
}

struct Half<'a, T> {
    genotypes: &'a Genotypes<'a, T>,
    buffers: &'a mut Tables<T>,
    factor: &'a [T],
    depth: usize,
    to: &'a mut [f64],
}

/// The first half. A word is some variants of one person, so the calls are transposed, and each table serves all people.
struct Scores<'a, T>(Half<'a, T>);

impl<T: Real> VectorJob for Scores<'_, T> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        let Half { genotypes, buffers: Tables { tables, sums }, factor, depth, to } = self.0;
        let people = genotypes.rows.len();
        let width = genotypes.values.len();
        let zeros = [T::default(); SLICE];
        for first in (0..width).step_by(VARIANTS) {
            sums.fill(T::default());
            for left in (first..width.min(first + VARIANTS)).step_by(WORD) {
                let mut squares = [[0; WORDS]; WORD];
                for (words, column) in squares.iter_mut().zip(left..width) {
                    *words = genotypes.words(column);
                }
                transpose_words(&mut squares);
                let words: [u64; RUN] = std::array::from_fn(|person| squares[person % WORD][person / WORD]);
                for (slice, sums) in
                    (0..).step_by(SLICE).zip(sums[..RUN * depth].chunks_exact_mut(RUN * SLICE))
                {
                    fill_tables::<T::Vector<I>>(tables, |place| match genotypes.values.get(left + place) {
                        Some(&values) => (&factor[(left + place) * depth + slice..][..SLICE], values),
                        None => (&zeros[..], [T::default(); 4]),
                    });
                    add_words::<T::Vector<I>>(tables, &words[..people], sums);
                }
            }
            for (slice, sums) in (0..).step_by(SLICE).zip(sums[..RUN * depth].chunks_exact(RUN * SLICE)) {
                for (scores, sums) in to.chunks_exact_mut(depth).zip(sums.as_chunks::<SLICE>().0) {
                    for (score, sum) in scores[slice..][..SLICE].iter_mut().zip(sums) {
                        *score += sum.to_f64();
                    }
                }
            }
        }
    }
}

/// The second half. A word is some people of one variant, and each table serves all variants. So the tables hold plain
/// counts, and a variant's own centre and gaps come in afterwards.
struct Sums<'a, T>(Half<'a, T>);

impl<T: Real> VectorJob for Sums<'_, T> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        let Half { genotypes, buffers: Tables { tables, sums }, factor, depth, to } = self.0;
        let people = genotypes.rows.len();
        let counts = [2.0, 0.0, 1.0, 0.0].map(T::of);
        // Counting the rarer allele leaves little for the centre to cancel.
        let is_swapped = |values: &[T; 4]| values[0].to_f64().abs() < values[3].to_f64().abs();
        let base = |values: &[T; 4]| values[if is_swapped(values) { 0 } else { 3 }].to_f64();
        let slope = |values: &[T; 4]| values[2].to_f64() - base(values);
        for slice in (0..depth).step_by(SLICE) {
            let mut slices = [[T::default(); SLICE]; RUN];
            let mut totals = [0.0; SLICE];
            for (own, scores) in slices.iter_mut().zip(factor.chunks_exact(depth)) {
                own.copy_from_slice(&scores[slice..][..SLICE]);
                add_to(&mut totals, &own.map(|score| score.to_f64()));
            }
            for (first, tables) in (0..people).step_by(WORD).zip(tables.chunks_exact_mut(WORD_TABLES)) {
                fill_tables::<T::Vector<I>>(tables, |place| (&slices[first + place][..], counts));
            }
            for (first, values) in (0..).step_by(VARIANTS).zip(genotypes.values.chunks(VARIANTS)) {
                let mut words = [[0; VARIANTS]; WORDS];
                // The count that stands in for each variant's gaps.
                let mut fills = [T::default(); VARIANTS];
                for (place, values) in values.iter().enumerate() {
                    fills[place] = T::of((values[Calls::MISSING].to_f64() - base(values)) / slope(values));
                    let turned = if is_swapped(values) { LOW_BITS } else { 0 };
                    for (words, word) in words.iter_mut().zip(genotypes.words(first + place)) {
                        words[place] = word ^ ((!(word ^ word >> 1) & turned) * 3);
                    }
                }
                sums[..VARIANTS * SLICE].fill(T::default());
                for (words, tables) in
                    words.iter().zip(tables.chunks_exact(WORD_TABLES)).take(people.div_ceil(WORD))
                {
                    add_words::<T::Vector<I>>(tables, &words[..values.len()], sums);
                }
                let counted = sums.as_chunks_mut::<SLICE>().0;
                genotypes.calls.visit_gaps(
                    genotypes.rows.clone(),
                    first..first + values.len(),
                    #[inline(always)]
                    |row, column| {
                        let scores = &slices[row - genotypes.rows.start];
                        add_multiple::<T::Vector<I>>(
                            &mut counted[column - first],
                            fills[column - first],
                            scores,
                        );
                    },
                );
                let to = &mut to[first * depth..][..values.len() * depth];
                for ((values, &counted), to) in
                    values.iter().zip(sums.as_chunks::<SLICE>().0).zip(to.chunks_exact_mut(depth))
                {
                    let added: [f64; SLICE] = std::array::from_fn(|lane| {
                        base(values) * totals[lane] + slope(values) * counted[lane].to_f64()
                    });
                    add_to(&mut to[slice..][..SLICE], &added);
                }
            }
        }
    }
}

/// Adds each column of some `calls` to its sums, from how often its codes occur.
pub(crate) struct TallyCalls<'a, T> {
    pub calls: Calls<'a>,
    pub values: &'a [[T; 4]],
    pub weights: Option<&'a [f64]>,
    pub sums: SumsOfColumns<'a>,
}

impl<T: Real> VectorJob for TallyCalls<'_, T> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        let SumsOfColumns { minima, maxima, sums, squares, absent, missing } = self.sums;
        for (column, values) in self.values.iter().enumerate() {
            let counts = self.calls.count(column);
            let mut weights = if self.weights.is_some() { [0.0; 4] } else { counts.map(f64::from) };
            for (row, weight) in self.weights.unwrap_or_default().iter().enumerate() {
                weights[self.calls.code(row, column)] += weight;
            }
            absent[column] += weights[Calls::MISSING];
            missing[column] += u64::from(counts[Calls::MISSING]);
            for code in (0..4).filter(|&code| code != Calls::MISSING && counts[code] > 0) {
                let stored = f64::from(Calls::VALUES[code]);
                let packed = values[code].to_f64();
                minima[column] = minima[column].min(stored);
                maxima[column] = maxima[column].max(stored);
                sums[column] += weights[code] * packed;
                squares[column] += weights[code] * packed * packed;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// All numbers are small and whole, so every product is exact.
    fn check<T: Real>(set: InstructionSet, people: usize, width: usize, depth: usize) {
        let mut random = fastrand::Rng::with_seed((people + width) as u64);
        let bytes = Vec::from_iter((0..Calls::column_bytes(people) * width).map(|_| random.u8(..)));
        let of_column = |_| {
            let shift = random.i8(0..3);
            let fill = random.i8(-3..3);
            [2 - shift, fill, 1 - shift, -shift].map(T::of)
        };
        let calls = Calls::new(&bytes, people);
        let values = Vec::from_iter((0..width).map(of_column));
        let rows = (people - 1) / RUN * RUN..people;
        let mut factor = |count: usize| Vec::from_iter((0..count * depth).map(|_| T::of(random.i8(-9..9))));
        let matrix = factor(width);
        let weights = factor(rows.len());
        let mut scores = vec![0.0; weights.len()];
        let mut sums = vec![0.0; matrix.len()];
        let genotypes = Genotypes { set, calls, rows: rows.clone(), values: &values };
        let mut buffers = Tables::default();
        genotypes.add_scores(&mut buffers, &matrix, depth, &mut scores);
        genotypes.add_sums(&mut buffers, &weights, depth, &mut sums);
        for (place, row) in rows.enumerate() {
            for (column, values) in values.iter().enumerate() {
                let value = values[calls.code(row, column)].to_f64();
                for lane in 0..depth {
                    scores[place * depth + lane] -= value * matrix[column * depth + lane].to_f64();
                    sums[column * depth + lane] -= value * weights[place * depth + lane].to_f64();
                }
            }
        }
        assert!(scores.iter().chain(&sums).all(|&rest| rest == 0.0), "{set:?} {people} {width}");
    }

    #[test]
    fn both_halves_are_the_plain_products_on_every_instruction_set() {
        for set in InstructionSet::available() {
            for (people, width, depth) in [(1, 1, 16), (33, 31, 32), (256, 300, 16), (470, 513, 48)] {
                check::<f32>(set, people, width, depth);
                check::<f64>(set, people, width, depth);
            }
        }
    }
}
