//! Where bytes come from: ranges of a file or an object that is held to its fingerprint, or a stream.

#[cfg(target_os = "linux")]
mod prefetch;
/// Other systems are left to their own read-ahead.
#[cfg(not(target_os = "linux"))]
mod prefetch {
    pub fn fetch(_: &std::fs::File, _: &[std::ops::Range<u64>]) {}

    pub fn forget(_: &std::fs::File, _: &[std::ops::Range<u64>]) {}
}
mod onward;
mod remote;
mod scratch;
mod stream;
mod window;

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

pub(crate) use onward::Onward;
pub(crate) use remote::{Address, Session};
pub use remote::{Uploader, is_url, open_url, shown};
pub use scratch::Scratch;
pub(crate) use stream::{Codec, Stream};
pub(crate) use window::Window;

use crate::error::Problem;

/// What changes when a file does. The time of the last status change can't be set back by a
/// program, so it shows a rewrite that keeps the size and the modification time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub struct Fingerprint {
    /// The size in bytes.
    pub len: u64,
    /// The file's number in its file system; 0 where there is none.
    pub inode: u64,
    /// The last change of its bytes, in nanoseconds from 1970.
    pub modified: i64,
    /// The last change of its bytes or its status, likewise; for an object, a digest of its ETag.
    pub changed: i64,
}

impl Fingerprint {
    /// The fingerprint of the file that has this metadata.
    pub fn of(metadata: &Metadata) -> Self {
        let since_1970 =
            metadata.modified().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
        let modified = since_1970.unwrap_or_default().as_nanos() as i64;
        #[cfg(unix)]
        let (inode, changed) = {
            use std::os::unix::fs::MetadataExt;
            (metadata.ino(), metadata.ctime().wrapping_mul(1_000_000_000).wrapping_add(metadata.ctime_nsec()))
        };
        #[cfg(not(unix))]
        let (inode, changed) = (0, modified);
        Self { len: metadata.len(), inode, modified, changed }
    }
}

/// One version of a file. It holds no descriptor, so a data set may have any number of them.
#[derive(Clone)]
pub(crate) struct Object {
    pub path: PathBuf,
    pub fingerprint: Fingerprint,
    home: Home,
}

#[derive(Clone)]
enum Home {
    Disk,
    /// A temporary file without a name.
    Unnamed(Arc<File>),
    Memory(Bytes),
    Remote(Arc<Session>, Arc<remote::Pinned>),
}

impl Object {
    pub fn on_disk(path: PathBuf, metadata: &Metadata) -> Self {
        Self { path, fingerprint: Fingerprint::of(metadata), home: Home::Disk }
    }

    /// A copy of all that `reader` gives, in a temporary file that goes with the last clone of the object.
    pub fn copy_of(reader: &mut dyn io::Read) -> Result<Self, Problem> {
        let mut file = tempfile::tempfile()?;
        io::copy(reader, &mut file)?;
        Self::unnamed(file)
    }

    pub fn unnamed(file: File) -> Result<Self, Problem> {
        Ok(Self {
            path: PathBuf::new(),
            fingerprint: Fingerprint::of(&file.metadata()?),
            home: Home::Unnamed(file.into()),
        })
    }

    pub fn in_memory(bytes: Bytes) -> Self {
        let fingerprint = Fingerprint { len: bytes.len() as u64, inode: 0, modified: 0, changed: 0 };
        Self { path: PathBuf::new(), fingerprint, home: Home::Memory(bytes) }
    }

