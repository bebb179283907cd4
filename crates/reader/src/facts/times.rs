//! Columns of times, as their parts and as seconds.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::timezone::Tz;
use arrow_array::types::TimestampMicrosecondType;
use arrow_array::{ArrayRef, Float64Array, Int64Array, StringArray};
use arrow_schema::{DataType, Field, TimeUnit};
use chrono::{DateTime, TimeZone};

use super::side::TimePart;
use crate::error::Problem;
use crate::format::{CALENDAR_KEY, days_since_1970};
use crate::time::Time;

/// The calendar of a column whose times are text, because a climate model's calendar has dates that ours lacks.
pub fn calendar_of(field: &Field) -> Option<&str> {
    field.metadata().get(CALENDAR_KEY).map(String::as_str)
}

fn is_stamped(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(..) | DataType::Date32 | DataType::Date64)
}

fn microseconds(times: &ArrayRef, zone: Option<Arc<str>>) -> Result<Vec<Option<i64>>, Problem> {
    let stamps = arrow_cast::cast(times, &DataType::Timestamp(TimeUnit::Microsecond, zone))?;
    Ok(stamps.as_primitive::<TimestampMicrosecondType>().iter().collect())
}

fn zone_of(times: &ArrayRef) -> Option<Arc<str>> {
    if let DataType::Timestamp(_, zone) = times.data_type() { zone.clone() } else { None }
}

/// The times in the column of this `name`, each on its own clock.
fn times_in(column: &ArrayRef, name: &str) -> Result<Vec<Option<Time>>, Problem> {
    if is_stamped(column.data_type()) {
        let zone = zone_of(column).map(|zone| zone.parse::<Tz>()).transpose()?;
        let on_its_clock = |stamp: Option<i64>| {
            let utc = DateTime::from_timestamp_micros(stamp?)?.naive_utc();
            Some(zone.map_or(utc, |zone| zone.from_utc_datetime(&utc).naive_local()).into())
        };
        return Ok(microseconds(column, zone_of(column))?.into_iter().map(on_its_clock).collect());
    }
    let parse = |text: Option<&str>| match text.map(str::trim) {
        None | Some("") => Ok(None),
        Some(text) => Time::parse(text).map(Some).ok_or_else(|| {
            Problem::column(
                name,
                format!("must hold dates or times, such as 2026-03-01, and '{text:.60}' is none"),
            )
        }),
    };
    arrow_cast::cast(column, &DataType::LargeUtf8)?.as_string::<i64>().iter().map(parse).collect()
}

/// One `part` of each time in the column of this `name`.
pub(super) fn parts_of(column: &ArrayRef, name: &str, part: TimePart) -> Result<ArrayRef, Problem> {
    let times = times_in(column, name)?.into_iter();
    let numbers =
        |of: fn(Time) -> i64| Arc::new(Int64Array::from_iter(times.clone().map(|time| time.map(of))));
    Ok(match part {
        TimePart::Year => numbers(|time| time.date()[0]),
        TimePart::Month => numbers(|time| time.date()[1]),
        TimePart::Hour => numbers(|time| time.seconds_of_day() as i64 / 3600),
        TimePart::MonthDay => {
            let spell = |time: Time| format!("{:02}-{:02}", time.date()[1], time.date()[2]);
            Arc::new(StringArray::from_iter(times.map(|time| time.map(spell))))
        }
    })
}

/// The seconds from 1970 to a `time` in a `calendar`, or else in ours.
pub(super) fn seconds_to(time: Time, calendar: Option<&str>) -> Option<f64> {
    let offset = time.offset.map_or(0, |offset| offset.num_seconds());
    Some((86_400 * days_since_1970(time.date(), calendar)? - offset) as f64 + time.seconds_of_day())
}

/// The seconds since 1970 in a `column` with this `field`, in its own calendar. There are none unless its type is a time.
pub fn seconds_of(column: &ArrayRef, field: &Field) -> Result<Option<Float64Array>, Problem> {
    if is_stamped(column.data_type()) {
        let stamps = microseconds(column, zone_of(column))?.into_iter();
        return Ok(Some(stamps.map(|stamp| Some(stamp? as f64 / 1e6)).collect()));
    }
    let Some(calendar) = calendar_of(field) else { return Ok(None) };
    Ok(Some(
        times_in(column, field.name())?.into_iter().map(|time| seconds_to(time?, Some(calendar))).collect(),
    ))
}
