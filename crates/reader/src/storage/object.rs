//! One version of a file, wherever it lies, and reads of its ranges.

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use super::fingerprint::Fingerprint;
use super::prefetch;
use super::window::{Mapped, Window};
use crate::error::Problem;

/// One version of a file. It holds no descriptor, so a data set may have any number of them.
#[derive(Clone)]
pub(crate) struct Object {
    pub path: PathBuf,
    pub fingerprint: Fingerprint,
    location: Location,
}

/// The objects and the folders that lie right in one folder of a bucket.
pub(crate) type Level = (Vec<Object>, Vec<String>);

#[derive(Clone)]
pub(super) enum Location {
    Disk,
    /// A temporary file without a name.
    Unnamed(Arc<File>),
    Memory(Bytes),
    /// The bytes of another object, from an offset on.
    Part(Arc<Object>, u64),
    #[cfg_attr(not(feature = "remote"), expect(dead_code))]
    Remote(Arc<dyn RemoteObject>),
}

/// One version of an object behind a URL. Requests take long, so its readers say early what they will want.
pub(crate) trait RemoteObject: Send + Sync {
    fn read_into(&self, offset: u64, to: &mut [u8]) -> Result<(), Problem>;
    /// Starts to fetch the ranges of one partition.
    fn want_partition(&self, ranges: &[Range<u64>]);
    /// Starts to fetch a range that a stream will soon reach.
    fn want(&self, range: Range<u64>);
    /// Frees what was fetched of these ranges.
    fn forget(&self, ranges: &[Range<u64>]);
    /// The most bytes that can be fetched ahead.
    fn capacity(&self) -> u64;
}

impl Object {
    pub fn on_disk(path: PathBuf, metadata: &Metadata) -> Self {
        Self { path, fingerprint: Fingerprint::of(metadata), location: Location::Disk }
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
            location: Location::Unnamed(file.into()),
        })
    }

    #[cfg(feature = "remote")]
    pub fn remote(path: PathBuf, fingerprint: Fingerprint, remote: Arc<dyn RemoteObject>) -> Self {
        Self { path, fingerprint, location: Location::Remote(remote) }
    }

    pub fn in_memory(bytes: Bytes) -> Self {
        let fingerprint = Fingerprint { len: bytes.len() as u64, inode: 0, modified: 0, changed: 0 };
        Self { path: PathBuf::new(), fingerprint, location: Location::Memory(bytes) }
    }

    /// The member at a `path` of an `archive`. Its `len` bytes lie from `start` on in `whole`, which is that or a copy.
    pub fn part_of(whole: &Arc<Self>, path: PathBuf, start: u64, len: u64, archive: &Self) -> Self {
        Self {
            path,
            fingerprint: Fingerprint { len, ..archive.fingerprint },
            location: Location::Part(whole.clone(), start),
        }
    }

    pub fn len(&self) -> u64 {
        self.fingerprint.len
    }

    pub fn is_remote(&self) -> bool {
        match &self.location {
            Location::Part(whole, _) => whole.is_remote(),
            location => matches!(location, Location::Remote(..)),
        }
    }

    pub fn open(&self) -> Result<Ranges, Problem> {
        let backing = match &self.location {
            Location::Disk => Backing::File(self.open_file()?.into()),
            Location::Unnamed(file) => Backing::File(file.clone()),
            Location::Memory(bytes) => Backing::Memory(bytes.clone()),
            Location::Part(whole, start) => Backing::Part(whole.open()?.into(), *start),
            Location::Remote(remote) => Backing::Remote(remote.clone()),
        };
        Ok(Ranges { backing, len: self.len() })
    }

    fn open_file(&self) -> Result<File, Problem> {
        let file = File::open(&self.path).map_err(gone_is_changed)?;
        self.compare(&file.metadata()?).map(|()| file)
    }

    /// Fetches some ranges ahead of their reader. A failure is left for that reader to meet.
    pub fn prefetch(&self, wanted: &[Range<u64>]) {
        match &self.location {
            Location::Disk => drop(self.open_file().map(|file| prefetch::fetch(&file, wanted))),
            Location::Unnamed(_) | Location::Memory(_) => {}
            Location::Part(whole, start) => whole.prefetch(&shifted(wanted, *start)),
            Location::Remote(remote) => remote.want_partition(wanted),
        }
    }

    /// Frees the cache that holds some ranges for others.
    pub fn forget(&self, spent: &[Range<u64>]) {
        match &self.location {
            Location::Disk => drop(self.open_file().map(|file| prefetch::forget(&file, spent))),
            Location::Unnamed(_) | Location::Memory(_) => {}
            Location::Part(whole, start) => whole.forget(&shifted(spent, *start)),
            Location::Remote(remote) => remote.forget(spent),
        }
    }

    /// Checks that the file is still this version. Each request for a remote one does that itself.
    pub fn verify(&self) -> Result<(), Problem> {
        if let Location::Disk = self.location {
            self.compare(&self.path.metadata().map_err(gone_is_changed)?)
        } else {
            Ok(())
        }
    }

    fn compare(&self, now: &Metadata) -> Result<(), Problem> {
        if Fingerprint::of(now) == self.fingerprint { Ok(()) } else { Err(Problem::Changed) }
    }
}

