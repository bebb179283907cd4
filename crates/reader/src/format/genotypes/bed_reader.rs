//! The variants of a .bed, with the sites of its list.

use rayon::prelude::*;

use super::bed::{Bed, HEADER_BYTES};
use super::reader::{VariantReader, batch_variants, task_variants};
use super::site_list::SiteList;
use crate::error::Problem;
use crate::storage::Object;
use crate::variants::{AlleleCounts, Site};

pub(super) struct BedReader {
    bed: Bed,
    people: usize,
    sites: SiteList,
    /// The number of the first variant in the last batch.
    first: usize,
}

impl BedReader {
    pub fn new(object: Object, people: usize, sites: SiteList) -> Self {
        Self { bed: Bed::new(object, people.div_ceil(4) as u64), people, sites, first: 0 }
    }

    /// Fails unless the file has the calls of just the people and the variants of its lists.
    fn check_length(&mut self) -> Result<(), Problem> {
        let people = self.people;
        let variants = self.sites.count_all()?;
        let expected = HEADER_BYTES + self.bed.stride * variants as u64;
        if self.bed.object.len() != expected {
            return Err(Problem::damaged(format!(
                "it has {} bytes, where the {people} people of its .fam and the {variants} variants of its {} need {expected}",
                self.bed.object.len(),
                self.sites.kind,
            )));
        }
        if people > 0 { self.bed.check_last_bytes(people) } else { Ok(()) }
    }
}

impl VariantReader for BedReader {
    fn next_sites(&mut self) -> Result<Vec<Site>, Problem> {
        self.first = self.sites.count;
        let sites = self.sites.next_sites(batch_variants(self.people / 4))?;
        if sites.is_empty() || self.sites.count > self.bed.variants {
            self.check_length()?;
        }
        match sites.iter().find(|site| site.allele_count > 2) {
            Some(site) => Err(site.damaged("has more than two alleles, which a .bed can't hold")),
            None => Ok(sites),
        }
    }

    fn decode(&mut self, wanted: &[(usize, Site)]) -> Result<Vec<Vec<AlleleCounts>>, Problem> {
        let read = |wanted: &[(usize, Site)]| {
            let variants = Vec::from_iter(wanted.iter().map(|(place, _)| (self.first + place, 0)));
            let mut columns = Vec::with_capacity(wanted.len());
            let keep = |_, calls: &[u8]| columns.push(vec![AlleleCounts::of_calls(calls.into())]);
            self.bed.read_in_order(&variants, 0..self.bed.stride, &mut Vec::new(), keep).map(|()| columns)
        };
        let parts =
            wanted.par_chunks(task_variants(wanted.len())).map(read).collect::<Result<Vec<_>, _>>()?;
        Ok(parts.into_iter().flatten().collect())
    }

    fn in_place(&self) -> Option<&Bed> {
        Some(&self.bed)
    }
}
