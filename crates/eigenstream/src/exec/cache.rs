//! The cache as an executor: it answers a request from an earlier run's results where it can, and
//! otherwise asks the local executor and keeps the answer.
//!
//! Sums are kept for each file. Any other result depends on all files at once, and is kept whole. A
//! route asks for the same passes when it gets the same answers, so a run that was killed replays them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use super::file_states::{
    EXTENSION, EntryPlace, FileStates, entry_path, is_current, wait_until_settled, write_entry,
};
use super::local::LocalExecutor;
use crate::budget::PassLayout;
use crate::dataset::Dataset;
use crate::error::Result;
use crate::files::lock_folder;
use crate::pass::{Partial, PassRequest, decoded, encode_into};

/// An entry that no run has used for this long is removed.
const UNUSED_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

pub(crate) struct Cache {
    folder: PathBuf,
    /// The lasting entries of this run.
    used: HashSet<PathBuf>,
    _lock: File,
}

impl Cache {
    pub fn open(folder: &Path) -> Result<Self> {
        Ok(Self { folder: folder.into(), used: HashSet::new(), _lock: lock_folder(folder)? })
    }

    /// Answers a `request`, as [`LocalExecutor::run`] does.
    pub fn run(
        &mut self,
        local: &mut LocalExecutor<'_>,
        request: &PassRequest,
        layout: &PassLayout,
        number: u32,
    ) -> Result<Partial> {
        let key = (request, &local.inputs.recipe, format!("{:?}", (layout.sizes, layout.arithmetic)));
        let (width, is_lasting) = match request {
            PassRequest::Moments { rotation: Some(map), .. } => (map.outputs(), false),
            PassRequest::Moments { recipe: Some(recipe), .. } => (recipe.features.width(), false),
            // Measured steps change with any file, and so do all the sums after them.
            _ => (local.profile.shape.width, !local.inputs.recipe.pipeline.is_measured()),
        };
        let places = match request {
            PassRequest::Moments { .. } if is_lasting => self.places(local.inputs.data, &key),
            _ => self.places_for(local.inputs.data, &key),
        };
        let states = FileStates { places, width, is_lasting };
        if let PassRequest::Moments { .. } = request {
            return local.run(request, layout, number, Some(&states));
        }
        // A pipe has no version, so nothing that depends on it can be kept.
        let versions = states
            .places
            .iter()
            .map(|place| place.as_ref().map(|place| (place.entry.file_name(), place.version)));
        let Some(versions) = versions.collect::<Option<Vec<_>>>() else {
            return local.run(request, layout, number, None);
        };
        let place = entry_path(&self.folder, format!("{versions:?}").as_bytes());
        self.used.insert(place.clone());
        if let Some(partial) = fs::read(&place).ok().and_then(|bytes| decoded(&bytes).ok()) {
            local.report.passes_reused = number;
            return Ok(partial);
        }
        for (_, version) in versions {
            wait_until_settled(version);
        }
        let partial = local.run(request, layout, number, None)?;
        write_entry(&place, |file| encode_into(&partial, file).map(drop))?;
        Ok(partial)
    }

    /// The place of a lasting entry for each file of `data`, for sums that depend on this `key`.
    pub(super) fn places(&mut self, data: &Dataset, key: &impl Serialize) -> Vec<Option<EntryPlace>> {
        let places = self.places_for(data, key);
        self.used.extend(places.iter().flatten().map(|place| place.entry.clone()));
        places
    }

    fn places_for(&self, data: &Dataset, key: &impl Serialize) -> Vec<Option<EntryPlace>> {
        // The checksum covers the release too. Another one may cut a file elsewhere, or read it more rightly.
        let reading = format!("{:?}", (&data.options.raw, &data.options.text, &data.options.table_columns));
        let checksum =
            encode_into(&(key, reading), std::io::sink()).expect("a sink takes any bytes").to_string();
        (0..data.files()).map(|file| EntryPlace::of(&data.source, file, &self.folder, &checksum)).collect()
    }

    /// Removes the entries that can't be of use again, or have not been for long.
    pub fn close(self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let (place, used) = (entry.path(), entry.metadata().and_then(|found| found.modified()));
            let is_recent = used.is_ok_and(|time| time.elapsed().unwrap_or_default() < UNUSED_LIFETIME);
            let is_entry = place.extension().is_some_and(|extension| extension == EXTENSION);
            if is_entry && !self.used.contains(&place) && !(is_recent && is_current(&place)) {
                let _ = fs::remove_file(place);
            }
        }
    }
}
