//! Telling from their spelling alone whether two filters can pass the same row.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::catalog::{Comparison, Condition, Verdict, compare, compare_text};

/// The conditions that chose some of a file's rows. The default passes all rows.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RowFilter(Vec<Condition>);

/// The values of some keys, those of a bound or the next below or above them, and how such values are ordered.
#[derive(Clone, Copy)]
struct Point<'a> {
    values: &'a [String],
    side: Ordering,
    /// Whether values that look like numbers are text. The spelling of a filter does not tell.
    are_text: bool,
}

impl RowFilter {
    pub(crate) fn new(mut conditions: Vec<Condition>) -> Self {
        conditions.sort_by_cached_key(ToString::to_string);
        conditions.dedup();
        Self(conditions)
    }

    /// Whether it passes all rows.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The conditions, all of which a row must pass.
    pub fn conditions(&self) -> &[Condition] {
        &self.0
    }

    /// Whether it is certain that no row passes both filters.
    pub fn is_apart_from(&self, other: &Self) -> bool {
        self.0.iter().filter_map(Condition::comparison).any(|Comparison { keys, .. }| {
            !self.points(other, keys).any(|point| self.passes(keys, point) && other.passes(keys, point))
        })
    }

    /// Whether it is certain that every row that passes `other` passes this filter too.
    pub fn covers(&self, other: &Self) -> bool {
        let is_implied = |condition: &Condition| {
            let Some(Comparison { keys, .. }) = condition.comparison() else { return false };
            // A null fails this condition, and `other` may let it through.
            other.on(keys).next().is_some()
                && self
                    .points(other, keys)
                    .all(|point| self.passes(keys, point) || !other.passes(keys, point))
        };
        self.0.iter().all(|condition| other.0.contains(condition) || is_implied(condition))
    }

    /// The comparisons of just these `keys` that every row must pass.
    fn on<'a>(&'a self, keys: &'a [String]) -> impl Iterator<Item = &'a Comparison> {
        self.0.iter().filter_map(Condition::comparison).filter(move |comparison| comparison.keys == keys)
    }

    /// No comparison changes its verdict between two neighbouring bounds, so these points stand for all values.
    fn points<'a>(&'a self, other: &'a Self, keys: &'a [String]) -> impl Iterator<Item = Point<'a>> {
        let bounds = self.on(keys).chain(other.on(keys)).flat_map(|comparison| &comparison.bounds);
        bounds.flat_map(|values| {
            let sides = [Ordering::Less, Ordering::Equal, Ordering::Greater].into_iter();
            sides.flat_map(move |side| [false, true].map(|are_text| Point { values, side, are_text }))
        })
    }

    fn passes(&self, keys: &[String], Point { values, side, are_text }: Point<'_>) -> bool {
        self.on(keys).all(|comparison| {
            let orders = |tuple: usize, key: usize| {
                let value = &values[key];
                let bound = &comparison.bounds[tuple][key];
                let is_number = !are_text && value.parse::<f64>().is_ok();
                let order = if is_number { compare(value, bound) } else { compare_text(value, bound) };
                if key + 1 == keys.len() { order.then(side) } else { order }.into()
            };
            comparison.verdict(orders) == Verdict::AllPass
        })
    }
}

impl From<RowFilter> for String {
    fn from(filter: RowFilter) -> Self {
        filter.0.iter().map(ToString::to_string).collect::<Vec<_>>().join("\0")
    }
}

impl TryFrom<String> for RowFilter {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.split_terminator('\0').map(str::parse).collect::<Result<_, _>>().map(Self::new)
    }
}

impl std::fmt::Display for RowFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&String::from(self.clone()).replace('\0', " and "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filter(text: &str) -> RowFilter {
        text.replace(';', "\0").try_into().unwrap()
    }

    #[test]
    fn filters_that_share_no_row() {
        for (a, b) in [
            ("d=1", "d=2"),
            ("t>=1;t<2", "t>=2;t<3"),
            ("p in a,b;d=1", "p=c"),
            ("y,m<2026,1", "y,m=2026,1"),
            ("p=p1", "p=p01"),
        ] {
            assert!(filter(a).is_apart_from(&filter(b)) && filter(b).is_apart_from(&filter(a)), "{a} {b}");
        }
        for (a, b) in [
            ("d=1", "d=1.0"),
            ("t<=2", "t>=2"),
            ("d=1", "p=a"),
            ("d=1", ""),
            ("d!=1", "d!=2"),
            ("d=1 or d=2", "d=2"),
        ] {
            assert!(!filter(a).is_apart_from(&filter(b)) && !filter(b).is_apart_from(&filter(a)), "{a} {b}");
        }
    }

    #[test]
    fn filters_that_cover_others() {
        for (wide, narrow) in [("", "d=1"), ("d>=1", "d=2"), ("d=1", "d=1;p=a"), ("p in a,b,c", "p in c,a")] {
            assert!(
                filter(wide).covers(&filter(narrow)) && !filter(narrow).covers(&filter(wide)),
                "{wide} {narrow}"
            );
        }
        assert!(!filter("v=1.1").covers(&filter("v=1.10")) && !filter("d=1").covers(&filter("d=1 or d=2")));
    }
}
