//! The cache's state for each input file. A window of files is merged afresh from them each time, so
//! nothing is ever subtracted.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use eigenstream_reader::{Fingerprint, Source, is_url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::exec::runner::{Entry, KeptStates};
use crate::files::{Container, StagedFile, container, digest};

const KIND: &str = "cache entry";
pub(super) const EXTENSION: &str = "eigenstream-cache";
/// A value this small is kept, however small its file.
const CHEAP_VALUE: u64 = 1 << 20;
/// Decoding a file takes several times as long as loading a state of its size.
const LARGEST_SHARE: u64 = 8;

#[derive(Serialize, Deserialize)]
struct Label {
    path: String,
    fingerprint: Fingerprint,
    /// Whether a later run may ask for this state again, as it may for those of a first pass.
    is_lasting: bool,
    is_complete: bool,
}

/// The states that answer one request.
pub(crate) struct FileStates {
    /// The place of each file's entry. A pipe has none.
    pub(super) places: Vec<Option<EntryPlace>>,
    pub is_lasting: bool,
}

/// Where a file's entry lies, and which file it is of.
pub(super) struct EntryPlace {
    pub entry: PathBuf,
    file: PathBuf,
    pub version: Fingerprint,
}

impl EntryPlace {
    /// `key` is a digest of the request, and of every option that its sums depend on.
    pub fn of(source: &Source, index: usize, folder: &Path, key: &str) -> Option<Self> {
        let (path, version) = source.version_of(index)?;
        let file: PathBuf = if is_url(path) { path.into() } else { path.canonicalize().ok()? };
        Some(Self {
            entry: entry_path(
                folder,
                &[file.as_os_str().as_encoded_bytes(), key.as_bytes(), source.view_of(index).as_bytes()]
                    .concat(),
            ),
            file,
            version,
        })
    }

    /// The entry of this very version of the file. Any other, and a damaged one, counts as absent.
    fn load<T>(&self, decode: impl FnOnce(&Container<'_>, Label) -> Result<T>) -> Option<T> {
        let decode = |container: &Container<'_>| {
            let label: Label = container.open(KIND)?;
            (label.fingerprint == self.version).then(|| decode(container, label)).transpose()
        };
        let entry = Container::load(&self.entry, None, decode).ok().flatten();
        if entry.is_some() {
            // The time shows that the entry is in use. Failing to set it only makes it expire sooner.
            let _ = File::options()
                .append(true)
                .open(&self.entry)
                .and_then(|entry| entry.set_modified(SystemTime::now()));
        } else {
            wait_until_settled(self.version);
        }
        entry
    }
}

/// The place of the entry of this `name`. The underscore keeps a cache that lies inside its data set from being read as data.
pub(super) fn entry_path(folder: &Path, name: &[u8]) -> PathBuf {
    folder.join(format!("_{}.{EXTENSION}", digest(name)))
}

/// Writes an entry whole. It is not synced: one that a power cut damages fails its checksum, and is made again.
pub(super) fn write_entry(
    place: &Path,
    write: impl FnOnce(&mut StagedFile) -> std::io::Result<()>,
) -> Result<()> {
    let mut file = StagedFile::beside(place)?;
    write(&mut file).map_err(Error::io(place))?;
    file.rename()
}

/// Whether the entry at `place` is a lasting state of a file as it still is.
pub(super) fn is_current(place: &Path) -> bool {
    let Some((_, Label { path, fingerprint, is_lasting: true, .. })) = container::peek(place) else {
        return false;
    };
    // Asking a store about each object would cost a request, so its entries just age.
    is_url(Path::new(&path)) || fs::metadata(path).is_ok_and(|found| Fingerprint::of(&found) == fingerprint)
}

impl<S: Serialize + DeserializeOwned> KeptStates<S> for FileStates {
    fn load(&self, file: usize) -> Option<Entry<S>> {
        self.places[file].as_ref()?.load(|container, Label { is_complete, .. }| {
            let tally = rmp_serde::from_slice(container.plain_bytes()?).map_err(|_| container.damaged())?;
            Ok(Entry { file, tally, is_complete })
        })
    }

    /// Keeps an entry, unless reading its file again would be cheaper.
    fn store(&self, Entry { file, tally, is_complete }: &Entry<S>) -> Result<()> {
        let Some(place) = &self.places[*file] else { return Ok(()) };
        let bytes = rmp_serde::to_vec_named(tally).expect("a vector takes any bytes");
        if bytes.len() as u64 > (LARGEST_SHARE * place.version.len).max(CHEAP_VALUE) {
            return Ok(());
        }
        let label = Label {
            path: place.file.display().to_string(),
            fingerprint: place.version,
            is_lasting: self.is_lasting,
            is_complete: *is_complete,
        };
        let sealed = container::encode_bytes(KIND, 1, label, &bytes)?;
        write_entry(&place.entry, |file| file.write_all(&sealed))
    }
}

/// File times move in ticks. A file that is read in the tick of its last change could change again
/// without a trace, so the read waits for the next tick.
pub(super) fn wait_until_settled(version: Fingerprint) {
    let tick =
        if version.changed % 1_000_000_000 == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
    let settled = SystemTime::UNIX_EPOCH + Duration::from_nanos(version.changed.max(0) as u64) + tick;
    std::thread::sleep(settled.duration_since(SystemTime::now()).unwrap_or_default().min(tick));
}
