//! Where an output folder lies, and how finished files wait there unseen until all are ready.
//!
//! On a disk they wait in a hidden folder. In a bucket they wait as uploads that are not yet completed, and the hidden
//! folder has a note of each. Either way a waiting file is named by its output and its stamp, so a later run can use it.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::ErrorKind as IoKind;
use std::path::{Path, PathBuf};

use eigenstream_reader::{Fingerprint, HeldUpload, Problem, ReadError, Uploader, is_url, shown};

use super::stamp::{MARKERS, id_of};
use crate::error::{Error, ErrorKind, Result};
use crate::files::{
    OutputFile, StagedFile, folder_of, lock_folder, lock_part_of, remove_abandoned, sync_folder,
};
use crate::options::Shard;

pub(crate) struct Destination {
    root: PathBuf,
    staging: PathBuf,
    /// The names of the files that wait, each with its upload in a bucket.
    waiting: HashMap<String, Option<(PathBuf, HeldUpload)>>,
    bucket: Option<Uploader>,
    _locks: Vec<File>,
}

/// The hidden folder beside the table that `root` is, or is a partition of.
fn staging_beside(root: &Path, shard: &str) -> PathBuf {
    let is_key = |folder: &&Path| folder.file_name().is_some_and(|name| name.to_string_lossy().contains('='));
    let table = root.ancestors().find(|folder| !is_key(folder)).unwrap_or(root);
    table.with_file_name(format!(".{}{shard}.eigenstream-staging", &id_of(root)[..16]))
}

/// A folder from which files can be renamed into `root`. It lies outside, where no reader of the table looks, unless
/// that is another file system or can't be written.
fn staging_on_disk(root: &Path, shard: &str) -> Result<PathBuf> {
    let outside = staging_beside(&root.canonicalize().map_err(Error::io(root))?, shard);
    let inside = root.join(MARKERS);
    let probe = outside.join("probe");
    let moved = inside.join(format!(".probe{shard}"));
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
    let inside = inside.join(format!("staging{shard}"));
    fs::create_dir_all(&inside).map_err(Error::io(&inside))?;
    Ok(inside)
}

fn remove_if_present(path: &Path) -> Result<()> {
    fs::remove_file(path)
        .or_else(|error| if error.kind() == IoKind::NotFound { Ok(()) } else { Err(Error::io(path)(error)) })
}

fn is_io(error: &ReadError, kind: IoKind) -> bool {
    matches!(&error.problem, Problem::Io(error) if error.kind() == kind)
}

impl Destination {
    pub fn open(root: &Path, shard: Option<Shard>) -> Result<Self> {
        let part = shard.map(|Shard { index, count }| format!("-{index}-of-{count}")).unwrap_or_default();
        let (bucket, staging, _locks) = if is_url(root) {
            let uploader = Uploader::new(root)?;
            let usual = shown(root);
            let outside = staging_beside(Path::new(usual.to_string_lossy().trim_end_matches('/')), &part);
            // Nothing lies beside a whole bucket.
            let is_inside = outside.components().count() < 3;
            (
                Some(uploader),
                if is_inside { root.join(MARKERS).join(format!("staging{part}")) } else { outside },
                Vec::new(),
            )
        } else {
            let markers = root.join(MARKERS);
            let locks = if shard.is_some() {
                lock_part_of(&markers, &part[1..])
            } else {
                lock_folder(&markers).map(|lock| vec![lock])
            };
            let locks = locks
                .map_err(|error| if let Error::Busy(_) = error { Error::Busy(root.into()) } else { error })?;
            let staging = staging_on_disk(root, &part)?;
            remove_abandoned(&staging);
            (None, staging, locks)
        };
        let mut destination = Self { root: root.into(), staging, waiting: HashMap::new(), bucket, _locks };
        for (path, _) in destination.list(&destination.staging)? {
            let note = destination.bucket.as_ref().map(|bucket| bucket.read(&path)).transpose()?;
            let held = note.and_then(|note| serde_json::from_slice(&note).ok());
            if held.is_some() == destination.bucket.is_some() {
                destination
                    .waiting
                    .insert(path.file_name().unwrap_or_default().to_string_lossy().into(), held);
            }
        }
        Ok(destination)
    }

    /// The files in a `folder`, with their versions.
    pub fn list(&self, folder: &Path) -> Result<Vec<(PathBuf, Fingerprint)>> {
        let Some(bucket) = &self.bucket else {
            let entries = folder.read_dir().into_iter().flatten().flatten();
            return Ok(entries
                .filter_map(|entry| Some((entry.path(), Fingerprint::of(&entry.path().metadata().ok()?))))
                .collect());
        };
        Ok(bucket.list(folder)?)
    }

