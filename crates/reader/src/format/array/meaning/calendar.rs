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

/// The first day of the Gregorian calendar. In the standard calendar, the dates before it are Julian.
const REFORM: Date = [1582, 10, 15];
/// Dates further from the year 0 would overflow a count of microseconds.
const MAX_YEAR: i64 = 100_000;

/// A year, a month and a day.
type Date = [i64; 3];

/// A calendar that repeats after a few years: the lengths of all their months.
#[derive(Clone, Debug)]
struct Cycle(Vec<i64>);

impl Cycle {
    fn julian() -> Self {
        Self([Self::leap_year(), MONTHS, MONTHS, MONTHS].concat())
    }

    fn leap_year() -> [i64; 12] {
        let mut months = MONTHS;
        months[1] = 29;
        months
    }

    /// The days since the start of the year 0.
    fn days(&self, [year, month, day]: Date) -> i64 {
        let months = 12 * year + month - 1;
        let len = self.0.len() as i64;
        months.div_euclid(len) * self.0.iter().sum::<i64>()
            + self.0[..months.rem_euclid(len) as usize].iter().sum::<i64>()
            + day
            - 1
    }

    /// The opposite of [`days`](Self::days).
    fn date(&self, days: i64) -> Date {
        let whole = self.0.iter().sum();
        let mut day = days.rem_euclid(whole);
        let mut months = 0;
        while day >= self.0[months] {
            day -= self.0[months];
            months += 1;
        }
        let year = days.div_euclid(whole) * (self.0.len() / 12) as i64 + months as i64 / 12;
        [year, months as i64 % 12 + 1, day + 1]
    }
}

#[derive(Clone, Debug)]
enum Calendar {
    Standard,
    ProlepticGregorian,
    /// A model's own calendar. Its dates, such as February 30, can only be text.
    Cyclic(Cycle),
}

impl Calendar {
    fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "" | "standard" | "gregorian" => Self::Standard,
            "proleptic_gregorian" => Self::ProlepticGregorian,
            "noleap" | "no_leap" | "365_day" | "365" => Self::Cyclic(Cycle(MONTHS.into())),
            "all_leap" | "366_day" | "366" => Self::Cyclic(Cycle(Cycle::leap_year().into())),
            "360_day" | "360" => Self::Cyclic(Cycle(vec![30; 12])),
            "julian" => Self::Cyclic(Cycle::julian()),
            _ => return None,
        })
    }

    /// The number of a day: from 1970, or in a cyclic calendar from the year 0. A day may lie past the end of its month.
    fn days(&self, date: Date) -> Option<i64> {
        let [year, month, day] = date;
        match self {
            _ if year.abs() > MAX_YEAR => None,
            Self::Cyclic(cycle) => Some(cycle.days(date)),
            Self::Standard if date < REFORM => Some(Cycle::julian().days(date) - JULIAN_UNIX_EPOCH),
            _ => {
                let first = NaiveDate::from_ymd_opt(year as i32, month as u32, 1)?;
                Some(i64::from(first.num_days_from_ce()) + day - 1 - UNIX_EPOCH)
            }
        }
    }
}

/// The days from the start of 1970 to a `date` in the calendar of this `name`, or else in the Gregorian one.
pub(crate) fn days_since_1970(date: Date, name: Option<&str>) -> Option<i64> {
    let calendar = name.map_or(Some(Calendar::ProlepticGregorian), Calendar::named)?;
    Some(calendar.days(date)? - calendar.days([1970, 1, 1])?)
}

#[derive(Clone, Copy, Debug)]
enum Unit {
    Microseconds(f64),
    /// So many months of the calendar, whatever their lengths.
    Months(f64),
    /// The number spells its own date, as `20000131.5` does in the files of CDO.
    Digits,
}

impl Unit {
    fn named(name: &str) -> Option<Self> {
        Some(Self::Microseconds(match if name.len() > 2 { name.trim_end_matches('s') } else { name } {
            "year" | "yr" | "common_year" | "calendar_year" => return Some(Self::Months(12.0)),
            "month" | "mon" | "calendar_month" => return Some(Self::Months(1.0)),
            "week" => 7.0 * DAY as f64,
            "day" | "d" => DAY as f64,
            "hour" | "hr" | "h" => 3600e6,
            "minute" | "min" => 60e6,
            "second" | "sec" | "s" => 1e6,
            "millisecond" | "msec" | "ms" => 1e3,
            "microsecond" | "usec" | "us" => 1.0,
            "nanosecond" | "ns" => 1e-3,
            _ => return None,
        }))
    }
}

/// What turns the numbers of one variable into times.
#[derive(Clone, Debug)]
pub(super) struct Clock {
    unit: Unit,
    calendar: Calendar,
    /// The date of the number 0, and the microseconds from its midnight in UTC.
    origin: Date,
    time_of_day: i64,
}

