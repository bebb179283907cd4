//! Genotype calls at two bits each, as PLINK stores them.

use std::hint::select_unpredictable;
use std::ops::Range;

/// The calls in one 32-bit word.
const WORD: usize = 16;
/// The low bit of each call in a word.
const LOW_BITS: u32 = 0x5555_5555;

/// One column after another, each with the calls of its first four rows in its first byte, from the low bits up.
#[derive(Clone, Copy, Debug)]
pub struct Calls<'a> {
    bytes: &'a [u8],
    rows: usize,
}

impl<'a> Calls<'a> {
    /// What each code stands for: the copies of the counted allele, or a missing call.
    pub const VALUES: [f32; 4] = [2.0, f32::NAN, 1.0, 0.0];
    /// The code of a missing call.
    pub const MISSING: usize = 1;
    /// A byte of four missing calls.
    pub const MISSING_BYTE: u8 = 0x55;

    /// The bytes that a column of so many `rows` takes. They are whole words, whose spare bits mean nothing.
    #[inline(always)]
    pub fn column_bytes(rows: usize) -> usize {
        rows.div_ceil(WORD).max(1) * size_of::<u32>()
    }

    /// Columns of so many `rows`. Panics unless `bytes` hold whole columns.
    pub fn new(bytes: &'a [u8], rows: usize) -> Self {
        assert!(bytes.len().is_multiple_of(Self::column_bytes(rows)), "the calls end inside a column");
        Self { bytes, rows }
    }

    pub(crate) fn shape(&self) -> (usize, usize) {
        (self.rows, self.bytes.len() / Self::column_bytes(self.rows))
    }

    pub(crate) fn columns(&self, range: Range<usize>) -> Self {
        let stride = Self::column_bytes(self.rows);
        Self { bytes: &self.bytes[range.start * stride..range.end * stride], ..*self }
    }

