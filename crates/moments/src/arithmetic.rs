//! The kinds of arithmetic that products can be formed in.

use eigenstream_block::NumberType;
use serde::{Deserialize, Serialize};

use crate::simd::InstructionSet;

/// What rounding to 16 bits adds to a column's variance, as a share of it, in a run of 256 ordinary rows.
pub(crate) const SHORT_JITTER: f64 = 1.1e-8;
/// What it adds to the variance of a run's largest value, as a share of that value's square, and doubled for safety.
pub(crate) const SHORT_PEAK_JITTER: f64 = 1.6e-10;
/// The solver allows for two deviations of the error that a jitter causes, and this makes it five.
pub(crate) const SHORT_MARGIN: f64 = 6.25;

/// How products are formed. Their sums are always kept in float64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arithmetic {
    /// float64, for any input.
    #[default]
    Double,
    /// float32 over 256 centred rows at a time, for float32 and narrower floats.
    Single,
    /// Exact products of centred values that were scaled and rounded to 16 bits, for the same input. Rows near one with a
    /// far value take float32.
    Short,
    /// Exact integer products, for 8-bit input.
    Integer,
}

impl Arithmetic {
    /// `float64`, `float32`, `int16` or `integer`.
    pub fn name(self) -> &'static str {
        ["float64", "float32", "int16", "integer"][self as usize]
    }

    /// Whether columns of this type can use it.
    pub fn suits(self, number_type: NumberType) -> bool {
        match self {
            Self::Double => true,
            Self::Single | Self::Short => number_type.is_narrow_float(),
            Self::Integer => number_type.size() == 1,
        }
    }

    /// Whether its products are less exact than float64's.
    pub fn is_below_double(self) -> bool {
        matches!(self, Self::Single | Self::Short)
    }

    /// Whether this processor multiplies 16-bit integers faster than float32.
    pub fn has_fast_short() -> bool {
        InstructionSet::best().has_fast_pairs()
    }

    /// The relative error to expect from 16-bit products of so many `rows`, in a variance that is `level`
    /// times that of the columns.
    pub fn short_error(level: f64, rows: u64) -> f64 {
        let share = SHORT_MARGIN * SHORT_JITTER / level.max(0.0);
        share + 4.0 * (share / rows as f64).sqrt()
    }

    /// The nearest shift that this arithmetic holds exactly.
    pub(crate) fn representable(self, shift: f64) -> f64 {
        match self {
            Self::Double => shift,
            Self::Single | Self::Short => f64::from(shift as f32),
            Self::Integer => shift.round(),
        }
    }
}