/// The microseconds of `6:30`, `0630` or `12:00:0.0`.
fn microseconds_of(clock: &str) -> Option<i64> {
    let is_compact = matches!(clock.len(), 4 | 6) && clock.bytes().all(|byte| byte.is_ascii_digit());
    let parts = match is_compact {
        true => Vec::from_iter((0..clock.len()).step_by(2).map(|start| &clock[start..start + 2])),
        false => Vec::from_iter(clock.split(':')),
    };
    let terms =
        parts.iter().zip([3600e6, 60e6, 1e6]).map(|(part, unit)| Some(part.parse::<f64>().ok()? * unit));
    terms
        .sum::<Option<f64>>()
        .filter(|time| (0.0..=DAY as f64).contains(time))
        .map(|time| time.round() as i64)
}

/// The date of `1-1-1`, `1850`, `1850-01`, `18500101` or `-4712-01-01`.
fn date_of(text: &str) -> Option<Date> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let parts: Vec<i64> =
        text.split(['-', '/']).map(|part| part.parse::<u32>().ok().map(i64::from)).collect::<Option<_>>()?;
    let [year, month, day] = match parts[..] {
        [digits] if text.len() == 8 => split_digits(digits),
        [year] => [year, 1, 1],
        [year, month] => [year, month, 1],
        [year, month, day] => [year, month, day],
        _ => return None,
    };
    Some([sign * year, month, day]).filter(is_date)
}

fn split_digits(digits: i64) -> Date {
    [digits / 10_000, digits / 100 % 100, digits % 100]
}

fn is_date([_, month, day]: &Date) -> bool {
    (1..=12).contains(month) && (1..=31).contains(day)
}

/// The date and the microseconds in UTC of a reference time such as `1992-10-8 15:15:42.5 -6:00`, in lower case.
fn reference_time(text: &str) -> Option<(Date, i64)> {
    let text = text.replace("utc", " ").replace("gmt", " ").replace(['z', 't'], " ");
    let (date, rest) = text.trim().split_once(' ').unwrap_or((text.trim(), ""));
    let (clock, zone) = rest.split_at(rest.find(['+', '-']).unwrap_or(rest.len()));
    let mut words = clock.split_whitespace();
    let clock = words.next().map_or(Some(0), microseconds_of)?;
    // A zone east of Greenwich may lack its sign.
    let offset = match (zone.split_at_checked(1), words.next()) {
        (Some((sign, span)), None) => microseconds_of(span.trim())? * if sign == "-" { -1 } else { 1 },
        (None, span) => span.map_or(Some(0), microseconds_of)?,
        _ => return None,
    };
    Some((date_of(date)?, clock - offset))
}

impl Clock {
    /// Nothing if the `units` are not those of dates.
    pub fn new(units: &str, calendar: Option<&str>) -> Option<Self> {
        let units = units.to_ascii_lowercase();
        let calendar = Calendar::named(calendar.unwrap_or_default())?;
        if units.starts_with("day as %y%m%d") {
            return Some(Self { unit: Unit::Digits, calendar, origin: [0, 1, 1], time_of_day: 0 });
        }
        let (unit, since) =
            [" since ", " after ", " from "].iter().find_map(|word| units.split_once(word))?;
        let (origin, time_of_day) = reference_time(since)?;
        Some(Self { unit: Unit::named(unit.trim())?, calendar, origin, time_of_day })
    }

    /// The microseconds that a `number` stands for, as the calendar [counts its days](Calendar::days).
    fn microseconds(&self, number: f64) -> Option<i64> {
        let midnight = |date: Date| Some(self.calendar.days(date)? * DAY);
        let time = match self.unit {
            _ if !number.is_finite() || number <= i64::MIN as f64 => return None,
            Unit::Microseconds(unit) if (number * unit).abs() >= 4e18 => return None,
            Unit::Microseconds(unit) => {
                // The whole units are counted apart, since float64 can't hold the microseconds of centuries.
                let (whole, rest) =
                    if unit >= 1.0 { (number.trunc(), number.fract()) } else { (0.0, number) };
                midnight(self.origin)? + whole as i64 * unit as i64 + (rest * unit).round() as i64
            }
            Unit::Months(unit) => {
                let months = Some(number * unit).filter(|months| months.abs() < 12.0 * MAX_YEAR as f64)?;
                // A twelfth of a year is stored a little short, and is still a whole month.
                let whole = (months + 1e-3).floor();
                let fraction = if months - whole < 1e-3 { 0.0 } else { months - whole };
                let [year, month, day] = self.origin;
                let after = |count: i64| {
                    let months = 12 * year + month - 1 + count;
                    midnight([months.div_euclid(12), months.rem_euclid(12) + 1, day])
                };
                let start = after(whole as i64)?;
                let end = after(whole as i64 + 1)?;
                start + (fraction * (end - start) as f64).round() as i64
            }
            Unit::Digits => {
                let date = Some(split_digits(number as i64)).filter(is_date)?;
                midnight(date)? + (number.fract() * 86_400.0).round() as i64 * 1_000_000
            }
        };
        Some(time + self.time_of_day)
    }

