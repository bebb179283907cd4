//! Which rows a state holds, so that none is counted twice.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::path::Path;

use crate::files::digest;
use crate::options::Shard;
use eigenstream_reader::{Fingerprint, RowFilter, Timeline};
use eigenstream_reader::{Sizes, Source};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// The rows of one file, pipe or accumulator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Covered {
    /// A file's real path, or a name that nothing else has.
    pub source: String,
    pub version: Option<Fingerprint>,
    pub shard: Option<ShardId>,
    #[serde(default, skip_serializing_if = "RowFilter::is_empty")]
    pub filter: RowFilter,
    /// The times of a field's rows, which another file may have too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub times: Option<Timeline>,
}

/// It rises whenever a reader cuts some file at other rows, since the shards of two such releases overlap.
const CUT_VERSION: u32 = 2;

/// One shard of a split job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ShardId {
    pub index: u64,
    pub count: u64,
    /// A digest of the file list and of how it was cut. Only shards that share it are disjoint.
    pub job: String,
}

impl Covered {
    /// The rows of each file of a `source`, or of a `shard` of its partitions at these `sizes`.
    pub fn of_source(source: &Source, shard: Option<Shard>, sizes: Option<Sizes>) -> Result<Vec<Self>> {
        let files = 0..source.file_count();
        let shard = shard.zip(sizes).map(|(Shard { index, count }, sizes)| {
            let listed =
                |file| (source.relative_path(file), source.version_of(file).map(|(_, version)| version.len));
            let listing = Vec::from_iter(files.clone().map(listed));
            let filter =
                files.clone().next().map(|file| source.filter_of(file).to_string()).unwrap_or_default();
            ShardId {
                index,
                count,
                job: digest(format!("{CUT_VERSION} {listing:?} {sizes:?} {count}{filter}").as_bytes()),
            }
        });
        let covered = |file| {
            Ok(match source.version_of(file) {
                Some((path, version)) => Self {
                    times: source.timeline_of(file, &[])?,
                    ..Self::file(path, version, source.filter_of(file), shard.clone())
                },
                None => Self::unique("stream", shard.clone()),
            })
        };
        // Each takes a few system calls.
        files.into_par_iter().with_min_len(64).map(covered).collect()
    }

    pub fn file(path: &Path, version: Fingerprint, filter: &RowFilter, shard: Option<ShardId>) -> Self {
        Self {
            source: path.canonicalize().as_deref().unwrap_or(path).display().to_string(),
            version: Some(version),
            filter: filter.clone(),
            times: None,
            shard,
        }
    }

    /// Rows that can't be named again.
    pub fn unique(what: &str, shard: Option<ShardId>) -> Self {
        let now =
            std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let mark = fastrand::u128(..) ^ now ^ u128::from(std::process::id()) << 96;
        Self {
            source: format!("{what} {mark:032x}"),
            version: None,
            shard,
            filter: RowFilter::default(),
            times: None,
        }
    }

    /// What stays the same when a file is renamed.
    fn inode(&self) -> Option<(u64, u64, i64)> {
        self.version
            .filter(|version| version.inode != 0)
            .map(|version| (version.inode, version.len, version.modified))
    }

    fn is_apart_from(&self, other: &Self) -> bool {
        matches!((&self.shard, &other.shard), (Some(a), Some(b)) if a.job == b.job && a.index != b.index)
            || self.filter.is_apart_from(&other.filter)
    }
}

impl fmt::Display for Covered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)?;
        if !self.filter.is_empty() {
            write!(f, " (where {})", self.filter)?;
        }
        self.shard.as_ref().map_or(Ok(()), |shard| write!(f, " (shard {}/{})", shard.index, shard.count))
    }
}

pub(super) fn refuse_overlap(ours: &[Covered], theirs: &[Covered]) -> Result<()> {
    let mut by_source = HashMap::<_, Vec<_>>::new();
    let mut by_inode = HashMap::<_, Vec<_>>::new();
    for covered in theirs {
        by_source.entry(&covered.source).or_default().push(covered);
        if let Some(inode) = covered.inode() {
            by_inode.entry(inode).or_default().push(covered);
        }
    }
    for covered in ours {
        let alike = by_source
            .get(&covered.source)
            .into_iter()
            .chain(covered.inode().and_then(|inode| by_inode.get(&inode)));
        if let Some(other) = alike.flatten().find(|other| !covered.is_apart_from(other)) {
            let why = match (&covered.shard, &other.shard) {
                (Some(a), Some(b)) if a.job != b.job => {
                    " (the shards come from different file lists or shard counts, or from different releases)"
                }
                _ if covered.source == other.source && covered.version != other.version => {
                    " (in two versions of the file)"
                }
                _ => "",
            };
            return Err(Error::Incompatible(format!(
                "the rows of {covered} are covered twice{why}, and would count twice"
            )));
        }
    }
    refuse_repeated_times(ours, theirs)
}

fn refuse_repeated_times(ours: &[Covered], theirs: &[Covered]) -> Result<()> {
    for (covered, times) in theirs.iter().filter_map(|covered| Some((covered, covered.times.as_ref()?))) {
        // The shards of one file all list its times, and those of one job were checked together.
        for other in ours.iter().filter(|other| other.source != covered.source) {
            if let Some(time) = other.times.as_ref().and_then(|others| times.first_shared(others))
                && !covered.is_apart_from(other)
            {
                return Err(Error::Incompatible(format!(
                    "the time {time} is in {other} and in {covered}, and would count twice; if both count, as in an ensemble, sum their rows with [[repeated_times]]"
                )));
            }
        }
    }
    Ok(())
}

pub(super) fn missing_shards(covers: &[Covered]) -> Vec<String> {
    let mut jobs = BTreeMap::<_, BTreeSet<u64>>::new();
    for shard in covers.iter().filter_map(|covered| covered.shard.as_ref()) {
        jobs.entry((&shard.job, shard.count)).or_default().insert(shard.index);
    }
    let incomplete = jobs.into_iter().filter(|((_, count), present)| (present.len() as u64) < *count);
    incomplete
        .map(|((_, count), present)| {
            format!("only {} of the {count} shards of a data set are here", present.len())
        })
        .collect()
}
