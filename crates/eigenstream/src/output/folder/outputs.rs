//! An output folder with one file for each input file.
//!
//! Finished files [wait unseen](super::destination), and appear together at the end. So a failed run shows nothing new,
//! and a later run skips the files whose [stamps](super::stamp) still hold.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use eigenstream_reader::{Fingerprint, Source, is_url, shown};

use super::destination::Destination;
use super::names::filter_id;
use super::stale;
use super::stamp::{self, MARKERS, Markers};
use crate::error::Result;
use crate::files::{OutputFile, digest, folder_of};
use crate::options::Shard;
use crate::output::encoding::format::Format;
use crate::output::options::{Output, Stale};

const SUCCESS: &str = "_SUCCESS";

pub(crate) struct Folder<'a> {
    root: &'a Path,
    source: &'a Source,
    /// The output of each input file.
    paths: &'a [PathBuf],
    /// A digest of the model and the options.
    job: String,
    format: Format,
    shard: Option<Shard>,
    destination: Destination,
    markers: Markers,
    /// The files in the folders of the outputs.
    present: HashMap<PathBuf, Fingerprint>,
    /// The stale outputs that are to be removed.
    stale: Vec<PathBuf>,
    /// The inputs of this run whose outputs are not yet in place.
    unpublished: Vec<usize>,
}

/// The input files of a `shard`. The largest are dealt out first, each to the shard that has the least so far.
fn files_of(source: &Source, shard: Option<Shard>) -> Vec<usize> {
    let mut files = Vec::from_iter(0..source.file_count());
    let Some(Shard { index, count }) = shard else { return files };
    let size = |file: usize| source.version_of(file).map_or(0, |(_, version)| version.len) + 1;
    files.sort_by_key(|&file| std::cmp::Reverse(size(file)));
    let mut loads = BTreeSet::from_iter((0..count.min(files.len() as u64)).map(|shard| (0, shard)));
    files.retain(|&file| {
        let (load, shard) = loads.pop_first().expect("there is a shard");
        loads.insert((load + size(file), shard));
        shard == index
    });
    files.sort_unstable();
    files
}

impl<'a> Folder<'a> {
    pub fn open(
        output: &'a Output,
        source: &'a Source,
        paths: &'a [PathBuf],
        job: String,
        format: Format,
    ) -> Result<Self> {
        let root = output.path.as_path();
        let shard = output.shard;
        let destination = Destination::open(root, shard)?;
        let (markers, present, stale, unpublished) = Default::default();
        let mut folder = Self {
            root,
            source,
            paths,
            job,
            format,
            shard,
            destination,
            markers,
            present,
            stale,
            unpublished,
        };
        folder.list()?;
        if output.stale != Some(Stale::Keep) {
            folder.stale = stale::to_remove(folder.conflicts()?, output.stale)?;
        }
        // A verdict on the batch needs all its rows, so that a rerun can't pass by skipping them.
        let may_skip = !output.batch_limits.are_set();
        let files = files_of(source, shard);
        folder.unpublished = if may_skip { folder.not_in_place(files) } else { files };
        let resumable = folder.unpublished.iter().filter(|&&file| may_skip && folder.stamp(file).is_some());
        let names: HashSet<String> = resumable.map(|&file| folder.waiting_name(file)).collect();
        folder.discard_all_but(&names)?;
        Ok(folder)
    }

    fn list_markers(&mut self) -> Result<()> {
        self.markers =
            Markers::new(self.destination.list(&self.root.join(MARKERS))?.into_iter().map(|(path, _)| path));
        Ok(())
    }

    /// Lists the markers, and the folders of the outputs.
    fn list(&mut self) -> Result<()> {
        self.present.clear();
        for leaf in HashSet::<&Path>::from_iter(self.paths.iter().map(|output| folder_of(output))) {
            self.present.extend(self.destination.list(leaf)?);
        }
        self.list_markers()
    }

    fn id_of(&self, output: &Path) -> String {
        stamp::id_of(output.strip_prefix(self.root).unwrap_or(output))
    }

