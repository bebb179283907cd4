//! HDF5's types of numbers as ours.

use hdf5_reader::{ByteOrder, Datatype};

use crate::format::array::Element;

pub(super) fn element(datatype: &Datatype) -> Option<Element> {
    let (letter, size, order) = match datatype {
        Datatype::FixedPoint { size, signed, byte_order } => {
            (if *signed { 'i' } else { 'u' }, size, byte_order)
        }
        Datatype::FloatingPoint { size, byte_order } => ('f', size, byte_order),
        // h5py stores booleans so.
        Datatype::Enum { base, members } if members.len() == 2 => return element(base),
        _ => return None,
    };
    Some(Element {
        number_type: format!("{letter}{}", 8 * u32::from(*size)).parse().ok()?,
        is_big_endian: *order == ByteOrder::BigEndian,
    })
}

pub(super) fn is_boolean(datatype: &Datatype) -> bool {
    matches!(datatype, Datatype::Enum { members, .. } if members.iter().map(|member| &member.name).eq(["FALSE", "TRUE"]))
}
