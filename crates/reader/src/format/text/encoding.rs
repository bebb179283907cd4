//! Turning bytes into UTF-8 text, and refusing text that is no table.

use std::io::Read;

use crate::error::Problem;
use crate::options::TextOptions;
use crate::storage::Stream;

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

/// Its lines of row, column and value would pass for a table of three features.
pub(crate) fn refuse_matrix_market(stream: &Stream, options: &TextOptions) -> Result<(), Problem> {
    const BANNER: &[u8] = b"%matrixmarket";
    let mut head = Vec::new();
    stream.look(|reader| Ok(as_utf8(reader, options)?.take(32).read_to_end(&mut head)?))?;
    if head.starts_with(b"%") && head.windows(BANNER.len()).any(|word| word.eq_ignore_ascii_case(BANNER)) {
        return Err(Problem::Unsupported("this is a Matrix Market file, which is not read; convert it with scipy.io.mmread and scipy.sparse.save_npz, as a CSR matrix with one row for each sample".into()));
    }
    Ok(())
}
