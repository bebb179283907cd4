//! Files that appear whole or not at all: written aside, synced, and renamed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use eigenstream_reader::is_url;

use crate::error::{Error, Result, require};

const SUFFIX: &str = ".eigenstream-partial";
/// The disk starts on this much while we make more, so that the last sync is short.
const WRITE_BEHIND: u64 = 4 << 20;

/// The files being written; nothing once they have been discarded for good.
static UNFINISHED: Mutex<Option<Vec<PathBuf>>> = Mutex::new(Some(Vec::new()));

fn unfinished() -> MutexGuard<'static, Option<Vec<PathBuf>>> {
    eigenstream_reader::lock(&UNFINISHED)
}

/// Removes every output that is still being written, and makes later writes fail. It is for a
/// program that is about to exit without waiting for a cancelled job.
pub fn discard_unfinished_outputs() {
    for path in unfinished().take().into_iter().flatten() {
        drop(fs::remove_file(path));
    }
}

/// A local file that does not exist yet. Dropped unfinished, it leaves the old file as it was.
#[derive(Debug)]
pub(crate) struct StagedFile {
    file: File,
    aside: PathBuf,
    path: PathBuf,
    written: u64,
}

impl StagedFile {
    /// Prepares to write `path`.
    pub(crate) fn create(path: impl AsRef<Path>) -> Result<Self> {
        let output = Self::beside(path.as_ref())?;
        remove_abandoned(folder_of(&output.path));
        Ok(output)
    }

    /// Without the search for abandoned files, which lists the folder.
    pub(crate) fn beside(given: &Path) -> Result<Self> {
        // A link keeps pointing at the output.
        let path = given.canonicalize().unwrap_or_else(|_| given.into());
        let old = given.metadata().ok();
        if old.as_ref().is_some_and(|old| !old.is_file())
            || path.file_name().is_none()
            || given.as_os_str().as_encoded_bytes().ends_with(b"/")
        {
            return Err(Error::Output {
                path: given.into(),
                reason: "this is a folder or a device; name a file".into(),
            });
        }

        let mut unfinished = unfinished();
        let unfinished_paths = unfinished.as_mut().ok_or(Error::Cancelled)?;
        let (file, aside) = create_aside(folder_of(&path)).map_err(Error::io(given))?;
        unfinished_paths.push(aside.clone());
        drop(unfinished);
        let output = Self { file, aside, path, written: 0 };

        if let Some(old) = old {
            output.file.set_permissions(old.permissions()).map_err(Error::io(given))?;
        }
        Ok(output)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.sync()?;
        self.rename()?;
        sync_folder(folder_of(&self.path))
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync_all().map_err(Error::io(&self.path))
    }

    /// Puts the file in place without waiting for the disk, for files that are checked when read.
    pub(crate) fn rename(&self) -> Result<()> {
        let unfinished = unfinished();
        unfinished.as_ref().ok_or(Error::Cancelled)?;
        fs::rename(&self.aside, &self.path).map_err(Error::io(&self.path))
    }

    pub(crate) fn overwrite_start(&mut self, bytes: &[u8]) -> io::Result<()> {
        io::Seek::rewind(&mut self.file)?;
        self.file.write_all(bytes)
    }
}

impl Write for StagedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        let before = self.written / WRITE_BEHIND;
        self.written += count as u64;
        if self.written / WRITE_BEHIND > before {
            start_writeback(&self.file, before * WRITE_BEHIND..self.written / WRITE_BEHIND * WRITE_BEHIND);
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

#[cfg(target_os = "linux")]
fn start_writeback(file: &File, range: std::ops::Range<u64>) {
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
    let len = range.end - range.start;
    // SAFETY: the call touches no memory, and the descriptor is open. A failure shows in the last sync.
    unsafe { libc::sync_file_range(descriptor, range.start as _, len as _, libc::SYNC_FILE_RANGE_WRITE) };
}

#[cfg(not(target_os = "linux"))]
fn start_writeback(_: &File, _: std::ops::Range<u64>) {}

impl Drop for StagedFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.aside);
        if let Some(paths) = unfinished().as_mut() {
            paths.retain(|path| *path != self.aside);
        }
    }
}

/// Creates a file in `folder` under a new name. Its lock tells other runs that its writer is alive.
fn create_aside(folder: &Path) -> io::Result<(File, PathBuf)> {
    loop {
        let path =
            folder.join(format!(".{:016x}{SUFFIX}", fastrand::u64(..) ^ u64::from(std::process::id())));
        let file = File::create_new(&path)?;
        // Not every file system has locks, and then nothing is ever taken for abandoned.
        let _ = file.lock();
        // Another run may have removed it just before the lock.
        if path.exists() {
            return Ok((file, path));
        }
    }
}

/// Removes what killed runs left in `folder`.
pub(crate) fn remove_abandoned(folder: &Path) {
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.as_os_str().as_encoded_bytes().ends_with(SUFFIX.as_bytes())) {
        if let Ok(file) = File::options().append(true).open(&path)
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(&path);
        }
    }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes the names in a folder survive a power cut, where the system can.
pub(crate) fn sync_folder(folder: &Path) -> Result<()> {
    use io::ErrorKind::{InvalidInput, PermissionDenied, Unsupported};
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if !matches!(error.kind(), InvalidInput | PermissionDenied | Unsupported) => {
            Err(Error::io(folder)(error))
        }
        _ => Ok(()),
    }
}

/// Creates `folder` and keeps other runs out of it for as long as the returned file is open.
pub(crate) fn lock_folder(folder: &Path) -> Result<File> {
    require(!is_url(folder), "[[cache]] needs a local folder")?;
    lock_in(folder, ".lock", File::try_lock)
}

/// Creates `folder` and keeps out all runs but those that hold other `parts` of it, for as long as the files are open.
pub(crate) fn lock_part_of(folder: &Path, part: &str) -> Result<Vec<File>> {
    Ok(vec![
        lock_in(folder, ".lock", File::try_lock_shared)?,
        lock_in(folder, &format!(".lock-{part}"), File::try_lock)?,
    ])
}

fn lock_in(folder: &Path, name: &str, take: fn(&File) -> Result<(), fs::TryLockError>) -> Result<File> {
    fs::create_dir_all(folder).map_err(Error::io(folder))?;
    remove_abandoned(folder);
    let lock = File::options()
        .create(true)
        .read(true)
        .append(true)
        .open(folder.join(name))
        .map_err(Error::io(folder))?;
    match take(&lock) {
        Err(fs::TryLockError::WouldBlock) => Err(Error::Busy(folder.into())),
        // Some network and cluster file systems have no locks. Nothing keeps runs apart there.
        Ok(()) | Err(fs::TryLockError::Error(_)) => Ok(lock),
    }
}
