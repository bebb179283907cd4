//! The JSON that describes a Zarr array, in either version.

use base64::Engine;
use eigenstream_block::NumberType;
use serde::Deserialize;
use serde_json::Value;

use crate::error::Problem;
use crate::format::array::{Attribute, STORE_FILL};
use crate::format::element::Element;
use crate::format::json_lines::parse_leniently;
use crate::format::npy::element_of;
use crate::storage::Folder;

const MAX_JSON: u64 = 64 << 20;

pub(super) enum Node {
    /// A group, with its attributes.
    Group(Value),
    Array(Box<Metadata>),
}

pub(super) struct Metadata {
    pub shape: Vec<u64>,
    pub is_version_2: bool,
    pub json: Value,
    attributes: Value,
}

pub(super) enum Cells {
    Numbers(Element),
    Text(Spelling),
}

/// How a chunk holds its texts.
#[derive(Clone, Copy)]
pub(super) enum Spelling {
    /// Their number, and then each one's length and its UTF-8.
    Counted,
    /// This many bytes of each, padded with zeros.
    Padded(u64),
    Utf32(u64),
}

fn read_json(folder: &Folder, name: &str) -> Result<Option<Value>, Problem> {
    let Some(object) = folder.file(name)? else { return Ok(None) };
    if object.len() > MAX_JSON {
        return Err(Problem::TooLarge(format!("its {name} is larger than the limit of 64 MiB")));
    }
    let bytes = object.open()?.read(0, object.len() as usize)?;
    parse_leniently(&bytes)
        .map(Some)
        .map_err(|error| Problem::damaged(format!("{}: {error}", object.path.display())))
}

/// The lengths in a list of the metadata.
pub(super) fn lengths(list: &Value) -> Result<Vec<u64>, Problem> {
    Vec::deserialize(list).map_err(|_| Problem::damaged("an array has no valid shape, or no regular chunks"))
}

