//! Rows as 16-bit integers, two rows to a cell, for the integer kernel.

use super::panels::Panels;
use super::scatter::RUN;
use crate::simd::{InstructionSet, Isa, MAX_LANES, Multiply, Vector, VectorJob};

/// The length of a scaled column of a run. Rounding adds at most 12 to it, and its square must stay
/// below 2^31, which then bounds every sum of products too.
const LONGEST: f32 = 46_300.0;
/// The largest scaled value.
const LARGEST: f32 = 32_700.0;
/// Each scale is lowered by a random share up to this. Equal values then round differently from run to run.
const DITHER: f32 = 0.06;

/// Packed rows as pairs of 16-bit integers.
#[derive(Debug, Default)]
pub(crate) struct Pairs {
    pub panels: Panels<i32>,
    /// What a 1 stands for in each padded column of each run. It is empty if the values are exact.
    pub units: Vec<f64>,
}

impl Pairs {
    /// Takes `rows` that are small whole numbers.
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
        let Pairs { panels, units } = self.pairs;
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
                if !units.is_empty() {
                    scales = scales_of::<I::Single>(from);
                    for (unit, &scale) in
                        units[(run * count + index) * lanes..][..lanes].iter_mut().zip(&scales)
                    {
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
            }
        }
    }
}

/// The largest scale that each column of one panel's `rows` allows, less its dither.
#[inline(always)]
fn scales_of<V: Vector<Cell = f32>>(rows: &[f32]) -> [f32; MAX_LANES] {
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
    scales
}
