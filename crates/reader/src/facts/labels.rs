//! Telling numbers from categories among the columns that steps need, and making them the facts of a block.

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, Float64Array, LargeStringArray};
use arrow_schema::{DataType, Field};
use eigenstream_block::{Fact, LabelBuffer};

use super::side::{Side, TimePart};
use super::times::{seconds_of, seconds_to};
use super::values::RowValues;
use crate::catalog::without_zero_decimals;
use crate::error::Problem;
use crate::time::Time;

enum Column {
    Numbers(Float64Array),
    /// Numbers in a file of text.
    Spelt(LargeStringArray),
    /// Text, in which a date counts as a time.
    Text(LargeStringArray),
    Levels(LargeStringArray),
    /// Levels that are numbers, of which `3.0` is `3`.
    NumberedLevels(LargeStringArray),
}

impl Column {
    fn new(values: &ArrayRef, field: &Field, spells_numbers: bool) -> Result<Self, Problem> {
        let texts = || Ok::<_, Problem>(arrow_cast::cast(values, &DataType::LargeUtf8)?.as_string().clone());
        let is_category = TimePart::split(field.name()).is_some_and(|(_, part)| part != TimePart::Year);
        Ok(match values.data_type() {
            nested if nested.is_nested() => {
                return Err(Problem::column(
                    field.name(),
                    format!("holds {nested}, and must hold numbers, times or text"),
                ));
            }
            _ if is_category => Self::NumberedLevels(texts()?),
            DataType::Dictionary(_, levels) if levels.is_numeric() => Self::NumberedLevels(texts()?),
            DataType::Dictionary(..) => Self::Levels(texts()?),
            _ if spells_numbers => Self::Spelt(texts()?),
            plain if plain.is_numeric() || *plain == DataType::Boolean => Self::Numbers(
                arrow_cast::cast(values, &DataType::Float64)?.as_primitive::<Float64Type>().clone(),
            ),
            _ => seconds_of(values, field)?
                .map_or_else(|| texts().map(Self::Text), |seconds| Ok(Self::Numbers(seconds)))?,
        })
    }

    /// Nothing if the cell should spell a number and does not.
    fn fact(&self, row: usize, values: &RowValues<'_>) -> Option<Fact<'_>> {
        let number = |number: f64| if number.is_nan() { Fact::Missing } else { Fact::Number(number) };
        let texts = match self {
            Self::Numbers(numbers) if numbers.is_null(row) => return Some(Fact::Missing),
            Self::Numbers(numbers) => return Some(number(numbers.value(row))),
            Self::Spelt(texts) | Self::Text(texts) | Self::Levels(texts) | Self::NumberedLevels(texts) => {
                texts
            }
        };
        let text = if texts.is_null(row) { "" } else { texts.value(row).trim() };
        Some(match self {
            _ if text.is_empty() => Fact::Missing,
            Self::Spelt(_) => number(values.number_in(text)?),
            Self::NumberedLevels(_) => Fact::Level(without_zero_decimals(text)),
            Self::Text(_) => seconds_in(text).map_or(Fact::Level(text), Fact::Number),
            _ => Fact::Level(text),
        })
    }
}

/// The time that a `text` such as `2026-03-01` spells. Digits alone may be an id.
fn seconds_in(text: &str) -> Option<f64> {
    let has_a_year = text.len() >= 8 && matches!(text.as_bytes()[4], b'-' | b'/');
    seconds_to(has_a_year.then(|| Time::parse(text))??, None)
}

/// The facts of some `rows` in these named `sides`. A number or a text among the `markers` is missing.
pub(crate) fn as_labels(
    values: &RowValues<'_>,
    sides: &[(String, Side)],
    rows: impl Iterator<Item = usize>,
    markers: &[String],
) -> Result<LabelBuffer, Problem> {
    let column = |(name, side): &(String, Side)| {
        Column::new(&values.of(side)?, &values.columns.field(side, name), values.columns.spells_numbers(side))
    };
    let columns = sides.iter().map(column).collect::<Result<Vec<_>, _>>()?;
    let numbers = Vec::from_iter(markers.iter().filter_map(|marker| marker.trim().parse::<f64>().ok()));
    let is_marker = |fact: Fact<'_>| match fact {
        Fact::Number(number) => {
            numbers.iter().any(|&marker| number == marker || number == f64::from(marker as f32))
        }
        Fact::Level(text) => markers.iter().any(|marker| marker == text),
        Fact::Missing => false,
    };
    let mut labels = LabelBuffer::default();
    for row in rows {
        for (column, (name, side)) in columns.iter().zip(sides) {
            let fact = column.fact(row, values);
            let fact =
                fact.ok_or_else(|| Problem::column(name, "holds numbers, and then a text that is none"))?;
            if !side.is_derived() && is_marker(fact) { Fact::Missing } else { fact }.write(&mut labels);
        }
        labels.end_row();
    }
    Ok(labels)
}
