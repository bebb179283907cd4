//! One comparison of `where`, and what it makes of values that are known wholly or in part.

use std::cmp::Ordering;

use crate::catalog::keys::{Key, compare, compare_text, find_key};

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

    /// The orders that these leave out. A null is in neither set.
    pub fn complement(self) -> Self {
        Self(!self.0 & !Self::NULL.0 & Self::ANY.0)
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

/// Each operator with the orders that pass it. Of two with the same orders, the first is the usual spelling.
pub(super) const OPERATORS: [(&str, Orders); 8] = [
    ("=", Orders::EQUAL),
    ("!=", Orders::UNEQUAL),
    ("<", Orders::LESS),
    ("<=", Orders(3)),
    (">", Orders::GREATER),
    (">=", Orders(6)),
    ("==", Orders::EQUAL),
    ("<>", Orders::UNEQUAL),
];

/// A key, or a tuple of keys, against one bound or a list of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Comparison {
    pub keys: Vec<String>,
    pub passing: Orders,
    /// The tuples that it compares with. Only a list has several.
    pub bounds: Vec<Vec<String>>,
}

impl Comparison {
    /// Whether it asks only if values are equal, and not which is the larger.
    pub fn tests_equality(&self) -> bool {
        matches!(self.passing, Orders::EQUAL | Orders::UNEQUAL)
    }

    /// Its verdict on values that compare as `orders(tuple, key)` says with each value of each bound.
    pub fn verdict(&self, orders: impl Fn(usize, usize) -> Orders) -> Verdict {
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
    pub fn verdict_below(&self, keys: &[Key]) -> Verdict {
        self.verdict(|tuple, key| self.orders_of_key(keys, tuple, key).unwrap_or(Orders::ANY))
    }

    /// How one of the folder `keys` compares with one bound, if the key is among them.
    pub fn orders_of_key(&self, keys: &[Key], tuple: usize, key: usize) -> Option<Orders> {
        let Key { value, is_text, .. } = find_key(keys, &self.keys[key])?;
        let Some(value) = value else { return Some(Orders::NULL) };
        let by = |order: fn(&str, &str) -> Ordering| Orders::from(order(value, &self.bounds[tuple][key]));
        Some(match is_text {
            Some(true) => by(compare_text),
            Some(false) => by(compare),
            None => by(compare_text).or(by(compare)),
        })
    }
}

/// One spelling for all that parse alike, which parses again.
impl std::fmt::Display for Comparison {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spell = |values: &[String]| {
            let quoted = |value: &String| match () {
                _ if !value.is_empty()
                    && value.chars().all(|mark| mark.is_alphanumeric() || "_-.".contains(mark)) =>
                {
                    value.clone()
                }
                _ if value.contains('\'') => format!("\"{}\"", value.replace('"', "\"\"")),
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
