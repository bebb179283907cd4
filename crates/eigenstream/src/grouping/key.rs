//! The key of a group.

use std::borrow::Cow;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use eigenstream_block::{LabelBuffer, Labels};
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

/// In a label, these bytes stand for a null and lie between two values. UTF-8 has neither.
const NULL: u8 = 0xfe;
const SEPARATOR: u8 = 0xff;

/// Calls `visit` with each row's key as a label, from the key's `columns` of text.
pub(crate) fn with_labels<R>(columns: &[ArrayRef], visit: impl FnOnce(Labels<'_>) -> R) -> R {
    let columns = Vec::from_iter(columns.iter().map(AsArray::as_string::<i32>));
    if let [only] = columns[..]
        && only.null_count() == 0
    {
        return visit(Labels { offsets: only.value_offsets(), bytes: only.value_data() });
    }
    let mut joined = LabelBuffer::default();
    for row in 0..columns[0].len() {
        for (index, column) in columns.iter().enumerate() {
            if index > 0 {
                joined.write(&[SEPARATOR]);
            }
            joined.write(if column.is_valid(row) { column.value(row).as_bytes() } else { &[NULL] });
        }
        joined.end_row();
    }
    visit(joined.labels())
}

/// Numbers the keys in the order in which they first come.
#[derive(Default)]
pub(super) struct KeyTable {
    pub keys: Vec<GroupKey>,
    numbers: HashMap<Vec<u8>, u32>,
}

impl KeyTable {
    /// The number of the key that has this `label`.
    #[inline]
    pub fn number_of(&mut self, label: &[u8]) -> u32 {
        if let Some(&number) = self.numbers.get(label) {
            return number;
        }
        let value = |bytes: &[u8]| (bytes != [NULL]).then(|| String::from_utf8_lossy(bytes).into());
        let number = self.keys.len() as u32;
        self.keys.push(GroupKey(label.split(|&byte| byte == SEPARATOR).map(value).collect()));
        self.numbers.insert(label.into(), number);
        number
    }
}
