//! Cells and bounds as values that compare by the type of their column.

use std::borrow::Cow;
use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::timezone::Tz;
use arrow_array::types::{Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use chrono::{NaiveDateTime, TimeZone};

use crate::catalog::{compare_text, time_of};

const SECOND: i128 = 1_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Value<'a> {
    Null,
    /// A whole number, a boolean, or a time in nanoseconds.
    Whole(i128),
    /// The bits of any other number.
    Real(u64),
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
        let whole = text.parse().ok().or(word.map(|value| value as i128)).map(Self::Whole);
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
    /// Floats or decimals, of this type.
    Real(DataType),
    /// Counts of so many nanoseconds, on the clock of any zone.
    Time(i128, Option<Tz>),
    Text,
    /// Numbers in a file of text.
    Spelt,
}

fn nanoseconds(time: NaiveDateTime) -> i128 {
    i128::from(time.and_utc().timestamp()) * SECOND + i128::from(time.and_utc().timestamp_subsec_nanos())
}

impl Scale {
    /// Nothing for a type that has no order.
    pub fn of(data_type: &DataType) -> Option<Self> {
        Some(match data_type {
            DataType::Dictionary(_, values) => Self::of(values)?,
            DataType::RunEndEncoded(_, values) => Self::of(values.data_type())?,
            DataType::UInt64 => Self::Unsigned,
            whole if whole.is_integer() || *whole == DataType::Boolean => Self::Signed,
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
                let (clock, offset) = time_of(text).ok_or("a date or a time")?;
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
            _ => Value::parse_number(text).ok_or("a number"),
        }
    }

    /// `array` in the type that [`values`](Self::values) reads.
    pub fn plain(&self, array: &dyn Array) -> Result<ArrayRef, ArrowError> {
        let to = match self {
            Self::Signed | Self::Time(..) => DataType::Int64,
            Self::Unsigned => DataType::UInt64,
            Self::Real(_) => DataType::Float64,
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
            Self::Time(unit, _) => {
                all(plain.as_primitive::<Int64Type>(), |cell| Value::Whole(unit * i128::from(cell)))
            }
            Self::Text | Self::Spelt => all(plain.as_string::<i64>(), |cell| Value::Text(cell.into())),
        }
    }
}
