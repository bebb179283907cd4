//! Filling the options from named values, as the command line, a TOML file and Python give them.

use eigenstream_reader::OpenOptions;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::fit::FitOptions;
use super::names::parsed;
use super::read::ReadOptions;
use crate::error::{Error, Result};
use crate::runtime::Runtime;

/// All options of a fit that a front end can pass on by name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Options {
    /// What to fit.
    #[serde(flatten)]
    pub fit: FitOptions,
    /// How to read files.
    #[serde(flatten)]
    pub read: ReadOptions,
    /// The number of workers.
    pub threads: Option<usize>,
    /// A bound on the peak memory in bytes. As a named value it may be a size such as `512M`.
    #[serde(deserialize_with = "size")]
    pub memory: Option<u64>,
    block_rows: Option<usize>,
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

impl Options {
    /// Takes each value for the field of its name, and checks them all. A null leaves the default, a
    /// number may come as text, and a list of one item as that item.
    ///
    /// ```
    /// let values = serde_json::json!({"components": 3, "exclude": "id,label", "memory": "2G"});
    /// let options = eigenstream::Options::from_values(values.as_object().unwrap())?;
    /// assert_eq!((options.fit.exclude.len(), options.memory), (2, Some(2 << 30)));
    /// # Ok::<(), eigenstream::Error>(())
    /// ```
    pub fn from_values(values: &Map<String, Value>) -> Result<Self> {
        let mut typed = Map::new();
        for (name, value) in values.iter().filter(|(_, value)| !value.is_null()) {
            typed.insert(name.clone(), typed_value(name, value)?);
        }
        let options: Self = serde_json::from_value(typed.into()).expect("each value was accepted by itself");
        options.fit.check()?;
        options.open_options().map(|_| options)
    }

    /// The threads and the memory.
    pub fn runtime(&self) -> Runtime {
        Runtime::with_limits(self.threads, self.memory, self.block_rows)
    }

    /// How to open files.
    pub fn open_options(&self) -> Result<OpenOptions> {
        self.read.resolve(&self.fit)
    }

    /// Whether some option can be applied only to files, and not to rows in memory.
    pub fn needs_files(&self) -> bool {
        ReadOptions { if_applicable: Vec::new(), ..self.read.clone() } != ReadOptions::default()
            || self.fit.cache.is_some()
    }
}

/// The form of `value` that the option of this `name` accepts.
fn typed_value(name: &str, value: &Value) -> Result<Value> {
    let mut forms = vec![value.clone()];
    if let Some(text) = value.as_str() {
        forms.extend(text.trim().parse::<u64>().map(Value::from));
        forms.extend(text.trim().parse().ok().and_then(serde_json::Number::from_f64).map(Value::from));
        forms.extend(text.parse::<bool>().map(Value::from));
        forms.push(
            if ["columns", "exclude", "group_by", "regress", "row_axes", "annotations"].contains(&name) {
                split_names(text).into()
            } else {
                [text].into()
            },
        );
    }
    let attempt = |form: &Value| serde_json::from_value::<Options>(serde_json::json!({ name: form }));
    match (forms.into_iter().find(|form| attempt(form).is_ok()), attempt(value)) {
        (_, Ok(options)) if !options.unknown.is_empty() => {
            Err(Error::InvalidOption(format!("there is no option '{name}'")))
        }
        (Some(form), _) => Ok(form),
        (None, outcome) => {
            let cause = outcome.err().map(|error| error.to_string()).unwrap_or_default();
            Err(Error::InvalidOption(format!("[[{name}]] can't be {value}: {}", in_plain_words(&cause))))
        }
    }
}

/// serde's complaint, without its repetition of the value and its names of Rust's types.
fn in_plain_words(cause: &str) -> &str {
    match cause.find("expected").map_or(cause, |start| &cause[start..]) {
        "expected usize" | "expected u64" | "expected u32" | "expected u8" => "expected a whole number",
        "expected f64" => "expected a number",
        other => other,
    }
}

/// Splits a list of column names at its commas. `\,` is a comma inside a name.
pub fn split_names(list: &str) -> Vec<String> {
    let escaped = list.replace("\\,", "\0");
    escaped.split(',').filter(|name| !name.is_empty()).map(|name| name.replace('\0', ",")).collect()
}

/// K, M, G and T are powers of 1024, with or without `B` or `iB`.
fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    let text = parsed::<D, String>(deserializer)?.unwrap_or_default().trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit.trim_end_matches('b').trim_end_matches('i'));
    match (number.trim().parse::<f64>(), power) {
        (Ok(number), Some(power)) if number > 0.0 => Ok(Some((number * 1024_f64.powi(power as i32)) as u64)),
        _ => Err(serde::de::Error::custom("expected a size such as 512M or 4G")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn from(values: Value) -> Result<Options> {
        Options::from_values(values.as_object().unwrap())
    }

    #[test]
    fn values_may_be_typed_or_text() {
        let typed = from(json!({"components": 3, "tol": 1e-8, "na": ["-9"], "memory": 1536, "skip_rows": 2}))
            .unwrap();
        let text =
            from(json!({"components": "3", "tol": "1e-8", "na": "-9", "memory": "1.5KiB", "skip_rows": "2"}))
                .unwrap();
        assert_eq!(format!("{typed:?}"), format!("{text:?}"));
        assert_eq!(from(json!({"columns": "a\\,b,c"})).unwrap().fit.columns, ["a,b", "c"]);
    }

    #[test]
    fn a_bad_value_is_refused_with_its_option() {
        for (values, expected) in [
            (json!({"colour": "red"}), "there is no option 'colour'"),
            (json!({"tol": "nan"}), "with_tolerance can't be \"nan\": expected a number"),
            (json!({"passes": "two"}), "with_max_passes can't be \"two\": expected a whole number"),
            (json!({"components": 2, "variance": 0.5}), "with_components can't be used with with_variance"),
            (json!({"raw": "f32"}), "OpenOptions::raw needs TextOptions::width"),
        ] {
            assert_eq!(from(values).unwrap_err().to_string(), expected);
        }
    }
}
