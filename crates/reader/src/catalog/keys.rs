//! Folder keys (`day=2026-01-01/`), and the order of values that are spelt as text.

use std::cmp::Ordering;
use std::ffi::OsStr;
use std::path::Path;

use crate::time::Time;

/// What Hive, Spark and pyarrow write for a null key, and what DuckDB does.
const NULL_KEYS: [&str; 2] = ["__HIVE_DEFAULT_PARTITION__", "NULL"];

/// One partition value of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    pub name: String,
    /// Nothing for a null.
    pub value: Option<String>,
    /// Whether it is text even where it looks like a number. A table's log says so, and a folder's name does not.
    pub is_text: Option<bool>,
}

/// The key that a folder's name spells, if any.
pub(crate) fn key_of(folder: &OsStr) -> Option<Key> {
    let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
    let (name, value) = folder.to_str()?.split_once('=').filter(|(name, _)| !name.is_empty())?;
    Some(Key {
        name: decode(name),
        value: (!NULL_KEYS.contains(&value)).then(|| decode(value)),
        is_text: None,
    })
}

/// The keys of the folders above `file`, outermost first.
pub(crate) fn keys_of(file: &Path) -> Vec<Key> {
    file.parent().into_iter().flatten().filter_map(key_of).collect()
}

/// The name of the folder that stands for a `key`, with the characters escaped that Hive escapes.
pub(crate) fn folder_of(Key { name, value, .. }: &Key) -> String {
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
pub(crate) fn find_key<'a>(keys: &'a [Key], name: &str) -> Option<&'a Key> {
    keys.iter().rfind(|key| key.name == name)
}

/// A whole number without the `.0` that it gets when a program holds it as a float. Any other text stays as it is.
pub fn without_zero_decimals(text: &str) -> &str {
    let is_zeros = |decimals: &str| !decimals.is_empty() && decimals.bytes().all(|digit| digit == b'0');
    match text.split_once('.') {
        Some((whole, decimals)) if is_zeros(decimals) && whole.parse::<i128>().is_ok() => whole,
        _ => text,
    }
}

/// As [`compare`], for a column that is known to hold text. Only times are equal under several spellings, since
/// `007` and `7` are two codes.
pub(crate) fn compare_text(a: &str, b: &str) -> Ordering {
    match compare(a, b) {
        Ordering::Equal if a != b && Time::parse(a).and(Time::parse(b)).is_none() => a.cmp(b),
        order => order,
    }
}

/// Two numbers compare as numbers, two dates or times as times, and any other values piece by piece.
pub(crate) fn compare(a: &str, b: &str) -> Ordering {
    let number = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
    let whole = |text: &str| without_zero_decimals(text).parse::<i128>().ok();
    if let Some((a, b)) = whole(a).zip(whole(b)) {
        a.cmp(&b)
    } else if let Some((a, b)) = number(a).zip(number(b)) {
        a.total_cmp(&b)
    } else if let Some((a, b)) = Time::parse(a).and_then(|a| Some((a, Time::parse(b)?))) {
        a.order(b)
    } else {
        pieces(a.as_bytes()).cmp(pieces(b.as_bytes()))
    }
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
            let key = Key { name: "k".into(), value, is_text: None };
            assert_eq!(key_of(folder_of(&key).as_ref()), Some(key));
        }
    }

    #[test]
    fn text_that_looks_like_a_number_is_equal_only_to_itself() {
        for (a, b) in [("1.1", "1.10"), ("007", "7"), ("3", "3.0")] {
            assert!(compare(a, b).is_eq() && compare_text(a, b).is_ne(), "{a} {b}");
        }
        assert!(compare("9007199254740993.0", "9007199254740992").is_gt());
        assert!(compare_text("2026-03-03", "2026-3-3 00:00").is_eq());
        assert_eq!(key_of("day=NULL".as_ref()).unwrap().value, None);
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
