//! The number types that a block can hold.

use std::fmt;
use std::str::FromStr;

/// The type of a stored number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum NumberType {
    F16,
    Bf16,
    F32,
    F64,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
}

/// Evaluates an expression with a type alias set to the [`Number`] of a [`NumberType`].
#[macro_export]
#[rustfmt::skip]
macro_rules! with_number {
    ($number_type:expr, $alias:ident => $body:expr) => {
        match $number_type {
            $crate::NumberType::F16 => { type $alias = $crate::F16; $body }
            $crate::NumberType::Bf16 => { type $alias = $crate::Bf16; $body }
            $crate::NumberType::F32 => { type $alias = f32; $body }
            $crate::NumberType::F64 => { type $alias = f64; $body }
            $crate::NumberType::I8 => { type $alias = i8; $body }
            $crate::NumberType::U8 => { type $alias = u8; $body }
            $crate::NumberType::I16 => { type $alias = i16; $body }
            $crate::NumberType::U16 => { type $alias = u16; $body }
            $crate::NumberType::I32 => { type $alias = i32; $body }
            $crate::NumberType::U32 => { type $alias = u32; $body }
            $crate::NumberType::I64 => { type $alias = i64; $body }
            $crate::NumberType::U64 => { type $alias = u64; $body }
        }
    };
}

impl NumberType {
    /// Every type.
    pub const ALL: [Self; 12] = {
        use NumberType::*;
        [F16, Bf16, F32, F64, I8, U8, I16, U16, I32, U32, I64, U64]
    };

    /// The bytes that one number takes.
    #[inline]
    pub const fn size(self) -> usize {
        with_number!(self, N => size_of::<N>())
    }

    /// The gap between 1 and the next number of a float type; 0 for integers, which are exact.
    #[inline]
    pub const fn epsilon(self) -> f64 {
        match self {
            Self::F16 => 1.0 / 1024.0,
            Self::Bf16 => 1.0 / 128.0,
            Self::F32 => f32::EPSILON as f64,
            Self::F64 => f64::EPSILON,
            _ => 0.0,
        }
    }

    /// Whether this is a float type, which can hold a missing value.
    #[inline]
    pub const fn is_float(self) -> bool {
        self.epsilon() > 0.0
    }

    /// Whether this is float32 or a narrower float.
    #[inline]
    pub const fn is_narrow_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32)
    }

    /// The short name, such as `f32`.
    pub const fn name(self) -> &'static str {
        ["f16", "bf16", "f32", "f64", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"][self as usize]
    }
}

impl fmt::Display for NumberType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for NumberType {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|candidate| candidate.name() == name);
        found.ok_or_else(|| format!("expected one of {}", Self::ALL.map(Self::name).join(", ")))
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that a block can hold. Every bit pattern of it is a value.
pub trait Number: Copy + Send + Sync + sealed::Sealed + 'static {
    /// The type, as a value.
    const TYPE: NumberType;

    /// The nearest float32.
    fn to_f32(self) -> f32;

    /// The nearest float64.
    fn to_f64(self) -> f64;

    /// The number at the start of `bytes`. Panics if they are too few.
    #[inline(always)]
    fn read(bytes: &[u8]) -> Self {
        assert!(bytes.len() >= size_of::<Self>());
        // SAFETY: the length was checked, and any bits are a value of the sealed types.
        unsafe { bytes.as_ptr().cast::<Self>().read_unaligned() }
    }
}

/// The bits of an IEEE 754 half-precision float.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct F16(pub u16);

/// The bits of a bfloat16.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Bf16(pub u16);

impl F16 {
    /// Selects in place of branches, so that a loop over it vectorises.
    #[inline(always)]
    fn widen(self) -> f32 {
        let magnitude = u32::from(self.0 & 0x7fff);
        let normal = (magnitude << 13) + ((127 - 15) << 23);
        let special = (magnitude << 13) | 0x7f80_0000;
        let subnormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
        let finite = if magnitude < 0x0400 { subnormal } else { normal };
        let unsigned = if magnitude >= 0x7c00 { special } else { finite };
        f32::from_bits(unsigned | u32::from(self.0 & 0x8000) << 16)
    }
}

impl Bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }
}

macro_rules! numbers {
    ($($rust:ty: $variant:ident $(by $widen:ident)?),*) => {$(
        impl sealed::Sealed for $rust {}

        impl Number for $rust {
            const TYPE: NumberType = NumberType::$variant;

            #[inline(always)]
            fn to_f32(self) -> f32 {
                self$(.$widen())? as f32
            }

            #[inline(always)]
            fn to_f64(self) -> f64 {
                self$(.$widen())? as f64
            }
        }
    )*};
}

numbers!(F16: F16 by widen, Bf16: Bf16 by widen, f32: F32, f64: F64, i8: I8, u8: U8, i16: I16, u16: U16);
numbers!(i32: I32, u32: U32, i64: I64, u64: U64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_float_follows_the_standard_formula() {
        for bits in 0..=u16::MAX {
            let exponent = i32::from(bits >> 10 & 31);
            let fraction = f64::from(bits & 1023) / 1024.0;
            let magnitude = match exponent {
                0 => fraction * 2f64.powi(-14),
                31 if fraction == 0.0 => f64::INFINITY,
                31 => f64::NAN,
                _ => (1.0 + fraction) * 2f64.powi(exponent - 15),
            };
            let expected = if bits >> 15 == 1 { -magnitude } else { magnitude };
            let found = F16(bits).to_f64();
            assert!(found == expected || (found.is_nan() && expected.is_nan()), "{bits:#x}");
        }
    }

    #[test]
    fn names_parse_back() {
        for number_type in NumberType::ALL {
            assert_eq!(number_type.name().parse(), Ok(number_type));
        }
    }
}
