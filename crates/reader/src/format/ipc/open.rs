//! Telling the file format from the stream format.

use super::decoder::MARKER;
use super::file::File;
use super::stream::IpcStream;
use crate::decoders::catch_panic;
use crate::error::Problem;
use crate::format::table::{Candidate, Format, Opened};
use crate::storage::Object;

/// Whether a file that starts with these eight bytes is a stream. One without markers starts with the
/// length that aligns its first message, and then with the small offset of that message's root.
fn starts_a_stream(head: &[u8]) -> bool {
    head.starts_with(&MARKER) || matches!(*head, [low, _, _, 0, 4..=64, 0, 0, 0] if low % 8 == 4)
}

pub(crate) const ARROW: Format = Format::new("Arrow", is_arrow, open);

/// A stream has no signature of its own, so raw values can look like one.
fn is_arrow(file: &Candidate<'_>) -> bool {
    file.head.starts_with(b"ARROW1") || (file.options.raw.is_none() && starts_a_stream(&file.head))
}

fn open(Candidate { stream, .. }: Candidate<'_>) -> Result<Opened, Problem> {
    catch_panic(|| {
        let head = stream.head(16)?;
        match (head.strip_prefix(b"ARROW1\0\0"), stream.plain_file()) {
            (Some(_), Some(object)) => File::open(object.clone()),
            // Polars gives a file's first message no length, so only the footer leads to the others.
            (Some(rest), None) if !starts_a_stream(rest) && rest != [0; 8] => {
                File::open(Object::copy_of(&mut stream.read()?.0)?)
            }
            _ => IpcStream::open(stream),
        }
    })
}
