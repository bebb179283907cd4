//! NetCDF's classic formats. NetCDF-4 is HDF5.

use std::sync::Arc;

use eigenstream_block::NumberType;
use netcdf_reader::classic::data::compute_record_stride;
use netcdf_reader::classic::header::{ClassicHeader, parse_header};
use netcdf_reader::{NcAttrValue, NcFormat, NcType, NcVariable};

use super::array::{Attribute, Content, StoredArray, Variable, c_strides, open_chosen};
use super::element::Element;
use super::table::{Candidate, Format, Holds, Opened};
use crate::decoders::catch_panic;
use crate::error::Problem;
use crate::storage::Object;

pub(super) const NETCDF: Format =
    Format::new("NetCDF", |file| matches!(file.head[..], [b'C', b'D', b'F', 1 | 2 | 5, ..]), open)
        .holding(Holds::NamedArrays);

const MAX_HEADER: u64 = 64 << 20;

fn open(Candidate { stream, head, options, .. }: Candidate<'_>) -> Result<Opened, Problem> {
    let format = match head[3] {
        1 => NcFormat::Classic,
        2 => NcFormat::Offset64,
        _ => NcFormat::Cdf5,
    };
    if head.get(4..8) == Some(&[0xff; 4]) {
        return Err(Problem::Unsupported(
            "it does not state its number of records; copy it with nccopy".into(),
        ));
    }
    let object = stream.into_file()?;
    let header = read_header(&object, format)?;
    let record = compute_record_stride(&header.variables).map_err(Problem::damaged)?;
    let variables = Vec::from_iter(header.variables.iter().map(|stored| variable(stored, record, &object)));
    open_chosen(&variables, &options.array)
}

/// A header does not state its length, so more is read until it parses.
fn read_header(object: &Object, format: NcFormat) -> Result<ClassicHeader, Problem> {
    let file = object.open()?;
    let mut len = 16 << 10;
    loop {
        let bytes = file.read(0, object.len().min(len) as usize)?;
        match catch_panic(|| Ok(parse_header(&bytes, format)))? {
            Err(netcdf_reader::Error::UnexpectedEof { .. }) if len < object.len().min(MAX_HEADER) => len *= 4,
            outcome => return outcome.map_err(Problem::damaged),
        }
    }
}

fn number_type(stored: &NcType) -> Option<NumberType> {
    Some(match stored {
        NcType::Byte => NumberType::I8,
        NcType::UByte | NcType::Char => NumberType::U8,
        NcType::Short => NumberType::I16,
        NcType::UShort => NumberType::U16,
        NcType::Int => NumberType::I32,
        NcType::UInt => NumberType::U32,
        NcType::Int64 => NumberType::I64,
        NcType::UInt64 => NumberType::U64,
        NcType::Float => NumberType::F32,
        NcType::Double => NumberType::F64,
        _ => return None,
    })
}

fn attribute(value: &NcAttrValue) -> Option<Attribute> {
    let number_type = match value {
        NcAttrValue::Chars(text) => return Some(Attribute::Text(text.clone())),
        NcAttrValue::Floats(_) => NumberType::F32,
        NcAttrValue::Doubles(_) => NumberType::F64,
        _ => NumberType::I64,
    };
    Some(Attribute::Numbers(value.as_f64_vec()?, number_type))
}

/// One `record` holds a step of each variable along the unlimited dimension.
fn variable(stored: &NcVariable, record: u64, object: &Object) -> Variable {
    let shape = Vec::from_iter(stored.dimensions.iter().map(|dimension| dimension.size));
    let object = object.clone();
    let content = number_type(&stored.dtype).map_or(Content::Other, |number_type| {
        let (shape, offset, mut strides) =
            (shape.clone(), stored.data_offset, c_strides(&shape, number_type.size()));
        if let Some(first) = strides.first_mut().filter(|_| stored.is_record_var) {
            *first = record;
        }
        let element = Element { is_big_endian: true, ..Element::little_endian(number_type) };
        Content::Numbers(
            number_type,
            Arc::new(move || {
                StoredArray::contiguous(element, &shape, &object, offset, Some(strides.clone()))
            }),
        )
    });
    let mut variable = Variable::new(&stored.name, &shape, content)
        .with_axes(stored.dimensions.iter().map(|dimension| &dimension.name));
    variable.attributes.extend(
        stored.attributes.iter().filter_map(|stored| Some((stored.name.clone(), attribute(&stored.value)?))),
    );
    variable.assume_netcdf_fill();
    if stored.dtype == NcType::Char { variable.into_words() } else { variable }
}
