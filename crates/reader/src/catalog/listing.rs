//! Folders that keep their own list of files. Their other files repeat rows or hold abandoned ones, so
//! reading everything would count rows twice.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::keys::key_of;
use crate::error::{Problem, ReadError};

/// The log of a streaming Spark job, at the top of its output.
pub(super) const SPARK_LOG: &str = "_spark_metadata";
pub(super) const READ_ANYWAY: &str = "give [[plain_files]] to read the files as they are";

/// The usual names of the splits of a data set on the Hugging Face Hub.
const SPLITS: [&str; 7] = ["train", "test", "validation", "valid", "val", "dev", "eval"];

/// A tree of folders, on disk or in a bucket.
pub(super) trait Tree {
    /// The names in `folder`; none if it is not there.
    fn names(&self, folder: &Path) -> Vec<String>;

    fn read(&self, file: &Path) -> Result<Vec<u8>, Problem>;
}

pub(super) struct Disk;

impl Tree for Disk {
    fn names(&self, folder: &Path) -> Vec<String> {
        let entries = folder.join(".").read_dir().into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into()).collect()
    }

    fn read(&self, file: &Path) -> Result<Vec<u8>, Problem> {
        Ok(std::fs::read(file)?)
    }
}

/// What the list says of the files in one folder.
enum Listing {
    /// There is no list.
    Everything,
    /// Hugging Face's download cache, in which `map` and `filter` leave their results beside the data.
    AllButCaches,
    /// Just these, by the list of this name.
    Only(HashSet<String>, &'static str),
    /// Databricks' commit markers. Vacuuming removes old ones, so they may not account for every file.
    Commits { current: HashSet<String>, removed: HashSet<String>, transactions: HashSet<String> },
}

/// The names of the files in a Spark log, by the folder keys above them.
type SparkLog = HashMap<PathBuf, HashSet<String>>;

/// The `key=value` folders that `folder` ends in, innermost first.
fn trailing_keys(folder: &Path) -> PathBuf {
    folder.iter().rev().take_while(|part| key_of(part).is_some()).collect()
}

/// The lists that have been read, by folder.
#[derive(Default)]
pub(super) struct Listings {
    folders: HashMap<PathBuf, Listing>,
    spark_logs: HashMap<PathBuf, Option<SparkLog>>,
    /// The folders that Hugging Face saved as the splits of one data set.
    saved_splits: HashSet<PathBuf>,
}

fn parse<T: for<'a> Deserialize<'a>>(bytes: &[u8], file: &Path) -> Result<T, ReadError> {
    serde_json::from_slice(bytes).map_err(|error| {
        Problem::Unsupported(format!("this list of files can't be read ({error}); {READ_ANYWAY}"))
            .in_file(file.display())
    })
}

fn read(tree: &dyn Tree, file: &Path) -> Result<Vec<u8>, ReadError> {
    tree.read(file).map_err(|problem| problem.in_file(file.display()))
}

impl Listings {
    /// The name of the list that leaves `file` out, if one does.
    pub fn excluding(&mut self, tree: &dyn Tree, file: &Path) -> Result<Option<&'static str>, ReadError> {
        let folder = file.parent().unwrap_or(file);
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        if !self.folders.contains_key(folder) {
            let listing = self.find(tree, folder)?;
            self.folders.insert(folder.into(), listing);
        }
        Ok(match &self.folders[folder] {
            Listing::Everything => None,
            Listing::AllButCaches => {
                (name.starts_with("cache-") && name.ends_with(".arrow")).then_some("dataset_info.json")
            }
            Listing::Only(names, list) => (!names.contains(&*name)).then_some(list),
            Listing::Commits { current, .. } if current.contains(&*name) => None,
            Listing::Commits { removed, transactions, .. } => {
                let transaction = name.split_once("-tid-").and_then(|(_, rest)| rest.split('-').next());
                if !removed.contains(&*name) && !transaction.is_some_and(|id| transactions.contains(id)) {
                    let complaint =
                        format!("the _committed_ files beside it don't say whether it counts; {READ_ANYWAY}");
                    return Err(Problem::Ambiguous(complaint).in_file(file.display()));
                }
                Some("_committed_*")
            }
        })
    }

