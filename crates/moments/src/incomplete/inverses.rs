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
    /// Room for two vectors of that order.
    spare: [Vec<Lanes>; 2],
}

fn row_start(row: usize) -> usize {
    row * (row + 1) / 2
}

impl Inverter {
    /// The most bytes that it takes for matrices of this `order`.
    pub fn bytes_for(order: usize) -> u64 {
        (size_of::<Lanes>() * (row_start(order) + 2 * order)) as u64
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

    /// Puts a matrix in a `lane`. Each of its `rows` is read only up to the diagonal.
    #[inline(always)]
    pub fn load(&mut self, lane: usize, rows: impl Iterator<Item = impl Iterator<Item = f64>>) {
        for (row, entries) in rows.enumerate() {
            for (lanes, entry) in self.entries[row_start(row)..][..row + 1].iter_mut().zip(entries) {
                lanes[lane % BATCH] = entry;
            }
        }
    }

    pub fn invert(&mut self, set: InstructionSet) {
        set.run(self);
    }

    /// The lower triangle of the inverse in a `lane`, row after row. It goes on beyond a smaller matrix.
    #[inline(always)]
    pub fn lower_rows(&self, lane: usize) -> impl Iterator<Item = impl Iterator<Item = f64>> {
        // Sweeping has left the inverse's negative.
        let entries = move |row| {
            self.entries[row_start(row)..][..row + 1].iter().map(move |lanes| -lanes[lane % BATCH])
        };
        (0..self.order).map(entries)
    }

    /// The whole inverse of the matrix of this `order` in a `lane`, row after row.
    pub fn inverse(&self, lane: usize, order: usize) -> Vec<f64> {
        let mut inverse = vec![0.0; order * order];
        for (row, entries) in self.lower_rows(lane).take(order).enumerate() {
            for (column, entry) in entries.enumerate() {
                inverse[row * order + column] = entry;
                inverse[column * order + row] = entry;
            }
        }
        inverse
    }

    /// Solves the equations of each row of some `patterns`, which are those of the lanes in turn. `vectors` holds a right
    /// side for each such row, `stride` apart, and each is replaced by its solution. Beyond its matrix it must be 0.
    pub fn solve(&mut self, set: InstructionSet, patterns: &[&[usize]], vectors: &mut [f64], stride: usize) {
        if stride == 0 {
            return;
        }
        let mut rest = vectors;
        let mut lanes = [(); BATCH].map(|()| [].as_mut_slice().chunks_exact_mut(stride));
        for (lane, rows) in lanes.iter_mut().zip(patterns) {
            *lane = rest
                .split_off_mut(..rows.len() * stride)
                .expect("each row has a vector")
                .chunks_exact_mut(stride);
        }
        let Self { entries, order, spare: [right_sides, solutions] } = self;
        for _ in 0..patterns.iter().map(|rows| rows.len()).max().unwrap_or(0) {
            let mut vectors = lanes.each_mut().map(|lane| lane.next().unwrap_or_default());
            for (lane, vector) in vectors.iter().enumerate() {
                right_sides.iter_mut().zip(&**vector).for_each(|(lanes, value)| lanes[lane] = *value);
            }
            set.vectorised(
                #[inline(always)]
                || {
                    for row in 0..*order {
                        let (diagonal, before) =
                            entries[row_start(row)..][..row + 1].split_last().expect("it has one");
                        let mut sum = times(*diagonal, right_sides[row]);
                        for ((entry, right_side), solution) in
                            before.iter().zip(&*right_sides).zip(&mut *solutions)
                        {
                            sum = plus(sum, times(*entry, *right_side));
                            *solution = plus(*solution, times(*entry, right_sides[row]));
                        }
                        solutions[row] = sum;
                    }
                },
            );
            for (lane, vector) in vectors.iter_mut().enumerate() {
                vector.iter_mut().zip(&*solutions).for_each(|(value, lanes)| *value = -lanes[lane]);
            }
        }
    }
}

#[inline(always)]
fn plus(a: Lanes, b: Lanes) -> Lanes {
    std::array::from_fn(|lane| a[lane] + b[lane])
}

#[inline(always)]
fn times(a: Lanes, b: Lanes) -> Lanes {
    std::array::from_fn(|lane| a[lane] * b[lane])
}

impl VectorJob for &mut Inverter {
    /// The sweep operator, which is Gauss-Jordan elimination that keeps the matrix symmetric.
    #[inline(always)]
    fn run<I: Isa>(self) {
        let Inverter { entries, order, spare: [column, least_pivots] } = self;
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
                for (entry, &other) in entries[row_start(row)..][..row + 1].iter_mut().zip(&*column) {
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
                inverter.load(lane, (0..2 * lane + 1).map(|a| (0..).map(move |b| entry(lane)(a, b))));
            }
            inverter.invert(set);
            // Each column of a matrix is solved for, which gives those of the identity.
            let columns = Vec::from_iter((0..6).map(|lane| Vec::from_iter(0..2 * lane + 1)));
            let cells =
                || columns.iter().enumerate().flat_map(|(lane, all)| all.iter().map(move |&b| (lane, b)));
            let cell = |(lane, b), a| if a <= 2 * lane { entry(lane)(a, b) } else { 0.0 };
            let mut vectors =
                Vec::from_iter(cells().flat_map(|column| (0..11).map(move |a| cell(column, a))));
            inverter.solve(set, &Vec::from_iter(columns.iter().map(Vec::as_slice)), &mut vectors, 11);
            for ((_, column), unit) in cells().zip(vectors.chunks(11)) {
                assert!(
                    unit.iter()
                        .enumerate()
                        .all(|(row, value)| (value - f64::from(row == column)).abs() < 1e-14)
                );
            }
            assert!((inverter.inverse(1, 3)[1] + 0.2 / 0.96).abs() < 1e-15);
        }
    }
}
