//! The fields of JSON objects as columns: their types from the first lines, and their values as Arrow arrays.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::builder::{BooleanBuilder, Float64Builder, Int64Builder, ListBuilder, StringBuilder};
use arrow_schema::{DataType, Field};
use serde_json::Value;

/// Calls `visit` with each field of an `object`. Those of an inner object have its name and a dot before their own.
pub(super) fn for_each_field<'a>(object: &'a Value, above: &str, visit: &mut impl FnMut(&str, &'a Value)) {
    for (name, value) in object.as_object().into_iter().flatten() {
        match value {
            Value::Object(_) => for_each_field(value, &format!("{above}{name}."), visit),
            _ if above.is_empty() => visit(name, value),
            _ => visit(&format!("{above}{name}"), value),
        }
    }
}

/// A null is missing, and so is one of the `markers`.
fn number(value: &Value, markers: &[String]) -> Option<f64> {
    match value {
        Value::Null => Some(f64::NAN),
        Value::Bool(value) => Some(f64::from(*value)),
        Value::String(text) if markers.contains(text) => Some(f64::NAN),
        Value::String(text) => text.parse().ok().filter(|number: &f64| !number.is_finite()),
        _ => value.as_f64(),
    }
}

/// What a field holds. Of the kinds that its values have, the last one here is its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Holds {
    #[default]
    Nothing,
    Text,
    Booleans,
    Integers,
    Floats,
    /// Lists of this many numbers.
    Vectors(usize),
}

impl Holds {
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::Nothing,
            Value::Bool(_) => Self::Booleans,
            Value::Number(number) if number.is_i64() => Self::Integers,
            Value::Number(number) if number.is_f64() => Self::Floats,
            Value::Array(items)
                if items.iter().any(Value::is_number)
                    && items.iter().all(|item| !item.is_array() && !item.is_object()) =>
            {
                Self::Vectors(items.len())
            }
            _ => Self::Text,
        }
    }

    pub fn data_type(self) -> DataType {
        match self {
            Self::Nothing | Self::Text => DataType::Utf8,
            Self::Booleans => DataType::Boolean,
            Self::Integers => DataType::Int64,
            Self::Floats => DataType::Float64,
            Self::Vectors(_) => DataType::List(Arc::new(Field::new_list_field(DataType::Float64, true))),
        }
    }
}

/// The values of one field.
pub(super) enum Cells {
    Text(StringBuilder),
    Booleans(BooleanBuilder),
    Integers(Int64Builder),
    Floats(Float64Builder),
    Vectors(ListBuilder<Float64Builder>),
}

impl Cells {
    pub fn new(holds: Holds) -> Self {
        match holds {
            Holds::Nothing | Holds::Text => Self::Text(StringBuilder::new()),
            Holds::Booleans => Self::Booleans(BooleanBuilder::new()),
            Holds::Integers => Self::Integers(Int64Builder::new()),
            Holds::Floats => Self::Floats(Float64Builder::new()),
            Holds::Vectors(_) => Self::Vectors(ListBuilder::new(Float64Builder::new())),
        }
    }

    /// The error says what was expected.
    pub fn push(&mut self, value: &Value, markers: &[String]) -> Result<(), &'static str> {
        let is_missing = !value.is_array() && number(value, markers).is_some_and(f64::is_nan);
        match self {
            Self::Text(cells) if value.is_null() => cells.append_null(),
            Self::Text(cells) => {
                cells.append_value(value.as_str().map_or_else(|| value.to_string(), Into::into))
            }
            Self::Booleans(cells) => cells
                .append_option((!is_missing).then(|| value.as_bool().ok_or("true or false")).transpose()?),
            Self::Integers(cells) => {
                let whole = || {
                    value.as_i64().or(value
                        .as_f64()
                        .filter(|number| number.fract() == 0.0 && number.abs() < 9e15)
                        .map(|number| number as i64))
                };
                let wanted = "a whole number as in the first lines, since it is carried (see [[keep]])";
                cells.append_option((!is_missing).then(|| whole().ok_or(wanted)).transpose()?);
            }
            Self::Floats(cells) if value.is_null() => cells.append_null(),
            Self::Floats(cells) => cells.append_value(number(value, markers).ok_or("a number")?),
            Self::Vectors(cells) if is_missing => cells.append_null(),
            Self::Vectors(cells) => {
                for item in value.as_array().ok_or("a list of numbers")? {
                    cells.values().append_value(number(item, markers).ok_or("a list of numbers")?);
                }
                cells.append(true);
            }
        }
        Ok(())
    }

    pub fn finish(&mut self) -> ArrayRef {
        match self {
            Self::Text(cells) => Arc::new(cells.finish()),
            Self::Booleans(cells) => Arc::new(cells.finish()),
            Self::Integers(cells) => Arc::new(cells.finish()),
            Self::Floats(cells) => Arc::new(cells.finish()),
            Self::Vectors(cells) => Arc::new(cells.finish()),
        }
    }
}
