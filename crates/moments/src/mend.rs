//! Filling the gaps of packed rows.

use crate::pack::Packer;
use crate::simd::{Isa, MAX_LANES, Multiply, Real, VectorJob};

/// Fills the gaps of a packed strip, and tallies it again with weights and without the gaps.
pub(crate) struct Mend<'a, T> {
    pub packer: &'a mut Packer<T>,
    pub fill: &'a [f64],
    pub weights: &'a [f64],
    /// The weight and the number of each column's gaps, where the tally is wanted.
    pub gaps: Option<(&'a mut [f64], &'a mut [u64])>,
}

impl<T: Real> VectorJob for Mend<'_, T> {
    #[inline(always)]
    fn run<I: Isa>(mut self) {
        let lanes = T::Vector::<I>::LANES;
        for (index, fills) in self.fill.chunks(lanes).enumerate() {
            let mut fill = [T::default(); MAX_LANES];
            let panel = self.packer.panels.panel_mut(index);
            for (to, &from) in fill.iter_mut().zip(fills) {
                *to = T::of(from);
            }
            if let Some((absent, missing)) = &mut self.gaps {
                let mut sums = [[0.0; MAX_LANES]; 4];
                for (row, weight) in panel.chunks_exact(lanes).zip(self.weights) {
                    for (lane, cell) in row.iter().enumerate() {
                        let (value, gap) =
                            if cell.to_f64().is_nan() { (0.0, 1.0) } else { (cell.to_f64(), 0.0) };
                        sums[0][lane] += weight * value;
                        sums[1][lane] += weight * value * value;
                        sums[2][lane] += weight * gap;
                        sums[3][lane] += gap;
                    }
                }
                for (lane, column) in (index * lanes..).take(fills.len()).enumerate() {
                    self.packer.tally.sums[column] = sums[0][lane];
                    self.packer.tally.squares[column] = sums[1][lane];
                    absent[column] += sums[2][lane];
                    missing[column] += sums[3][lane] as u64;
                }
            }
            for row in panel.chunks_exact_mut(lanes) {
                for (cell, fill) in row.iter_mut().zip(fill) {
                    *cell = if cell.to_f32().is_nan() { fill } else { *cell };
                }
            }
        }
    }
}
