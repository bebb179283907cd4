//! Delimited text. One thread cuts the stream into chunks of whole records, and any thread parses one.

mod chunks;
mod content;
mod encoding;
mod header;
mod labels;
mod libsvm;
mod libsvm_lines;
mod number;
mod parse;
mod records;
mod sniff;
mod style;
mod table;
mod vector;

pub(super) use self::chunks::{Chunk, HELD_BACK, chunks_of_lines};
pub(super) use self::encoding::as_utf8;
pub(crate) use self::encoding::{not_text, read_text};
pub(crate) use self::libsvm::open_libsvm;
pub(crate) use self::libsvm_lines::is_libsvm;
pub(crate) use self::table::open_delimited;
