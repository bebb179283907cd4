//! Rows as 16-bit integers, two rows to a cell, for the integer kernel.

use super::panels::Panels;
use super::scatter::{Operand, RUN};
use crate::simd::{InstructionSet, Isa, MAX_LANES, Multiply, Vector, VectorJob};

/// The length of a scaled column of a run. Rounding adds at most 12 to it, and its square must stay
/// below 2^31, which then bounds every sum of products too.
const LONGEST: f32 = 46_300.0;
/// The largest scaled value.
const LARGEST: f32 = 32_700.0;
/// Each scale is lowered by a random share up to this. Equal values then round differently from run to run.
const DITHER: f32 = 0.06;
/// The sum of two values up to this still has 16 bits.
const LARGEST_CROSSED: f32 = 16_380.0;

/// Packed rows as pairs of 16-bit integers. Its fields are those of an [`Operand`].
#[derive(Debug, Default)]
pub(crate) struct Pairs {
    panels: Panels<i32>,
    units: Vec<f64>,
    can_cross: Vec<bool>,
    excess: Vec<i32>,
}

impl Pairs {
    pub fn operand(&self) -> Operand<'_, i32> {
        Operand { panels: &self.panels, units: &self.units, can_cross: &self.can_cross, excess: &self.excess }
    }

    /// Takes `rows` that are differences of 8-bit numbers.
    pub fn copy(&mut self, set: InstructionSet, rows: &Panels<f32>) {
        self.units.clear();
        self.join(set, rows);
    }

    /// Takes any `rows`, with each column of each run scaled as far as the kernel allows, and rounded.
    pub fn round(&mut self, set: InstructionSet, rows: &Panels<f32>) {
        self.units.resize(rows.rows().div_ceil(2 * RUN) * rows.count() * rows.lanes(), 0.0);
        self.join(set, rows);
    }

    fn join(&mut self, set: InstructionSet, rows: &Panels<f32>) {
        self.panels.reshape(set, rows.rows().div_ceil(2), rows.width());
        let panels = rows.rows().div_ceil(2 * RUN) * rows.count();
        self.can_cross.resize(panels, false);
        self.excess.resize(panels * rows.lanes(), 0);
        set.run(Join { rows, pairs: self });
    }
}

struct Join<'a> {
    rows: &'a Panels<f32>,
    pairs: &'a mut Pairs,
}

impl VectorJob for Join<'_> {
    #[inline(always)]
    fn run<I: Isa>(self) {
        // Adding this rounds a small number and leaves its two's complement in the low bits. Unlike a
        // saturating cast, it vectorises.
        const ROUNDER: f32 = (3 << 22) as f32;
        let Pairs { panels, units, can_cross, excess } = self.pairs;
        let lanes = I::Single::LANES;
        let count = self.rows.count();
        for index in 0..count {
            let runs = self
                .rows
                .panel(index)
                .chunks(2 * RUN * lanes)
                .zip(panels.panel_mut(index).chunks_mut(RUN * lanes));
            for (run, (from, to)) in runs.enumerate() {
                let mut scales = [1.0; MAX_LANES];
                let mut largest = 0.0;
                let place = run * count + index;
                if !units.is_empty() {
                    (scales, largest) = scales_of::<I::Single>(from);
                    for (unit, &scale) in units[place * lanes..][..lanes].iter_mut().zip(&scales) {
                        *unit = 1.0 / f64::from(scale);
                    }
                }
                let mut rows = from.chunks_exact(lanes);
                let scales = I::Single::read(&scales);
                let rounder = I::Single::splat(ROUNDER);
                for pair in to.chunks_exact_mut(lanes) {
                    let mut rounded = [[0.0; MAX_LANES]; 2];
                    for half in &mut rounded {
                        I::Single::read(rows.next().unwrap_or(&[0.0; MAX_LANES]))
                            .mul_add(scales, rounder)
                            .write(half);
                    }
                    for lane in 0..lanes {
                        pair[lane] =
                            (rounded[0][lane].to_bits() & 0xffff | rounded[1][lane].to_bits() << 16) as i32;
                    }
                }
                if I::Pairs::CROSSES_ROWS {
                    can_cross[place] = largest <= LARGEST_CROSSED;
                    excess_of::<I::Pairs>(to).write(&mut excess[place * lanes..]);
                }
            }
        }
    }
}

