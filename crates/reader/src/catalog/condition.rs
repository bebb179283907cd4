//! The tests of `where`: their spelling, and what they make of values that are known wholly or in part.

use std::cmp::Ordering;
use std::str::FromStr;

use super::keys::{Key, compare, find_key};

/// The ways in which some values may compare with a bound, as a set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Orders(u8);

impl Orders {
    pub const LESS: Self = Self(1);
    pub const EQUAL: Self = Self(2);
    pub const GREATER: Self = Self(4);
    /// A null compares with nothing, and so passes no test.
    pub const NULL: Self = Self(8);
    pub const UNEQUAL: Self = Self(5);
    pub const ANY: Self = Self(15);

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Those of all values from one that compares as `lowest` to one that compares as `highest`.
    pub fn between(lowest: Ordering, highest: Ordering) -> Self {
        let all = [Ordering::Less, Ordering::Equal, Ordering::Greater].into_iter();
        all.filter(|order| (lowest..=highest).contains(order)).map(Self::from).fold(Self(0), Self::or)
    }

    /// Those of a tuple, where the `later` values decide only among equals.
    fn then(self, later: impl FnOnce() -> Self) -> Self {
        if self.0 & Self::EQUAL.0 == 0 { self } else { Self(self.0 & !Self::EQUAL.0).or(later()) }
    }
}

impl From<Ordering> for Orders {
    fn from(order: Ordering) -> Self {
        Self(1 << (order as i8 + 1))
    }
}

/// What a test makes of some rows. The verdict of several tests is the least of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    AllFail,
    Unknown,
    AllPass,
}

const OPERATORS: [(&str, Orders); 8] = [
    ("=", Orders::EQUAL),
    ("!=", Orders::UNEQUAL),
    ("<", Orders::LESS),
    ("<=", Orders(3)),
    (">", Orders::GREATER),
    (">=", Orders(6)),
    ("==", Orders::EQUAL),
    ("<>", Orders::UNEQUAL),
];
const USAGE: &str = "expected KEY, then one of = != < <= > >= in, then VALUE, such as day>=2026-01-01";

/// A test of a column or a folder key, such as `day>=2026-01-01` or `device in p1,p2`.
///
/// The operators are `=`, `!=`, `<`, `<=`, `>`, `>=`, `in` and `not in`. Several keys compare as a tuple, as in
/// `year,month>=2025,12`. A null passes no test.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    keys: Vec<String>,
    pub(crate) passing: Orders,
    /// The tuples that it compares with. Only a list has several.
    pub(crate) bounds: Vec<Vec<String>>,
}

impl Condition {
    /// The columns or folder keys that it tests.
    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    /// Its verdict on values that compare as `orders(tuple, key)` says with each value of each bound.
    pub(crate) fn verdict(&self, orders: impl Fn(usize, usize) -> Orders) -> Verdict {
        let of_tuple = |tuple: usize| {
            let found =
                (0..self.keys.len()).fold(Orders::EQUAL, |so_far, key| so_far.then(|| orders(tuple, key)));
            match found.0 & self.passing.0 {
                0 => Verdict::AllFail,
                passed if passed == found.0 => Verdict::AllPass,
                _ => Verdict::Unknown,
            }
        };
        let verdicts = (0..self.bounds.len()).map(of_tuple);
        if self.passing == Orders::EQUAL { verdicts.max() } else { verdicts.min() }.expect("there is a bound")
    }

    /// Its verdict on the rows below these folder `keys`.
    pub(crate) fn verdict_below(&self, keys: &[Key]) -> Verdict {
        self.verdict(|tuple, key| self.orders_of_key(keys, tuple, key).unwrap_or(Orders::ANY))
    }

    /// How one of the folder `keys` compares with one bound, if the key is among them.
    pub(crate) fn orders_of_key(&self, keys: &[Key], tuple: usize, key: usize) -> Option<Orders> {
        let value = find_key(keys, &self.keys[key])?.as_deref();
        Some(value.map_or(Orders::NULL, |value| compare(value, &self.bounds[tuple][key]).into()))
    }
}

/// The verdict of all `conditions` on the rows below these folder `keys`.
pub(crate) fn verdict_below(conditions: &[Condition], keys: &[Key]) -> Verdict {
    conditions.iter().map(|condition| condition.verdict_below(keys)).min().unwrap_or(Verdict::AllPass)
}

fn is_operator(character: char) -> bool {
    "<>=!".contains(character)
}