    fn marker(&self, id: &str, text: &str) -> PathBuf {
        self.root.join(MARKERS).join(id).with_extension(text)
    }

    fn mark(&self, id: &str, text: &str) -> Result<()> {
        if self.markers.of(id).iter().any(|known| known == text) {
            Ok(())
        } else {
            self.destination.touch(&self.marker(id, text))
        }
    }

    /// Our earlier outputs that can't stay beside the new ones.
    fn conflicts(&self) -> Result<Vec<(stale::Conflict, PathBuf)>> {
        let mut leaves = BTreeMap::<&Path, (Vec<(usize, &Path)>, Vec<PathBuf>)>::new();
        for (file, output) in
            self.paths.iter().enumerate().filter(|(file, _)| self.source.version_of(*file).is_some())
        {
            leaves.entry(folder_of(output)).or_default().0.push((file, output));
        }
        let new: HashSet<&PathBuf> = self.paths.iter().collect();
        let is_output =
            |path: &&PathBuf| Format::of(&path.extension().unwrap_or_default().to_string_lossy()).is_some();
        for other in self.present.keys().filter(is_output).filter(|path| !new.contains(path)) {
            if let Some((_, earlier)) = leaves.get_mut(folder_of(other)) {
                earlier.push(other.clone());
            }
        }
        let mut conflicts = Vec::new();
        for (new, earlier) in leaves.into_values() {
            conflicts.extend(stale::conflicts(self.source, &new, earlier, &self.markers)?);
        }
        let mut stamps =
            stamp::in_metadata(&Vec::from_iter(conflicts.iter().map(|(_, output)| output.clone())))
                .into_iter();
        conflicts.retain(|(_, output)| {
            stamps.next().flatten().is_some() || !self.markers.of(&self.id_of(output)).is_empty()
        });
        Ok(conflicts)
    }

    /// What stands for this job's work on this version of an input; nothing for a pipe.
    pub fn stamp(&self, file: usize) -> Option<String> {
        let (_, version) = self.source.version_of(file)?;
        Some(digest(format!("{} {version:?} {}", self.job, self.source.view_of(file)).as_bytes()))
    }

    /// The text of the marker that the output of `file` has if it is this job's work, for a format without metadata.
    fn expected_marker(&self, file: usize) -> Option<String> {
        Some(stamp::of_version(&self.stamp(file)?, *self.present.get(&self.paths[file])?))
    }

    /// Those of some input `files` whose outputs are absent, or are not this job's work.
    fn not_in_place(&self, mut files: Vec<usize>) -> Vec<usize> {
        if self.format.has_metadata() {
            let present: Vec<usize> =
                files.iter().copied().filter(|&file| self.present.contains_key(&self.paths[file])).collect();
            let stamps =
                stamp::in_metadata(&Vec::from_iter(present.iter().map(|&file| self.paths[file].clone())));
            let stamps: HashMap<usize, String> =
                present.into_iter().zip(stamps).filter_map(|(file, stamp)| Some((file, stamp?))).collect();
            files.retain(|&file| self.stamp(file).is_none_or(|stamp| stamps.get(&file) != Some(&stamp)));
        } else {
            files.retain(|&file| {
                self.expected_marker(file)
                    .is_none_or(|text| !self.markers.of(&self.id_of(&self.paths[file])).contains(&text))
            });
        }
        files
    }

    fn waiting_name(&self, file: usize) -> String {
        format!("{}.{}", self.id_of(&self.paths[file]), self.stamp(file).unwrap_or("pipe".into()))
    }

    /// The input files of this run, and those of them whose outputs no earlier run has finished.
    pub fn files(&self) -> (Vec<usize>, Vec<usize>) {
        let unfinished =
            self.unpublished.iter().filter(|&&file| !self.destination.has_waiting(&self.waiting_name(file)));
        (files_of(self.source, self.shard), unfinished.copied().collect())
    }

    pub fn start(&self, file: usize) -> Result<OutputFile> {
        self.destination.start(&self.waiting_name(file), &self.paths[file])
    }