/// The products of each two `rows` of one panel, summed. A last odd row is multiplied plainly, and so has no excess.
#[inline(always)]
fn excess_of<V: Multiply<Cell = i32>>(rows: &[i32]) -> V {
    let mut sum = V::zero();
    for both in rows.chunks_exact(2 * V::LANES) {
        sum = V::read(both).mul_add(V::read(&both[V::LANES..]), sum);
    }
    sum
}

/// The largest scale that each column of one panel's `rows` allows, less its dither, and the largest value so scaled.
#[inline(always)]
fn scales_of<V: Vector<Cell = f32>>(rows: &[f32]) -> ([f32; MAX_LANES], f32) {
    // Several sums, so that none waits for the last addition.
    let (mut sums, mut peaks) = ([V::zero(); 4], [V::zero(); 4]);
    for group in rows.chunks(4 * V::LANES) {
        for (row, (sum, peak)) in group.chunks_exact(V::LANES).zip(sums.iter_mut().zip(&mut peaks)) {
            let square = V::read(row).mul_add(V::read(row), V::zero());
            *sum = sum.add(square);
            *peak = square.max(*peak);
        }
    }
    let [mut sum, mut peak, mut scales] = [[1.0; MAX_LANES]; 3];
    sums[0].add(sums[1]).add(sums[2].add(sums[3])).write(&mut sum);
    peaks[0].max(peaks[1]).max(peaks[2].max(peaks[3])).write(&mut peak);
    for lane in 0..V::LANES {
        // The dither comes from the values themselves, so that it is the same in every run of the program.
        let drawn = (sum[lane].to_bits() ^ rows[lane].to_bits()).wrapping_mul(0x9e37_79b9) >> 16;
        let most = (LONGEST / sum[lane].sqrt()).min(LARGEST / peak[lane].sqrt()).min(1e21);
        scales[lane] = most * (1.0 - DITHER * drawn as f32 / 65536.0);
    }
    (scales, (0..V::LANES).map(|lane| scales[lane] * peak[lane].sqrt()).fold(0.0, f32::max))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::add_products;
    use crate::triangle::Triangle;

    /// Some columns have a far value of either sign, and some come as near to the limit of crossing as they may.
    fn rows_with_peaks(set: InstructionSet, count: usize, width: usize) -> Panels<f32> {
        let mut random = fastrand::Rng::with_seed(count as u64);
        let mut rows = Panels::default();
        rows.reshape(set, count, width);
        for column in 0..width {
            let peak = [1.0, 4.5, -4.5, 40.0, 1.0, -40.0][column / 12 % 6];
            for row in 0..count {
                *rows.cell_mut(row, column) =
                    if row % 500 < 2 + column % 3 { peak } else { 2.0 * random.f32() - 1.0 };
            }
        }
        rows
    }

    #[test]
    fn the_products_are_exactly_those_of_the_rounded_values() {
        for set in InstructionSet::available() {
            for (count, width) in [(1, 3), (6, 20), (512, 90), (1101, 77)] {
                let mut pairs = Pairs::default();
                pairs.round(set, &rows_with_peaks(set, count, width));
                let mut triangle = Triangle::zeros(width);
                add_products(set, pairs.operand(), &mut triangle, &[], false);

                let padded = pairs.panels.count() * pairs.panels.lanes();
                let values_of = |column: usize| {
                    let halves =
                        pairs.panels.column(column).flat_map(|&cell| [cell as i16, (cell >> 16) as i16]);
                    let unit = |row: usize| pairs.units[row / (2 * RUN) * padded + column];
                    Vec::from_iter(halves.enumerate().map(|(row, half)| f64::from(half) * unit(row)))
                };
                let columns = Vec::from_iter((0..width).map(values_of));
                let dot =
                    |a: usize, b: usize| columns[a].iter().zip(&columns[b]).map(|(a, b)| a * b).sum::<f64>();
                for (row, column) in (0..width).flat_map(|row| (0..=row).map(move |column| (row, column))) {
                    let error = (triangle.get(row, column) - dot(row, column)).abs();
                    assert!(
                        error <= 1e-13 * (dot(row, row) * dot(column, column)).sqrt(),
                        "{set:?} {count} {row} {column}"
                    );
                }
            }
        }
    }
}
