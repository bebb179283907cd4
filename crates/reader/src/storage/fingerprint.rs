//! Telling one version of a file from another.

use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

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

    /// A fingerprint that changes when any of some `files` does, or its name.
    pub(crate) fn of_all<'a>(files: impl Iterator<Item = (&'a Path, Self)>) -> Self {
        let mut all = Self { len: 0, inode: 0, modified: 0, changed: i64::MIN };
        let mut hasher = DefaultHasher::new();
        for (name, file) in files {
            (name, file).hash(&mut hasher);
            all.len += file.len;
            all.changed = all.changed.max(file.changed);
        }
        Self { modified: hasher.finish().cast_signed(), ..all }
    }

    /// A fingerprint that changes when either this file or the `other` does.
    pub(crate) fn joined(self, other: Self) -> Self {
        let modified = self.modified.rotate_left(21) ^ other.modified.wrapping_add(other.changed);
        Self { len: self.len + other.len, modified, changed: self.changed.max(other.changed), ..self }
    }
}