fn shifted(ranges: &[Range<u64>], by: u64) -> Vec<Range<u64>> {
    ranges.iter().map(|range| range.start.saturating_add(by)..range.end.saturating_add(by)).collect()
}

fn gone_is_changed(error: io::Error) -> Problem {
    if error.kind() == io::ErrorKind::NotFound { Problem::Changed } else { error.into() }
}

/// An open [`Object`]. Reads name their offset, so threads can share it.
pub(crate) struct Ranges {
    backing: Backing,
    len: u64,
}

pub(super) enum Backing {
    File(Arc<File>),
    Memory(Bytes),
    Part(Box<Ranges>, u64),
    Remote(Arc<dyn RemoteObject>),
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
            Backing::Part(whole, start) => whole.read_into(start.saturating_add(offset), to)?,
            Backing::Remote(remote) => remote.read_into(offset, to)?,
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

    /// The object, if it lies behind a URL.
    pub fn remote(&self) -> Option<&dyn RemoteObject> {
        if let Backing::Remote(remote) = &self.backing { Some(&**remote) } else { None }
    }

    /// The bytes, without a copy unless they are remote.
    pub fn window(&self, offset: u64, len: usize) -> Result<Window, Problem> {
        self.check(offset, len)?;
        match &self.backing {
            Backing::File(file) => Mapped::new(file, offset, len).map(Window::Mapped),
            Backing::Memory(bytes) => Ok(Window::Held(bytes.slice(offset as usize..offset as usize + len))),
            Backing::Part(whole, start) => whole.window(start.saturating_add(offset), len),
            Backing::Remote(..) => Ok(Window::Held(self.read(offset, len)?.into())),
        }
    }
}

#[cfg(unix)]
pub(super) fn read_exact_at(file: &File, to: &mut [u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, to, offset)
}

#[cfg(windows)]
pub(super) fn read_exact_at(file: &File, mut to: &mut [u8], mut offset: u64) -> io::Result<()> {
    while !to.is_empty() {
        let count = std::os::windows::fs::FileExt::seek_read(file, to, offset)?;
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        to = &mut to[count..];
        offset += count as u64;
    }
    Ok(())
}

#[cfg(unix)]
pub(crate) fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    std::os::unix::fs::FileExt::write_all_at(file, bytes, offset)
}

#[cfg(windows)]
pub(crate) fn write_all_at(file: &File, mut bytes: &[u8], mut offset: u64) -> io::Result<()> {
    while !bytes.is_empty() {
        let count = std::os::windows::fs::FileExt::seek_write(file, bytes, offset)?;
        if count == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        bytes = &bytes[count..];
        offset += count as u64;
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
