//! An output folder with one file for each input file.
//!
//! Finished files wait in a hidden folder beside it, and move into place together at the end. So a failed
//! run shows nothing new, and a later run skips the files whose [stamps](super::stamp) still hold.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use eigenstream_reader::{Source, Uploader, is_url, shown};

use super::format::Format;
use super::options::Stale;
use super::stamp;
use crate::error::{Error, ErrorKind, Result};
use crate::files::{
    OutputFile, digest, folder_of, lock_folder, private_folder, remove_abandoned, sync_folder,
};

/// The folder of the lock and of the marker files, all of which are empty.
const MARKERS: &str = "_eigenstream";
const SUCCESS: &str = "_SUCCESS";

/// `input` with the extension of `format` in place of its own.
fn with_extension_of(mut input: PathBuf, format: Format) -> PathBuf {
    if input.extension().is_some_and(|extension| extension == "gz" || extension == "zst") {
        input.set_extension("");
    }
    // In `part.0001`, what follows the dot is no extension.
    if input
        .extension()
        .is_some_and(|extension| extension.as_encoded_bytes().iter().any(u8::is_ascii_alphabetic))
    {
        input.with_extension(format.extension())
    } else {
        input.with_added_extension(format.extension())
    }
}

/// Each input's output: its path below the folder that led to it, with any folder keys above that.
pub(super) fn paths(root: &Path, source: &Source, format: Format) -> Result<Vec<PathBuf>> {
    let mut taken = HashMap::new();
    let path = |file: usize| {
        let relative = source.relative_path(file);
        let mut path: PathBuf = [root.as_os_str()]
            .into_iter()
            .chain(source.keys_of(file).filter(|key| !relative.iter().any(|part| part == *key)))
            .collect();
        path.extend(relative.components().filter(|part| matches!(part, std::path::Component::Normal(_))));
        if source.version_of(file).is_none() {
            path.set_file_name(format!("part-{file}"));
        }
        let path = with_extension_of(path, format);
        match taken.insert(path.clone(), file) {
            None => Ok(path),
            Some(earlier) => {
                let reason = format!(
                    "both {} and {} would be written here; give the folder that holds them both",
                    source.file_name(earlier),
                    source.file_name(file)
                );
                Err(Error::Output { path, reason })
            }
        }
    };
    (0..source.file_count()).map(path).collect()
}

pub(super) struct Folder<'a> {
    root: &'a Path,
    source: &'a Source,
    paths: &'a [PathBuf],
    /// A digest of the model and the options.
    job: String,
    format: Format,
    /// Where finished files wait.
    staging: PathBuf,
    /// The marker files of earlier runs.
    markers: HashMap<String, Vec<PathBuf>>,
    /// The stale outputs that are to be removed.
    stale: Vec<PathBuf>,
    destination: Destination,
}

enum Destination {
    Disk {
        _lock: File,
    },
    /// The files are made in the temporary folder, and then uploaded.
    Bucket {
        uploader: Uploader,
        _folder: tempfile::TempDir,
    },
}

/// A folder for finished files from which they can be renamed into `root`. It lies outside, where no
/// reader of the table looks, unless that is another file system or can't be written.
fn staging_for(root: &Path) -> Result<PathBuf> {
    let (root, inside) = (root.canonicalize().map_err(Error::io(root))?, root.join(MARKERS).join("staging"));
    let is_key = |folder: &&Path| folder.file_name().is_some_and(|name| name.to_string_lossy().contains('='));
    let table = root.ancestors().find(|folder| !is_key(folder)).unwrap_or(&root);
    let outside = table.with_file_name(format!(".{}.eigenstream-staging", &stamp::id_of(&root)[..16]));
    let (probe, moved) = (outside.join("probe"), root.join(MARKERS).join(".probe"));
    let tried = fs::create_dir_all(&outside)
        .and_then(|()| File::create(&probe))
        .and_then(|_| fs::rename(&probe, &moved));
    let Err(error) = tried.map_err(Error::io(&outside)) else {
        return remove_if_present(&moved).map(|()| outside);
    };
    let _ = fs::remove_file(probe).and_then(|()| fs::remove_dir(outside));
    if error.kind() == ErrorKind::Transient {
        return Err(error);
    }
    fs::create_dir_all(&inside).map_err(Error::io(&inside))?;
    Ok(inside)
}