/// The name of a codec, a type or another choice, in any of its spellings.
pub(super) fn name_of(choice: &Value) -> &str {
    let name = choice.as_str().or(choice["name"].as_str()).or(choice["id"].as_str());
    name.unwrap_or_default().trim_start_matches("numcodecs.")
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The attributes in a JSON `object` that are text or numbers.
pub(super) fn attributes_in(object: &Value) -> impl Iterator<Item = (String, Attribute)> {
    object
        .as_object()
        .into_iter()
        .flatten()
        .filter_map(|(name, value)| Some((name.clone(), attribute(name, value)?)))
}

fn attribute(name: &str, value: &Value) -> Option<Attribute> {
    let values = if value.is_array() { items(value) } else { std::slice::from_ref(value) };
    // xarray spells a float's fill value as its bytes.
    let decoded = |text: &str| {
        Some(f64::from_le_bytes(base64::prelude::BASE64_STANDARD.decode(text).ok()?.try_into().ok()?))
    };
    match value.as_str() {
        Some(text) => Some(
            decoded(text)
                .filter(|_| name == "_FillValue")
                .map_or(Attribute::Text(text.into()), |fill| Attribute::Numbers(vec![fill], NumberType::F64)),
        ),
        None if value.is_boolean() => Some(Attribute::Text(value.to_string())),
        None => {
            let number_type =
                if values.iter().any(Value::is_f64) { NumberType::F64 } else { NumberType::I64 };
            Some(Attribute::Numbers(values.iter().map(Value::as_f64).collect::<Option<_>>()?, number_type))
        }
    }
}

impl Node {
    pub fn read(folder: &Folder) -> Result<Option<Self>, Problem> {
        let (json, attributes, is_version_2) = if let Some(mut json) = read_json(folder, "zarr.json")? {
            let attributes = json["attributes"].take();
            if json["node_type"] != "array" {
                return Ok(Some(Self::Group(attributes)));
            }
            (json, attributes, false)
        } else if let Some(json) = read_json(folder, ".zarray")? {
            (json, read_json(folder, ".zattrs")?.unwrap_or_default(), true)
        } else if folder.file(".zgroup")?.is_some() {
            return Ok(Some(Self::Group(read_json(folder, ".zattrs")?.unwrap_or_default())));
        } else {
            return Ok(None);
        };
        Ok(Some(Self::Array(
            Metadata { shape: lengths(&json["shape"])?, is_version_2, json, attributes }.into(),
        )))
    }
}

impl Metadata {
    pub fn axes(&self) -> Vec<String> {
        let names = if self.is_version_2 {
            &self.attributes["_ARRAY_DIMENSIONS"]
        } else {
            &self.json["dimension_names"]
        };
        items(names).iter().filter_map(|name| Some(name.as_str()?.into())).collect()
    }

    /// Its cells, in the byte order that their type states.
    pub fn cells(&self) -> Option<Cells> {
        let data_type = &self.json[if self.is_version_2 { "dtype" } else { "data_type" }];
        let name = name_of(data_type);
        let stated = data_type["configuration"]["length_bytes"].as_u64();
        let letters = |code: &str| name.strip_prefix(code)?.parse::<u32>().ok().map(u64::from);
        let spelling = match name {
            "|O" if items(&self.json["filters"]).iter().any(|filter| name_of(filter) == "vlen-utf8") => {
                Some(Spelling::Counted)
            }
            "string" => Some(Spelling::Counted),
            "fixed_length_utf32" => stated.map(Spelling::Utf32),
            "null_terminated_bytes" => stated.map(Spelling::Padded),
            _ => {
                letters("<U").map(|count| Spelling::Utf32(4 * count)).or(letters("|S").map(Spelling::Padded))
            }
        };
        let element = match name {
            _ if self.is_version_2 => element_of(name),
            "bool" => Some(Element::BOOLEAN),
            _ => name
                .replace("uint", "u")
                .replace("int", "i")
                .replace("float", "f")
                .parse()
                .ok()
                .map(Element::little_endian),
        };
        spelling.map(Cells::Text).or(element.map(Cells::Numbers))
    }

    pub fn attributes(&self) -> Vec<(String, Attribute)> {
        // In version 2, xarray keeps that as the array's own fill value. Without named axes, it is a value like any other.
        let is_marker =
            self.is_version_2 && !self.axes().is_empty() && self.attributes.get("_FillValue").is_none();
        let fill = attribute(STORE_FILL, &self.json["fill_value"])
            .filter(|_| is_marker)
            .map(|fill| (STORE_FILL.into(), fill));
        fill.into_iter().chain(attributes_in(&self.attributes)).collect()
    }

    pub fn is_boolean(&self) -> bool {
        self.json["dtype"] == "|b1" || name_of(&self.json["data_type"]) == "bool"
    }

    /// The little-endian bytes of each cell of a chunk that is absent.
    pub fn fill(&self, number_type: NumberType) -> Result<Vec<u8>, Problem> {
        let fill = &self.json["fill_value"];
        let whole = fill.as_u64().or(fill.as_i64().map(i64::cast_unsigned)).or(fill.as_bool().map(u64::from));
        let float = fill.as_f64().or(fill.as_str().and_then(|text| text.parse().ok()));
        let spelt = fill.as_str().and_then(|text| u64::from_str_radix(text.strip_prefix("0x")?, 16).ok());
        let bits = match number_type {
            _ if fill.is_null() || matches!(self.cells(), Some(Cells::Text(_))) => Some(0),
            NumberType::F64 => float.map(f64::to_bits),
            NumberType::F32 => float.map(|float| (float as f32).to_bits().into()),
            NumberType::F16 => float.map(|float| half::f16::from_f64(float).to_bits().into()),
            NumberType::Bf16 => float.map(|float| half::bf16::from_f64(float).to_bits().into()),
            _ => whole.or(float.map(|float| (float as i64).cast_unsigned())),
        };
        let bits = spelt.or(bits).ok_or_else(|| Problem::damaged("an array has no valid fill value"))?;
        Ok(bits.to_le_bytes()[..number_type.size()].into())
    }
}