    pub fn remove(&self, path: &Path) -> Result<()> {
        self.bucket.as_ref().map_or_else(|| remove_if_present(path), |bucket| Ok(bucket.remove(path)?))
    }

    /// Makes an empty file, which a power cut may lose until the next [`sync`](Self::sync).
    pub fn touch(&self, path: &Path) -> Result<()> {
        match &self.bucket {
            Some(bucket) => Ok(bucket.write(path, Vec::new())?),
            None => File::create(path).map(drop).map_err(Error::io(path)),
        }
    }

    pub fn sync(&self) -> Result<()> {
        if self.bucket.is_some() { Ok(()) } else { sync_folder(&self.root) }
    }

    /// Whether a file waits under this `name`.
    pub fn has_waiting(&self, name: &str) -> bool {
        self.waiting.contains_key(name)
    }

    /// Starts the file that will wait under `name` to become `output`.
    pub fn start(&self, name: &str, output: &Path) -> Result<OutputFile> {
        match &self.bucket {
            Some(bucket) => OutputFile::upload(bucket, output),
            None => StagedFile::beside(&self.staging.join(name)).map(OutputFile::Local),
        }
    }

    /// Lets a finished `file` wait.
    pub fn hold(&mut self, name: &str, file: OutputFile) -> Result<()> {
        let held = match file {
            OutputFile::Local(file) => file.sync().and_then(|()| file.rename()).map(|()| None)?,
            OutputFile::Remote(upload, url) => {
                let held = upload
                    .hold()
                    .map_err(|problem| ReadError { file: Some(url.display().to_string()), problem })?;
                Some((url, held))
            }
        };
        let held = self.waiting.entry(name.into()).insert_entry(held).into_mut();
        if let Some((bucket, held)) = self.bucket.as_ref().zip(held.as_ref()) {
            match bucket.write(&self.staging.join(name), serde_json::to_vec(held).expect("a URL is text")) {
                // The rights may end at the output folder. The upload can then be completed only by this run.
                Err(error) if is_io(&error, IoKind::PermissionDenied) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn remove_note(&self, name: &str) -> Result<()> {
        match self.remove(&self.staging.join(name)) {
            Err(Error::Read(error)) if is_io(&error, IoKind::PermissionDenied) => Ok(()),
            outcome => outcome,
        }
    }

    /// Removes the waiting files whose names are not `wanted`.
    pub fn discard(&mut self, wanted: impl Fn(&str) -> bool) -> Result<()> {
        for (name, held) in self.waiting.extract_if(|name, _| !wanted(name)).collect::<Vec<_>>() {
            if let Some((bucket, (url, held))) = self.bucket.as_ref().zip(held) {
                bucket.abort(&url, &held);
            }
            self.remove_note(&name)?;
        }
        Ok(())
    }

    /// Makes each of the waiting `files` appear as its output.
    pub fn publish(&mut self, files: &[(String, &Path)]) -> Result<()> {
        self.sync()?;
        let mut folders = HashSet::new();
        for (name, output) in files {
            let Some((bucket, (_, held))) = self.bucket.as_ref().zip(self.waiting.remove(name).flatten())
            else {
                let moved = fs::create_dir_all(folder_of(output))
                    .and_then(|()| fs::rename(self.staging.join(name), output));
                moved.map_err(Error::io(output))?;
                folders
                    .extend(output.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root)));
                continue;
            };
            // A note that outlived its upload would stop the next run, where a lost one only costs the work again.
            self.remove_note(name)?;
            match bucket.complete(output, &held) {
                Err(error) if is_io(&error, IoKind::NotFound) => {
                    self.discard(|name| files.iter().all(|(own, _)| own != name))?;
                    let source = std::io::Error::other(
                        "the store has dropped the upload of an earlier run; run again",
                    );
                    return Err(Error::io(output)(source));
                }
                outcome => outcome.inspect_err(|_| bucket.abort(output, &held))?,
            }
        }
        folders.into_iter().try_for_each(sync_folder)
    }
}

impl Drop for Destination {
    /// The hidden folder stays only if it holds work for a later run.
    fn drop(&mut self) {
        if self.bucket.is_none() {
            let _ = fs::remove_dir(&self.staging);
        }
    }
}
