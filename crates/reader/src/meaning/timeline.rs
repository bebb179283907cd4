//! The times that a file of a field covers, so that none is counted twice.

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::TimestampMicrosecondType;
use serde::{Deserialize, Serialize};

use crate::time::{Time, spell_ordinal};

/// One time that is stored as float64 days from two origins may differ by this many microseconds.
const ROUNDING: i64 = 10;

/// The times of one file's rows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeline {
    /// What tells it from other series that may have the same times, such as the member of an ensemble.
    series: String,
    /// The rising times as runs, each with its first ordinal, its step and its count.
    runs: Vec<(i64, i64, u32)>,
}

impl Timeline {
    /// For those of some timestamps, or times as text, that are `kept`.
    pub(crate) fn new(series: String, times: &ArrayRef, kept: &[bool]) -> Self {
        let time_at = |row: usize| match times.as_primitive_opt::<TimestampMicrosecondType>() {
            Some(stamps) => stamps.value_as_datetime(row).map(Time::from),
            None => Time::parse(times.as_string_opt::<i32>()?.value(row)),
        };
        let rows = (0..times.len()).filter(|&row| kept[row] && times.is_valid(row));
        let mut ordinals = Vec::from_iter(rows.filter_map(time_at).map(Time::ordinal));
        ordinals.sort_unstable();
        ordinals.dedup();
        let mut runs: Vec<(i64, i64, u32)> = Vec::new();
        for time in ordinals {
            match runs.last_mut() {
                Some((first, step, count @ 1)) => (*step, *count) = (time.saturating_sub(*first), 2),
                Some((first, step, count)) if nth(*first, *step, *count) == time => *count += 1,
                _ => runs.push((time, 0, 1)),
            }
        }
        Self { series, runs }
    }

    fn times(&self) -> impl Iterator<Item = i64> {
        self.runs
            .iter()
            .flat_map(|&(first, step, count)| (0..count).map(move |index| nth(first, step, index)))
    }

    /// Its first and its last time.
    fn span(&self) -> Option<(i64, i64)> {
        let &(start, step, count) = self.runs.last()?;
        Some((self.runs[0].0, nth(start, step, count.saturating_sub(1))))
    }

    /// The first time that both have, if they are of one series.
    pub fn first_shared(&self, other: &Self) -> Option<String> {
        let ((our_start, our_end), (their_start, their_end)) = self.span().zip(other.span())?;
        if self.series != other.series
            || our_start.max(their_start) > our_end.min(their_end).saturating_add(ROUNDING)
        {
            return None;
        }
        let mut theirs = other.times().peekable();
        let shared = self.times().find(|&time| {
            while theirs.next_if(|&theirs| theirs < time.saturating_sub(ROUNDING)).is_some() {}
            theirs.peek().is_some_and(|&theirs| theirs.abs_diff(time) <= ROUNDING as u64)
        });
        shared.map(spell_ordinal)
    }

    /// The places of two of some `timelines` that share a time, and the earliest such time.
    pub(crate) fn first_overlap(timelines: &[&Self]) -> Option<(usize, usize, String)> {
        let mut spans = Vec::from_iter(
            timelines
                .iter()
                .zip(0..)
                .filter_map(|(timeline, place)| Some((&timeline.series, timeline.span()?, place))),
        );
        spans.sort();
        let mut earliest = None::<(usize, usize, String)>;
        for (rank, &(series, (_, end), place)) in spans.iter().enumerate() {
            let reached = spans[rank + 1..].iter().take_while(|(other, (start, _), _)| {
                *other == series && *start <= end.saturating_add(ROUNDING)
            });
            for &(.., other) in reached {
                if let Some(time) = timelines[place].first_shared(timelines[other]) {
                    if earliest.as_ref().is_none_or(|(.., known)| time < *known) {
                        earliest = Some((place.min(other), place.max(other), time));
                    }
                    break;
                }
            }
        }
        earliest
    }
}

fn nth(first: i64, step: i64, index: u32) -> i64 {
    first.saturating_add(step.saturating_mul(index.into()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow_array::{StringArray, TimestampMicrosecondArray};

    use super::*;

    fn hours(series: &str, hours: impl Iterator<Item = i64>) -> Timeline {
        let times = TimestampMicrosecondArray::from_iter_values(hours.map(|hour| hour * 3_600_000_000));
        let kept = vec![true; times.len()];
        Timeline::new(series.into(), &(Arc::new(times) as _), &kept)
    }

    #[test]
    fn only_a_time_that_is_in_two_files_of_one_series_overlaps() {
        let even = hours("", (0..4000).step_by(2));
        let odd = hours("", (0..2000).rev().map(|half| 2 * half + 1));
        let late = hours("", 3001..5000);
        let member = hours("2", 0..4000);
        assert!(even.runs.len() < 10 && Timeline::first_overlap(&[&even, &member, &odd]).is_none());
        assert_eq!(
            Timeline::first_overlap(&[&even, &late, &odd]),
            Some((1, 2, "1970-05-06T01:00:00".into()))
        );
        let text =
            StringArray::from(vec!["1970-02-30T00:00:00", "1970-01-01T02:00:00", "1970-03-01T00:00:00"]);
        let model = Timeline::new(String::new(), &(Arc::new(text) as _), &[true, false, true]);
        assert_eq!(model.first_shared(&even).unwrap(), "1970-03-01T00:00:00");
    }
}
