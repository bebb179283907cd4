//! Inverting many small positive definite matrices.
//!
//! One such matrix is too small to fill a vector, and each step of its elimination waits for the last. So a few are
//! inverted side by side, one in each lane. No lane affects another, and every processor gives the same bits.

use crate::simd::{InstructionSet, Isa, VectorJob};

/// The matrices that are inverted together.
pub(super) const BATCH: usize = 8;
/// Rounding can take a pivot of a nearly singular matrix to 0 or below, so none is less than this share of its entry.
const LEAST_PIVOT: f64 = 1e-15;

type Lanes = [f64; BATCH];

#[derive(Debug, Default)]
pub(super) struct Inverter {
    /// The lower triangles, row after row.
    entries: Vec<Lanes>,
    order: usize,
    column: Vec<Lanes>,
    least_pivots: Vec<Lanes>,
    unloaded: Vec<f64>,
}

fn row_start(row: usize) -> usize {
    row * (row + 1) / 2
}

impl Inverter {
    /// The most bytes that it takes for matrices of this `order`.
    pub fn bytes_for(order: usize) -> u64 {
        (size_of::<Lanes>() * (row_start(order) + 2 * order) + 8 * order * order) as u64
    }

    /// Starts a batch whose largest matrix has this `order`. What a smaller one leaves stays the identity.
    pub fn start(&mut self, order: usize) {
        self.order = order;
        self.entries.clear();
        self.entries.resize(row_start(order), [0.0; BATCH]);
        for row in 0..order {
            self.entries[row_start(row) + row] = [1.0; BATCH];
        }
    }

    /// Puts a matrix in a `lane`. Only the `entry(row, column)` of its lower triangle is asked for.
    #[inline(always)]
    pub fn load(&mut self, lane: usize, order: usize, entry: impl Fn(usize, usize) -> f64) {
        for row in 0..order {
            for (column, lanes) in self.entries[row_start(row)..][..=row].iter_mut().enumerate() {
                lanes[lane % BATCH] = entry(row, column);
            }
        }
    }

    pub fn invert(&mut self, set: InstructionSet) {
        set.run(self);
    }

    /// The whole inverse of the matrix of this `order` in a `lane`, row after row.
    pub fn inverse(&mut self, lane: usize, order: usize) -> &[f64] {
        self.unloaded.resize(order * order, 0.0);
        for row in 0..order {
            for (column, lanes) in self.entries[row_start(row)..][..=row].iter().enumerate() {
                // Sweeping has left the inverse's negative.
                self.unloaded[row * order + column] = -lanes[lane % BATCH];
                self.unloaded[column * order + row] = -lanes[lane % BATCH];
            }
        }
        &self.unloaded
    }
}

#[inline(always)]
fn times(a: Lanes, b: Lanes) -> Lanes {
    std::array::from_fn(|lane| a[lane] * b[lane])
}

impl VectorJob for &mut Inverter {
    /// The sweep operator, which is Gauss-Jordan elimination that keeps the matrix symmetric.
    #[inline(always)]
    fn run<I: Isa>(self) {
        let Inverter { entries, order, column, least_pivots, .. } = self;
        let place = |a: usize, b: usize| row_start(a.max(b)) + a.min(b);
        least_pivots.clear();
        least_pivots.extend((0..*order).map(|row| times(entries[place(row, row)], [LEAST_PIVOT; BATCH])));
        for (pivot, least) in least_pivots.iter().enumerate() {
            column.clear();
            column.extend((0..*order).map(|row| entries[place(row, pivot)]));
            let reciprocal: Lanes = std::array::from_fn(|lane| {
                1.0 / if column[pivot][lane] > least[lane] { column[pivot][lane] } else { least[lane] }
            });
            for row in 0..*order {
                let factor = times(column[row], reciprocal);
                for (entry, &other) in entries[row_start(row)..][..=row].iter_mut().zip(&*column) {
                    let taken = times(factor, other);
                    *entry = std::array::from_fn(|lane| entry[lane] - taken[lane]);
                }
            }
            for row in 0..*order {
                entries[place(row, pivot)] = times(column[row], reciprocal);
            }
            entries[place(pivot, pivot)] = times(reciprocal, [-1.0; BATCH]);
        }
    }
}

/// Sets `to` to a symmetric `matrix` times a `vector`.
pub(super) fn multiply(matrix: &[f64], vector: &[f64], to: &mut Vec<f64>) {
    to.clear();
    to.resize(vector.len(), 0.0);
    for (row, factor) in matrix.chunks_exact(vector.len()).zip(vector) {
        for (sum, entry) in to.iter_mut().zip(row) {
            *sum += factor * entry;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matrices_of_unequal_orders_are_inverted_together() {
        let entry =
            |lane: usize| move |a: usize, b: usize| (0.1 * (lane + 1) as f64).powi(a.abs_diff(b) as i32);
        for set in InstructionSet::available() {
            let mut inverter = Inverter::default();
            inverter.start(11);
            for lane in 0..6 {
                inverter.load(lane, 2 * lane + 1, entry(lane));
            }
            inverter.invert(set);
            for lane in 0..6 {
                let order = 2 * lane + 1;
                for column in 0..order {
                    let mut unit = Vec::new();
                    let vector = Vec::from_iter((0..order).map(|row| entry(lane)(row, column)));
                    multiply(inverter.inverse(lane, order), &vector, &mut unit);
                    assert!((0..order).all(|row| (unit[row] - f64::from(row == column)).abs() < 1e-14));
                }
            }
        }
    }
}
