//! The scores against the coordinate of the rows, which is mostly time.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, TimestampMicrosecondType};
use arrow_schema::DataType;

const YEAR_MICROSECONDS: f64 = 365.2425 * 86_400e6;

/// Where a `row` lies along its `coordinate`, if that is a number or a time. A time counts in years.
pub(super) fn position(coordinate: &ArrayRef, row: usize) -> Option<f64> {
    let value = coordinate.slice(row, 1);
    let position = match value.data_type() {
        DataType::Timestamp(..) => {
            1970.0
                + value.as_primitive_opt::<TimestampMicrosecondType>()?.iter().next()?? as f64
                    / YEAR_MICROSECONDS
        }
        // A date of a model's own calendar. Every month counts as a twelfth.
        DataType::Utf8 => {
            let parts =
                value.as_string::<i32>().iter().next()??.split(['-', 'T', ':']).map(|part| part.parse().ok());
            let [year, month, day, hour, minute, _]: [f64; 6] =
                parts.collect::<Option<Vec<_>>>()?.try_into().ok()?;
            year + (month - 1.0 + (day - 1.0 + (hour + minute / 60.0) / 24.0) / 31.0) / 12.0
        }
        _ => arrow_cast::cast(&value, &DataType::Float64)
            .ok()?
            .as_primitive::<Float64Type>()
            .iter()
            .next()??,
    };
    position.is_finite().then_some(position)
}
