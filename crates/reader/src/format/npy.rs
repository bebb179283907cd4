//! NumPy's .npy header: a signature, a version, a length, and a Python dictionary.

use std::io::Read;

use eigenstream_block::NumberType;

use super::matrix::{self, MatrixHeader};
use super::table::{Candidate, Format, Opened};
use crate::columns::check_width;
use crate::error::Problem;

pub(super) const NPY: Format = Format::new(".npy", |file| file.head.starts_with(b"\x93NUMPY"), open);
const MAX_HEADER: u32 = 1 << 20;

fn open(Candidate { stream, .. }: Candidate<'_>) -> Result<Opened, Problem> {
    let shape = stream.look(read_header)?;
    matrix::open(stream, shape)
}

pub(super) fn read_header(reader: &mut dyn Read) -> Result<MatrixHeader, Problem> {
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
    Ok(MatrixHeader { offset: (start.len() + length_bytes + header.len()) as u64, ..shape })
}

fn parse_dictionary(header: &str) -> Result<MatrixHeader, Problem> {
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
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let number_type = match code {
        "b1" => NumberType::U8,
        _ => code.split_at_checked(1).and_then(|(letter, bytes)| format!("{letter}{}", u32::from(bytes.parse::<u8>().ok()?) * 8).parse().ok()).ok_or_else(|| {
            Problem::Unsupported(format!("the array's type is '{descr}', and only integers and floats up to 64 bits are read; convert it with astype"))
        })?,
    };
    let by_columns = match value("fortran_order")? {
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
    let (rows, width) =
        match sizes.map(str::parse).collect::<Result<Vec<u64>, _>>().map_err(|_| malformed("shape"))?[..] {
            [rows] => (rows, 1),
            [rows, width] => (rows, check_width(width)?),
            ref other => {
                return Err(Problem::Unsupported(format!(
                    "the array has {} dimensions; reshape it to one row for each sample",
                    other.len()
                )));
            }
        };
    Ok(MatrixHeader {
        rows: Some(rows),
        by_columns,
        big_endian: descr.starts_with('>'),
        ..MatrixHeader::new(number_type, width)
    })
}
