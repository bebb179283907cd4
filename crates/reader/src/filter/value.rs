//! Cells and bounds as values that compare by the type of their column.

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::timezone::Tz;
use arrow_array::types::{Decimal256Type, Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef};
use arrow_buffer::i256;
use arrow_schema::{ArrowError, DECIMAL256_MAX_PRECISION, DataType, TimeUnit};
use chrono::{NaiveDateTime, TimeZone};

use crate::catalog::{compare_text, without_zero_decimals};
use crate::time::Time;

const SECOND: i128 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Value<'a> {
    Null,
    /// A whole number, a boolean, or a time in nanoseconds.
    Whole(i128),
    /// The bits of any other number.
    Real(u64),
    /// A decimal in halves of its last digit's unit. A bound with further digits is odd, so it lies between two cells.
    Halves(i256),
    Text(Cow<'a, str>),
}

impl Value<'_> {
    pub fn number(number: f64) -> Self {
        match () {
            _ if number.is_nan() => Self::Null,
            _ if number as i64 as f64 == number && number.abs() < 9e18 => Self::Whole((number as i64).into()),
            _ => Self::Real(number.to_bits()),
        }
    }

    /// Whole numbers keep all their digits, which ids need.
    pub fn parse_number(text: &str) -> Option<Self> {
        let word = ["false", "true"].iter().position(|word| word.eq_ignore_ascii_case(text));
        let whole =
            without_zero_decimals(text).parse().ok().or(word.map(|value| value as i128)).map(Self::Whole);
        whole.or_else(|| text.parse().ok().map(Self::number)).filter(|value| *value != Self::Null)
    }

    /// Nothing if either is null.
    pub fn order(&self, other: &Value<'_>) -> Option<Ordering> {
        let real = |value: &Value<'_>| match *value {
            Value::Whole(whole) => Some(whole as f64),
            Value::Real(bits) => Some(f64::from_bits(bits)),
            _ => None,
        };
        match (self, other) {
            (Value::Whole(a), Value::Whole(b)) => Some(a.cmp(b)),
            (Value::Halves(a), Value::Halves(b)) => Some(a.cmp(b)),
            (Value::Text(a), Value::Text(b)) => Some(compare_text(a, b)),
            _ => real(self)?.partial_cmp(&real(other)?),
        }
    }
}

/// What a column's values are, as far as comparing them goes.
#[derive(Clone, Debug)]
pub(super) enum Scale {
    Signed,
    Unsigned,
    /// Floats of this type.
    Real(DataType),
    /// Decimals with so many digits after the point.
    Decimal(i8),
    /// Counts of so many nanoseconds, on the clock of any zone.
    Time(i128, Option<Tz>),
    Text,
    /// Numbers in a file of text.
    Spelt,
}

fn nanoseconds(time: NaiveDateTime) -> i128 {
    i128::from(time.and_utc().timestamp()) * SECOND + i128::from(time.and_utc().timestamp_subsec_nanos())
}

/// The number that `text` spells, in [halves](Value::Halves) of the last of so many `digits` after the point.
fn halves(text: &str, digits: i8) -> Option<i256> {
    text.parse::<f64>().ok().filter(|number| number.is_finite())?;
    let unsigned = text.trim_start_matches(['+', '-']);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let point = whole.len() as isize + isize::from(exponent.parse::<i16>().ok()?) + isize::from(digits);
    let point = point.max(0) as usize;
    let padded = format!("{:0<point$}", [whole, fraction].concat());
    let (units, rest) = padded.split_at(point);
    let units = i256::from_string(&format!("0{units}"))?;
    let size = units
        .checked_add(units)?
        .checked_add(i256::from(i8::from(rest.bytes().any(|digit| digit != b'0'))))?;
    Some(if text.starts_with('-') { -size } else { size })
}

