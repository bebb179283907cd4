//! Scores as a NetCDF file. Each row is a record, so the file is written as the rows come.

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, DataType, Field};
use eigenstream_reader::{calendar_of, seconds_of};

use super::columns::Columns;
use crate::files::netcdf::{NcHeader, NcType, NcVariable, nc_name, push_padded};
use crate::scoring::ScoreType;

/// Records have one length, so each text gets this many bytes.
const TEXT_BYTES: usize = 128;

/// Past this, float64 does not hold every whole number.
const LARGEST_WHOLE: f64 = (1_u64 << 53) as f64;

fn is_time(field: &Field) -> bool {
    matches!(field.data_type(), DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
        || calendar_of(field).is_some()
}

fn is_number(field: &Field) -> bool {
    field.data_type().is_numeric() || *field.data_type() == DataType::Boolean
}

fn type_of_scores(columns: &Columns) -> NcType {
    if columns.score_type == ScoreType::F64 { NcType::Double } else { NcType::Float }
}

/// All that comes before the records of some `columns`. The one named `axis` is the coordinate of the rows.
pub(crate) fn start(columns: &Columns, axis: Option<&str>, model_id: &str) -> Result<Vec<u8>, String> {
    let mut header = NcHeader { attributes: vec![("model_id", model_id.into())], ..NcHeader::default() };
    let fields = columns.schema.fields();
    let carried = &fields[..columns.carried];
    let axis = axis.filter(|axis| carried.iter().any(|field| field.name() == axis));
    let rows = header.add_dimension(axis.unwrap_or("row"), 0);
    let mode = header.add_dimension("mode", columns.width as u64);
    let letters = header.add_dimension("letters", TEXT_BYTES as u64);
    header.variables.push(NcVariable::new("mode", NcType::Int, &[mode]));
    for (place, field) in fields.iter().enumerate() {
        let numbers = NcVariable::new(field.name(), NcType::Double, &[rows]);
        header.variables.push(if place == columns.carried {
            let further = carried.iter().filter(|field| Some(field.name().as_str()) != axis);
            let further = Vec::from_iter(further.map(|field| nc_name(field.name()))).join(" ");
            NcVariable::new("scores", type_of_scores(columns), &[rows, mode]).with("coordinates", &further)
        } else if is_time(field) {
            let calendar = calendar_of(field).unwrap_or("proleptic_gregorian");
            numbers.with("units", "seconds since 1970-01-01 00:00:00").with("calendar", calendar)
        } else if is_number(field) {
            numbers.with("units", field.metadata().get("units").map_or("", String::as_str))
        } else {
            NcVariable::new(field.name(), NcType::Char, &[rows, letters])
        });
    }
    let mut bytes = header.encode()?;
    bytes.extend((1..=columns.width as i32).flat_map(i32::to_be_bytes));
    Ok(bytes)
}

fn numbers_in(values: &ArrayRef) -> Result<Vec<f64>, ArrowError> {
    let numbers = arrow_cast::cast(values, &DataType::Float64)?;
    Ok(numbers.as_primitive::<Float64Type>().iter().map(|number| number.unwrap_or(f64::NAN)).collect())
}

/// The bytes of a column that is no score, one row after another.
fn cells_of(values: &ArrayRef, field: &Field) -> Result<Vec<u8>, ArrowError> {
    let refuse = |complaint: String| ArrowError::CastError(format!("column '{}' {complaint}", field.name()));
    let numbers = match seconds_of(values, field).map_err(|problem| refuse(problem.to_string()))? {
        Some(seconds) => seconds.iter().map(|seconds| seconds.unwrap_or(f64::NAN)).collect(),
        None if is_number(field) => numbers_in(values)?,
        None => {
            let mut bytes = Vec::new();
            for text in arrow_cast::cast(values, &DataType::LargeUtf8)?
                .as_string::<i64>()
                .iter()
                .map(Option::unwrap_or_default)
            {
                if text.len() > TEXT_BYTES {
                    return Err(refuse(format!(
                        "has a text of over {TEXT_BYTES} bytes, which this NetCDF file can't hold"
                    )));
                }
                push_padded(&mut bytes, text.as_bytes(), TEXT_BYTES);
            }
            return Ok(bytes);
        }
    };
    if field.data_type().is_integer() && numbers.iter().any(|number| number.abs() >= LARGEST_WHOLE) {
        return Err(refuse("has a whole number past 2^53, which this NetCDF file can't hold".into()));
    }
    Ok(numbers.into_iter().flat_map(f64::to_be_bytes).collect())
}

/// Appends the records of a `batch` of these `columns`.
pub(super) fn push_records(
    columns: &Columns,
    batch: &RecordBatch,
    to: &mut Vec<u8>,
) -> Result<(), ArrowError> {
    let mut variables = Vec::new();
    for (place, (values, field)) in batch.columns().iter().zip(columns.schema.fields()).enumerate() {
        if place != columns.carried {
            variables.push(cells_of(values, field)?);
            continue;
        }
        let rows = values.as_fixed_size_list();
        let scores = numbers_in(rows.values())?.into_iter().enumerate();
        let scores =
            scores.map(|(index, score)| if rows.is_valid(index / columns.width) { score } else { f64::NAN });
        variables.push(match type_of_scores(columns) {
            NcType::Double => scores.flat_map(f64::to_be_bytes).collect(),
            _ => scores.flat_map(|score| (score as f32).to_be_bytes()).collect(),
        });
    }
    for row in 0..batch.num_rows() {
        for cells in &variables {
            let len = cells.len() / batch.num_rows();
            to.extend_from_slice(&cells[row * len..][..len]);
        }
    }
    Ok(())
}
