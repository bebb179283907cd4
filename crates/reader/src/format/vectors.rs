//! The formats of the nearest-neighbour benchmarks.

use eigenstream_block::NumberType;

use super::matrix::{self, MatrixHeader};
use super::table::{Candidate, Format, Opened};
use crate::columns::check_width;
use crate::error::Problem;

pub(super) const VECTORS: Format = Format::new("vector", |file| Kind::of(file.extension).is_some(), open);

#[derive(Clone, Copy)]
enum Kind {
    /// Each row starts with its width, as a 32-bit integer.
    Vecs(NumberType),
    /// The file starts with its rows and its width, as 32-bit integers.
    Bin(NumberType),
}

impl Kind {
    pub fn of(extension: &str) -> Option<Self> {
        Some(match extension {
            "fvecs" => Self::Vecs(NumberType::F32),
            "bvecs" => Self::Vecs(NumberType::U8),
            "ivecs" => Self::Vecs(NumberType::I32),
            "fbin" => Self::Bin(NumberType::F32),
            "u8bin" => Self::Bin(NumberType::U8),
            "i8bin" => Self::Bin(NumberType::I8),
            _ => return None,
        })
    }
}

fn open(Candidate { stream, extension, .. }: Candidate<'_>) -> Result<Opened, Problem> {
    let head = stream.head(8)?;
    let integer = |index: usize| {
        let bytes =
            head.as_chunks().0.get(index).ok_or_else(|| Problem::damaged("it ends inside its header"));
        bytes.map(|bytes| u64::from(u32::from_le_bytes(*bytes)))
    };
    let shape = match Kind::of(extension).expect("it was recognised by that") {
        Kind::Vecs(number_type) => {
            MatrixHeader { width_prefix: true, ..MatrixHeader::new(number_type, check_width(integer(0)?)?) }
        }
        Kind::Bin(number_type) => MatrixHeader {
            offset: 8,
            rows: Some(integer(0)?),
            ..MatrixHeader::new(number_type, check_width(integer(1)?)?)
        },
    };
    matrix::open(stream, shape)
}