impl<'a> Folder<'a> {
    pub fn open(
        root: &'a Path,
        source: &'a Source,
        paths: &'a [PathBuf],
        job: String,
        format: Format,
        policy: Option<Stale>,
    ) -> Result<Self> {
        let (staging, destination) = if is_url(root) {
            let (uploader, folder) = (Uploader::new(root)?, private_folder()?);
            (folder.path().into(), Destination::Bucket { uploader, _folder: folder })
        } else {
            let _lock = lock_folder(&root.join(MARKERS))
                .map_err(|error| if let Error::Busy(_) = error { Error::Busy(root.into()) } else { error })?;
            let staging = staging_for(root)?;
            remove_abandoned(&staging);
            (staging, Destination::Disk { _lock })
        };
        let mut folder = Self {
            root,
            source,
            paths,
            job,
            format,
            staging,
            markers: HashMap::new(),
            stale: Vec::new(),
            destination,
        };
        folder.markers = stamp::by_id(folder.list(&root.join(MARKERS))?);
        if policy != Some(Stale::Keep) {
            folder.stale = folder.find_stale()?;
        }
        if let (None, [first, others @ ..]) = (policy, &folder.stale[..]) {
            let more =
                if others.is_empty() { String::new() } else { format!(", and so are {} more", others.len()) };
            let reason = format!(
                "this earlier output is of an input that is no longer there{more}, so its rows may count twice beside the new ones; give [[stale=remove]] or [[stale=keep]]"
            );
            return Err(Error::Output { path: shown(first), reason });
        }
        Ok(folder)
    }

    fn list(&self, folder: &Path) -> Result<Vec<PathBuf>> {
        Ok(match &self.destination {
            Destination::Bucket { uploader, .. } => uploader.list(folder)?,
            Destination::Disk { .. } => {
                folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect()
            }
        })
    }

    fn remove(&self, path: &Path) -> Result<()> {
        match &self.destination {
            Destination::Bucket { uploader, .. } => Ok(uploader.remove(path)?),
            Destination::Disk { .. } => remove_if_present(path),
        }
    }

    fn id_of(&self, output: &Path) -> String {
        stamp::id_of(output.strip_prefix(self.root).unwrap_or(output))
    }

    /// The earlier outputs beside the new ones whose inputs have left the table.
    fn find_stale(&self) -> Result<Vec<PathBuf>> {
        // For each leaf folder, one input from each of the folders that lead to it.
        let mut leaves = BTreeMap::<&Path, HashMap<Option<&Path>, usize>>::new();
        for (file, output) in self.paths.iter().enumerate() {
            if let Some((input, _)) = self.source.version_of(file) {
                leaves.entry(folder_of(output)).or_default().insert(input.parent(), file);
            }
        }
        let (new, mut stale): (HashSet<&PathBuf>, _) = (self.paths.iter().collect(), Vec::new());
        let stem = |output: &Path| output.file_stem().map(ToOwned::to_owned);
        for (leaf, inputs) in leaves {
            let mut others = self.list(leaf)?;
            others.retain(|other| {
                !new.contains(other)
                    && Format::of(&other.extension().unwrap_or_default().to_string_lossy()).is_some()
            });
            for &file in inputs.values() {
                if !others.is_empty() {
                    let listed = self.source.listed_beside(file)?.into_iter();
                    let current: HashSet<_> =
                        listed.map(|input| stem(&with_extension_of(input, self.format))).collect();
                    others.retain(|other| !current.contains(&stem(other)));
                }
            }
            others.sort();
            let is_ours = |other: &PathBuf| {
                self.markers.contains_key(&self.id_of(other)) || stamp::in_metadata(other).is_some()
            };
            stale.extend(others.into_iter().filter(is_ours));
        }
        Ok(stale)
    }

    fn waiting(&self, file: usize) -> PathBuf {
        self.staging.join(self.id_of(&self.paths[file])).with_extension("waiting")
    }

    /// What stands for this job's work on this version of an input; nothing for a pipe.
    pub fn stamp(&self, file: usize) -> Option<String> {
        let (_, version) = self.source.version_of(file)?;
        Some(digest(format!("{} {version:?}", self.job).as_bytes()))
    }

    /// The marker that `output` has if it is this job's work on `file`, for a format without metadata.
    fn marker(&self, file: usize, output: &Path) -> Option<PathBuf> {
        let name = stamp::marker_name(&self.id_of(&self.paths[file]), &self.stamp(file)?, output)?;
        (!self.format.has_metadata()).then(|| self.root.join(MARKERS).join(name))
    }