impl Scale {
    /// Nothing for a type that has no order.
    pub fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Dictionary(_, values) => Self::of(values)?,
            DataType::RunEndEncoded(_, values) => Self::of(values.data_type())?,
            DataType::UInt64 => Self::Unsigned,
            whole if whole.is_integer() || *whole == DataType::Boolean => Self::Signed,
            DataType::Decimal32(_, digits)
            | DataType::Decimal64(_, digits)
            | DataType::Decimal128(_, digits)
            | DataType::Decimal256(_, digits) => Self::Decimal(*digits),
            real if real.is_numeric() => Self::Real(real.clone()),
            DataType::Date32 => Self::Time(86_400 * SECOND, None),
            DataType::Date64 => Self::Time(SECOND / 1000, None),
            DataType::Timestamp(unit, zone) => {
                let units =
                    [TimeUnit::Nanosecond, TimeUnit::Microsecond, TimeUnit::Millisecond, TimeUnit::Second];
                let power = units.iter().position(|known| known == unit)?;
                Self::Time(1000_i128.pow(power as u32), zone.as_deref().map(str::parse).transpose().ok()?)
            }
            other if other.is_nested() || !arrow_cast::can_cast_types(other, &DataType::LargeUtf8) => {
                return None;
            }
            _ => Self::Text,
        })
    }

    /// The value that `text` stands for in such a column, or else what it would have to be.
    pub fn bound(&self, text: &str) -> Result<Value<'static>, &'static str> {
        match self {
            Self::Text => Ok(Value::Text(text.to_owned().into())),
            Self::Time(_, zone) => {
                let (clock, offset) = Time::parse(text)
                    .and_then(|time| Some((time.gregorian()?, time.offset)))
                    .ok_or("a date or a time")?;
                // Where only one side states a zone, both are read on that clock.
                let time = match (zone, offset) {
                    (None, _) => clock,
                    (Some(_), Some(offset)) => clock - offset,
                    (Some(zone), None) => zone
                        .from_local_datetime(&clock)
                        .earliest()
                        .ok_or("a time that its zone has")?
                        .naive_utc(),
                };
                Ok(Value::Whole(nanoseconds(time)))
            }
            // The float32 that was stored for 0.1 must equal 0.1.
            Self::Real(DataType::Float32) => text
                .parse::<f32>()
                .ok()
                .filter(|number| !number.is_nan())
                .map(|number| Value::number(number.into()))
                .ok_or("a number"),
            Self::Real(DataType::Float16) => {
                let number = text.parse().ok().filter(|number: &f64| !number.is_nan()).ok_or("a number")?;
                Ok(Value::number(half::f16::from_f64(number).into()))
            }
            Self::Decimal(digits) => halves(text, *digits).map(Value::Halves).ok_or("a number"),
            _ => Value::parse_number(text).ok_or("a number"),
        }
    }

    /// `array` in the type that [`values`](Self::values) reads.
    pub fn plain(&self, array: &dyn Array) -> Result<ArrayRef, ArrowError> {
        let to = match self {
            Self::Signed | Self::Time(..) => DataType::Int64,
            Self::Unsigned => DataType::UInt64,
            Self::Real(_) => DataType::Float64,
            Self::Decimal(digits) => DataType::Decimal256(DECIMAL256_MAX_PRECISION, *digits),
            Self::Text | Self::Spelt => DataType::LargeUtf8,
        };
        arrow_cast::cast(array, &to)
    }

    /// The values of a [`plain`](Self::plain) array. Spelt numbers are still text.
    pub fn values<'a>(&self, plain: &'a ArrayRef) -> Vec<Value<'a>> {
        fn all<'a, T>(
            cells: impl IntoIterator<Item = Option<T>>,
            value: impl Fn(T) -> Value<'a>,
        ) -> Vec<Value<'a>> {
            cells.into_iter().map(|cell| cell.map_or(Value::Null, &value)).collect()
        }
        match self {
            Self::Signed => all(plain.as_primitive::<Int64Type>(), |cell| Value::Whole(cell.into())),
            Self::Unsigned => all(plain.as_primitive::<UInt64Type>(), |cell| Value::Whole(cell.into())),
            Self::Real(_) => all(plain.as_primitive::<Float64Type>(), Value::number),
            Self::Decimal(_) => {
                all(plain.as_primitive::<Decimal256Type>(), |cell| Value::Halves(cell.wrapping_add(cell)))
            }
            Self::Time(unit, _) => {
                all(plain.as_primitive::<Int64Type>(), |cell| Value::Whole(unit * i128::from(cell)))
            }
            Self::Text | Self::Spelt => all(plain.as_string::<i64>(), |cell| Value::Text(cell.into())),
        }
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::Decimal128Array;

    use super::*;

    #[test]
    fn decimals_compare_by_all_their_digits() {
        let cells = Decimal128Array::from(vec![-150, 150, 115_292_150_460_684_697_701])
            .with_precision_and_scale(38, 2);
        let scale = Scale::of(cells.as_ref().unwrap().data_type()).unwrap();
        let plain = scale.plain(&cells.unwrap()).unwrap();
        for (bound, expected) in [
            ("1.5", [-1, 0, 1]),
            ("15e-1", [-1, 0, 1]),
            ("1.5001", [-1, -1, 1]),
            ("-1.500", [0, 1, 1]),
            ("-1.4999", [-1, 1, 1]),
            ("1e-9", [-1, 1, 1]),
            ("1152921504606846977.01", [-1, -1, 0]),
            ("1152921504606846977.02", [-1, -1, -1]),
        ] {
            let value = scale.bound(bound).unwrap();
            let orders = scale.values(&plain).into_iter().map(|cell| cell.order(&value).unwrap() as i8);
            assert_eq!(Vec::from_iter(orders), expected, "{bound}");
        }
        assert!(scale.bound("x").is_err());
    }
}
