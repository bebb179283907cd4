//! The yardstick for the kernels: multiply-adds that never leave the registers.

use std::hint::black_box;

use crate::simd::{InstructionSet, Isa, MAX_LANES, Multiply, VectorJob};

/// Enough independent sums to cover the latency of two multiply-add units.
const SUMS: usize = 12;

/// Runs `rounds` rounds of float32 multiply-adds, and returns the floating-point operations done.
/// float64 has half the lanes, and so half the rate.
pub fn multiply_add_loop(set: InstructionSet, rounds: usize) -> f64 {
    set.run(Rounds(rounds));
    (2 * rounds * SUMS * set.lanes::<f32>()) as f64
}

struct Rounds(usize);

impl VectorJob for Rounds {
    #[inline(always)]
    fn run<I: Isa>(self) {
        let mut cells: [[f32; MAX_LANES]; SUMS] = black_box(std::array::from_fn(|sum| {
            std::array::from_fn(|lane| ((sum * 17 + lane) as f32).sin())
        }));
        let factor = I::Single::splat(black_box(-0.999));
        let addend = I::Single::read(&cells[0]);
        let mut sums = [I::Single::zero(); SUMS];
        for index in 0..SUMS {
            sums[index] = I::Single::read(&cells[index]);
        }
        for _ in 0..self.0 {
            for sum in &mut sums {
                *sum = sum.mul_add(factor, addend);
            }
        }
        for index in 0..SUMS {
            sums[index].write(&mut cells[index]);
        }
        black_box(cells);
    }
}
