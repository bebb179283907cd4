//! The types in which scores are stored.

use arrow_array::ArrowPrimitiveType;
use arrow_array::types::Float16Type;
use arrow_schema::DataType;
use eigenstream_block::NumberType;

use crate::error::{Error, Result};

/// The type of the numbers that are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum ScoreType {
    F16,
    F32,
    F64,
    /// Whole steps of [`Model::i8_step`](crate::Model::i8_step), from -127 to 127.
    I8,
    /// Whether each score is above 0, eight to a byte with the first in its highest bit.
    Bits,
}

impl ScoreType {
    /// The float that scores have to be as exact as.
    pub(crate) fn number_type(self) -> NumberType {
        match self {
            Self::F16 => NumberType::F16,
            Self::F64 => NumberType::F64,
            Self::F32 | Self::I8 | Self::Bits => NumberType::F32,
        }
    }

    pub(crate) fn data_type(self) -> DataType {
        [DataType::Float16, DataType::Float32, DataType::Float64, DataType::Int8, DataType::UInt8]
            [self as usize]
            .clone()
    }

    /// NumPy's code for it.
    pub(crate) fn code(self) -> &'static str {
        ["<f2", "<f4", "<f8", "|i1", "|u1"][self as usize]
    }

    pub(crate) fn is_float(self) -> bool {
        !matches!(self, Self::I8 | Self::Bits)
    }

    /// The bytes that this `count` of scores takes.
    pub fn bytes_for(self, count: usize) -> usize {
        (count * [16, 32, 64, 8, 1][self as usize]).div_ceil(8)
    }

    /// The least magnitude that rounds to infinity.
    pub(crate) fn overflow(self) -> f64 {
        match self {
            Self::F16 => 65520.0,
            Self::F32 => f64::from(f32::MAX) * (1.0 + f64::from(f32::EPSILON) / 4.0),
            _ => f64::INFINITY,
        }
    }

    /// The number that is stored for a `score`, where 8 bits count in this `step`. A bit is 0 or 1.
    pub(crate) fn stored(self, score: f64, step: f64) -> f64 {
        match self {
            Self::F16 => {
                <Float16Type as ArrowPrimitiveType>::Native::from_f64(score.clamp(-65504.0, 65504.0)).to_f64()
            }
            Self::F32 => f64::from(score.clamp(f32::MIN.into(), f32::MAX.into()) as f32),
            Self::F64 => score,
            Self::I8 => (score / step).round_ties_even().clamp(-127.0, 127.0),
            Self::Bits => f64::from(score > 0.0),
        }
    }
}

impl std::str::FromStr for ScoreType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "f16" | "float16" => Ok(Self::F16),
            "f32" | "float32" => Ok(Self::F32),
            "f64" | "float64" => Ok(Self::F64),
            "i8" | "int8" => Ok(Self::I8),
            "bits" => Ok(Self::Bits),
            _ => Err(Error::InvalidOption("[[dtype]] must be f16, f32, f64, i8 or bits".into())),
        }
    }
}
