//! The one read of all variants, which decides which of them become columns and gives those a place to be read from.

use super::census::{Census, Totals};
use super::fileset::Fileset;
use super::listed::Listed;
use super::reader::VariantReader;
use super::stores::{Stores, StoresBuilder};
use crate::error::Problem;
use crate::variants::{Sifting, Site, Variant, Verdict};

/// The filesets of the same people, whose variants follow one another.
pub(super) struct Cohort {
    pub filesets: Vec<Fileset>,
    pub people: usize,
    pub autosomes: Option<u32>,
}

pub(super) struct Swept<'a> {
    pub listed: Listed,
    pub stores: Stores,
    pub totals: Totals<'a>,
    /// The id of the first variant, whether it is kept or not.
    pub first_id: Option<String>,
}

struct Sweep<'a> {
    sifting: Option<Box<dyn Sifting<'a> + 'a>>,
    wants_autosomes_only: bool,
    census: Census<'a>,
    listed: Listed,
    stores: StoresBuilder,
    first_id: Option<String>,
}

impl Cohort {
    /// Calls `read` with a reader of each fileset in turn. An error names any but the first, which the caller names.
    fn for_each(
        &self,
        mut read: impl FnMut(&mut dyn VariantReader) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        for (place, fileset) in self.filesets.iter().enumerate() {
            let outcome = fileset.reader(self.people).and_then(|mut reader| read(&mut *reader));
            // A change explains any other complaint about the bytes.
            fileset.calls.verify()?;
            let path = fileset.calls.path.display();
            outcome.map_err(|problem| match problem {
                Problem::Damaged(cause) if place > 0 => Problem::damaged(format!("{path}: {cause}")),
                Problem::Unsupported(cause) if place > 0 => Problem::Unsupported(format!("{path}: {cause}")),
                other => other,
            })?;
        }
        Ok(())
    }

    /// Keeps the variants that pass a `sifting`, or all without one.
    pub fn sweep<'a>(&self, sifting: Option<Box<dyn Sifting<'a> + 'a>>) -> Result<Swept<'a>, Problem> {
        let mut sweep = Sweep {
            wants_autosomes_only: sifting.as_ref().is_some_and(|sifting| sifting.wants_autosomes_only()),
            sifting,
            census: Census::new(self.autosomes),
            listed: Listed::default(),
            stores: StoresBuilder::new(self.people),
            first_id: None,
        };
        self.for_each(|reader| sweep.read(reader))?;
        let Sweep { census, listed, stores, first_id, .. } = sweep;
        Ok(Swept { listed, stores: stores.finish()?, totals: census.totals()?, first_id })
    }

    /// Calls `visit` with batches of the variants that may lie on autosomes. It returns the chromosomes that don't.
    pub fn visit_autosomes(&self, mut visit: impl FnMut(Vec<Variant>)) -> Result<Vec<String>, Problem> {
        let mut census = Census::new(self.autosomes);
        self.for_each(|reader| {
            while let sites = reader.next_sites()?
                && !sites.is_empty()
            {
                sites.iter().for_each(|site| census.count(site, None));
                let wanted = Vec::from_iter(
                    sites.into_iter().enumerate().filter(|(_, site)| census.may_be_autosomal(site)),
                );
                let columns = reader.decode(&wanted)?;
                visit(
                    wanted
                        .into_iter()
                        .zip(columns)
                        .map(|((_, site), columns)| Variant { site, columns })
                        .collect(),
                );
            }
            Ok(())
        })?;
        Ok(census.totals()?.others)
    }
}

impl<'a> Sweep<'a> {
    fn read(&mut self, reader: &mut dyn VariantReader) -> Result<(), Problem> {
        let known = self.listed.len();
        let store = reader.in_place().map(|bed| self.stores.add_in_place(bed.clone()));
        let needs_calls = self.sifting.as_ref().is_some_and(|sifting| sifting.needs_calls());
        let mut first = 0;
        while let sites = reader.next_sites()?
            && !sites.is_empty()
        {
            self.first_id.get_or_insert_with(|| sites[0].id.clone());
            let count = sites.len();
            let wanted = self.judge_sites(sites)?;
            let mut columns =
                if needs_calls || store.is_none() { reader.decode(&wanted)? } else { Vec::new() };
            columns.resize(wanted.len(), Vec::new());
            let (places, sites): (Vec<usize>, Vec<Site>) = wanted.into_iter().unzip();
            let variants = Vec::from_iter(
                sites.into_iter().zip(columns).map(|(site, columns)| Variant { site, columns }),
            );
            let verdicts = match &mut self.sifting {
                Some(sifting) if needs_calls => sifting.judge_calls(&variants)?,
                _ => vec![None; variants.len()],
            };
            for ((Variant { site, columns }, place), verdict) in
                variants.into_iter().zip(places).zip(verdicts)
            {
                self.census.count(&site, verdict);
                if verdict.is_none() {
                    self.listed.add(&site)?;
                    match store {
                        Some(store) => self.stores.point_at(store, first + place),
                        None => columns.iter().try_for_each(|column| self.stores.copy(column))?,
                    }
                }
            }
            first += count;
        }
        self.listed.refuse_repeats(known)
    }

    /// Those of some `sites` that stay so far, each with its place among them.
    fn judge_sites(&mut self, sites: Vec<Site>) -> Result<Vec<(usize, Site)>, Problem> {
        let is_shown =
            |(_, site): &(usize, Site)| !self.wants_autosomes_only || self.census.may_be_autosomal(site);
        let (shown, others): (Vec<_>, Vec<_>) = sites.into_iter().enumerate().partition(is_shown);
        others.iter().for_each(|(_, site)| self.census.count(site, None));
        let Some(sifting) = &mut self.sifting else { return Ok(shown) };
        let (places, sites): (Vec<usize>, Vec<Site>) = shown.into_iter().unzip();
        let verdicts: Vec<Verdict<'a>> = sifting.judge_sites(&sites)?;
        let mut wanted = Vec::new();
        for ((place, site), verdict) in places.into_iter().zip(sites).zip(verdicts) {
            match verdict {
                Some(_) => self.census.count(&site, verdict),
                None => wanted.push((place, site)),
            }
        }
        Ok(wanted)
    }
}
