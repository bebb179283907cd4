//! Carried columns as each output format can hold them.

use std::borrow::Cow;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::IntervalMonthDayNano;
use arrow_array::{ArrayRef, IntervalMonthDayNanoArray, LargeStringArray, RecordBatch};
use arrow_schema::{ArrowError, DataType, Field, FieldRef, IntervalUnit};
use eigenstream_reader::is_parquet_interval;

use super::format::Format;
use crate::error::Result;
use crate::files::as_text;

/// A carried column as `format` holds it, or why it can't.
pub(crate) fn field_in(format: Format, field: &FieldRef) -> Result<FieldRef, String> {
    let retyped = |data_type: DataType| Ok(Arc::new(Field::new(field.name(), data_type, true)));
    // The other flat formats hold what CSV does.
    let format = if format.is_text() || format == Format::NetCdf { Format::Csv } else { format };
    match (format, field.data_type()) {
        (Format::Csv, nested) if nested.is_nested() => Err(format!(
            "CSV and the other flat formats can't hold the nested column '{}'; choose the columns to carry with [[keep]], or write Parquet",
            field.name()
        )),
        // An Arrow file has one dictionary for a column, where the input may have many, and CSV has none.
        (Format::Arrow | Format::Csv, DataType::Dictionary(_, values)) => {
            Ok(Arc::new((**field).clone().with_data_type((**values).clone())))
        }
        (Format::Csv, DataType::RunEndEncoded(_, values)) => retyped(values.data_type().clone()),
        (Format::Arrow | Format::Csv, _) if is_parquet_interval(field) => {
            retyped(DataType::Interval(IntervalUnit::MonthDayNano))
        }
        (Format::Csv, DataType::FixedSizeBinary(16)) if field.extension_type_name() == Some("arrow.uuid") => {
            retyped(DataType::LargeUtf8)
        }
        _ => Ok(field.clone()),
    }
}

/// The values of a carried column, in the type that [`field_in`] chose.
pub(crate) fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, ArrowError> {
    Ok(match (array.as_fixed_size_binary_opt(), to) {
        (Some(stored), DataType::Interval(_)) => {
            Arc::new(IntervalMonthDayNanoArray::from_iter(stored.iter().map(|bytes| bytes.map(interval))))
        }
        (Some(stored), DataType::LargeUtf8) => {
            Arc::new(LargeStringArray::from_iter(stored.iter().map(|bytes| bytes.map(uuid))))
        }
        _ => arrow_cast::cast(array, to)?,
    })
}

fn interval(bytes: &[u8]) -> IntervalMonthDayNano {
    let [months, days, milliseconds] =
        std::array::from_fn(|part| u32::from_le_bytes(bytes.as_chunks().0[part]));
    IntervalMonthDayNano::new(months as i32, days as i32, i64::from(milliseconds) * 1_000_000)
}

fn uuid(bytes: &[u8]) -> String {
    let digits: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-")
}

/// `batch` with the text that a spreadsheet would run marked as text.
pub(crate) fn for_spreadsheets(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let mark = |array: &ArrayRef| {
        if !array.data_type().is_string() {
            return Ok(array.clone());
        }
        let wide = arrow_cast::cast(array, &DataType::LargeUtf8)?;
        let cells = || wide.as_string::<i64>().iter().map(|cell| cell.map(as_text));
        if cells().any(|cell| matches!(cell, Some(Cow::Owned(_)))) {
            arrow_cast::cast(&LargeStringArray::from_iter(cells()), array.data_type())
        } else {
            Ok(array.clone())
        }
    };
    RecordBatch::try_new(batch.schema(), batch.columns().iter().map(mark).collect::<Result<_, _>>()?)
}
