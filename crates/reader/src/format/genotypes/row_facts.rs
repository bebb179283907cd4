//! The facts of each person that are counted over all variants of the files, whichever of those are kept.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{Float64Array, Int64Array};
use rayon::prelude::*;

use super::sweep::Cohort;
use crate::columns::Annotation;
use crate::error::Problem;
use crate::variants::{AlleleCounts, Variant, dosages_of};

pub(super) const ROW_FACTS: [&str; 3] = ["row.total", "row.nonzero", "row.missing"];
/// A thread counts for this many people at a time.
const TASK_PEOPLE: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Sums {
    dosages: u64,
    nonzero: u32,
    missing: u32,
    columns: u32,
}

impl Sums {
    fn add(&mut self, dosage: u16) {
        let is_missing = dosage == AlleleCounts::NO_DOSAGE;
        self.dosages += if is_missing { 0 } else { u64::from(dosage) };
        self.nonzero += u32::from(!is_missing && dosage != 0);
        self.missing += u32::from(is_missing);
        self.columns += 1;
    }

    fn merge(&mut self, other: Self) {
        self.dosages += other.dosages;
        self.nonzero += other.nonzero;
        self.missing += other.missing;
        self.columns += other.columns;
    }
}

fn add(sums: &mut [Sums], variants: &[Variant]) {
    sums.par_chunks_mut(TASK_PEOPLE).enumerate().for_each(|(task, sums)| {
        let first = task * TASK_PEOPLE;
        for column in variants.iter().flat_map(|variant| &variant.columns) {
            match &column.dosages {
                Some(dosages) => {
                    sums.iter_mut().zip(&dosages[first..]).for_each(|(sums, &dosage)| sums.add(dosage))
                }
                None => sums
                    .iter_mut()
                    .zip(dosages_of(&column.calls[first / 4..]))
                    .for_each(|(sums, dosage)| sums.add(dosage)),
            }
        }
    });
}

/// The [`ROW_FACTS`] over the autosomes, from a read of all calls.
pub(super) fn count_row_facts(cohort: &Cohort) -> Result<[Annotation; 3], Problem> {
    // Only the end shows whether these chromosomes are autosomes, so they are summed apart.
    let doubtful = ["23", "24", "26"];
    let mut parts = BTreeMap::<&str, Vec<Sums>>::new();
    let others = cohort.visit_autosomes(|variants| {
        for run in variants.chunk_by(|a, b| a.site.chromosome == b.site.chromosome) {
            let part = doubtful.into_iter().find(|name| *name == run[0].site.chromosome).unwrap_or_default();
            add(parts.entry(part).or_insert_with(|| vec![Sums::default(); cohort.people]), run);
        }
    })?;
    let mut all = vec![Sums::default(); cohort.people];
    for (_, part) in parts.into_iter().filter(|(name, _)| !others.iter().any(|other| other == name)) {
        all.iter_mut().zip(part).for_each(|(all, part)| all.merge(part));
    }
    let totals = all.iter().map(|sums| sums.dosages as f64 / f64::from(AlleleCounts::ONE_COPY));
    let nonzero = all.iter().map(|sums| i64::from(sums.nonzero));
    let missing = all.iter().map(|sums| f64::from(sums.missing) / f64::from(sums.columns));
    Ok([
        Annotation::held(ROW_FACTS[0], Arc::new(Float64Array::from_iter_values(totals))),
        Annotation::held(ROW_FACTS[1], Arc::new(Int64Array::from_iter_values(nonzero))),
        Annotation::held(ROW_FACTS[2], Arc::new(Float64Array::from_iter_values(missing))),
    ])
}
