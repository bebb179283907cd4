//! Outlier limits for each group, from a sample of its own rows.

use std::collections::{BTreeMap, BTreeSet};

use eigenstream_block::NumberType;
use eigenstream_moments::Projection;
use eigenstream_reader::{Features, priority};
use rayon::prelude::*;

use super::calibrate::{Scored, calibrated_on, sample_size, weighted_statistics};
use crate::error::Result;
use crate::exec::{GroupFold, GroupPasses};
use crate::grouping::{GroupKey, GroupRows};
use crate::model::Model;
use crate::options::Pca;
use crate::output::{Scorer, Worker};
use crate::plan::SAMPLED_ROW_BYTES;

struct Samples<'a> {
    /// For each group, its scorer and the highest priority of a row in its sample.
    groups: BTreeMap<&'a GroupKey, (Scorer<'a>, u64)>,
    seed: u64,
    /// The rows of the largest sample.
    most: u64,
}

impl GroupFold for Samples<'_> {
    type Worker = Worker;
    type Total = Vec<Scored>;

    fn worker(&self) -> Worker {
        Worker::default()
    }

    fn bytes(&self) -> (u64, u64) {
        ((4 << 20) + SAMPLED_ROW_BYTES * self.most, 2 * size_of::<Scored>() as u64 * self.most)
    }

    fn empty(&self) -> Vec<Scored> {
        Vec::new()
    }

    fn add(&self, worker: &mut Worker, sample: &mut Vec<Scored>, rows: &GroupRows<'_>) -> Result<()> {
        let (scorer, highest) = &self.groups[rows.key];
        let is_drawn = |&row: &usize| {
            let (file, _, place) = rows.origin(row);
            priority(self.seed, file, place) <= *highest
        };
        let drawn: Vec<usize> = (0..rows.block.rows()).filter(is_drawn).collect();
        if !drawn.is_empty() {
            let scored = rows.block.with_rows(&drawn, |block| weighted_statistics(scorer, worker, block))?;
            sample.extend(scored.into_iter().map(|(_, scored)| scored));
        }
        Ok(())
    }

    fn merge(&self, sample: &mut Vec<Scored>, later: Vec<Scored>) -> Result<()> {
        sample.extend(later);
        Ok(())
    }
}

/// Calibrates each model among the `outcomes` of a fit of these `features`. One with too few rows becomes an error.
pub(crate) fn calibrate_groups(
    outcomes: &mut BTreeMap<GroupKey, Result<Model>>,
    pca: &Pca,
    features: &Features,
    passes: &mut GroupPasses<'_>,
) -> Result<()> {
    let models: BTreeMap<&GroupKey, &Model> =
        outcomes.iter().filter_map(|(key, outcome)| Some((key, outcome.as_ref().ok()?))).collect();
    let (epsilons, pool, width, base) =
        (passes.scan.epsilons(), passes.pool, features.width(), passes.budget.base);
    let (mut samples, mut calibrated) =
        (Samples { groups: BTreeMap::new(), seed: pca.options.seed, most: 0 }, Vec::new());
    for (&key, &model) in &models {
        let highest = (sample_size(model) as f64 / model.rows() as f64 * u64::MAX as f64) as u64;
        samples
            .groups
            .insert(key, (Scorer::new(model, features, NumberType::F64, true).of_copies(&epsilons), highest));
        samples.most = samples.most.max(sample_size(model));
        let count = model.n_components();
        passes.budget.base += Projection::bytes_for(width, count)
            + Projection::bytes_for(count, 2 * width)
            + size_of_val(model.components()) as u64;
    }
    let wanted: BTreeSet<GroupKey> = models.keys().map(|&key| key.clone()).collect();
    passes.run(
        &samples,
        Some(&wanted),
        |_| true,
        |totals| {
            let calibrate = |(key, rows): (GroupKey, Vec<Scored>)| {
                (calibrated_on(models[&key].clone(), &rows, None), key)
            };
            calibrated.extend(pool.install(|| totals.into_par_iter().map(calibrate).collect::<Vec<_>>()));
            Ok(0)
        },
    )?;
    passes.budget.base = base;
    outcomes.extend(calibrated.into_iter().map(|(outcome, key)| (key, outcome)));
    Ok(())
}
