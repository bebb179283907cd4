//! The cache's state for each input file. A window of files is merged afresh from them each time, so
//! nothing is ever subtracted.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use eigenstream_reader::{Fingerprint, Source, is_url};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::files::{Container, StagedFile, container, digest};
use crate::pass::{decoded, encoded};
use crate::state::{Sums, decode_moments, encode_moments};

const KIND: &str = "cache entry";
pub(super) const EXTENSION: &str = "eigenstream-cache";
/// A value this small is kept, however small its file.
const CHEAP_VALUE: u64 = 1 << 20;
/// Checkpoints are at least this far apart, and far enough to take a fiftieth of the time.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);

/// The sums of a file's first partitions.
pub(super) struct Entry {
    pub file: usize,
    pub sums: Sums,
    pub partitions: u64,
    pub is_complete: bool,
}

#[derive(Serialize, Deserialize)]
struct Label {
    path: String,
    fingerprint: Fingerprint,
    /// Whether a later run may ask for these sums again, as it may for those of a first pass.
    is_lasting: bool,
    partitions: u64,
    is_complete: bool,
}

/// The states that answer one request.
pub(crate) struct FileStates {
    /// The place of each file's entry. A pipe has none.
    pub(super) places: Vec<Option<EntryPlace>>,
    pub width: usize,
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

    /// That of a lasting entry for the whole file.
    fn label(&self) -> Label {
        Label {
            path: self.file.display().to_string(),
            fingerprint: self.version,
            is_lasting: true,
            partitions: 0,
            is_complete: true,
        }
    }

    /// The entry of this very version of the file. Any other, and a damaged one, counts as absent.
    fn load<T>(&self, decode: impl FnOnce(&Container<'_>, Label) -> Result<T>) -> Option<T> {
        let decode = |container: &Container<'_>| {
            let label: Label = container.open(KIND)?;
            (label.fingerprint == self.version).then(|| decode(container, label)).transpose()
        };
        let entry = Container::load(&self.entry, decode).ok().flatten();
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

    /// What [`store_value`](Self::store_value) kept.
    pub fn load_value<T: DeserializeOwned>(&self) -> Option<T> {
        self.load(|container, _| decoded(container.plain_bytes()?))
    }

    /// Keeps a `value` that stands for the whole file, unless reading that again would be cheaper.
    pub fn store_value(&self, value: &impl Serialize) -> Result<()> {
        let bytes = encoded(value);
        if bytes.len() as u64 > self.version.len.max(CHEAP_VALUE) {
            return Ok(());
        }
        let sealed = container::encode_bytes(KIND, 1, self.label(), &bytes)?;
        write_entry(&self.entry, |file| file.write_all(&sealed))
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

impl FileStates {
    pub(super) fn load(&self, file: usize) -> Option<Entry> {
        self.places[file].as_ref()?.load(|container, Label { partitions, is_complete, .. }| {
            let sums = Sums { moments: decode_moments(container, self.width)?, first_row: None };
            Ok(Entry { file, sums, partitions, is_complete })
        })
    }

    fn store(&self, Entry { file, sums, partitions, is_complete }: &Entry) -> Result<()> {
        let Some(place) = &self.places[*file] else { return Ok(()) };
        let label = Label {
            is_lasting: self.is_lasting,
            partitions: *partitions,
            is_complete: *is_complete,
            ..place.label()
        };
        let bytes = encode_moments(KIND, 1, label, &sums.moments)?;
        write_entry(&place.entry, |file| file.write_all(&bytes))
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

/// Decides when the file that is being read is saved.
pub(super) struct Checkpoints<'a> {
    states: Option<&'a FileStates>,
    due: Instant,
}

impl<'a> Checkpoints<'a> {
    pub fn new(states: Option<&'a FileStates>) -> Self {
        Self { states, due: Instant::now() + CHECKPOINT_INTERVAL }
    }

    pub fn offer(&mut self, entry: &Entry) -> Result<()> {
        if Instant::now() < self.due { Ok(()) } else { self.save(entry) }
    }

    pub fn complete(&mut self, entry: Entry) -> Result<Entry> {
        let entry = Entry { is_complete: true, ..entry };
        self.save(&entry).map(|()| entry)
    }

    pub fn save(&mut self, entry: &Entry) -> Result<()> {
        let start = Instant::now();
        self.states.map_or(Ok(()), |states| states.store(entry))?;
        self.due = Instant::now() + CHECKPOINT_INTERVAL.max(50 * start.elapsed());
        Ok(())
    }
}