    pub fn len(&self) -> u64 {
        self.fingerprint.len
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.home, Home::Remote(..))
    }

    pub fn open(&self) -> Result<Ranges, Problem> {
        let backing = match &self.home {
            Home::Disk => Backing::File(self.open_file()?.into()),
            Home::Unnamed(file) => Backing::File(file.clone()),
            Home::Memory(bytes) => Backing::Memory(bytes.clone()),
            Home::Remote(session, pinned) => Backing::Remote(session.clone(), pinned.clone()),
        };
        Ok(Ranges { backing, len: self.len() })
    }

    fn open_file(&self) -> Result<File, Problem> {
        let file = File::open(&self.path).map_err(gone_is_changed)?;
        self.compare(&file.metadata()?).map(|()| file)
    }

    /// Fetches some ranges ahead of their reader. A failure is left for that reader to meet.
    pub fn prefetch(&self, wanted: &[Range<u64>]) {
        match &self.home {
            Home::Disk => self.open_file().iter().for_each(|file| prefetch::fetch(file, wanted)),
            Home::Unnamed(_) | Home::Memory(_) => {}
            Home::Remote(session, pinned) => session.ahead.want_partition(pinned, wanted),
        }
    }

    /// Frees the cache that holds some ranges for others.
    pub fn forget(&self, spent: &[Range<u64>]) {
        match &self.home {
            Home::Disk => self.open_file().iter().for_each(|file| prefetch::forget(file, spent)),
            Home::Unnamed(_) | Home::Memory(_) => {}
            Home::Remote(session, pinned) => session.ahead.forget(pinned, spent),
        }
    }

    /// Checks that the file is still this version. Each request for a remote one does that itself.
    pub fn verify(&self) -> Result<(), Problem> {
        if let Home::Disk = self.home {
            self.compare(&self.path.metadata().map_err(gone_is_changed)?)
        } else {
            Ok(())
        }
    }

    fn compare(&self, now: &Metadata) -> Result<(), Problem> {
        if Fingerprint::of(now) == self.fingerprint { Ok(()) } else { Err(Problem::Changed) }
    }
}

fn gone_is_changed(error: io::Error) -> Problem {
    if error.kind() == io::ErrorKind::NotFound { Problem::Changed } else { error.into() }
}

/// An open [`Object`]. Reads name their offset, so threads can share it.
pub(crate) struct Ranges {
    backing: Backing,
    len: u64,
}

enum Backing {
    File(Arc<File>),
    Memory(Bytes),
    Remote(Arc<Session>, Arc<remote::Pinned>),
}

impl Ranges {
    pub fn len(&self) -> u64 {
        self.len
    }

    fn check(&self, offset: u64, len: usize) -> Result<(), Problem> {
        let inside = offset.checked_add(len as u64).is_some_and(|end| end <= self.len);
        if inside { Ok(()) } else { Err(Problem::damaged("it refers to bytes beyond its end")) }
    }

    pub fn read_into(&self, offset: u64, to: &mut [u8]) -> Result<(), Problem> {
        self.check(offset, to.len())?;
        match &self.backing {
            Backing::File(file) => read_exact_at(file, to, offset)?,
            Backing::Memory(bytes) => to.copy_from_slice(&bytes[offset as usize..][..to.len()]),
            Backing::Remote(session, pinned) => session.ahead.read_into(pinned, offset, to)?,
        }
        Ok(())
    }

    /// Checks the range before allocating for it.
    pub fn read(&self, offset: u64, len: usize) -> Result<Vec<u8>, Problem> {
        self.check(offset, len)?;
        let mut bytes = vec![0; len];
        self.read_into(offset, &mut bytes)?;
        Ok(bytes)
    }

    /// Reads `range` in order.
    pub fn onward(self, range: Range<u64>) -> Onward {
        Onward::new(Arc::new(self), range)
    }

    /// The bytes, without a copy unless they are remote.
    pub fn window(&self, offset: u64, len: usize) -> Result<Window, Problem> {
        self.check(offset, len)?;
        match &self.backing {
            Backing::File(file) => window::Mapped::new(file, offset, len).map(Window::Mapped),
            Backing::Memory(bytes) => Ok(Window::Held(bytes.slice(offset as usize..offset as usize + len))),
            Backing::Remote(..) => Ok(Window::Held(self.read(offset, len)?.into())),
        }
    }
}

#[cfg(unix)]
fn read_exact_at(file: &File, to: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, to, offset)
}

#[cfg(windows)]
fn read_exact_at(file: &File, mut to: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !to.is_empty() {
        let count = std::os::windows::fs::FileExt::seek_read(file, to, offset)?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        (to, offset) = (&mut to[count..], offset + count as u64);
    }
    Ok(())
}

/// The first `len` bytes of a buffer that is reused, and so is neither shrunk nor cleared.
pub(crate) fn room(buffer: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if buffer.len() < len {
        *buffer = Vec::new();
        // Pages of one column differ a little in size.
        *buffer = vec![0; len + len / 64];
    }
    &mut buffer[..len]
}
