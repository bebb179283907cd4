//! What stands in for the encoder in a build without the `formats` feature. It only hands results over in memory.

use std::io;

use arrow_array::RecordBatch;

use super::columns::Columns;
use super::failure::Failure;
use super::format::Format;
use crate::files::OutputFile;

pub(crate) enum Piece {
    Batches(Vec<RecordBatch>),
    Bytes(Vec<u8>),
}

pub(crate) struct Encoder {
    pub format: Format,
    pub columns: Columns,
    pub is_verbatim: bool,
    pub preamble: Vec<u8>,
}

impl Encoder {
    pub fn new(format: Format, columns: Columns, is_verbatim: bool) -> Result<Self, Failure> {
        Ok(Self { format, columns, is_verbatim, preamble: Vec::new() })
    }

    pub fn encode(&self, batches: Vec<RecordBatch>) -> Result<Piece, Failure> {
        Ok(Piece::Batches(self.columns.joined_if_small(batches)?))
    }

    pub fn start(&self, _: Option<OutputFile>) -> Result<Writer, Failure> {
        let reason = "writing it needs the cargo feature `formats`, which this build lacks";
        Err(io::Error::new(io::ErrorKind::Unsupported, reason).into())
    }

    pub fn finish(&self, _: Writer, _: u64) -> Result<Option<OutputFile>, Failure> {
        Ok(None)
    }
}

/// None is ever started.
pub(crate) struct Writer;

impl Writer {
    pub fn add_metadata(&mut self, _: &str, _: String) {}

    pub fn append(&mut self, _: Piece) -> Result<(), Failure> {
        unreachable!("no writer is started")
    }
}
