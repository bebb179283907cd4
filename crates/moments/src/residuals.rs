//! The loops over the cells of one dense row that covariates and clipping need, in the widest vectors at hand.

use eigenstream_block::{Number, Values, with_number};

use crate::simd::InstructionSet;

/// The cells that stay in the first-level cache through all terms.
const STRIP: usize = 512;

/// A float that a prepared cell can be.
pub trait PreparedCell: Copy + Default {
    /// The nearest to a `value`.
    fn nearest(value: f64) -> Self;
}

impl PreparedCell for f32 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value as f32
    }
}

impl PreparedCell for f64 {
    #[inline(always)]
    fn nearest(value: f64) -> Self {
        value
    }
}

/// Puts the `values` from `first` on into `cells`.
#[inline(always)]
fn widen(values: Values<'_>, first: usize, cells: &mut [f64]) {
    with_number!(values.number_type(), N => {
        for (cell, bytes) in cells.iter_mut().zip(&values.bytes().as_chunks::<{ size_of::<N>() }>().0[first..]) {
            *cell = N::read(bytes).to_f64();
        }
    })
}

impl InstructionSet {
    /// Fills `to` with a `row` less some `terms`, each of which is a row of coefficients and its factor.
    pub fn take_off<T: PreparedCell>(self, row: Values<'_>, terms: &[(&[f64], f64)], to: &mut [T]) {
        self.vectorised(
            #[inline(always)]
            || {
                let mut strip = [0.0; STRIP];
                for (first, to) in (0..).step_by(STRIP).zip(to.chunks_mut(STRIP)) {
                    let cells = &mut strip[..to.len()];
                    widen(row, first, cells);
                    for (coefficients, factor) in terms {
                        for (cell, coefficient) in cells.iter_mut().zip(&coefficients[first..]) {
                            *cell -= factor * coefficient;
                        }
                    }
                    for (to, &cell) in to.iter_mut().zip(&*cells) {
                        *to = T::nearest(cell);
                    }
                }
            },
        );
    }

    /// Fills `to` with a `row` less a `shift`, with 0 for a gap, and adds their weighted `squares`. It returns whether
    /// there was a gap.
    pub fn shift_and_square(
        self,
        row: Values<'_>,
        shift: &[f64],
        weight: f64,
        squares: &mut [f64],
        to: &mut [f64],
    ) -> bool {
        let mut has_gaps = false;
        self.vectorised(
            #[inline(always)]
            || {
                let mut gaps = 0_u64;
                for (first, cells) in (0..).step_by(STRIP).zip(to.chunks_mut(STRIP)) {
                    widen(row, first, cells);
                    for ((cell, shift), square) in
                        cells.iter_mut().zip(&shift[first..]).zip(&mut squares[first..])
                    {
                        gaps += u64::from(cell.is_nan());
                        *cell = if cell.is_nan() { 0.0 } else { *cell - shift };
                        *square += weight * *cell * *cell;
                    }
                }
                has_gaps = gaps > 0;
            },
        );
        has_gaps
    }

    /// Adds a `factor` times some `values` to the `sums`.
    pub fn add_multiple(self, sums: &mut [f64], factor: f64, values: &[f64]) {
        self.vectorised(
            #[inline(always)]
            || {
                for (sum, value) in sums.iter_mut().zip(values) {
                    *sum += factor * value;
                }
            },
        );
    }

    /// Holds each of the `cells` between its low and its high bound, and gives a gap its fill. An infinite one stays.
    pub fn clip(self, cells: &mut [f64], [lows, highs, fills]: [&[f64]; 3]) {
        self.vectorised(
            #[inline(always)]
            || {
                for (((cell, &low), &high), &fill) in cells.iter_mut().zip(lows).zip(highs).zip(fills) {
                    *cell = clipped(*cell, [low, high, fill]);
                }
            },
        );
    }
}

/// A `value` between a low and a high bound, or the fill if it is a gap. An infinite one stays, for the fit to name.
#[inline(always)]
pub fn clipped(value: f64, [low, high, fill]: [f64; 3]) -> f64 {
    // Comparisons make one instruction each, where `max` and `min` would test for NaN again.
    let raised = if value < low { low } else { value };
    let held = if raised > high { high } else { raised };
    let other = if value.is_nan() { fill } else { value };
    if value.is_finite() { held } else { other }
}
