//! What tells variants apart, besides their names: their places on the genome and their alleles.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The chromosome and the position of each of some variants.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loci {
    /// Each run of variants on one chromosome: its name without any `chr`, and their positions.
    runs: Vec<(String, Vec<i64>)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sites {
    /// The counted allele of each column and the others, as in `A/G` or `A/C,T`.
    pub alleles: Vec<String>,
    /// The place and the id of each that shares its id, and so has another name.
    pub shared_ids: Vec<(usize, String)>,
    pub loci: Loci,
    /// Whether some have dosages, so that the rows can't stay packed.
    pub has_dosages: bool,
}

impl Loci {
    pub(crate) fn push(&mut self, chromosome: &str, position: i64) {
        match self.runs.last_mut() {
            Some((last, positions)) if last == chromosome => positions.push(position),
            _ => self.runs.push((chromosome.into(), vec![position])),
        }
    }

    /// Whether it has none, as in a model of a format version before 4.
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The chromosome and the position of each variant in turn.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        self.runs.iter().flat_map(|(chromosome, positions)| {
            positions.iter().map(move |&position| (chromosome.as_str(), position))
        })
    }

    /// The columns that belong to one variant, where these are of columns with such `alleles`. Only a variant with more
    /// than two alleles has several.
    pub(crate) fn sites(&self, alleles: &[String]) -> Vec<Range<usize>> {
        let mut sites = Vec::<Range<usize>>::with_capacity(alleles.len());
        let mut loci = self.iter();
        let mut last = None;
        for (place, alleles) in alleles.iter().enumerate() {
            let others = 1 + alleles.bytes().filter(|&byte| byte == b',').count();
            let site = loci.next().filter(|_| others > 1).map(|locus| (locus, others));
            match sites.last_mut() {
                Some(columns) if site.is_some() && site == last && columns.len() <= others => {
                    columns.end += 1
                }
                _ => sites.push(place..place + 1),
            }
            last = site;
        }
        sites
    }
}

impl<'a> FromIterator<(&'a str, i64)> for Loci {
    fn from_iter<I: IntoIterator<Item = (&'a str, i64)>>(all: I) -> Self {
        let mut loci = Self::default();
        all.into_iter().for_each(|(chromosome, position)| loci.push(chromosome, position));
        loci
    }
}

/// The name of a `chromosome` without the `chr` that some files put before it.
pub(crate) fn without_chr(chromosome: &str) -> &str {
    let prefixed = chromosome.split_at_checked(3).filter(|(start, _)| start.eq_ignore_ascii_case("chr"));
    prefixed.map_or(chromosome, |(_, rest)| rest)
}

/// The name of a variant that has no id of its own. It is the same whichever of two `alleles` is counted.
pub(crate) fn name_by_position((chromosome, position): (&str, i64), alleles: &str) -> String {
    let (first, second) = alleles.split_once('/').unwrap_or_default();
    format!("{chromosome}:{position}:{}:{}", first.min(second), first.max(second))
}
