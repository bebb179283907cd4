//! Vectors as plain arrays: the reference for the others, and the fallback on any processor.

use std::array::from_fn;
use std::ops::{Add, Mul};

use super::vector::{Cell, Isa, Multiply, Real, Vector};

pub(super) struct Portable;

impl Isa for Portable {
    type Single = Array<f32, 8>;
    type Double = Array<f64, 4>;
    type Pairs = Array<i32, 8>;
}

#[derive(Clone, Copy)]
pub(super) struct Array<C, const N: usize>([C; N]);

pub(super) trait Product: Cell + Add<Output = Self> + Mul<Output = Self> + PartialOrd {
    #[inline(always)]
    fn product(self, other: Self) -> Self {
        self * other
    }
}

impl Product for f32 {}

impl Product for f64 {}

impl Product for i32 {
    #[inline(always)]
    fn product(self, other: Self) -> Self {
        i32::from(self as i16) * i32::from(other as i16) + (self >> 16) * (other >> 16)
    }
}

impl<C: Product, const N: usize> Multiply for Array<C, N> {
    type Cell = C;
    const LANES: usize = N;
    // Two 128-bit registers a vector, and as few as 16 registers.
    const TILE_VECTORS: usize = 1;
    const TILE_COLUMNS: usize = 4;

    #[inline(always)]
    fn splat(cell: C) -> Self {
        Self([cell; N])
    }

    #[inline(always)]
    unsafe fn load(from: *const C) -> Self {
        // SAFETY: the caller vouches for `N` cells.
        Self(unsafe { from.cast::<[C; N]>().read_unaligned() })
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut C) {
        // SAFETY: the caller vouches for `N` cells.
        unsafe { to.cast::<[C; N]>().write_unaligned(self.0) }
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, sum: Self) -> Self {
        Self(from_fn(|lane| self.0[lane].product(factor.0[lane]) + sum.0[lane]))
    }
}

impl<C: Product + Real, const N: usize> Vector for Array<C, N> {
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self(from_fn(|lane| self.0[lane] + other.0[lane]))
    }

    #[inline(always)]
    fn min(self, bound: Self) -> Self {
        Self(from_fn(|lane| if self.0[lane] < bound.0[lane] { self.0[lane] } else { bound.0[lane] }))
    }

    #[inline(always)]
    fn max(self, bound: Self) -> Self {
        Self(from_fn(|lane| if self.0[lane] > bound.0[lane] { self.0[lane] } else { bound.0[lane] }))
    }

    #[inline(always)]
    fn zip(self, other: Self) -> (Self, Self) {
        let half = |start: usize| Self(from_fn(|lane| [self, other][lane % 2].0[start + lane / 2]));
        (half(0), half(N / 2))
    }
}
