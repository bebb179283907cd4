//! Bytes that come in order: a pipe, or a file behind a decompressor.

use std::io::{self, BufReader, Cursor, Read};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use super::object::Object;
use crate::error::Problem;
use crate::lock::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Codec {
    Gzip,
    Zstd,
}

const SIGNATURES: [(&[u8], Codec); 3] =
    [(b"\x1f\x8b\x08", Codec::Gzip), (b"\x28\xb5\x2f\xfd", Codec::Zstd), (b"\x50\x2a\x4d\x18", Codec::Zstd)];

pub(crate) struct Stream {
    supply: Supply,
    codec: Option<Codec>,
}

enum Supply {
    File(Object),
    /// A member of an archive, which this starts to read.
    Member(Box<dyn Fn() -> Result<Box<dyn Read + Send>, Problem> + Send + Sync>),
    /// A pipe, which is taken out when it is read.
    Pipe(Mutex<Option<Pipe>>),
}

/// A pipe, and what has been previewed of it.
struct Pipe {
    seen: Vec<u8>,
    rest: Box<dyn Read + Send>,
}

/// The stored bytes that a reader has taken, for progress.
#[derive(Clone, Debug, Default)]
pub(crate) struct Consumed(Arc<AtomicU64>);

impl Consumed {
    /// The bytes since the last call.
    pub fn take(&self) -> u64 {
        self.0.swap(0, Ordering::Relaxed)
    }
}

impl Stream {
    pub fn file(object: Object) -> Self {
        Self { supply: Supply::File(object), codec: None }
    }

    pub fn pipe(rest: Box<dyn Read + Send>) -> Self {
        Self { supply: Supply::Pipe(Mutex::new(Some(Pipe { seen: Vec::new(), rest }))), codec: None }
    }

    pub fn member(start: impl Fn() -> Result<Box<dyn Read + Send>, Problem> + Send + Sync + 'static) -> Self {
        Self { supply: Supply::Member(Box::new(start)), codec: None }
    }

    /// The same bytes behind their decompressor, if they start as gzip or zstd does.
    pub fn inflated(self) -> Result<Self, Problem> {
        let head = self.head(4)?;
        let codec = SIGNATURES.into_iter().find(|(signature, _)| head.starts_with(signature));
        Ok(Self { codec: codec.map(|(_, codec)| codec), ..self })
    }

    /// The same bytes, so that they can be read more than once.
    pub fn into_repeatable(self) -> Result<Self, Problem> {
        let Supply::Pipe(pipe) = &self.supply else { return Ok(self) };
        let Pipe { seen, rest } = lock(pipe).take().ok_or_else(used_up)?;
        Ok(Self { supply: Supply::File(Object::copy_of(&mut Cursor::new(seen).chain(rest))?), ..self })
    }

    /// The file, where its ranges can be read as they are.
    pub fn plain_file(&self) -> Option<&Object> {
        match &self.supply {
            Supply::File(object) if self.codec.is_none() => Some(object),
            _ => None,
        }
    }

    /// The file if its ranges can be read as they are, and otherwise a temporary copy of the bytes.
    pub fn into_file(self) -> Result<Object, Problem> {
        self.plain_file().cloned().map_or_else(|| Object::copy_of(&mut self.read()?.0), Ok)
    }

    /// The file as it is stored, or else a temporary copy of the bytes.
    pub fn into_stored_file(self) -> Result<Object, Problem> {
        Self { codec: None, ..self }.into_file()
    }

    /// Reads from the start without using a pipe up.
    pub fn preview<T>(
        &self,
        inspect: impl FnOnce(&mut dyn Read) -> Result<T, Problem>,
    ) -> Result<T, Problem> {
        match &self.supply {
            Supply::Pipe(pipe) => {
                inspect(&mut self.decode(Replay { pipe: lock(pipe).as_mut().ok_or_else(used_up)?, at: 0 })?)
            }
            _ => inspect(&mut self.read()?.0),
        }
    }

    /// Up to `len` bytes from the start.
    pub fn head(&self, len: usize) -> Result<Vec<u8>, Problem> {
        self.preview(|reader| {
            let mut head = Vec::with_capacity(len);
            reader.take(len as u64).read_to_end(&mut head)?;
            Ok(head)
        })
    }

    /// Reads from the start, for the last time if this is a pipe.
    pub fn read(&self) -> Result<(Box<dyn Read + Send>, Consumed), Problem> {
        let inner: Box<dyn Read + Send> = match &self.supply {
            Supply::File(object) => Box::new(object.open()?.reader(0..u64::MAX)),
            Supply::Member(start) => start()?,

            Supply::Pipe(pipe) => {
                let Pipe { seen, rest } = lock(pipe).take().ok_or_else(used_up)?;
                Box::new(Cursor::new(seen).chain(rest))
            }
        };
        let consumed = Consumed::default();
        Ok((self.decode(Counting { inner, consumed: consumed.clone() })?, consumed))
    }

    fn decode<'a>(&self, stored: impl Read + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
        Ok(match self.codec {
            None => Box::new(stored),
            #[cfg(feature = "formats")]
            Some(Codec::Gzip) => {
                Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::with_capacity(1 << 17, stored)))
            }
            #[cfg(feature = "formats")]
            Some(Codec::Zstd) => Box::new(zstd::Decoder::new(stored)?),
            #[cfg(not(feature = "formats"))]
            Some(_) => return Err(io::ErrorKind::Unsupported.into()),
        })
    }
}

fn used_up() -> Problem {
    Problem::Unsupported("a pipe can be read only once; save it to a file".into())
}

struct Replay<'a> {
    pipe: &'a mut Pipe,
    at: usize,
}

impl Read for Replay<'_> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        if self.at == self.pipe.seen.len() {
            let count = self.pipe.rest.read(to)?;
            self.pipe.seen.extend_from_slice(&to[..count]);
        }
        let count = (&self.pipe.seen[self.at..]).read(to)?;
        self.at += count;
        Ok(count)
    }
}

struct Counting {
    inner: Box<dyn Read + Send>,
    consumed: Consumed,
}

impl Read for Counting {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(to)?;
        self.consumed.0.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}
