//! NEON vectors, as pairs of registers: a 3 x 4 tile then fills 24 of the 32 registers with sums.

use std::arch::aarch64::*;

use super::portable::Array;
use super::vector::{Cell, Isa, Multiply, Vector};

pub(super) struct Neon;

impl Isa for Neon {
    type Single = Single;
    type Double = Double;
    // Never chosen: float32 multiplies 8-bit values exactly, and is as fast here.
    type Pairs = Array<i32, 8>;
}

#[derive(Clone, Copy)]
pub(super) struct Single(float32x4_t, float32x4_t);

#[derive(Clone, Copy)]
pub(super) struct Double(float64x2_t, float64x2_t);

/// Calls intrinsics that touch no memory.
macro_rules! registers {
    ($body:expr) => {
        // SAFETY: these vector types are reached only through `InstructionSet::run`, after NEON
        // has been detected.
        unsafe { $body }
    };
}

macro_rules! vector {
    (
        $name:ident of $lanes:literal $cell:ty:
        $splat:ident, $load:ident, $store:ident, $fma:ident, $zip_low:ident, $zip_high:ident,
        $($method:ident = $intrinsic:ident),*;
        |$low:ident, $high:ident| $widened:expr
    ) => {
        impl Multiply for $name {
            type Cell = $cell;
            const LANES: usize = $lanes;
            const TILE_COLUMNS: usize = 4;

            #[inline(always)]
            fn splat(cell: $cell) -> Self {
                registers!(Self($splat(cell), $splat(cell)))
            }

            #[inline(always)]
            unsafe fn load(from: *const $cell) -> Self {
                // SAFETY: the caller vouches for `LANES` cells.
                unsafe { Self($load(from), $load(from.add($lanes / 2))) }
            }

            #[inline(always)]
            unsafe fn store(self, to: *mut $cell) {
                // SAFETY: the caller vouches for `LANES` cells.
                unsafe {
                    $store(to, self.0);
                    $store(to.add($lanes / 2), self.1);
                }
            }

            #[inline(always)]
            unsafe fn add_to(self, to: *mut f64, _: usize) {
                let Self($low, $high) = self;
                // SAFETY: the caller vouches for `LANES` sums.
                unsafe {
                    for (index, pair) in $widened.into_iter().enumerate() {
                        vst1q_f64(to.add(2 * index), vaddq_f64(vld1q_f64(to.add(2 * index)), pair));
                    }
                }
            }

            #[inline(always)]
            fn mul_add(self, factor: Self, sum: Self) -> Self {
                registers!(Self($fma(sum.0, self.0, factor.0), $fma(sum.1, self.1, factor.1)))
            }
        }

        impl Vector for $name {
            $(
                #[inline(always)]
                fn $method(self, other: Self) -> Self {
                    registers!(Self($intrinsic(self.0, other.0), $intrinsic(self.1, other.1)))
                }
            )*

            #[inline(always)]
            fn zip(self, other: Self) -> (Self, Self) {
                registers!((
                    Self($zip_low(self.0, other.0), $zip_high(self.0, other.0)),
                    Self($zip_low(self.1, other.1), $zip_high(self.1, other.1)),
                ))
            }
        }
    };
}

vector! {
    Single of 8 f32: vdupq_n_f32, vld1q_f32, vst1q_f32, vfmaq_f32, vzip1q_f32, vzip2q_f32,
    add = vaddq_f32, min = vminnmq_f32, max = vmaxnmq_f32;
    |low, high| [
        vcvt_f64_f32(vget_low_f32(low)), vcvt_high_f64_f32(low),
        vcvt_f64_f32(vget_low_f32(high)), vcvt_high_f64_f32(high),
    ]
}

vector! {
    Double of 4 f64: vdupq_n_f64, vld1q_f64, vst1q_f64, vfmaq_f64, vzip1q_f64, vzip2q_f64,
    add = vaddq_f64, min = vminnmq_f64, max = vmaxnmq_f64;
    |low, high| [low, high]
}
