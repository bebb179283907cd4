//! The executor that answers from an earlier run's results where it can, and otherwise asks the local one.
//!
//! A fold that reads by file has a state kept for each. Any other result depends on all files at once, and is kept
//! whole. A fit asks for the same passes when it gets the same answers, so a run that was killed replays them.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::PathBuf;
use std::time::Duration;

use eigenstream_reader::Sample;

use super::file_states::{
    EXTENSION, EntryPlace, FileStates, entry_path, is_current, wait_until_settled, write_entry,
};
use crate::error::Result;
use crate::exec::executor::{Executor, RouteOrder, RoutePlanner};
use crate::exec::local::LocalExecutor;
use crate::exec::report::FitReport;
use crate::files::lock_folder;
use crate::pass::{Cut, Partial, Pass, Reading, Request, View, decoded, encode_into};
use crate::plan::FitPlan;

/// An entry that no run has used for this long is removed.
const UNUSED_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);

struct CachedExecutor<'a> {
    local: LocalExecutor<'a>,
    folder: PathBuf,
    /// The entries that this run has asked for.
    used: HashSet<PathBuf>,
    _lock: File,
}

/// The `local` executor, behind the cache if its options name one.
pub(crate) fn with_any_cache<'a>(local: LocalExecutor<'a>) -> Result<Box<dyn Executor + 'a>> {
    Ok(match local.pca.options.cache.clone() {
        Some(folder) => {
            Box::new(CachedExecutor { _lock: lock_folder(&folder)?, local, folder, used: HashSet::new() })
        }
        None => Box::new(local),
    })
}

impl Executor for CachedExecutor<'_> {
    fn answer(&mut self, pass: &Pass) -> Result<Partial> {
        self.local.bind(&pass.view)?;
        let cut = self.local.cut_of(pass);
        let is_by_file = match &pass.request {
            // How many groups a pass takes follows the threads, so a whole answer would seldom be asked for again.
            Request::Groups(groups) if !groups.is_kept_by_file() => return self.local.answer(pass),
            _ => cut.as_ref().is_some_and(|cut| cut.reading == Reading::ByFile),
        };
        let places = self.places(pass, cut);
        if !is_by_file {
            return self.answer_whole(pass, &places);
        }
        self.used.extend(places.iter().flatten().map(|place| place.entry.clone()));
        self.local.answer_keeping(pass, Some(&FileStates { places, is_lasting: pass.is_lasting() }))
    }

    /// Removes the entries that can't be of use again, or have not been for long.
    fn finish(self: Box<Self>) -> FitReport {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let place = entry.path();
            let last_use = entry.metadata().and_then(|found| found.modified());
            let is_recent = last_use.is_ok_and(|time| time.elapsed().unwrap_or_default() < UNUSED_LIFETIME);
            let is_entry = place.extension().is_some_and(|extension| extension == EXTENSION);
            if is_entry && !self.used.contains(&place) && !(is_recent && is_current(&place)) {
                let _ = fs::remove_file(place);
            }
        }
        self.local.into_report()
    }
}

impl RoutePlanner for CachedExecutor<'_> {
    fn plan_route(&mut self, order: RouteOrder<'_>) -> Result<(FitPlan, View)> {
        self.local.plan_route(order)
    }

    fn sample_of(&self, count: u64, fitted: u64, seed: u64) -> Option<Sample> {
        self.local.sample_of(count, fitted, seed)
    }

    fn are_sparse(&self) -> bool {
        self.local.are_sparse()
    }
}

impl CachedExecutor<'_> {
    /// The place of each file's entry for a `pass` with this `cut`. A pipe has no version, and so no entry.
    fn places(&self, pass: &Pass, cut: Option<Cut>) -> Vec<Option<EntryPlace>> {
        let data = self.local.inputs.data;
        // The size of a state only decides which files get one, and for groups it is an estimate.
        let cutting = cut.map(|cut| (cut.sizes, cut.totals(), cut.task_halves));
        let reading = (&data.options.raw, &data.options.text, &data.options.table_columns);
        let grouping = (self.local.inputs.keys, self.local.rows.scan.stored.key_spellings());
        let settings = format!("{:?}", (cutting, pass.layout.map(|layout| layout.sizes), reading, grouping));
        // The checksum covers the release too. Another one may cut a file elsewhere, or read it more rightly.
        let checksum =
            encode_into(&(pass, settings), std::io::sink()).expect("a sink takes any bytes").to_string();
        (0..data.files()).map(|file| EntryPlace::of(&data.source, file, &self.folder, &checksum)).collect()
    }

    /// Answers a `pass` from one entry that stands for all files, which have these `places`.
    fn answer_whole(&mut self, pass: &Pass, places: &[Option<EntryPlace>]) -> Result<Partial> {
        let versions =
            places.iter().map(|place| place.as_ref().map(|place| (place.entry.file_name(), place.version)));
        let Some(versions) = versions.collect::<Option<Vec<_>>>() else { return self.local.answer(pass) };
        let place = entry_path(&self.folder, format!("{versions:?}").as_bytes());
        self.used.insert(place.clone());
        if let Some(partial) = fs::read(&place).ok().and_then(|bytes| decoded(&bytes).ok()) {
            self.local.report.passes_reused = pass.number.unwrap_or(self.local.report.passes_reused);
            return Ok(partial);
        }
        for (_, version) in versions {
            wait_until_settled(version);
        }
        let partial = self.local.answer(pass)?;
        write_entry(&place, |file| encode_into(&partial, file).map(drop))?;
        Ok(partial)
    }
}
