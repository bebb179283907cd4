//! One named array of a container, with what the container says of it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::ArrayRef;
use eigenstream_block::NumberType;

use super::stored::{StoredArray, product};
use crate::error::Problem;

pub(crate) const MAX_TEXT_BYTES: u64 = 1 << 30;

/// The attributes under which a format reports a fill value of its own. Each name is what a message calls it.
pub(super) const ASSUMED_FILL: &str = "NetCDF's default fill value, which stands for _FillValue";
pub(crate) const STORE_FILL: &str = "the Zarr array's fill_value, which stands for _FillValue";

/// Finding an array's chunks takes work, so it waits until the array is wanted.
type Loader<T> = Arc<dyn Fn() -> Result<T, Problem> + Send + Sync>;

#[derive(Clone)]
pub(crate) enum Content {
    Numbers(NumberType, Loader<StoredArray>),
    Text(Loader<Vec<String>>),
    /// The values of a coordinate that is in memory.
    Held(ArrayRef),
    /// A group of other variables, which has only attributes.
    Group,
    /// Cells of a type that can't be read.
    Other,
}

#[derive(Clone, Debug)]
pub(crate) enum Attribute {
    Text(String),
    /// Some numbers, and the type that they were stored in.
    Numbers(Vec<f64>, NumberType),
}

#[derive(Clone)]
pub(crate) struct Variable {
    /// Its groups and its name, with `/` between them.
    pub path: String,
    pub shape: Vec<u64>,
    /// The name of each axis. There are none unless all have one.
    pub axes: Vec<String>,
    pub content: Content,
    pub attributes: HashMap<String, Attribute>,
    /// Whether its numbers stand for false and true.
    pub is_boolean: bool,
}

impl Variable {
    pub fn new(path: impl Into<String>, shape: &[u64], content: Content) -> Self {
        Self {
            path: path.into(),
            shape: shape.into(),
            axes: Vec::new(),
            content,
            attributes: HashMap::new(),
            is_boolean: false,
        }
    }

    pub fn with_axes(self, axes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let axes: Vec<String> = axes.into_iter().map(Into::into).collect();
        Self { axes: if axes.len() == self.shape.len() { axes } else { Vec::new() }, ..self }
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// The number of its cells. A scalar has one.
    pub fn len(&self) -> u64 {
        product(&self.shape)
    }

    pub fn text(&self, attribute: &str) -> Option<&str> {
        if let Some(Attribute::Text(text)) = self.attributes.get(attribute) {
            Some(text.trim_end_matches('\0').trim())
        } else {
            None
        }
    }

    /// The numbers of an `attribute`, and their type. Some writers store a number as text.
    pub fn numbers(&self, attribute: &str) -> Option<(Vec<f64>, NumberType)> {
        match self.attributes.get(attribute)? {
            Attribute::Numbers(numbers, number_type) => {
                Some((numbers.clone(), *number_type)).filter(|_| !numbers.is_empty())
            }
            Attribute::Text(_) => Some((vec![self.text(attribute)?.parse().ok()?], NumberType::F64)),
        }
    }

    /// The names of other variables in one of its attributes.
    pub fn mentions(&self, attribute: &str) -> impl Iterator<Item = &str> {
        self.text(attribute).unwrap_or_default().split_whitespace().filter_map(|path| path.rsplit('/').next())
    }

    /// The texts of a variable of single characters, each of which runs along its last axis.
    pub fn into_words(mut self) -> Self {
        let len = self.shape.pop().unwrap_or(1).max(1) as usize;
        let _ = self.axes.pop();
        if let Content::Numbers(_, load) = self.content {
            let word = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim_end_matches(['\0', ' ']).into();
            self.content = Content::Text(Arc::new(move || {
                let letters = load()?;
                if letters.shape.iter().product::<u64>() > MAX_TEXT_BYTES {
                    return Err(Problem::TooLarge("a coordinate has over 1 GiB of text".into()));
                }
                Ok(letters.read_all()?.chunks(len).map(word).collect())
            }));
        }
        self
    }

    /// Gives a NetCDF variable the fill value that the format assumes where it states none. Bytes have no such value.
    pub fn assume_netcdf_fill(&mut self) {
        let Content::Numbers(number_type, _) = self.content else { return };
        let fill = match number_type {
            NumberType::I16 => -32767.0,
            NumberType::U16 => u16::MAX.into(),
            NumberType::I32 => f64::from(-i32::MAX),
            NumberType::U32 => u32::MAX.into(),
            NumberType::I64 => i64::MIN as f64,
            NumberType::U64 => u64::MAX as f64,
            NumberType::F32 | NumberType::F64 => 9.969_209_968_386_869e36,
            _ => return,
        };
        if !self.attributes.contains_key("_Unsigned") && !self.attributes.contains_key("_FillValue") {
            self.attributes.insert(ASSUMED_FILL.into(), Attribute::Numbers(vec![fill], number_type));
        }
    }
}
