//! What a command has to say.

use eigenstream::Model;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;

use crate::failure::Failure;

pub struct Outcome {
    pub text: String,
    pub json: Json,
    /// The notes that the text holds too, for when it is not printed.
    pub notes: Vec<String>,
    /// Whether the rows went to standard output, which leaves no room for a summary.
    pub stdout_is_taken: bool,
    pub drift_failure: Option<Failure>,
}

impl Outcome {
    pub fn new(text: String, json: impl Into<Json>) -> Self {
        Self { text, json: json.into(), notes: Vec::new(), stdout_is_taken: false, drift_failure: None }
    }
}

/// An object for `--json`. Its long list, if it has one, is made an item at a time while it is printed.
pub struct Json {
    pub object: Value,
    pub long_list: Option<(&'static str, LongList)>,
}

pub enum LongList {
    /// The names of a model's features.
    Names(Box<Model>),
    Items(Box<dyn Items>),
}

pub trait Items {
    fn items(&self) -> Box<dyn Iterator<Item = Value> + '_>;
}

impl From<Value> for Json {
    fn from(object: Value) -> Self {
        Self { object, long_list: None }
    }
}

impl Serialize for LongList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Names(model) => model.features().names.serialize(serializer),
            Self::Items(list) => serializer.collect_seq(list.items()),
        }
    }
}

impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (key, value) in self.object.as_object().into_iter().flatten() {
            match &self.long_list {
                Some((name, list)) if name == key => map.serialize_entry(key, list)?,
                _ => map.serialize_entry(key, value)?,
            }
        }
        map.end()
    }
}
