//! The header of a file in NetCDF's classic format with 64-bit offsets, which every reader of NetCDF opens.
//!
//! The values follow it, big-endian: first each fixed variable whole, and then the records, each with one step of every
//! variable along the unlimited dimension.

const DIMENSIONS: u32 = 10;
const VARIABLES: u32 = 11;
const ATTRIBUTES: u32 = 12;

/// The types, by the format's numbers for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NcType {
    Char = 2,
    Int = 4,
    Float = 5,
    Double = 6,
}

#[derive(Clone, Debug)]
pub(crate) struct NcVariable {
    pub name: String,
    pub kind: NcType,
    /// The places of its dimensions in the header.
    pub dimensions: Vec<usize>,
    pub attributes: Vec<(&'static str, String)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct NcHeader {
    /// Each one's name and length. The unlimited one has the length 0.
    pub dimensions: Vec<(String, u64)>,
    pub attributes: Vec<(&'static str, String)>,
    pub variables: Vec<NcVariable>,
}

/// A name as the format allows it: without a slash, and with a letter, a digit or `_` at its start.
pub(crate) fn nc_name(name: &str) -> String {
    let plain =
        name.trim().replace(|mark: char| mark == '/' || mark.is_control() || mark.is_whitespace(), "_");
    if plain.starts_with(|first: char| first.is_alphanumeric() || first == '_') {
        plain
    } else {
        format!("_{plain}")
    }
}

/// The first bytes of a file that has so many `records`.
pub(crate) fn nc_start(records: u32) -> Vec<u8> {
    [*b"CDF\x02", records.to_be_bytes()].concat()
}

/// Appends a `text` and as many zeros as make `len` bytes.
pub(crate) fn push_padded(bytes: &mut Vec<u8>, text: &[u8], len: usize) {
    bytes.extend_from_slice(text);
    bytes.resize(bytes.len() + len - text.len(), 0);
}

fn push_count(bytes: &mut Vec<u8>, count: usize) {
    bytes.extend((count as u32).to_be_bytes());
}

fn push_text(bytes: &mut Vec<u8>, text: &str) {
    push_count(bytes, text.len());
    push_padded(bytes, text.as_bytes(), text.len().next_multiple_of(4));
}

fn push_list_start(bytes: &mut Vec<u8>, tag: u32, count: usize) {
    bytes.extend(if count == 0 { 0 } else { tag }.to_be_bytes());
    push_count(bytes, count);
}

fn push_attributes(bytes: &mut Vec<u8>, attributes: &[(&str, String)]) {
    push_list_start(bytes, ATTRIBUTES, attributes.len());
    for (name, text) in attributes {
        push_text(bytes, name);
        push_count(bytes, NcType::Char as usize);
        push_text(bytes, text);
    }
}

impl NcVariable {
    pub fn new(name: &str, kind: NcType, dimensions: &[usize]) -> Self {
        let encoding = (kind == NcType::Char).then(|| ("_Encoding", "utf-8".into()));
        Self {
            name: nc_name(name),
            kind,
            dimensions: dimensions.into(),
            attributes: encoding.into_iter().collect(),
        }
    }

    /// Adds an attribute, unless its `text` is empty.
    pub fn with(mut self, name: &'static str, text: &str) -> Self {
        self.attributes.extend((!text.is_empty()).then(|| (name, text.into())));
        self
    }
}

impl NcHeader {
    /// Adds a dimension, and returns its place.
    pub fn add_dimension(&mut self, name: &str, len: u64) -> usize {
        self.dimensions.push((nc_name(name), len));
        self.dimensions.len() - 1
    }

    /// The bytes of a `variable`, or of one of its records. The lengths of texts must be multiples of 4.
    fn bytes_of(&self, variable: &NcVariable) -> u64 {
        let size = match variable.kind {
            NcType::Char => 1,
            NcType::Int | NcType::Float => 4,
            NcType::Double => 8,
        };
        variable
            .dimensions
            .iter()
            .map(|&place| self.dimensions[place].1.max(1))
            .fold(size, u64::saturating_mul)
    }

    /// Its bytes, for a file without records whose fixed variables are listed first. The error is a sentence.
    pub fn encode(&self) -> Result<Vec<u8>, String> {
        for (place, variable) in self.variables.iter().enumerate() {
            if self.variables[..place].iter().any(|earlier| earlier.name == variable.name) {
                return Err(format!("two of its variables would be named '{}'", variable.name));
            } else if self.bytes_of(variable) > u64::from(u32::MAX - 3) {
                return Err(format!(
                    "'{}' would pass the format's limit of 4 GiB; choose fewer [[components]]",
                    variable.name
                ));
            }
        }
        let len = self.encode_from(0).len();
        Ok(self.encode_from(len as u64))
    }

    /// Its bytes, where the values start at an `offset`.
    fn encode_from(&self, mut offset: u64) -> Vec<u8> {
        let mut bytes = nc_start(0);
        push_list_start(&mut bytes, DIMENSIONS, self.dimensions.len());
        for (name, len) in &self.dimensions {
            push_text(&mut bytes, name);
            push_count(&mut bytes, *len as usize);
        }
        push_attributes(&mut bytes, &self.attributes);
        push_list_start(&mut bytes, VARIABLES, self.variables.len());
        for variable in &self.variables {
            push_text(&mut bytes, &variable.name);
            push_count(&mut bytes, variable.dimensions.len());
            variable.dimensions.iter().for_each(|&place| push_count(&mut bytes, place));
            push_attributes(&mut bytes, &variable.attributes);
            push_count(&mut bytes, variable.kind as usize);
            push_count(&mut bytes, self.bytes_of(variable) as usize);
            bytes.extend(offset.to_be_bytes());
            offset += self.bytes_of(variable);
        }
        bytes
    }
}
