//! A state for each input file, kept between runs. A window is merged afresh from them each time;
//! nothing is ever subtracted.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use eigenstream_reader::{Fingerprint, Source, is_url};
use serde::{Deserialize, Serialize};

use super::Inputs;
use crate::error::{Error, Result};
use crate::pca::Pca;
use crate::plan::fit_sizes;
use crate::staged::{OutputFile, lock_folder};
use crate::state::{Recipe, Sums, decode_moments, encode_moments};
use crate::tensors::{self, Container, digest};

const KIND: &str = "cache entry";
const EXTENSION: &str = "eigenstream-cache";
/// An entry that no run has used for this long is removed.
const UNUSED_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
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
    /// A digest of every option that the sums depend on.
    options: String,
    is_second_pass: bool,
    partitions: u64,
    is_complete: bool,
}

#[derive(Clone)]
pub(super) struct Cache {
    folder: PathBuf,
    options: String,
    width: usize,
    is_second_pass: bool,
    /// The first-pass entries of this run's files.
    used: Arc<Mutex<HashSet<PathBuf>>>,
    _lock: Arc<File>,
}

impl Cache {
    pub fn open(pca: &Pca, inputs: &Inputs<'_>) -> Result<Option<Self>> {
        let Some(folder) = &pca.cache else { return Ok(None) };
        let (reading, width) = (&inputs.data.options, inputs.recipe.features.width());
        // Another release may cut a file elsewhere, or read it more rightly.
        let options = (
            env!("CARGO_PKG_VERSION"),
            &inputs.recipe,
            &reading.raw,
            &reading.text,
            fit_sizes(width, &pca.runtime),
        );
        let (options, _lock) = (digest(format!("{options:?}").as_bytes()), Arc::new(lock_folder(folder)?));
        Ok(Some(Self {
            folder: folder.clone(),
            options,
            width,
            is_second_pass: false,
            used: Arc::default(),
            _lock,
        }))
    }

    /// The same cache for passes that leave the empty columns out, as `recipe` does.
    pub fn narrowed(&self, recipe: &Recipe) -> Self {
        let options = digest(format!("{} {:?}", self.options, recipe.empty_columns).as_bytes());
        Self { options, width: recipe.features.width(), ..self.clone() }
    }

    /// The same cache for a second pass, whose sums are those of rows rotated as `rotation` says.
    pub fn for_second_pass(&self, rotation: &str) -> Self {
        Self {
            options: digest([&self.options, rotation].map(str::as_bytes).concat().as_slice()),
            is_second_pass: true,
            ..self.clone()
        }
    }

    /// Where a file's entry lies, and its label before anything is read. A pipe has none.
    fn locate(&self, source: &Source, file: usize) -> Option<(PathBuf, Label)> {
        let (path, fingerprint) = source.version_of(file)?;
        let path = if is_url(path) { path.into() } else { path.canonicalize().ok()? };
        let name = digest(&[path.as_os_str().as_encoded_bytes(), self.options.as_bytes()].concat());
        let (path, options) = (path.display().to_string(), self.options.clone());
        let label = Label {
            path,
            fingerprint,
            options,
            is_second_pass: self.is_second_pass,
            partitions: 0,
            is_complete: false,
        };
        Some((self.place(&name), label))
    }