    /// A number that is missing or out of range gives a null.
    pub fn times(&self, numbers: &[f64]) -> ArrayRef {
        let times = numbers.iter().map(|&number| self.microseconds(number));
        match &self.calendar {
            Calendar::Cyclic(cycle) => {
                Arc::new(StringArray::from_iter(times.map(|time| Some(spell(cycle, time?)))))
            }
            Calendar::Standard => {
                Arc::new(TimestampMicrosecondArray::from_iter(times.map(|time| with_its_own_date(time?))))
            }
            Calendar::ProlepticGregorian => Arc::new(TimestampMicrosecondArray::from_iter(times)),
        }
    }
}

fn spell(cycle: &Cycle, microseconds: i64) -> String {
    let [year, month, day] = cycle.date(microseconds.div_euclid(DAY));
    let seconds = microseconds.rem_euclid(DAY) / 1_000_000;
    format!(
        "{year:04}-{month:02}-{day:02}T{:02}:{:02}:{:02}",
        seconds / 3600,
        seconds / 60 % 60,
        seconds % 60
    )
}

/// A timestamp is always Gregorian. This is the one that shows the date that a time has in the standard calendar, so
/// that a climatology of the year 1 starts on its first of January.
fn with_its_own_date(microseconds: i64) -> Option<i64> {
    let days = microseconds.div_euclid(DAY);
    if days >= Calendar::Standard.days(REFORM)? {
        return Some(microseconds);
    }
    let date = Cycle::julian().date(days + JULIAN_UNIX_EPOCH);
    Some(Calendar::ProlepticGregorian.days(date)? * DAY + microseconds.rem_euclid(DAY))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn date(units: &str, calendar: &str, number: f64) -> String {
        let clock = Clock::new(units, Some(calendar)).expect(units);
        arrow_cast::display::array_value_to_string(&clock.times(&[number]), 0).unwrap()
    }

    #[test]
    fn units_as_models_spell_them() {
        for (units, number, expected) in [
            ("DAYS SINCE 2000-01-01 00:00:00", 31.5, "2000-02-01T12:00:00"),
            ("hrs since 2000-1-1", 25.0, "2000-01-02T01:00:00"),
            ("hours since 1-1-1 00:00:0.0", 17_067_072.0, "1948-01-01T00:00:00"),
            ("days since 1-1-1", 31.0, "0001-02-01T00:00:00"),
            ("seconds since 1992-10-8 15:15:42 -6:00", 0.0, "1992-10-08T21:15:42"),
            ("s since 2000-01-01T06:00:00+0530", 0.0, "2000-01-01T00:30:00"),
            ("seconds since 2020-01-01 00:00:00 0:00", 60.0, "2020-01-01T00:01:00"),
            ("minutes since 2000-01-01 00:00 GMT", 1.0, "2000-01-01T00:01:00"),
            ("ms since 1970-01-01T00:00:00Z", 2000.0, "1970-01-01T00:00:02"),
            ("weeks since 2000", 1.0, "2000-01-08T00:00:00"),
            ("months since 1960-01", 13.5, "1961-02-15T00:00:00"),
            ("months since 1960-01-15", -1.0, "1959-12-15T00:00:00"),
            ("years since 20000101", f64::from(1.0_f32 + 7.0 / 12.0), "2001-08-01T00:00:00"),
            ("day as %Y%m%d.%f", 20_000_131.25, "2000-01-31T06:00:00"),
        ] {
            assert_eq!(date(units, "standard", number), expected, "{units}");
        }
        assert_eq!(date("months since 1960-01-01", "360", 1.5), "1960-02-16T00:00:00");
        assert_eq!(date("days since 2000-02-01", "360_day", 29.0), "2000-02-30T00:00:00");
        assert_eq!(date("days since 2000-02-01", "noleap", 28.0), "2000-03-01T00:00:00");
    }

    #[test]
    fn what_is_no_date() {
        for units in ["days", "m since 2000-01-01", "days since the start", "days since 2000-13-01"] {
            assert!(Clock::new(units, None).is_none(), "{units}");
        }
        for units in ["days since 2000-01-01", "years since 2000-01-01", "day as %Y%m%d.%f"] {
            assert_eq!(Clock::new(units, None).unwrap().times(&[f64::NAN, 1e300, -1e18]).null_count(), 3);
        }
    }
}
