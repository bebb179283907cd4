//! Products with values of two bits, by looking them up.
//!
//! Two such values make one of 16 codes. A table holds, for each code, the sum of two rows of the other factor times those
//! values. One addition from it then stands for two multiplications and two additions, and nothing has to be decoded.

use crate::simd::{MAX_LANES, Vector};

/// The values in a word.
pub(crate) const WORD: usize = 32;
/// The columns of the other factor that are taken at a time. The tables of a word then fit the first-level cache.
pub(crate) const SLICE: usize = MAX_LANES;
/// The cells of one word's tables.
pub(crate) const WORD_TABLES: usize = WORD / 2 * TABLE;
const TABLE: usize = 16 * SLICE;
/// The most vectors in a slice.
const VECTORS: usize = 4;
/// The sums are kept in this many parts, so that no addition waits for the last.
const PARTS: usize = 4;

/// Fills the `tables` of one word. `row` gives a slice of the other factor, and what the four codes stand for, at each of
/// its places.
#[inline(always)]
pub(crate) fn fill_tables<'a, V: Vector>(
    tables: &mut [V::Cell],
    row: impl Fn(usize) -> (&'a [V::Cell], [V::Cell; 4]),
) {
    for (pair, table) in tables[..WORD_TABLES].chunks_exact_mut(TABLE).enumerate() {
        let (first, low) = row(2 * pair);
        let (second, high) = row(2 * pair + 1);
        for left in (0..SLICE).step_by(V::LANES) {
            let (first, second) = (V::read(&first[left..]), V::read(&second[left..]));
            for (code, entry) in table.chunks_exact_mut(SLICE).enumerate() {
                let of_first = first.mul_add(V::splat(low[code % 4]), V::zero());
                second.mul_add(V::splat(high[code / 4]), of_first).write(&mut entry[left..]);
            }
        }
    }
}

/// Adds the product of each of the `words` with the rows of the `tables` to its slice of the `sums`.
#[inline(always)]
pub(crate) fn add_words<V: Vector>(tables: &[V::Cell], words: &[u64], sums: &mut [V::Cell]) {
    let tables = &tables[..WORD_TABLES];
    let count = SLICE / V::LANES;
    for (word, sums) in words.iter().zip(sums.as_chunks_mut::<SLICE>().0) {
        let mut parts = [[V::zero(); VECTORS]; PARTS];
        for pair in 0..WORD / 2 {
            let entry = &tables[pair * TABLE + (word >> (4 * pair) & 15) as usize * SLICE..][..SLICE];
            for (vector, part) in parts[pair % PARTS][..count].iter_mut().enumerate() {
                let found = V::read(&entry[vector * V::LANES..]);
                *part = if pair < PARTS { found } else { part.add(found) };
            }
        }
        for (vector, sums) in sums.chunks_exact_mut(V::LANES).enumerate() {
            let all = parts[0][vector].add(parts[1][vector]).add(parts[2][vector].add(parts[3][vector]));
            all.add(V::read(sums)).write(sums);
        }
    }
}

/// Adds `factor` times a slice of one `row` to the `sums`, for a value that no table holds.
#[inline(always)]
pub(crate) fn add_multiple<V: Vector>(sums: &mut [V::Cell; SLICE], factor: V::Cell, row: &[V::Cell; SLICE]) {
    for (sums, row) in sums.chunks_exact_mut(V::LANES).zip(row.chunks_exact(V::LANES)) {
        V::read(row).mul_add(V::splat(factor), V::read(sums)).write(sums);
    }
}

/// Transposes some squares of two-bit values side by side, each with a word in every row. Each round swaps the two
/// corners off the diagonal, in squares of half the last size.
#[inline(always)]
pub(crate) fn transpose_words<const SQUARES: usize>(rows: &mut [[u64; SQUARES]; WORD]) {
    let mut half = WORD / 2;
    let mut mask = u64::from(u32::MAX);
    while half > 0 {
        for square in rows.chunks_exact_mut(2 * half) {
            let (upper, lower) = square.split_at_mut(half);
            for (upper, lower) in upper.as_flattened_mut().iter_mut().zip(lower.as_flattened_mut()) {
                let differing = (*upper >> (2 * half) ^ *lower) & mask;
                *upper ^= differing << (2 * half);
                *lower ^= differing;
            }
        }
        mask ^= mask << half;
        half /= 2;
    }
}
