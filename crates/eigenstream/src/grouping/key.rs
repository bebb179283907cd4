//! The key of a group.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use eigenstream_reader::{first_few, without_zero_decimals};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// The value of each column that rows are grouped by, as text. A null is a value like any other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupKey(pub Vec<Option<String>>);

impl<T: Into<String>> FromIterator<T> for GroupKey {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(values.into_iter().map(|value| Some(value.into())).collect())
    }
}

impl GroupKey {
    /// The same key with `3` for `3.0`. A number is one or the other by whether its file holds integers or floats.
    pub(crate) fn plain(&self) -> Self {
        Self(
            self.0
                .iter()
                .map(|value| value.as_deref().map(|value| without_zero_decimals(value).into()))
                .collect(),
        )
    }

    /// Its one value, or else the list of them.
    pub fn to_json(&self) -> serde_json::Value {
        if let [only] = &self.0[..] { serde_json::json!(only) } else { serde_json::json!(self.0) }
    }
}

impl std::fmt::Display for GroupKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spell = |value: &Option<String>| {
            value.as_ref().map_or(Cow::from("null"), |value| format!("'{value}'").into())
        };
        f.write_str(&self.0.iter().map(spell).collect::<Vec<_>>().join("/"))
    }
}

/// The first few `keys`, and how many more there are.
pub(crate) fn name_some<'a>(keys: impl ExactSizeIterator<Item = &'a GroupKey>) -> String {
    first_few(keys.map(ToString::to_string), 12)
}

/// Numbers the keys in the order in which they first come.
#[derive(Default)]
pub(super) struct KeyTable {
    pub keys: Vec<GroupKey>,
    numbers: HashMap<Vec<u8>, u32>,
}

impl KeyTable {
    /// The number of each row's key, which is in some `columns` of text.
    pub fn numbers_of(&mut self, columns: &[ArrayRef]) -> Vec<u32> {
        let (columns, mut joined) =
            (Vec::from_iter(columns.iter().map(AsArray::as_string::<i32>)), Vec::new());
        let number = |row: usize| {
            let values = || columns.iter().map(|column| column.is_valid(row).then(|| column.value(row)));
            // UTF-8 has neither of these two bytes.
            let mut parts = values().map(|value| value.map_or(&[0xfe][..], str::as_bytes));
            let spelt = if columns.len() == 1 {
                parts.next().unwrap_or_default()
            } else {
                joined.clear();
                for part in parts {
                    joined.extend_from_slice(part);
                    joined.push(0xff);
                }
                &joined
            };
            self.numbers.get(spelt).copied().unwrap_or_else(|| {
                self.keys.push(GroupKey(values().map(|value| value.map(Into::into)).collect()));
                *self.numbers.entry(spelt.into()).or_insert(self.keys.len() as u32 - 1)
            })
        };
        (0..columns[0].len()).map(number).collect()
    }
}
