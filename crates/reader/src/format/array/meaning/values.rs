//! The values of a coordinate, with its packing and its calendar applied.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, Int64Array, StringArray};
use arrow_schema::DataType;
use eigenstream_block::Values;

use super::calendar::Clock;
use crate::columns::data_type_of;
use crate::error::Problem;
use crate::format::array::packing::Packing;
use crate::format::array::variable::{Content, Variable};
use crate::format::arrow::to_array;

pub(super) fn clock_of(variable: &Variable) -> Option<Clock> {
    Clock::new(variable.text("units")?, variable.text("calendar"))
}

/// The type that [`values_of`] gives.
pub(crate) fn data_type_of_values(variable: &Variable) -> DataType {
    match (&variable.content, clock_of(variable)) {
        (Content::Numbers(..), Some(clock)) => clock.times(&[]).data_type().clone(),
        (Content::Numbers(number_type, _), None) => {
            data_type_of(Packing::of(variable, *number_type).without_gaps().unpacked)
        }
        (Content::Text(_), _) => DataType::Utf8,
        (Content::Held(values), _) => values.data_type().clone(),
        (Content::Other | Content::Group, _) => DataType::Int64,
    }
}

pub(crate) fn values_of(variable: &Variable) -> Result<ArrayRef, Problem> {
    let (number_type, cells) = match &variable.content {
        Content::Numbers(number_type, load) => (*number_type, load()?.read_all()?),
        Content::Text(load) => return Ok(Arc::new(StringArray::from(load()?))),
        Content::Held(values) => return Ok(values.clone()),
        // An axis without a variable counts from 0.
        Content::Other | Content::Group => {
            return Ok(Arc::new(Int64Array::from_iter_values(0..variable.len() as i64)));
        }
    };
    let clock = clock_of(variable);
    let packing = Packing::of(variable, number_type);
    let packing = if clock.is_some() { packing } else { packing.without_gaps() };
    let mut spare = Vec::new();
    let values = Values::new(packing.unpack(&cells, &mut spare), packing.unpacked);
    Ok(clock.map_or_else(
        || to_array(values),
        |clock| clock.times(&Vec::from_iter((0..values.len()).map(|place| values.get(place)))),
    ))
}

/// Its values as float64, if they are numbers.
pub(super) fn numbers_of(variable: &Variable) -> Result<Option<Vec<f64>>, Problem> {
    if !data_type_of_values(variable).is_numeric() {
        return Ok(None);
    }
    let numbers = arrow_cast::cast(&values_of(variable)?, &DataType::Float64)?;
    Ok(Some(numbers.as_primitive::<Float64Type>().values().to_vec()))
}
