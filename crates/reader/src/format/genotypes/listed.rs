//! The variants that have become columns, and their names.

use foldhash::{HashMap, HashSet};

use crate::columns::{MAX_COLUMNS, Sites, name_by_position};
use crate::error::Problem;
use crate::format::array::make_unique;
use crate::variants::Site;

/// The columns of one or more filesets.
#[derive(Default)]
pub(super) struct Listed {
    ids: Vec<String>,
    sites: Sites,
    /// The variants that have more than two alleles, and their columns.
    multiallelic: (usize, usize),
}

impl Listed {
    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn add(&mut self, site: &Site) -> Result<(), Problem> {
        let columns = site.column_alleles();
        if self.len() + columns.len() > MAX_COLUMNS {
            return Err(Problem::TooLarge(format!(
                "it has more variants than the limit of {MAX_COLUMNS} columns; keep fewer with [[features]], [[where_feature]] or [[prune]]"
            )));
        } else if columns.len() > 1 {
            self.multiallelic = (self.multiallelic.0 + 1, self.multiallelic.1 + columns.len());
        }
        for alleles in columns {
            self.sites.alleles.push(alleles);
            self.sites.loci.push(&site.chromosome, site.position);
            self.ids.push(site.id.clone());
        }
        Ok(())
    }

    /// Fails if a column from `first` on is also in an earlier fileset.
    pub fn refuse_repeats(&self, first: usize) -> Result<(), Problem> {
        let keys = || self.ids.iter().zip(self.sites.loci.iter()).zip(&self.sites.alleles);
        let later: HashSet<_> = keys().skip(first).filter(|_| first > 0).collect();
        match keys().take(first).find(|key| later.contains(key)) {
            Some(((id, _), _)) => Err(Problem::Ambiguous(format!(
                "two filesets of the same people both have the variant '{id}', which would count twice"
            ))),
            None => Ok(()),
        }
    }

    /// A name for each column, what else tells the columns apart, and notes on those that don't go by their ids.
    pub fn into_names(mut self) -> (Vec<String>, Sites, Vec<String>) {
        let mut counts = HashMap::<&str, u32>::default();
        for id in &self.ids {
            *counts.entry(id).or_default() += 1;
        }
        let name = |((id, locus), alleles): ((&String, _), &String)| {
            if id != "." && counts[id.as_str()] == 1 { id.clone() } else { name_by_position(locus, alleles) }
        };
        let mut names =
            Vec::from_iter(self.ids.iter().zip(self.sites.loci.iter()).zip(&self.sites.alleles).map(name));
        make_unique(&mut names);
        let mut renamed =
            Vec::from_iter(self.ids.into_iter().enumerate().filter(|(place, id)| names[*place] != *id));
        let (multiallelic, their_columns) = self.multiallelic;
        let nameless = renamed.len().saturating_sub(their_columns);
        let notes = [
            (nameless > 0).then(|| format!("{nameless} variants have no id of their own, so they go by their position and alleles")),
            (multiallelic > 0).then(|| format!("{multiallelic} variants have more than two alleles, so each of their alleles is a feature")),
        ];
        renamed.retain(|(_, id)| id != ".");
        self.sites.shared_ids = renamed;
        (names, self.sites, notes.into_iter().flatten().collect())
    }
}
