//! Times as the CF conventions store them: numbers of a unit since a date, in some calendar.

use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray, TimestampMicrosecondArray};
use chrono::{Datelike, NaiveDate};

const DAY: i64 = 86_400_000_000;
const MONTHS: [i64; 12] = [31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
/// The days from the Gregorian calendar's day 0 to 1970.
const UNIX_EPOCH: i64 = 719_163;
/// The same from the Julian calendar's year 0.
const JULIAN_UNIX_EPOCH: i64 = 719_530;

/// A calendar that repeats after a few years: the lengths of all their months.
#[derive(Clone, Debug)]
struct Cycle(Vec<i64>);

impl Cycle {
    fn named(calendar: &str) -> Option<Self> {
        let mut leap = MONTHS;
        leap[1] = 29;
        Some(Self(match calendar {
            "noleap" | "365_day" => MONTHS.into(),
            "all_leap" | "366_day" => leap.into(),
            "360_day" => vec![30; 12],
            "julian" => [leap, MONTHS, MONTHS, MONTHS].concat(),
            _ => return None,
        }))
    }

    /// The days since the start of the year 0.
    fn days(&self, [year, month, day]: [i64; 3]) -> i64 {
        let (months, len) = (12 * year + month - 1, self.0.len() as i64);
        months.div_euclid(len) * self.0.iter().sum::<i64>()
            + self.0[..months.rem_euclid(len) as usize].iter().sum::<i64>()
            + day
            - 1
    }

    fn spell(&self, microseconds: i64) -> String {
        let (days, seconds, whole) =
            (microseconds.div_euclid(DAY), microseconds.rem_euclid(DAY) / 1_000_000, self.0.iter().sum());
        let (mut day, mut months) = (days.rem_euclid(whole), 0);
        while day >= self.0[months] {
            (day, months) = (day - self.0[months], months + 1);
        }
        let year = days.div_euclid(whole) * (self.0.len() / 12) as i64 + months as i64 / 12;
        format!(
            "{year:04}-{:02}-{:02}T{:02}:{:02}:{:02}",
            months % 12 + 1,
            day + 1,
            seconds / 3600,
            seconds / 60 % 60,
            seconds % 60
        )
    }
}

/// What turns the numbers of one variable into times.
#[derive(Clone, Debug)]
pub(super) struct Clock {
    /// The microseconds of one unit, and those of the number 0.
    unit: f64,
    origin: i64,
    /// A model's own calendar. Its dates, such as February 30, can only be text.
    cycle: Option<Cycle>,
}

/// The microseconds of `6:30` or `12:00:0.0`.
fn time_of_day(text: &str) -> Option<i64> {
    let parts =
        text.split(':').zip([3600e6, 60e6, 1e6]).map(|(part, unit)| Some(part.parse::<f64>().ok()? * unit));
    parts.sum::<Option<f64>>().filter(|time| time.abs() <= DAY as f64).map(|time| time as i64)
}

impl Clock {
    /// Nothing if the `units` are not times, or are months or years, which have no fixed length.
    pub fn new(units: &str, calendar: Option<&str>) -> Option<Self> {
        let units = units.to_ascii_lowercase();
        let (unit, since) = units.split_once(" since ")?;
        let unit = match unit.trim().trim_end_matches('s') {
            "day" | "d" => DAY as f64,
            "hour" | "hr" | "h" => 3600e6,
            "minute" | "min" => 60e6,
            "second" | "sec" | "" => 1e6,
            "millisecond" => 1e3,
            "microsecond" => 1.0,
            "nanosecond" => 1e-3,
            _ => return None,
        };
        let since = since.trim().trim_end_matches("utc").trim_end_matches('z');
        let (date, time) = since.split_once([' ', 't']).unwrap_or((since, ""));
        let (time, zone) = time.split_at(time.find(['+', '-']).unwrap_or(time.len()));
        let zone = match zone.trim().split_at_checked(1) {
            None => 0,
            Some((sign, span)) => time_of_day(span)? * if sign == "-" { -1 } else { 1 },
        };
        let time = if time.trim().is_empty() { 0 } else { time_of_day(time.trim())? };
        let date: Vec<i64> =
            date.split('-').map(|part| part.parse::<u16>().ok().map(i64::from)).collect::<Option<_>>()?;
        let date: [i64; 3] = date.try_into().ok()?;

        let calendar = calendar.unwrap_or("standard").to_ascii_lowercase();
        let cycle = Cycle::named(&calendar);
        let days = match (&cycle, calendar.as_str()) {
            (Some(cycle), _) => cycle.days(date),
            // The standard calendar is the Julian one until its reform.
            (_, "standard" | "gregorian") if date < [1582, 10, 15] => {
                Cycle::named("julian")?.days(date) - JULIAN_UNIX_EPOCH
            }
            (_, "standard" | "gregorian" | "proleptic_gregorian") => {
                i64::from(
                    NaiveDate::from_ymd_opt(date[0] as i32, date[1] as u32, date[2] as u32)?
                        .num_days_from_ce(),
                ) - UNIX_EPOCH
            }
            _ => return None,
        };
        Some(Self { unit, origin: days * DAY + time - zone, cycle })
    }

    /// A number that is missing or out of range gives a null.
    pub fn times(&self, numbers: &[f64]) -> ArrayRef {
        // The whole units are counted apart, since float64 can't hold the microseconds of centuries.
        let time = |number: &f64| {
            let (whole, rest) =
                if self.unit >= 1.0 { (number.trunc(), number.fract()) } else { (0.0, *number) };
            ((number * self.unit).abs() < 4e18 && *number > i64::MIN as f64)
                .then(|| self.origin + whole as i64 * self.unit as i64 + (rest * self.unit).round() as i64)
        };
        let times = numbers.iter().map(time);
        match &self.cycle {
            None => Arc::new(TimestampMicrosecondArray::from_iter(times)),
            Some(cycle) => Arc::new(StringArray::from_iter(times.map(|time| Some(cycle.spell(time?))))),
        }
    }
}
