//! Folder keys (`day=2026-01-01/`), and the order of values that are spelt as text.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::path::Path;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime, TimeDelta};

/// What Hive, Spark and pyarrow write for a null key, and what DuckDB does.
const NULL_KEYS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];

/// A key's name, and its value unless that is null.
pub(crate) type Key = (String, Option<String>);

/// The key that a folder's name spells, if any.
pub(crate) fn key_of(folder: &OsStr) -> Option<Key> {
    let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (name, value) = folder.to_str()?.split_once('=').filter(|(name, _)| !name.is_empty())?;
    Some((decode(name), (!NULL_KEYS.contains(&value)).then(|| decode(value))))
}

/// The keys of the folders above `file`, outermost first.
pub(crate) fn keys_of(file: &Path) -> Vec<Key> {
    file.parent().into_iter().flatten().filter_map(key_of).collect()
}

/// The name of the folder that stands for a `key`, with the characters escaped that Hive escapes.
pub(crate) fn folder_of((name, value): &Key) -> String {
    let escape = |text: &str| {
        let spell =
            |character: char| match character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) {
                true => format!("%{:02X}", u32::from(character)),
                false => character.into(),
            };
        text.chars().map(spell).collect::<String>()
    };
    format!("{}={}", escape(name), value.as_deref().map_or(NULL_KEYS[0].into(), escape))
}

/// The innermost of the `keys` that has this `name`.
pub(crate) fn find_key<'a>(keys: &'a [Key], name: &str) -> Option<&'a Option<String>> {
    keys.iter().rfind(|(known, _)| known == name).map(|(_, value)| value)
}

/// As [`compare`], for a column that is known to hold text. Only times are equal under several spellings, since
/// `007` and `7` are two codes.
pub(crate) fn compare_text(a: &str, b: &str) -> Ordering {
    match compare(a, b) {
        Ordering::Equal if a != b && time_of(a).and(time_of(b)).is_none() => a.cmp(b),
        order => order,
    }
}

/// Two numbers compare as numbers, two dates or times as times, and any other values piece by piece.
pub(crate) fn compare(a: &str, b: &str) -> Ordering {
    let number = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
    match (a.parse::<i128>(), b.parse::<i128>(), number(a), number(b)) {
        (Ok(a), Ok(b), ..) => a.cmp(&b),
        (.., Some(a), Some(b)) => a.total_cmp(&b),
        _ => match (time_of(a), time_of(b)) {
            (Some((a, Some(a_offset))), Some((b, Some(b_offset)))) => (a - b).cmp(&(a_offset - b_offset)),
            // A time without a zone is read on the other's clock.
            (Some((a, _)), Some((b, _))) => a.cmp(&b),
            _ => pieces(a.as_bytes()).cmp(pieces(b.as_bytes())),
        },
    }
}

/// A date or a timestamp as the time on its own clock, with that clock's offset from UTC if it is stated.
pub(crate) fn time_of(text: &str) -> Option<(NaiveDateTime, Option<TimeDelta>)> {
    let date_formats = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d"];
    let (date, rest) =
        date_formats.iter().find_map(|format| NaiveDate::parse_and_remainder(text, format).ok())?;
    let rest = rest.trim_start_matches(['T', 't', ' ']);
    let (clock, zone) = rest.split_at(rest.find(['Z', 'z', 'U', '+', '-']).unwrap_or(rest.len()));
    let offset = match zone.split_at_checked(1) {
        None => None,
        _ if ["Z", "z", "UTC"].contains(&zone) => Some(TimeDelta::zero()),
        Some((sign, offset)) => Some((clock_of(offset)? - NaiveTime::MIN) * if sign == "-" { -1 } else { 1 }),
    };
    Some((date.and_time(clock_of(clock.trim_end())?), offset))
}

/// A time of day, of which any later parts may be left out.
fn clock_of(text: &str) -> Option<NaiveTime> {
    let whole = if text.len() <= 2 { format!("{text:0>2}:00") } else { text.into() };
    ["%H:%M:%S%.f", "%H:%M", "%H%M", "%H%M%S%.f"]
        .iter()
        .find_map(|format| NaiveTime::parse_from_str(&whole, format).ok())
}

/// The order in which files are read: folder by folder, with runs of digits by their value.
pub(crate) fn natural_order(a: &Path, b: &Path) -> Ordering {
    let by_name = |(a, b): (&OsStr, &OsStr)| {
        pieces(a.as_encoded_bytes()).cmp(pieces(b.as_encoded_bytes())).then(a.cmp(b))
    };
    let first_difference = a.iter().zip(b).find(|(a, b)| a != b);
    first_difference.map_or_else(|| a.cmp(b), by_name)
}

/// Runs of digits by their size and digits, so that `2026-9-1` comes before `2026-10-01`.
fn pieces(text: &[u8]) -> impl Iterator<Item = (u8, usize, &[u8])> {
    text.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|piece| {
        let digits = &piece[piece.iter().take_while(|&&byte| byte == b'0').count()..];
        (if piece[0].is_ascii_digit() { b'0' } else { piece[0] }, digits.len(), digits)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_comes_back_from_its_folder() {
        for value in [Some("a/b=c%2F: é".to_owned()), None] {
            let key = ("k".to_owned(), value);
            assert_eq!(key_of(folder_of(&key).as_ref()), Some(key));
        }
    }

    #[test]
    fn times_compare_as_times_however_they_are_spelt() {
        let midnight = "2026-03-03 00:00:00.000";
        for same in ["2026-03-03", "2026-3-3", "20260303", "2026/03/03", "2026-03-03T00", "2026-03-03T00:00Z"]
        {
            assert_eq!(compare(midnight, same), Ordering::Equal, "{same}");
        }
        assert_eq!(compare("2026-03-03 00:00:00.000000+0100", "2026-03-02T23:00:00Z"), Ordering::Equal);
        assert_eq!(compare("2026-03-03 00:00:00+01:00", "2026-03-03"), Ordering::Equal);
        assert_eq!(compare("2026-03-03 09:00:00.5", "2026-03-03T09:00:00.25"), Ordering::Greater);
        assert_eq!(key_of("day=NULL".as_ref()), Some(("day".into(), None)));
    }

    #[test]
    fn runs_of_digits_sort_by_value() {
        let sorted = ["a/part.2", "a/part.10", "a-1/x", "a9/x", "a10/x", "b"];
        let mut paths = sorted.map(Path::new);
        paths.reverse();
        paths.sort_by(|a, b| natural_order(a, b));
        assert_eq!(paths, sorted.map(Path::new));
    }
}
