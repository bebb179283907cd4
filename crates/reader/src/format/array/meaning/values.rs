//! The values of a coordinate, with its packing and its calendar applied.

use std::collections::HashMap;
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

/// The key under which a field names the calendar of times that are text.
pub(crate) const CALENDAR_KEY: &str = "calendar";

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

/// What the values of a coordinate don't show themselves: the calendar of times as text, or the units of numbers.
pub(crate) fn metadata_of(variable: &Variable) -> HashMap<String, String> {
    let key = match clock_of(variable) {
        Some(_) if data_type_of_values(variable) == DataType::Utf8 => CALENDAR_KEY,
        Some(_) => return HashMap::new(),
        None if matches!(variable.content, Content::Held(_)) && variable.text(CALENDAR_KEY).is_some() => {
            CALENDAR_KEY
        }
        None => "units",
    };
    variable
        .text(key)
        .filter(|text| !text.is_empty())
        .map(|text| (key.into(), text.into()))
        .into_iter()
        .collect()
}

/// The middle of the bounds of some `times`, if those are among the `others`. A monthly mean is often stamped with the
/// end of its month, which is the start of the next.
pub(crate) fn middle_times(times: &Variable, others: &[Variable]) -> Result<Option<ArrayRef>, Problem> {
    let are_its_bounds = |bounds: &&Variable| {
        times.mentions("bounds").any(|name| name == bounds.name()) && bounds.len() == 2 * times.len()
    };
    let Some(bounds) = others.iter().find(are_its_bounds) else { return Ok(None) };
    let Some(clock) = clock_of(bounds).or_else(|| clock_of(times)) else { return Ok(None) };
    let mut plain = bounds.clone();
    plain.attributes.remove("units");
    let Some(ends) = numbers_of(&plain)? else { return Ok(None) };
    let count = ends.len() / 2;
    let pair = |time: usize| {
        if bounds.shape.last() == Some(&2) { [2 * time, 2 * time + 1] } else { [time, count + time] }
    };
    let middles = (0..count).map(pair).map(|[start, end]| ends[start].midpoint(ends[end]));
    Ok(Some(clock.times(&Vec::from_iter(middles))))
}