    pub fn finish(&mut self, file: usize, output: OutputFile) -> Result<()> {
        self.destination.hold(&self.waiting_name(file), output)
    }

    /// Removes the files that wait, but for those of these `names`. Other runs may be writing other outputs of a
    /// folder in a bucket, which has no lock, so their files stay too.
    fn discard_all_but(&mut self, names: &HashSet<String>) -> Result<()> {
        let ids: HashSet<String> = self.paths.iter().map(|path| self.id_of(path)).collect();
        let is_of_another =
            |name: &str| is_url(self.root) && !ids.contains(name.split('.').next().unwrap_or(name));
        self.destination.discard(|name| names.contains(name) || is_of_another(name))
    }

    /// Removes the files that are waiting.
    pub fn discard(mut self) {
        let _ = self.discard_all_but(&HashSet::new());
    }

    /// Removes the stale outputs, puts the new ones in place, and writes `_SUCCESS` last. Returns notes, and whether
    /// the folder is complete.
    pub fn publish(mut self) -> Result<(Vec<String>, bool)> {
        // The shards of a job agree on its files and their stamps.
        let everything = || (0..self.paths.len()).map(|file| self.waiting_name(file)).collect::<String>();
        let shard = self.shard.map(|Shard { index, count }| {
            (format!("shards-{count}-{}", digest(everything().as_bytes())), index.to_string(), count)
        });
        let is_new_shard = shard.as_ref().is_some_and(|(id, index, _)| !self.markers.of(id).contains(index));
        if !self.unpublished.is_empty() || !self.stale.is_empty() || is_new_shard {
            self.destination.remove(&self.root.join(SUCCESS))?;
        }
        for stale in &self.stale {
            self.destination.remove(stale)?;
        }
        self.put_in_place()?;
        let mut is_complete = true;
        if let Some((id, index, count)) = shard {
            // Each shard leaves its marker before it lists them, so the last one sees them all.
            self.mark(&id, &index)?;
            self.list_markers()?;
            is_complete = self.markers.of(&id).len() as u64 == count && {
                self.list()?;
                self.not_in_place((0..self.paths.len()).collect()).is_empty()
            };
        }
        if is_complete {
            self.destination.touch(&self.root.join(SUCCESS))?;
        }
        self.destination.sync()?;
        let notes =
            self.stale.iter().map(|stale| format!("{}: stale, so removed", shown(stale).display())).collect();
        self.discard();
        Ok((notes, is_complete))
    }

    /// Makes the waiting files appear, with the markers that they need.
    fn put_in_place(&mut self) -> Result<()> {
        let filters: HashMap<_, _> = self
            .unpublished
            .iter()
            .map(|&file| self.source.filter_of(file))
            .filter_map(|filter| Some((filter_id(filter)?, filter)))
            .collect();
        for (id, filter) in filters {
            Markers::spelling(filter).iter().try_for_each(|text| self.mark(&id, text))?;
        }
        let marked = Vec::from_iter(self.unpublished.iter().copied().filter(|_| !self.format.has_metadata()));
        // An output is known for ours even if the run ends before its version is marked.
        marked.iter().try_for_each(|&file| self.mark(&self.id_of(&self.paths[file]), "new"))?;
        let files = Vec::from_iter(
            self.unpublished.iter().map(|&file| (self.waiting_name(file), self.paths[file].as_path())),
        );
        self.destination.publish(&files)?;
        if !marked.is_empty() {
            self.list()?;
        }
        let replaced = marked
            .iter()
            .map(|&file| (&self.paths[file], Some(self.expected_marker(file).unwrap_or("new".into()))));
        for (output, current) in replaced.chain(self.stale.iter().map(|stale| (stale, None))) {
            let id = self.id_of(output);
            current.iter().try_for_each(|text| self.mark(&id, text))?;
            let mut earlier = self.markers.of(&id).iter().filter(|&text| Some(text) != current.as_ref());
            earlier.try_for_each(|text| self.destination.remove(&self.marker(&id, text)))?;
        }
        Ok(())
    }
}