    fn is_stamped(&self, file: usize, output: &Path) -> bool {
        if self.format.has_metadata() {
            output.is_file()
                && self.stamp(file).is_some_and(|stamp| stamp::in_metadata(output) == Some(stamp))
        } else {
            self.marker(file, output).is_some_and(|marker| marker.exists())
        }
    }

    /// Whether an earlier run finished this file's output. One that doesn't count is removed.
    pub fn is_finished(&self, file: usize) -> Result<bool> {
        let waiting = self.waiting(file);
        if self.is_stamped(file, &waiting) {
            return Ok(true);
        }
        remove_if_present(&waiting)?;
        Ok(self.is_stamped(file, &self.paths[file]))
    }

    pub fn start(&self, file: usize) -> Result<OutputFile> {
        OutputFile::beside(&self.waiting(file))
    }

    pub fn finish(&self, file: usize, output: OutputFile) -> Result<()> {
        output.sync()?;
        output.rename()?;
        // A marker that is lost only costs the work again.
        match (&self.destination, self.marker(file, &self.waiting(file))) {
            (Destination::Disk { .. }, Some(marker)) => {
                File::create(&marker).map(drop).map_err(Error::io(&marker))
            }
            _ => Ok(()),
        }
    }

    /// Removes the files that are waiting.
    pub fn discard(self) {
        let _ = fs::remove_dir_all(&self.staging);
    }

    /// Removes the stale outputs, puts the new ones in place, and writes `_SUCCESS` last. Returns notes.
    pub fn publish(self) -> Result<Vec<String>> {
        let finished: Vec<usize> =
            (0..self.paths.len()).filter(|&file| self.waiting(file).exists()).collect();
        if !finished.is_empty() || !self.stale.is_empty() {
            self.remove(&self.root.join(SUCCESS))?;
        }
        self.stale.iter().try_for_each(|stale| self.remove(stale))?;
        match &self.destination {
            Destination::Disk { .. } => self.move_into_place(&finished)?,
            Destination::Bucket { uploader, .. } => self.upload(uploader)?,
        }
        let notes =
            self.stale.iter().map(|stale| format!("{}: stale, so removed", shown(stale).display())).collect();
        self.discard();
        Ok(notes)
    }

    fn upload(&self, uploader: &Uploader) -> Result<()> {
        let empty = self.staging.join("empty");
        File::create(&empty).map_err(Error::io(&empty))?;
        let url_of = |path: &Path| {
            let parts =
                path.strip_prefix(self.root).unwrap_or(path).iter().map(|part| part.to_string_lossy());
            let root = self.root.to_string_lossy();
            PathBuf::from(parts.fold(root.trim_end_matches('/').to_owned(), |url, part| url + "/" + &part))
        };
        for (file, path) in self.paths.iter().enumerate() {
            if !self.format.has_metadata() {
                uploader.upload(&empty, &url_of(&self.root.join(MARKERS).join(self.id_of(path))))?;
            }
            uploader.upload(&self.waiting(file), &url_of(path))?;
        }
        Ok(uploader.upload(&empty, &url_of(&self.root.join(SUCCESS)))?)
    }

    fn move_into_place(&self, finished: &[usize]) -> Result<()> {
        sync_folder(self.root)?;
        let mut folders = HashSet::new();
        for &file in finished {
            let to = &self.paths[file];
            fs::create_dir_all(folder_of(to))
                .and_then(|()| fs::rename(self.waiting(file), to))
                .map_err(Error::io(to))?;
            folders.extend(to.ancestors().skip(1).take_while(|folder| folder.starts_with(self.root)));
        }
        folders.into_iter().try_for_each(sync_folder)?;
        let replaced = finished.iter().map(|&file| (&self.paths[file], self.marker(file, &self.paths[file])));
        for (output, current) in replaced.chain(self.stale.iter().map(|stale| (stale, None))) {
            let earlier = self.markers.get(&self.id_of(output)).into_iter().flatten();
            earlier
                .filter(|marker| Some(*marker) != current.as_ref())
                .try_for_each(|marker| remove_if_present(marker))?;
        }
        let success = self.root.join(SUCCESS);
        File::create(&success).map_err(Error::io(&success))?;
        sync_folder(self.root)
    }
}

impl Drop for Folder<'_> {
    /// The staging folder stays only if it holds work for a later run.
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.staging);
    }
}

fn remove_if_present(path: &Path) -> Result<()> {
    fs::remove_file(path).or_else(|error| {
        if error.kind() == std::io::ErrorKind::NotFound { Ok(()) } else { Err(Error::io(path)(error)) }
    })
}