    /// The entry of this very version of a file. Any other, and a damaged one, counts as absent.
    pub fn load(&self, source: &Source, file: usize) -> Option<Entry> {
        let (place, wanted) = self.locate(source, file)?;
        if !self.is_second_pass {
            self.used.lock().unwrap_or_else(PoisonError::into_inner).insert(place.clone());
        }
        let decode = |container: &Container<'_>| {
            let label: Label = container.open(KIND)?;
            if (&label.path, label.fingerprint, &label.options)
                != (&wanted.path, wanted.fingerprint, &wanted.options)
            {
                return Err(container.damaged());
            }
            Ok(Entry {
                file,
                sums: Sums { moments: decode_moments(container, self.width)?, first_row: None },
                partitions: label.partitions,
                is_complete: label.is_complete,
            })
        };
        let entry = Container::load(&place, decode).ok();
        match entry {
            Some(_) => drop(
                File::options()
                    .append(true)
                    .open(&place)
                    .and_then(|entry| entry.set_modified(SystemTime::now())),
            ),
            None => wait_until_settled(wanted.fingerprint),
        }
        entry
    }

    fn store(&self, source: &Source, entry: &Entry) -> Result<()> {
        let Some((place, label)) = self.locate(source, entry.file) else { return Ok(()) };
        let bytes = encode_moments(
            KIND,
            1,
            Label { partitions: entry.partitions, is_complete: entry.is_complete, ..label },
            &entry.sums.moments,
        )?;
        Self::write(&place, &bytes)
    }

    /// The place of an entry that depends on all files at once and on more `options`. A pipe has none.
    pub fn whole_input_entry(&self, source: &Source, options: &str) -> Option<PathBuf> {
        let version = |file| {
            self.locate(source, file)
                .map(|(place, label)| (place.file_name().map(ToOwned::to_owned), label.fingerprint))
        };
        let versions: Vec<_> = (0..source.file_count()).map(version).collect::<Option<_>>()?;
        versions.iter().for_each(|(_, version)| wait_until_settled(*version));
        let place = self.place(&digest(format!("{versions:?} {options}").as_bytes()));
        self.used.lock().unwrap_or_else(PoisonError::into_inner).insert(place.clone());
        Some(place)
    }

    /// The underscore keeps a cache that lies inside its data set from being read as data.
    fn place(&self, name: &str) -> PathBuf {
        self.folder.join(format!("_{name}.{EXTENSION}"))
    }

    pub fn write(place: &Path, bytes: &[u8]) -> Result<()> {
        let mut file = OutputFile::beside(place)?;
        file.write_all(bytes).map_err(Error::io(place))?;
        // No sync: an entry that a power cut damages fails its checksum, and is made again.
        file.rename()
    }

    /// Removes the entries that can't be of use again, or have not been for long.
    pub fn close(self) {
        let used = self.used.lock().unwrap_or_else(PoisonError::into_inner);
        let is_live = |place: &Path| {
            let is_recent = place
                .metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|time| time.elapsed().unwrap_or_default() < UNUSED_LIFETIME);
            let is_current = |label: &Label| {
                // Asking a store about each would cost a request, so its entries just age.
                is_url(Path::new(&label.path))
                    || fs::metadata(&label.path)
                        .is_ok_and(|found| Fingerprint::of(&found) == label.fingerprint)
            };
            is_recent
                && tensors::peek(place)
                    .is_some_and(|(_, label): (_, Label)| !label.is_second_pass && is_current(&label))
        };
        for place in fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path()) {
            let is_entry = place.extension().is_some_and(|extension| extension == EXTENSION);

            if is_entry && !used.contains(&place) && !is_live(&place) {
                let _ = fs::remove_file(place);
            }
        }
    }
}

/// File times move in ticks. A file that is read in the tick of its last change could change again
/// without a trace, so the read waits for the next tick.
fn wait_until_settled(version: Fingerprint) {
    let tick =
        if version.changed % 1_000_000_000 == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
    let settled = SystemTime::UNIX_EPOCH + Duration::from_nanos(version.changed.max(0) as u64) + tick;
    std::thread::sleep(settled.duration_since(SystemTime::now()).unwrap_or_default().min(tick));
}

/// Decides when the file that is being read is saved.
pub(super) struct Checkpoints<'a> {
    cache: Option<&'a Cache>,
    source: &'a Source,
    due: Instant,
}

impl<'a> Checkpoints<'a> {
    pub fn new(cache: Option<&'a Cache>, source: &'a Source) -> Self {
        Self { cache, source, due: Instant::now() + CHECKPOINT_INTERVAL }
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
        self.cache.map_or(Ok(()), |cache| cache.store(self.source, entry))?;
        self.due = Instant::now() + CHECKPOINT_INTERVAL.max(50 * start.elapsed());
        Ok(())
    }
}
