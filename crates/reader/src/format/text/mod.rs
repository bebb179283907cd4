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
mod table;
mod vector;

pub(crate) use self::encoding::{not_text, refuse_matrix_market};
pub(crate) use self::libsvm::open_libsvm;
pub(crate) use self::libsvm_lines::is_libsvm;
pub(crate) use self::table::open_delimited;