    /// The bytes of one column.
    #[inline(always)]
    pub fn column(&self, column: usize) -> &'a [u8] {
        let stride = Self::column_bytes(self.rows);
        &self.bytes[column * stride..][..stride]
    }

    /// The calls of a column from the row `top` on, which is a multiple of 4, as words of 32. Those beyond the rows mean
    /// nothing.
    #[inline(always)]
    pub fn words<const COUNT: usize>(&self, column: usize, top: usize) -> [u64; COUNT] {
        // Reading on into the next column leaves only the very last words to be padded.
        #[cold]
        #[inline(never)]
        fn padded<const COUNT: usize>(stored: &[u8]) -> [[u8; 8]; COUNT] {
            let mut words = [[0; 8]; COUNT];
            words.as_flattened_mut()[..stored.len()].copy_from_slice(stored);
            words
        }
        let stored = &self.bytes[column * Self::column_bytes(self.rows) + top / 4..];
        let words = stored.as_chunks().0.first_chunk().copied().unwrap_or_else(|| padded(stored));
        words.map(u64::from_le_bytes)
    }

    /// The code of one cell.
    #[inline(always)]
    pub fn code(&self, row: usize, column: usize) -> usize {
        usize::from(self.column(column)[row / 4] >> (row % 4 * 2) & 3)
    }

    /// Fills `to` with what the codes of a column stand for, from the row `first` on.
    #[inline(always)]
    pub fn decode<T: Copy>(&self, column: usize, first: usize, values: [T; 4], to: &mut [T]) {
        let whole = if first.is_multiple_of(4) { to.len() / WORD } else { 0 };
        let (words, rest) = to.split_at_mut(whole * WORD);
        let stored = self.column(column)[first / 4..].as_chunks().0;
        for (cells, bytes) in words.as_chunks_mut::<WORD>().0.iter_mut().zip(stored) {
            let word = u32::from_le_bytes(*bytes);
            // Selects vectorise, and a lookup would not.
            for (lane, cell) in cells.iter_mut().enumerate() {
                let (low, high) = (word & 1 << (2 * lane) != 0, word & 2 << (2 * lane) != 0);
                *cell = select_unpredictable(
                    high,
                    select_unpredictable(low, values[3], values[2]),
                    select_unpredictable(low, values[1], values[0]),
                );
            }
        }
        for (cell, row) in rest.iter_mut().zip(first + whole * WORD..) {
            *cell = values[self.code(row, column)];
        }
    }

    /// How often each code occurs in a column.
    #[inline(always)]
    pub fn count(&self, column: usize) -> [u32; 4] {
        let mut lows = 0;
        let mut highs = 0;
        let mut both = 0;
        for (index, bytes) in self.column(column).as_chunks().0.iter().enumerate() {
            let used = LOW_BITS.unbounded_shr(2 * ((index + 1) * WORD).saturating_sub(self.rows) as u32);
            let word = u32::from_le_bytes(*bytes);
            let low = word & used;
            let high = word >> 1 & used;
            lows += low.count_ones();
            highs += high.count_ones();
            both += (low & high).count_ones();
        }
        [self.rows as u32 + both - lows - highs, lows - both, highs - both, both]
    }

    /// The same four calls, where the other allele is counted.
    #[inline(always)]
    pub fn swapped(byte: u8) -> u8 {
        let homozygous = !(byte ^ byte >> 1) & 0x55;
        byte ^ (homozygous * 3)
    }

    /// A copy in `buffer` without the first `skipped` rows.
    pub fn without_first<'b>(&self, skipped: usize, buffer: &'b mut Vec<u8>) -> Calls<'b> {
        *buffer = self.keeping(&Vec::from_iter(skipped..self.rows));
        Calls::new(buffer, self.rows - skipped)
    }

    /// The bytes of the same columns with just the `kept` rows.
    pub(crate) fn keeping(&self, kept: &[usize]) -> Vec<u8> {
        let stride = Self::column_bytes(kept.len());
        let width = self.shape().1;
        let mut bytes = vec![0; stride * width];
        // Rows that follow one another move together, as far as a word on either side reaches.
        let mut moves = Vec::new();
        let mut place = 0;
        while place < kept.len() {
            let row = kept[place];
            let most = WORD - (place % WORD).max(kept[place] % WORD);
            let len =
                (place..kept.len()).take(most).take_while(|&next| kept[next] == row + next - place).count();
            let mask = u32::MAX >> (2 * (WORD - len));
            moves.push((row / WORD, 2 * (row % WORD), mask, place / WORD, 2 * (place % WORD)));
            place += len;
        }
        for (column, to) in bytes.chunks_exact_mut(stride).enumerate() {
            let from = self.column(column).as_chunks().0;
            let to = to.as_chunks_mut::<4>().0;
            for same_word in moves.chunk_by(|a, b| a.3 == b.3) {
                let moved = same_word
                    .iter()
                    .map(|&(word, down, mask, _, up)| (u32::from_le_bytes(from[word]) >> down & mask) << up);
                to[same_word[0].3] = moved.fold(0, |all, bits| all | bits).to_le_bytes();
            }
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_words_agree_with_single_codes() {
        for rows in [1, 15, 16, 17, 70] {
            let bytes = Vec::from_iter((0..2 * Calls::column_bytes(rows)).map(|at| (at * 151 + 27) as u8));
            let calls = Calls::new(&bytes, rows);
            let codes = Vec::from_iter((0..rows).map(|row| calls.code(row, 1)));
            for first in 0..rows {
                let mut decoded = vec![9; rows - first];
                calls.decode(1, first, [0, 1, 2, 3], &mut decoded);
                assert_eq!(decoded, codes[first..]);
            }
            let counted =
                [0, 1, 2, 3].map(|code| codes.iter().filter(|&&found| found == code).count() as u32);
            assert_eq!(calls.count(1), counted);

            let kept = Vec::from_iter((0..rows).filter(|row| row % 23 != 2 && row % 29 != 5));
            let fewer = calls.keeping(&kept);
            for (place, &row) in kept.iter().enumerate() {
                assert_eq!(Calls::new(&fewer, kept.len()).code(place, 1), codes[row]);
            }
        }
    }

    #[test]
    fn swapping_the_alleles_turns_only_the_homozygous_calls() {
        assert_eq!(Calls::swapped(0b11_10_01_00), 0b00_10_01_11);
    }
}
