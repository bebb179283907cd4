//! The missing calls among packed genotypes. They lie in no order that a processor could foresee, so they are found
//! with few branches.

use std::ops::Range;

use crate::calls::Calls;

/// The rows whose gaps make one mask, and the columns whose gaps are listed before they are visited.
const MASK_ROWS: usize = 64;
const LISTED_COLUMNS: usize = 64;
/// This many places of the list are written at a time, whether a mask has as many gaps or not.
const WRITTEN_TOGETHER: usize = 3;
/// The low bit of each call in a word.
const LOW_BITS: u64 = 0x5555_5555_5555_5555;

/// A mask of the calls that are marked in the low bits of two `words`. Those of the second take the odd bits.
#[inline(always)]
fn interleaved(words: [u64; 2]) -> u64 {
    words[0] & LOW_BITS | (words[1] & LOW_BITS) << 1
}

/// The mask of the first `rows`.
#[inline(always)]
fn mask_of_first(rows: usize) -> u64 {
    interleaved(
        [rows, rows.saturating_sub(MASK_ROWS / 2)].map(|rows| !u64::MAX.unbounded_shl(2 * rows as u32)),
    )
}

impl Calls<'_> {
    /// Adds each row's missing calls to its count.
    pub(crate) fn count_gaps(&self, counts: &mut [u32]) {
        let (rows, width) = self.shape();
        let stride = Self::column_bytes(rows);
        // Counts in bytes vectorise well. There is a plane of them for each of the four calls in a stored byte.
        let mut planes = vec![0_u8; 4 * stride];
        for left in (0..width).step_by(u8::MAX.into()) {
            planes.fill(0);
            for column in (left..width).take(u8::MAX.into()) {
                for (call, plane) in planes.chunks_exact_mut(stride).enumerate() {
                    let (both_bits, missing) = (3 << (2 * call), Self::MISSING_BYTE);
                    for (count, byte) in plane.iter_mut().zip(self.column(column)) {
                        *count += u8::from((byte ^ missing) & both_bits == 0);
                    }
                }
            }
            for (row, count) in counts.iter_mut().enumerate() {
                *count += u32::from(planes[row % 4 * stride + row / 4]);
            }
        }
    }

    /// Calls `visit` with the row and the column of each missing call among some `rows` and `columns`. The columns of
    /// one row come in rising order.
    #[inline(always)]
    pub fn visit_gaps(&self, rows: Range<usize>, columns: Range<usize>, mut visit: impl FnMut(usize, usize)) {
        // Each entry is a column and a bit of its mask.
        let mut list = [[0_u8; 2]; MASK_ROWS * LISTED_COLUMNS + WRITTEN_TOGETHER];
        for left in columns.clone().step_by(LISTED_COLUMNS) {
            for top in (rows.start / MASK_ROWS * MASK_ROWS..rows.end).step_by(MASK_ROWS) {
                let wanted = mask_of_first(rows.end - top) & !mask_of_first(rows.start.saturating_sub(top));
                let mut found = 0;
                for column in left..columns.end.min(left + LISTED_COLUMNS) {
                    let words = self.words(column, top);
                    let mut missing = interleaved(words.map(|word| word & !(word >> 1))) & wanted;
                    loop {
                        for entry in &mut list[found..][..WRITTEN_TOGETHER] {
                            *entry = [(column - left) as u8, missing.trailing_zeros() as u8];
                            found += usize::from(missing != 0);
                            missing &= missing.wrapping_sub(1);
                        }
                        if missing == 0 {
                            break;
                        }
                    }
                }
                for &[column, bit] in &list[..found] {
                    let row = usize::from(bit / 2) + usize::from(bit % 2) * MASK_ROWS / 2;
                    visit(top + row, left + usize::from(column));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gaps_are_those_of_single_codes() {
        for (height, width) in [(1, 1), (33, 70), (64, 300), (201, 520)] {
            let stride = Calls::column_bytes(height);
            let mixed = Vec::from_iter((0..width * stride).map(|at| (at * at * 151 / 7 + 27) as u8));
            for bytes in [mixed, vec![Calls::MISSING_BYTE; width * stride]] {
                let calls = Calls::new(&bytes, height);
                let gaps_of = |row: usize, left: usize| {
                    Vec::from_iter((left..width).filter(|&column| calls.code(row, column) == Calls::MISSING))
                };
                let mut counts = vec![0; height];
                calls.count_gaps(&mut counts);
                assert_eq!(counts, Vec::from_iter((0..height).map(|row| gaps_of(row, 0).len() as u32)));

                let (rows, left) = (height / 3..height - height / 7, width / 5);
                let mut visited = vec![Vec::new(); height];
                calls.visit_gaps(rows.clone(), left..width, |row, column| visited[row].push(column));
                for (row, columns) in visited.iter().enumerate() {
                    assert_eq!(*columns, if rows.contains(&row) { gaps_of(row, left) } else { Vec::new() });
                }
            }
        }
    }
}