/// The values in `text`, each without its quotes. Only a `list` is cut at its commas, and may have brackets.
fn values_in(text: &str, is_list: bool) -> Result<Vec<String>, String> {
    let is_filler =
        |marks: &'static str| move |mark: char| mark.is_whitespace() || (is_list && marks.contains(mark));
    let (mut values, mut rest) = (Vec::new(), text);
    loop {
        rest = rest.trim_start_matches(is_filler("(["));
        let quoted = rest.strip_prefix(['\'', '"']).and_then(|inside| inside.split_once(&rest[..1]));
        let (value, after) = quoted.unwrap_or_else(|| {
            let (value, after) = rest.split_at(rest.find(',').filter(|_| is_list).unwrap_or(rest.len()));
            (value.trim_end_matches(is_filler(")]")), after)
        });
        let after = after.trim_start_matches(is_filler(")]"));
        let next = after.strip_prefix(',').filter(|_| is_list);
        if (quoted.is_none() && value.contains(is_operator)) || (next.is_none() && !after.is_empty()) {
            return Err("give each condition its own [[where]]; a row must pass them all".into());
        } else if quoted.is_none() && value.is_empty() {
            return Err(USAGE.into());
        }
        values.push(value.into());
        match next {
            Some(next) => rest = next,
            None => return Ok(values),
        }
    }
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let unquoted = text[..text.find(['\'', '"']).unwrap_or(text.len())].to_ascii_lowercase();
        let word = [(" not in ", Orders::UNEQUAL), (" in ", Orders::EQUAL)]
            .into_iter()
            .find_map(|(word, passing)| Some((unquoted.find(word)?, word.len(), passing)))
            .filter(|_| !unquoted.contains(is_operator));
        let symbol = text.find(is_operator).and_then(|start| {
            let len = text[start..].find(|character| !is_operator(character))?;
            let (_, passing) = OPERATORS.iter().find(|(symbol, _)| *symbol == &text[start..start + len])?;
            Some((start, len, *passing))
        });
        let (start, len, passing) = word.or(symbol).ok_or(USAGE)?;
        let keys = values_in(&text[..start], text[..start].contains(','))?;
        let values = values_in(&text[start + len..], word.is_some() || keys.len() > 1)?;
        if !values.len().is_multiple_of(keys.len()) || (word.is_none() && values.len() > keys.len()) {
            return Err(format!("its {} keys need as many values, such as year,month>=2025,12", keys.len()));
        }
        let mut bounds: Vec<Vec<String>> = values.chunks(keys.len()).map(<[String]>::to_vec).collect();
        bounds.sort();
        bounds.dedup();
        Ok(Self { keys, passing, bounds })
    }
}

/// One spelling for all that parse alike, which parses again.
impl std::fmt::Display for Condition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spell = |values: &[String]| {
            let quoted = |value: &String| match () {
                _ if !value.is_empty()
                    && value.chars().all(|mark| mark.is_alphanumeric() || "_-.".contains(mark)) =>
                {
                    value.clone()
                }
                _ if value.contains('\'') => format!("\"{value}\""),
                _ => format!("'{value}'"),
            };
            values.iter().map(quoted).collect::<Vec<_>>().join(",")
        };
        let symbol = OPERATORS.iter().find(|(_, passing)| *passing == self.passing).expect("it was parsed").0;
        let operator = match (self.bounds.len(), self.passing) {
            (1, _) => symbol,
            (_, Orders::EQUAL) => " in ",
            _ => " not in ",
        };
        write!(f, "{}{operator}{}", spell(&self.keys), spell(&self.bounds.concat()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::keys::keys_of;

    fn verdict(condition: &str, folders: &str) -> Verdict {
        let parsed: Condition = condition.parse().unwrap();
        assert_eq!(parsed.to_string().parse(), Ok(parsed.clone()));
        parsed.verdict_below(&keys_of(format!("{folders}/file").as_ref()))
    }

    #[test]
    fn numbers_and_dates_compare_by_value() {
        for (condition, folders) in [
            ("hour > 9", "hour=10"),
            ("day>='2026-9-1'", "day=2026-10-01"),
            ("day=2026-9-1", "day=2026-09-01"),
            ("t<-1.5", "t=-2"),
            ("zone!=eu", "zone=us"),
            ("name=a,b (c)", "name=a,b (c)"),
            ("time in ms>=5", "time in ms=7"),
            ("zone IN ('a,b', \"c=d\")", "zone=c%3Dd"),
            ("zone not in eu,us", "zone=asia"),
            ("(a, b) in (1, 2), (3, 4)", "a=3/b=4"),
        ] {
            assert_eq!(verdict(condition, folders), Verdict::AllPass, "{condition}");
        }
        for (condition, folders) in [
            ("hour>9", "hour=09"),
            ("zone!=eu", "zone=NULL"),
            ("zone not in eu,us", "zone=us"),
            ("a,b in 1,2,3,4", "a=1/b=4"),
        ] {
            assert_eq!(verdict(condition, folders), Verdict::AllFail, "{condition}");
        }
    }

    #[test]
    fn a_tuple_is_decided_by_its_first_difference() {
        let verdicts = ["year=2024", "year=2025", "year=2026", "year=2025/month=11", "year=2025/month=12"]
            .map(|folders| verdict("year,month>=2025,12", folders));
        assert_eq!(
            verdicts,
            [Verdict::AllFail, Verdict::Unknown, Verdict::AllPass, Verdict::AllFail, Verdict::AllPass]
        );
    }

    #[test]
    fn what_is_no_condition() {
        for bad in [
            "day",
            "=1",
            "day=",
            "day=>1",
            "a>1 and b<2",
            "a='x' or b",
            "a,b>=1",
            "a,b=1,2,3,4",
            "a in ",
            "a in 1,,2",
        ] {
            assert!(bad.parse::<Condition>().is_err(), "{bad}");
        }
    }
}
