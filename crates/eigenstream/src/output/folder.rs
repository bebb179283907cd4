//! An output folder with one file for each input file.
//!
//! Finished files wait in `_eigenstream/`, each with a stamp of what it was made from, and move into
//! place together at the end. So a failed run shows nothing new, and a later run skips the files
//! whose stamps still hold.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use eigenstream_reader::{Fingerprint, Source, Uploader, is_url};

use super::format::Format;
use crate::error::{Error, Result};
use crate::staged::{OutputFile, folder_of, lock_folder, private_folder, sync_folder};
use crate::tensors::digest;

const WORKSHOP: &str = "_eigenstream";
const SUCCESS: &str = "_SUCCESS";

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
        } else if path.extension().is_some_and(|extension| extension == "gz" || extension == "zst") {
            path.set_extension("");
        }
        // In `part.0001`, what follows the dot is no extension.
        let has_extension = path
            .extension()
            .is_some_and(|extension| extension.as_encoded_bytes().iter().any(u8::is_ascii_alphabetic));
        let _ = if has_extension {
            path.set_extension(format.extension())
        } else {
            path.add_extension(format.extension())
        };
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
    root: PathBuf,
    source: &'a Source,
    paths: Vec<PathBuf>,
    /// A digest of the model and the options.
    job: String,
    _lock: File,
    /// For a folder in a bucket, which is made in a temporary one first.
    remote: Option<(&'a Path, Uploader, tempfile::TempDir)>,
}

impl<'a> Folder<'a> {
    pub fn open(root: &'a Path, source: &'a Source, paths: &'a [PathBuf], job: String) -> Result<Self> {
        let remote = if is_url(root) { Some((root, Uploader::new(root)?, private_folder()?)) } else { None };
        let local = remote.as_ref().map_or(root, |(.., folder)| folder.path()).to_owned();
        let paths = paths.iter().map(|path| local.join(path.strip_prefix(root).unwrap_or(path))).collect();
        let _lock = lock_folder(&local.join(WORKSHOP))
            .map_err(|error| if let Error::Busy(_) = error { Error::Busy(root.into()) } else { error })?;

        Ok(Self { root: local, source, paths, job, _lock, remote })
    }

    fn in_workshop(&self, file: usize, extension: &str) -> PathBuf {
        let relative = self.paths[file].strip_prefix(&self.root).unwrap_or(&self.paths[file]);
        self.root
            .join(WORKSHOP)
            .join(digest(relative.as_os_str().as_encoded_bytes()))
            .with_extension(extension)
    }

    /// What the stamp says if `output` is this job's work on this version of the input. It leaves
    /// out the output's time of status change, which a rename sets.
    fn stamp(&self, file: usize, output: &Path) -> Option<String> {
        let ((_, input), output) = (self.source.version_of(file)?, Fingerprint::of(&output.metadata().ok()?));
        Some(digest(
            format!("{} {input:?} {} {} {}", self.job, output.inode, output.len, output.modified).as_bytes(),
        ))
    }

    fn is_stamped(&self, file: usize, output: &Path) -> bool {
        self.stamp(file, output).is_some_and(|stamp| {
            fs::read_to_string(self.in_workshop(file, "stamp")).is_ok_and(|found| found == stamp)
        })
    }

    /// Whether an earlier run finished this file's output. One that doesn't count is removed.
    pub fn is_finished(&self, file: usize) -> Result<bool> {
        let waiting = self.in_workshop(file, "waiting");
        if self.is_stamped(file, &waiting) {
            return Ok(true);
        }
        remove_if_present(&waiting)?;
        Ok(self.is_stamped(file, &self.paths[file]))
    }

    pub fn start(&self, file: usize) -> Result<OutputFile> {
        OutputFile::beside(&self.in_workshop(file, "waiting"))
    }

    pub fn finish(&self, file: usize, output: OutputFile) -> Result<()> {
        output.sync()?;
        output.rename()?;
        // A stamp that is lost or cut only costs the work again.
        let (stamp, place) =
            (self.stamp(file, &self.in_workshop(file, "waiting")), self.in_workshop(file, "stamp"));
        File::create(&place)
            .and_then(|mut file| file.write_all(stamp.unwrap_or_default().as_bytes()))
            .map_err(Error::io(&place))
    }

    /// Moves the waiting files into place, and writes `_SUCCESS` last.
    pub fn publish(&self) -> Result<()> {
        self.move_into_place()?;
        let Some((url, uploader, _)) = &self.remote else { return Ok(()) };
        let (success, root) = (self.root.join(SUCCESS), url.to_string_lossy());
        let url_of =
            |path: &Path| {
                let parts = path.strip_prefix(&self.root).unwrap_or(path).iter();
                PathBuf::from(parts.fold(root.trim_end_matches('/').to_owned(), |url, part| {
                    url + "/" + &part.to_string_lossy()
                }))
            };
        uploader.remove(&url_of(&success))?;
        Ok(self.paths.iter().chain([&success]).try_for_each(|path| uploader.upload(path, &url_of(path)))?)
    }

    fn move_into_place(&self) -> Result<()> {
        let waiting = |file: usize| (self.in_workshop(file, "waiting"), &self.paths[file]);
        let moves: Vec<(PathBuf, &PathBuf)> =
            (0..self.paths.len()).map(waiting).filter(|(from, _)| from.exists()).collect();
        let mut folders: Vec<&Path> = moves
            .iter()
            .flat_map(|(_, to)| to.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root)))
            .collect();
        folders.sort_unstable();
        folders.dedup();
        if !moves.is_empty() {
            remove_if_present(&self.root.join(SUCCESS))?;
            sync_folder(&self.root)?;
        }
        for (from, to) in &moves {
            fs::create_dir_all(folder_of(to)).and_then(|()| fs::rename(from, to)).map_err(Error::io(to))?;
        }
        folders.into_iter().try_for_each(sync_folder)?;
        let success = self.root.join(SUCCESS);
        File::create(&success).map_err(Error::io(&success))?;
        sync_folder(&self.root)
    }
}

fn remove_if_present(path: &Path) -> Result<()> {
    fs::remove_file(path).or_else(|error| {
        if error.kind() == std::io::ErrorKind::NotFound { Ok(()) } else { Err(Error::io(path)(error)) }
    })
}
