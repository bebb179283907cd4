//! NumPy's .npy header: a signature, a version, a length, and a Python dictionary.

use std::io::Read;

use super::array::{Axes, StoredArray, c_strides, open_lone};
use super::element::Element;
use super::matrix::{self, MatrixHeader};
use super::table::{Format, Holds, Opened};
use crate::columns::check_width;
use crate::error::Problem;
use crate::options::ArrayOptions;
use crate::storage::Stream;

pub(super) const NPY: Format = Format::new(
    ".npy",
    |file| file.head.starts_with(b"\x93NUMPY"),
    |file| open(file.stream, &file.options.array),
)
.holding(Holds::OneArray);

const MAX_HEADER: u32 = 1 << 20;

pub(super) struct Header {
    pub element: Element,
    pub shape: Vec<u64>,
    is_fortran: bool,
    /// Where the values start.
    pub offset: u64,
}

pub(super) fn open(stream: Stream, options: &ArrayOptions) -> Result<Opened, Problem> {
    let Header { element, shape, is_fortran, offset } = stream.preview(read_header)?;
    let axes = Axes::new(shape.len(), &[], options)?;
    let (rows, width) = axes.matrix_shape(&shape);
    let by_columns = is_fortran && shape.len() > 1;
    // Most arrays are a matrix as they lie, which can be read from a stream too.
    if axes.order.is_sorted()
        && (!by_columns || (shape.len() == 2 && axes.of_rows == 1 && stream.plain_file().is_some()))
    {
        let matrix = MatrixHeader::new(element.number_type, check_width(width)?);
        return matrix::open(
            stream,
            MatrixHeader { rows: Some(rows), offset, by_columns, element, ..matrix },
        );
    }
    let reversed = |values: &[u64]| Vec::from_iter(values.iter().rev().copied());
    let strides = is_fortran.then(|| reversed(&c_strides(&reversed(&shape), element.number_type.size())));
    open_lone(StoredArray::contiguous(element, &shape, &stream.into_file()?, offset, strides)?, options)
}

pub(super) fn read_header(reader: &mut dyn Read) -> Result<Header, Problem> {
    let (mut start, mut length) = ([0; 8], [0; 4]);
    reader.read_exact(&mut start)?;
    let length_bytes = match start[6] {
        1 => 2,
        2 | 3 => 4,
        version => return Err(Problem::Unsupported(format!(".npy version {version} is not supported"))),
    };
    reader.read_exact(&mut length[..length_bytes])?;
    let length = u32::from_le_bytes(length);
    if length > MAX_HEADER {
        return Err(Problem::TooLarge(format!(
            "the header claims {length} bytes, and the limit is {MAX_HEADER}"
        )));
    }
    let mut header = vec![0; length as usize];
    reader.read_exact(&mut header)?;
    let shape = parse_dictionary(&String::from_utf8_lossy(&header))?;
    Ok(Header { offset: (start.len() + length_bytes + header.len()) as u64, ..shape })
}

fn parse_dictionary(header: &str) -> Result<Header, Problem> {
    let header = header.replace('"', "'");
    let malformed = |key: &str| Problem::damaged(format!("its header has no valid '{key}'"));
    let value = |key: &str| {
        let after = header
            .split_once(&format!("'{key}'"))
            .and_then(|(_, after)| after.trim_start().strip_prefix(':'));
        after.map(str::trim_start).ok_or_else(|| malformed(key))
    };

    let descr = value("descr")?
        .strip_prefix('\'')
        .and_then(|rest| rest.split_once('\''))
        .map_or("records", |(descr, _)| descr);
    let element = element_of(descr).ok_or_else(|| {
Problem::Unsupported(format!("the array's type is '{descr}', and only integers and floats up to 64 bits are read; convert it with astype"))
})?;
    let is_fortran = match value("fortran_order")? {
        flag if flag.starts_with("True") => true,
        flag if flag.starts_with("False") => false,
        _ => return Err(malformed("fortran_order")),
    };
    let (sizes, _) = value("shape")?
        .strip_prefix('(')
        .and_then(|rest| rest.split_once(')'))
        .ok_or_else(|| malformed("shape"))?;
    // Python 2 wrote long integers with an L.
    let sizes =
        sizes.split(',').map(|size| size.trim().trim_end_matches('L')).filter(|size| !size.is_empty());
    let shape = sizes.map(str::parse).collect::<Result<_, _>>().map_err(|_| malformed("shape"))?;
    Ok(Header { element, shape, is_fortran, offset: 0 })
}

/// The cells that one of NumPy's codes stands for, such as `<f4`, if they are numbers.
pub(super) fn element_of(descr: &str) -> Option<Element> {
    let number_type = match descr.trim_start_matches(['<', '>', '|', '=']).split_at_checked(1)? {
        ("b", "1") => return Some(Element::BOOLEAN),
        (letter, bytes) => format!("{letter}{}", u32::from(bytes.parse::<u8>().ok()?) * 8).parse().ok()?,
    };
    Some(Element { is_big_endian: descr.starts_with('>'), ..Element::little_endian(number_type) })
}
