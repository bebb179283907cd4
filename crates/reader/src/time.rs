//! Dates and times that are spelt as text, in the real calendar or in a climate model's.

use std::cmp::Ordering;

use chrono::format::{Parsed, StrftimeItems, parse_and_remainder};
use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta, Timelike};

const DAY_MICROSECONDS: i64 = 86_400_000_000;

/// A date or a timestamp, as the time on its own clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Time {
    /// The year, the month and the day. February may have 30 days, as it does in a calendar of 360.
    date: (i32, u32, u32),
    clock: NaiveTime,
    /// The clock's offset from UTC, if it is stated.
    pub offset: Option<TimeDelta>,
}

impl From<NaiveDateTime> for Time {
    fn from(time: NaiveDateTime) -> Self {
        Self { date: (time.year(), time.month(), time.day()), clock: time.time(), offset: None }
    }
}

impl Time {
    pub fn parse(text: &str) -> Option<Self> {
        let (date, rest) =
            ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d"].iter().find_map(|format| date_of(text, format))?;
        let rest = rest.trim_start_matches(['T', 't', ' ']);
        let (clock, zone) = rest.split_at(rest.find(['Z', 'z', 'U', '+', '-']).unwrap_or(rest.len()));
        let offset = match zone.split_at_checked(1) {
            None => None,
            _ if ["Z", "z", "UTC"].contains(&zone) => Some(TimeDelta::zero()),
            Some((sign, offset)) => {
                Some((clock_of(offset)? - NaiveTime::MIN) * if sign == "-" { -1 } else { 1 })
            }
        };
        Some(Self { date, clock: clock_of(clock.trim_end())?, offset })
    }

    /// Its year, its month and its day.
    pub fn date(self) -> [i64; 3] {
        [self.date.0.into(), self.date.1.into(), self.date.2.into()]
    }

    pub fn seconds_of_day(self) -> f64 {
        (self.clock - NaiveTime::MIN).as_seconds_f64()
    }

    /// The same time in the real calendar, if that has its date.
    pub fn gregorian(self) -> Option<NaiveDateTime> {
        let (year, month, day) = self.date;
        Some(NaiveDate::from_ymd_opt(year, month, day)?.and_time(self.clock))
    }

    /// Where only one of two times states a zone, both are read on that clock.
    pub fn order(self, other: Self) -> Ordering {
        let in_utc = |time: Self| time.gregorian()?.checked_sub_signed(time.offset?);
        match (in_utc(self), in_utc(other)) {
            (Some(ours), Some(theirs)) => ours.cmp(&theirs),
            _ => (self.date, self.clock).cmp(&(other.date, other.clock)),
        }
    }

    /// A number that rises with the time, and is the same for one date in every calendar. It counts microseconds as
    /// if each month had 31 days.
    pub fn ordinal(self) -> i64 {
        let (year, month, day) = self.date;
        let days = (i64::from(year) * 12 + i64::from(month) - 1) * 31 + i64::from(day) - 1;
        let microseconds = i64::from(self.clock.num_seconds_from_midnight()) * 1_000_000
            + i64::from(self.clock.nanosecond() / 1000);
        days.saturating_mul(DAY_MICROSECONDS).saturating_add(microseconds)
    }
}

/// The time that has this [`ordinal`](Time::ordinal), in ISO's spelling.
pub(crate) fn spell_ordinal(ordinal: i64) -> String {
    let days = ordinal.div_euclid(DAY_MICROSECONDS);
    let months = days.div_euclid(31);
    let clock = NaiveTime::MIN + TimeDelta::microseconds(ordinal.rem_euclid(DAY_MICROSECONDS));
    format!(
        "{:04}-{:02}-{:02}T{clock}",
        months.div_euclid(12),
        months.rem_euclid(12) + 1,
        days.rem_euclid(31) + 1
    )
}

/// The date that `text` starts with, if some calendar has it, and the rest of the text.
fn date_of<'a>(text: &'a str, format: &str) -> Option<((i32, u32, u32), &'a str)> {
    let mut parsed = Parsed::new();
    let rest = parse_and_remainder(&mut parsed, text, StrftimeItems::new(format)).ok()?;
    let year = parsed.year()?;
    let month = parsed.month()?;
    let day = parsed.day()?;
    (day <= 30 || NaiveDate::from_ymd_opt(year, month, day).is_some()).then_some(((year, month, day), rest))
}

/// A time of day, of which any later parts may be left out.
fn clock_of(text: &str) -> Option<NaiveTime> {
    let whole = if text.len() <= 2 { format!("{text:0>2}:00") } else { text.into() };
    ["%H:%M:%S%.f", "%H:%M", "%H%M", "%H%M%S%.f"]
        .iter()
        .find_map(|format| NaiveTime::parse_from_str(&whole, format).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(a: &str, b: &str) -> Ordering {
        Time::parse(a).unwrap().order(Time::parse(b).unwrap())
    }

    #[test]
    fn times_compare_as_times_however_they_are_spelt() {
        for same in ["2026-03-03", "2026-3-3", "20260303", "2026/03/03", "2026-03-03T00", "2026-03-03T00:00Z"]
        {
            assert_eq!(order("2026-03-03 00:00:00.000", same), Ordering::Equal, "{same}");
        }
        assert_eq!(order("2026-03-03 00:00:00.000000+0100", "2026-03-02T23:00:00Z"), Ordering::Equal);
        assert_eq!(order("2026-03-03 00:00:00+01:00", "2026-03-03"), Ordering::Equal);
        assert_eq!(order("2026-03-03 09:00:00.5", "2026-03-03T09:00:00.25"), Ordering::Greater);
    }

    #[test]
    fn the_thirtieth_of_february_is_a_date_like_any_other() {
        assert_eq!(order("2000-02-30T00:00:00", "2000-2-30"), Ordering::Equal);
        assert_eq!(order("2000-02-30T12:00:00", "2000-03-01"), Ordering::Less);
        let time = Time::parse("2000-02-30 06:00:01").unwrap();
        assert_eq!(spell_ordinal(time.ordinal()), "2000-02-30T06:00:01");
        assert!(time.gregorian().is_none() && Time::parse("2000-02-31").is_none());
    }
}
