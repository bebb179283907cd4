//! Tensors in safetensors files: a length, a JSON header, and the values.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::array::{Content, StoredArray, Variable, open_chosen};
use super::element::Element;
use super::table::{Candidate, Format, Holds, Opened};
use crate::error::Problem;
use crate::storage::Stream;

pub(super) const SAFETENSORS: Format =
    Format::new("safetensors", is_safetensors, open).holding(Holds::NamedArrays);

/// The limit of the format.
const MAX_HEADER: u64 = 100_000_000;

#[derive(Deserialize)]
struct Tensor {
    dtype: String,
    shape: Vec<u64>,
    data_offsets: [u64; 2],
}

/// Raw values can spell this signature by chance.
fn is_safetensors(file: &Candidate<'_>) -> bool {
    file.options.raw.is_none()
        && file.head.ends_with(&[0; 4])
        && file.stream.head(10).is_ok_and(|head| head.get(8..) == Some(b"{\""))
}

fn open(Candidate { stream, head, options, .. }: Candidate<'_>) -> Result<Opened, Problem> {
    let len = u64::from_le_bytes(*head.first_chunk().expect("it was recognised by more"));
    if len > MAX_HEADER {
        return Err(Problem::TooLarge(format!(
            "the header claims {len} bytes, and the limit is {MAX_HEADER}"
        )));
    }
    let object = stream.into_file()?;
    let mut header: BTreeMap<String, serde_json::Value> =
        serde_json::from_slice(&object.open()?.read(8, len as usize)?).map_err(Problem::damaged)?;
    header.remove("__metadata__");
    let mut variables = Vec::new();
    for (name, entry) in header {
        let Tensor { dtype, shape, data_offsets: [start, end] } =
            serde_json::from_value(entry).map_err(Problem::damaged)?;
        let element = match dtype.as_str() {
            "BOOL" => Some(Element::BOOLEAN),
            name => name.to_ascii_lowercase().parse().ok().map(Element::little_endian),
        };
        let content = element.map_or(Content::Other, |element| {
            let object = object.clone();
            let shape = shape.clone();
            let load = move || {
                let array =
                    StoredArray::contiguous(element, &shape, &object, start.saturating_add(8 + len), None)?;
                let is_sound = shape.contains(&0) || end.checked_sub(start) == Some(array.chunk_bytes());
                if is_sound {
                    Ok(array)
                } else {
                    Err(Problem::damaged("a tensor does not have the size of its shape"))
                }
            };
            Content::Numbers(element.number_type, Arc::new(load))
        });
        variables.push(Variable::new(name, &shape, content));
    }
    open_chosen(&variables, &options.array)
}

/// Whether a file is a model or a state. Any other safetensors file holds rows, and of other formats ten bytes are read.
pub(crate) fn is_model_or_state(stream: &Stream) -> Result<bool, Problem> {
    // The header comes after its 64-bit length.
    const OWN_HEADER: &[u8] = br#"{"__metadata__":{"eigenstream""#;
    Ok(stream.head(10)?.get(8..) == Some(&OWN_HEADER[..2])
        && stream.head(8 + OWN_HEADER.len())?.get(8..) == Some(OWN_HEADER))
}
