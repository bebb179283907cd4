//! Turning bytes into UTF-8 text.

use std::io::Read;

use crate::error::Problem;
use crate::format::table::MAX_LIST;
use crate::options::TextOptions;
use crate::storage::{Object, Stream};

pub(crate) fn not_text() -> Problem {
    Problem::Unsupported("this is neither text nor a known format; for headerless binary give [[raw]] and [[width]], and for UTF-16 give [[encoding]]".into())
}

pub(crate) fn as_utf8<R: Read>(reader: R, options: &TextOptions) -> Result<impl Read + use<R>, Problem> {
    let named = |label: &String| {
        encoding_rs::Encoding::for_label(label.as_bytes())
            .ok_or_else(|| Problem::Unsupported(format!("[[encoding]] {label} is not a known encoding")))
    };
    let encoding = options.encoding.as_ref().map(named).transpose()?;
    Ok(encoding_rs_io::DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(reader))
}

/// All of a list of names or the like, which may be compressed.
pub(crate) fn read_text(object: &Object) -> Result<String, Problem> {
    let mut text = String::new();
    let name = object.path.file_name().unwrap_or_default().display();
    let mut reader =
        as_utf8(Stream::file(object.clone()).inflated()?.read()?.0, &TextOptions::default())?.take(MAX_LIST);
    match reader.read_to_string(&mut text).map_err(Problem::from) {
        Err(Problem::Damaged(cause)) => Err(Problem::damaged(format!("{name}: {cause}"))),
        Ok(len) if len as u64 == MAX_LIST => {
            Err(Problem::TooLarge(format!("{name} is larger than the limit of 1 GiB")))
        }
        // Old Macs end their lines with a carriage return alone.
        outcome => outcome.map(|_| if text.contains('\n') { text } else { text.replace('\r', "\n") }),
    }
}
