//! PLINK 2's .pgen, by its specification. Each variant is a record in whichever of several forms is the shortest.

mod index;
mod record;
mod tracks;

use rayon::prelude::*;

use self::index::{Entry, Index};
use self::record::{DOSAGES, Record};
use super::reader::{VariantReader, batch_variants, task_variants};
use super::site_list::SiteList;
use crate::error::Problem;
use crate::storage::{Object, Ranges};
use crate::variants::{AlleleCounts, Site};

/// Records are read together while they lie within this many bytes.
const WINDOW_BYTES: u64 = 256 << 10;

pub(super) struct PgenReader {
    file: Ranges,
    index: Index,
    sites: SiteList,
    /// Those of the block that holds the last batch, and the place of that batch among them.
    entries: Vec<Entry>,
    batch: std::ops::Range<usize>,
}

impl PgenReader {
    pub fn new(object: &Object, people: usize, sites: SiteList) -> Result<Self, Problem> {
        let file = object.open()?;
        let index = Index::read(&file)?;
        if index.people != people {
            return Err(Problem::damaged(format!(
                "it has the calls of {} people, and its list of people has {people}",
                index.people
            )));
        }
        Ok(Self { file, index, sites, entries: Vec::new(), batch: 0..0 })
    }
}

/// The last batch, as the threads share it.
struct Batch<'a> {
    file: &'a Ranges,
    people: usize,
    entries: &'a [Entry],
    /// The place of its first variant among the entries.
    first: usize,
}

impl Batch<'_> {
    fn decode(&self, wanted: &[(usize, Site)]) -> Result<Vec<Vec<AlleleCounts>>, Problem> {
        let entry_of = |place: usize| &self.entries[self.first + place];
        let end = wanted.last().map_or(0, |(place, _)| entry_of(*place).bytes.end);
        let mut window = Window { file: self.file, end, start: 0, bytes: Vec::new() };
        // A record may list just its differences from the last one that does not.
        let mut base: Option<(usize, Vec<u8>)> = None;
        let mut all = Vec::with_capacity(wanted.len());
        for (place, site) in wanted {
            let entry = entry_of(*place);
            let blame = |complaint| site.damaged(format_args!("has a record that {complaint}"));
            if entry.base != self.first + place && base.as_ref().is_none_or(|(known, _)| *known != entry.base)
            {
                let earlier = &self.entries[entry.base];
                let codes = Record::new(earlier.kind, window.read(earlier)?, self.people).main_track(None);
                base = Some((entry.base, codes.map_err(blame)?));
            }
            let mut record = Record::new(entry.kind, window.read(entry)?, self.people);
            let codes = record.main_track(base.as_ref().map(|(_, codes)| &codes[..])).map_err(blame)?;
            if entry.is_base {
                base = Some((entry.base, codes.clone()));
            }
            all.push(match site.allele_count {
                2 => vec![record.into_counts(codes).map_err(blame)?],
                count => site.columns_of(&record.into_pairs(&codes, count).map_err(blame)?)?,
            });
        }
        Ok(all)
    }
}

impl VariantReader for PgenReader {
    fn next_sites(&mut self) -> Result<Vec<Site>, Problem> {
        if self.batch.end == self.entries.len() {
            self.entries = self.index.next_block(&self.file)?;
            self.batch = 0..0;
        }
        let people = self.index.people;
        let rest = &self.entries[self.batch.end..];
        let count = batch_variants(people / 4).min(rest.len());
        let has_dosages = rest[..count].iter().any(|entry| entry.kind & DOSAGES != 0);
        let count = if has_dosages { count.min(batch_variants(2 * people)) } else { count };
        self.batch = self.batch.end..self.batch.end + count;
        let sites = self.sites.next_sites(count)?;
        if (count == 0 || sites.len() < count) && self.sites.count_all()? != self.index.variants {
            return Err(Problem::damaged(format!(
                "it has {} variants, and its {} lists {}",
                self.index.variants, self.sites.kind, self.sites.count
            )));
        }
        Ok(sites)
    }

    fn decode(&mut self, wanted: &[(usize, Site)]) -> Result<Vec<Vec<AlleleCounts>>, Problem> {
        let batch = Batch {
            file: &self.file,
            people: self.index.people,
            entries: &self.entries,
            first: self.batch.start,
        };
        let parts: Vec<_> =
            wanted.par_chunks(task_variants(wanted.len())).map(|wanted| batch.decode(wanted)).collect();
        Ok(parts.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
    }
}

/// Some bytes of the file, which hold the last record that was read and those after it.
struct Window<'a> {
    file: &'a Ranges,
    /// No record beyond this will be wanted.
    end: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl Window<'_> {
    fn read(&mut self, Entry { bytes, .. }: &Entry) -> Result<&[u8], Problem> {
        if bytes.start < self.start || bytes.end > self.start + self.bytes.len() as u64 {
            let end = self.end.min(bytes.start + WINDOW_BYTES).max(bytes.end);
            self.bytes = self.file.read(bytes.start, (end - bytes.start) as usize)?;
            self.start = bytes.start;
        }
        Ok(&self.bytes[(bytes.start - self.start) as usize..(bytes.end - self.start) as usize])
    }
}