    /// The data set and the split of a `file` that [`excluding`](Self::excluding) has seen, if it is Hugging Face's.
    pub fn split_of<'a>(&self, file: &'a Path) -> Option<(&'a Path, &'a str)> {
        let folder = file.parent()?;
        let stem = file.file_name()?.to_str()?.split('.').next()?;
        // A shard is named as `train-00000-of-00004` is.
        let before_shard =
            stem.split_once("-of-").and_then(|(start, _)| start.rsplit_once('-')).map(|(start, _)| start);
        let last_word = before_shard.unwrap_or(stem).rsplit('-').next()?;
        match self.folders.get(folder)? {
            Listing::Only(_, "state.json") => folder
                .parent()
                .zip(folder.file_name()?.to_str())
                .filter(|_| self.saved_splits.contains(folder)),
            Listing::AllButCaches => Some((folder, last_word)),
            _ => (before_shard.is_some() && SPLITS.contains(&last_word)).then_some((folder, last_word)),
        }
    }

    fn find(&mut self, tree: &dyn Tree, folder: &Path) -> Result<Listing, ReadError> {
        let names: HashSet<String> = tree.names(folder).into_iter().collect();
        let listing = if let Some(listed) = self.spark_listing(tree, folder)? {
            Listing::Only(listed, SPARK_LOG)
        } else if let Some(listed) =
            names.contains("state.json").then(|| saved_dataset(tree, folder)).transpose()?.flatten()
        {
            let beside = folder.parent().map(|set| tree.names(set)).unwrap_or_default();
            if beside.iter().any(|name| name == "dataset_dict.json") {
                self.saved_splits.insert(folder.into());
            }
            Listing::Only(listed, "state.json")
        } else if names.contains("dataset_info.json") {
            Listing::AllButCaches
        } else if names.iter().any(|name| name.starts_with("_committed_") || name.starts_with("_started_")) {
            commits(tree, folder, &names)?
        } else {
            Listing::Everything
        };
        if let Listing::Only(listed, list) = &listing
            && let Some(absent) = listed.difference(&names).min()
        {
            let complaint = format!("{list} lists this file, but it is not there; {READ_ANYWAY}");
            return Err(Problem::Unsupported(complaint).in_file(folder.join(absent).display()));
        }
        Ok(listing)
    }

    /// The files of `folder` in a Spark log that lies there, or above the folder keys that lead to it.
    fn spark_listing(
        &mut self,
        tree: &dyn Tree,
        folder: &Path,
    ) -> Result<Option<HashSet<String>>, ReadError> {
        for root in folder.ancestors() {
            if !self.spark_logs.contains_key(root) {
                self.spark_logs.insert(root.into(), spark_log(tree, root)?);
            }
            if let Some(log) = &self.spark_logs[root] {
                // The table may have moved since its log was written, so only the folder keys are compared.
                return Ok(Some(log.get(&trailing_keys(folder)).cloned().unwrap_or_default()));
            } else if root.file_name().and_then(key_of).is_none() {
                break;
            }
        }
        Ok(None)
    }
}

/// The files that Hugging Face's `save_to_disk` wrote, unless `state.json` is some other program's.
fn saved_dataset(tree: &dyn Tree, folder: &Path) -> Result<Option<HashSet<String>>, ReadError> {
    let file = folder.join("state.json");
    let state: serde_json::Value = serde_json::from_slice(&read(tree, &file)?).unwrap_or_default();
    if state["_indices_data_files"].as_array().is_some_and(|files| !files.is_empty()) {
        let complaint =
            "this data set keeps its choice of rows apart from them; save it again after flatten_indices()";
        return Err(Problem::Unsupported(complaint.into()).in_file(file.display()));
    }
    let name = |entry: &serde_json::Value| entry["filename"].as_str().map(String::from);
    Ok(state["_data_files"].as_array().map(|files| files.iter().filter_map(name).collect()))
}

fn commits(tree: &dyn Tree, folder: &Path, names: &HashSet<String>) -> Result<Listing, ReadError> {
    #[derive(Deserialize)]
    struct Commit {
        #[serde(default)]
        added: Vec<String>,
        #[serde(default)]
        removed: Vec<String>,
    }
    let mut added = HashSet::new();
    let mut removed = HashSet::new();
    let mut transactions = HashSet::new();
    for name in names {
        if let Some(id) = name.strip_prefix("_committed_") {
            let file = folder.join(name);
            let commit: Commit = parse(&read(tree, &file)?, &file)?;
            added.extend(commit.added);
            removed.extend(commit.removed);
            transactions.insert(id.into());
        }
        transactions.extend(name.strip_prefix("_started_").map(String::from));
    }
    Ok(Listing::Commits { current: &added - &removed, removed, transactions })
}

/// The log in `root`, if there is one. Each batch has a file named by its
/// number, with a version and then one JSON object a line. One named `N.compact` repeats all up to N.
fn spark_log(tree: &dyn Tree, root: &Path) -> Result<Option<SparkLog>, ReadError> {
    #[derive(Deserialize)]
    struct Entry {
        path: String,
        action: Option<String>,
    }
    let log = root.join(SPARK_LOG);
    let number = |name: &String| name.trim_end_matches(".compact").parse::<u64>().ok();
    let names = tree.names(&log);
    let mut batches: Vec<(u64, &String)> =
        names.iter().filter_map(|name| Some((number(name)?, name))).collect();
    if names.is_empty() {
        return Ok(None);
    }
    batches.sort();
    let start = batches.iter().rposition(|(_, name)| name.ends_with(".compact")).unwrap_or(0);
    let mut listed = SparkLog::new();
    for (_, name) in &batches[start..] {
        let file = log.join(name);
        for line in read(tree, &file)?
            .split(|&byte| byte == b'\n')
            .skip(1)
            .filter(|line| !line.trim_ascii().is_empty())
        {
            let entry: Entry = parse(line, &file)?;
            let path = percent_encoding::percent_decode_str(&entry.path).decode_utf8_lossy();
            let (folder, name) = path.rsplit_once('/').unwrap_or(("", &path));
            let names = listed.entry(trailing_keys(Path::new(folder))).or_default();
            match entry.action.as_deref() {
                Some("delete") => names.remove(name),
                _ => names.insert(name.into()),
            };
        }
    }
    Ok(Some(listed))
}
