//! The missing cells of some packed rows, as a bit mask for each column.

use crate::kernel::Panels;
use crate::simd::{InstructionSet, Isa, MAX_LANES, Multiply, Real, VectorJob};

/// The rows that one word of a mask covers.
const WORD: usize = u64::BITS as usize;

/// Which cells of some packed rows are missing.
#[derive(Debug, Default)]
pub(crate) struct Holes {
    /// The rising columns that have a missing cell.
    columns: Vec<usize>,
    /// The mask of each of those columns in turn.
    masks: Vec<u64>,
    words: usize,
}

/// The places of the bits that are set in a mask.
pub(crate) fn rows_of(mask: impl IntoIterator<Item = u64>) -> impl Iterator<Item = usize> {
    mask.into_iter().enumerate().flat_map(|(index, mut word)| {
        (0..word.count_ones()).map(move |_| {
            let bit = word.trailing_zeros() as usize;
            word &= word - 1;
            index * WORD + bit
        })
    })
}

impl Holes {
    /// Finds the NaN in `panels`, looking only at the columns whose `sums` show one.
    pub fn find<T: Real>(set: InstructionSet, panels: &Panels<T>, sums: &[f64]) -> Self {
        let mut holes = Self { words: panels.rows().div_ceil(WORD), ..Self::default() };
        if sums.iter().fold(false, |any, sum| any | !sum.is_finite()) {
            set.run(Find { panels, sums, holes: &mut holes });
        }
        holes
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// Each column that has a missing cell, with its mask.
    #[inline(always)]
    pub fn masks(&self) -> impl Iterator<Item = (usize, &[u64])> {
        self.columns.iter().copied().zip(self.masks.chunks_exact(self.words.max(1)))
    }

    /// How many cells each of so many `rows` lacks.
    pub fn count_by_row(&self, rows: usize) -> Vec<u32> {
        let mut counts = vec![0; if self.is_empty() { 0 } else { rows }];
        self.cells().for_each(|(row, _)| counts[row] += 1);
        counts
    }

    /// The row and the column of each missing cell, one column after another.
    pub fn cells(&self) -> impl Iterator<Item = (usize, usize)> {
        self.masks().flat_map(|(column, mask)| rows_of(mask.iter().copied()).map(move |row| (row, column)))
    }
}

/// The weight of the rows in a `mask`. Without `weights`, each row has a weight of 1.
#[inline(always)]
pub(crate) fn weight_of(mask: impl IntoIterator<Item = u64>, weights: Option<&[f64]>) -> f64 {
    match weights {
        None => f64::from(mask.into_iter().map(u64::count_ones).sum::<u32>()),
        Some(weights) => rows_of(mask).map(|row| weights[row]).sum(),
    }
}

struct Find<'a, T> {
    panels: &'a Panels<T>,
    sums: &'a [f64],
    holes: &'a mut Holes,
}

impl<T: Real> VectorJob for Find<'_, T> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        let lanes = T::Vector::<I>::LANES;
        let mut words = Vec::new();
        for (index, sums) in self.sums.chunks(lanes).enumerate() {
            if sums.iter().all(|sum| sum.is_finite()) {
                continue;
            }
            words.clear();
            for rows in self.panels.panel(index).chunks(WORD * lanes) {
                let mut word = [0_u64; MAX_LANES];
                for (bit, row) in rows.chunks_exact(lanes).enumerate() {
                    for lane in 0..lanes {
                        word[lane] |= if row[lane].to_f64().is_nan() { 1 << bit } else { 0 };
                    }
                }
                words.push(word);
            }
            for lane in (0..sums.len()).filter(|&lane| words.iter().any(|word| word[lane] != 0)) {
                self.holes.columns.push(index * lanes + lane);
                self.holes.masks.extend(words.iter().map(|word| word[lane]));
            }
        }
    }
}
