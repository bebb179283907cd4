//! The earlier outputs whose rows would count twice beside the new ones.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use eigenstream_reader::{
    Buffers, Condition, OpenOptions, Problem, ReadError, RowFilter, Scan, ScanOptions, Selection, Sizes,
    Source, shown,
};

use super::names::{filter_id, parts_of, stem_of};
use super::stamp::Markers;
use crate::error::{Error, Result};
use crate::output::options::Stale;

/// Why an earlier output can't stay.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Conflict {
    /// The new outputs may have some of its rows, and it has others that they lack.
    Overlapping,
    /// Its input has left the table.
    InputGone,
    /// All its rows are scored again, under another filter.
    Covered,
}

/// The conflicts of some `earlier` outputs with the `new` ones of their folder, which come with their input files.
pub(crate) fn conflicts(
    source: &Source,
    new: &[(usize, &Path)],
    mut earlier: Vec<PathBuf>,
    markers: &Markers,
) -> Result<Vec<(Conflict, PathBuf)>> {
    let filter = source.filter_of(new[0].0);
    let recorded = |id: &Option<String>| match id {
        None => Some(RowFilter::default()),
        Some(id) => markers.filter(id).filter(|filter| filter_id(filter).as_ref() == Some(id)),
    };
    let ids: HashSet<Option<String>> = earlier.iter().map(|output| parts_of(output).1).collect();
    let filters: HashMap<Option<String>, Option<RowFilter>> =
        ids.into_iter().map(|id| (id.clone(), recorded(&id))).collect();
    let apart: HashSet<_> = filters
        .iter()
        .filter(|(_, other)| other.as_ref().is_some_and(|other| other.is_apart_from(filter)))
        .map(|(id, _)| id)
        .collect();
    earlier.retain(|output| !apart.contains(&parts_of(output).1));

    let scored: HashSet<String> = new.iter().map(|(_, output)| parts_of(output).0).collect();
    let ruled_out: HashSet<String> = source.ruled_out().iter().map(|input| stem_of(input)).collect();
    let (mut listings, mut listed) = (HashSet::new(), HashSet::new());
    for &(file, _) in
        new.iter().filter(|(file, _)| !earlier.is_empty() && listings.insert(source.listing_of(*file)))
    {
        listed.extend(source.listed_beside(file)?.iter().map(|input| stem_of(input)));
    }
    let own = filter_id(filter);
    let mut found = Vec::new();
    for output in earlier {
        let (stem, id) = parts_of(&output);
        let is_gone =
            !scored.contains(&stem) && (!listed.contains(&stem) || (id == own && ruled_out.contains(&stem)));
        if !is_gone && (id == own || !scored.contains(&stem)) {
            continue;
        }
        if id != own && !filter.is_empty() && !filters[&id].as_ref().is_some_and(|other| filter.covers(other))
        {
            // The spelling of the filters can't tell, but the output may carry the columns that are tested.
            match count_rows(&output, filter.conditions()) {
                Some(0) => continue,
                Some(passing) if Some(passing) == count_rows(&output, &[]) => {}
                _ => {
                    found.push((Conflict::Overlapping, output));
                    continue;
                }
            }
        }
        found.push((if is_gone { Conflict::InputGone } else { Conflict::Covered }, output));
    }
    Ok(found)
}

/// The rows of an `output` that pass the `conditions`, if it can be read and has their columns.
fn count_rows(output: &Path, conditions: &[Condition]) -> Option<u64> {
    let options = OpenOptions { conditions: conditions.into(), plain_files: true, ..OpenOptions::default() };
    let source = match Source::open(&[output.into()], &options) {
        Err(ReadError { problem: Problem::Nothing(_), .. }) => return Some(0),
        opened => opened.ok()?,
    };
    source.rows().or_else(|| {
        let features = source.choose(&Selection::default()).ok()?.features;
        let scan =
            Scan::new(&source, &features, &ScanOptions { keep_empty_rows: true, ..ScanOptions::default() })
                .ok()?;
        let mut rows = 0;
        let mut buffers = Buffers::new(0);
        for partition in
            scan.partitions(Sizes { step_rows: 8, max_block_rows: 4096, partition_rows: 1 << 20 })
        {
            let count = |batch: eigenstream_reader::Batch<'_>| {
                rows += batch.block.rows() as u64;
                Ok::<_, ReadError>(())
            };
            scan.read(partition.ok()?, &mut buffers, count).ok()?;
        }
        Some(rows)
    })
}

/// The outputs to remove. It is an error if the `policy` does not allow that, or if it would lose scores.
pub(crate) fn to_remove(
    mut conflicts: Vec<(Conflict, PathBuf)>,
    policy: Option<Stale>,
) -> Result<Vec<PathBuf>> {
    conflicts.sort();
    let Some((conflict, first)) = conflicts.first() else { return Ok(Vec::new()) };
    let count = conflicts.iter().filter(|(other, _)| other == conflict).count();
    let more = if count > 1 { format!(", and so are {} more", count - 1) } else { String::new() };
    let choice = "so its rows may count twice beside the new ones; give [[stale=remove]] or [[stale=keep]]";
    let reason = match (conflict, policy) {
        (Conflict::Overlapping, _) => format!(
            "this earlier output was made under another [[where]] that may share rows with this one{more}; score all of its rows again with [[stale=remove]], or give [[stale=keep]]"
        ),
        (_, Some(_)) => return Ok(conflicts.into_iter().map(|(_, output)| output).collect()),
        (Conflict::InputGone, None) => {
            format!("this earlier output is of an input that is no longer there{more}, {choice}")
        }
        (Conflict::Covered, None) => {
            format!("this earlier output is of the same rows under another [[where]]{more}, {choice}")
        }
    };
    Err(Error::Output { path: shown(first), reason })
}
