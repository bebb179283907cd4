//! The verdicts that need a variant's calls: the tests of its counts, and then the pruning.

use eigenstream_moments::{BitPlanes, InstructionSet, PeopleMask};
use eigenstream_reader::{AlleleCounts, ReadError, Variant, Verdict};
use rayon::prelude::*;

use super::wanted::FitChoice;
use crate::error::Result;
use crate::preprocess::feature_filter::FeatureFilter;
use crate::preprocess::prune::Pruner;
use crate::preprocess::tallies::{ColumnTally, commonest_allele};

pub(super) struct CallJudge<'a> {
    filter: &'a FeatureFilter,
    pruner: Option<Pruner>,
    /// Whether each person counts.
    people: Vec<bool>,
    rows: usize,
    mask: PeopleMask,
    instructions: InstructionSet,
}

impl<'a> CallJudge<'a> {
    /// Nothing if the `choice` has no use for the calls of these `people`.
    pub fn new(choice: &'a FitChoice, people: &[bool], budget: u64) -> Option<Self> {
        let rows = people.iter().filter(|&&counts| counts).count();
        let has_work = !choice.filter.counted.is_empty() || choice.pruning.is_some();
        (has_work && choice.counts_all_rows && rows > 1).then(|| Self {
            filter: &choice.filter,
            pruner: choice.pruning.map(|pruning| Pruner::new(pruning, budget)),
            people: people.into(),
            rows,
            mask: PeopleMask::new(people),
            instructions: InstructionSet::best(),
        })
    }

    fn measure(&self, column: &AlleleCounts) -> (ColumnTally, BitPlanes) {
        let planes = BitPlanes::new(&column.calls, &self.mask, self.instructions);
        let Some(dosages) = &column.dosages else { return (ColumnTally::of_codes(planes.counts()), planes) };
        let mut tally = ColumnTally::default();
        for (&dosage, _) in dosages.iter().zip(&self.people).filter(|(_, counts)| **counts) {
            tally.add(AlleleCounts::copies(dosage).into(), 1.0);
        }
        (tally, planes)
    }

    /// The verdicts on the next `variants`, in the words for one that has `failed` a test and for one that is `pruned`.
    pub fn judge<'v>(
        &mut self,
        variants: &[Variant],
        [failed, pruned]: [&'v str; 2],
    ) -> Result<Vec<Verdict<'v>>> {
        let commonest = |variant: &Variant| {
            let (tallies, mut planes): (Vec<_>, Vec<_>) =
                variant.columns.iter().map(|column| self.measure(column)).unzip();
            let place = commonest_allele(&tallies);
            (tallies[place], planes.swap_remove(place))
        };
        let (tallies, planes): (Vec<_>, Vec<_>) = variants.par_iter().with_min_len(16).map(commonest).unzip();
        let passing = self.filter.test_counts(&tallies, self.rows as f64).map_err(ReadError::from)?;
        let mut verdicts = Vec::from_iter(passing.iter().map(|&passes| (!passes).then_some(failed)));
        if let Some(pruner) = &mut self.pruner {
            let all = variants.iter().map(|variant| variant.site.chromosome.as_str()).zip(planes);
            let are_kept = pruner
                .keep(all.zip(passing).filter_map(|(variant, passes)| passes.then_some(variant)).collect())?;
            for (verdict, is_kept) in verdicts.iter_mut().filter(|verdict| verdict.is_none()).zip(are_kept) {
                *verdict = (!is_kept).then_some(pruned);
            }
        }
        Ok(verdicts)
    }
}
