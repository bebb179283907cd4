//! Requests and partial results as bytes: MessagePack, and then a checksum that also covers the release.

use std::io::{self, BufWriter, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use twox_hash::XxHash3_128;

use crate::error::{Error, Result};

/// Passes bytes on to a writer, and hashes them on the way.
struct Hashing<W>(W, XxHash3_128);

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write_all(bytes)?;
        self.1.write(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn new_hasher() -> XxHash3_128 {
    let mut hasher = XxHash3_128::new();
    hasher.write(env!("CARGO_PKG_VERSION").as_bytes());
    hasher
}

/// Writes `value` without making a copy of it in memory, and returns its checksum.
pub(crate) fn encode_into(value: &impl Serialize, writer: impl Write) -> io::Result<u128> {
    let mut buffered = BufWriter::with_capacity(1 << 16, Hashing(writer, new_hasher()));
    rmp_serde::encode::write_named(&mut buffered, value).map_err(io::Error::other)?;
    let Hashing(mut writer, hasher) = buffered.into_inner().map_err(io::IntoInnerError::into_error)?;
    writer.write_all(&hasher.finish_128().to_le_bytes())?;
    Ok(hasher.finish_128())
}

pub(crate) fn encoded(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(value, &mut bytes).expect("a vector takes any bytes");
    bytes
}

pub(crate) fn decoded<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let checked = bytes.split_last_chunk().filter(|(body, checksum)| {
        let mut hasher = new_hasher();
        hasher.write(body);
        hasher.finish_128().to_le_bytes() == **checksum
    });
    checked.and_then(|(body, _)| rmp_serde::from_slice(body).ok()).ok_or_else(|| Error::Stored {
        file: None,
        reason: "the bytes of a pass are damaged or from another release; every process needs the same one"
            .into(),
    })
}
