//! HDF5's types of numbers as ours.

use eigenstream_block::NumberType;
use hdf5_reader::{ByteOrder, Datatype};

use crate::format::element::Element;

pub(super) fn element(datatype: &Datatype) -> Option<Element> {
    let (letter, size, order) = match datatype {
        Datatype::FixedPoint { size, signed, byte_order } => {
            (if *signed { 'i' } else { 'u' }, size, byte_order)
        }
        Datatype::FloatingPoint { size, byte_order } => ('f', size, byte_order),
        _ if is_boolean(datatype) => return Some(Element::BOOLEAN),
        Datatype::Enum { base, members } if members.len() == 2 => return element(base),
        _ => return None,
    };
    Some(Element {
        number_type: format!("{letter}{}", 8 * u32::from(*size)).parse().ok()?,
        is_big_endian: *order == ByteOrder::BigEndian,
        is_boolean: false,
    })
}

/// The type of cells that have the size of `usual` and whose bits lie as a datatype `message` says, if we have one.
/// HDF5 lets a number take any of its cell's bits, which the n-bit filter makes use of.
pub(super) fn by_its_bits(usual: NumberType, message: &[u8]) -> Option<NumberType> {
    const INTEGER: u8 = 0;
    const FLOAT: u8 = 1;
    const PADS_WITH_ONES: u8 = 0b110;
    const IS_SIGNED: u8 = 0b1000;
    let &[class, flags, _, _, _, _, _, _, offset, _, precision, _, ref more @ ..] = message else {
        return Some(usual);
    };
    let is_whole = usize::from(precision) == 8 * usual.size();
    match (class & 0xf, more) {
        (INTEGER, _) => {
            (offset == 0 && (is_whole || flags & (PADS_WITH_ONES | IS_SIGNED) == 0)).then_some(usual)
        }
        // These are the place and the size of the exponent and of the mantissa, and the exponent's bias.
        (FLOAT, [10, 5, 0, 10, 15, 0, ..]) if is_whole => Some(NumberType::F16),
        (FLOAT, [7, 8, 0, 7, 127, 0, ..]) if is_whole => Some(NumberType::Bf16),
        (FLOAT, [23, 8, 0, 23, 127, 0, ..]) if is_whole => Some(NumberType::F32),
        (FLOAT, [52, 11, 0, 52, 255, 3, ..]) if is_whole => Some(NumberType::F64),
        (FLOAT, _) => None,
        _ => Some(usual),
    }
    .filter(|found| found.size() == usual.size())
}

/// h5py stores booleans as an enumeration of bytes.
pub(super) fn is_boolean(datatype: &Datatype) -> bool {
    let Datatype::Enum { base, members } = datatype else { return false };
    matches!(**base, Datatype::FixedPoint { size: 1, .. })
        && members.iter().map(|member| &member.name).eq(["FALSE", "TRUE"])
}
