//! Watching the rows as they are scored: each feature's sums, and how often a row is an outlier.

use std::collections::BTreeMap;

use eigenstream_block::{Block, NumberType};
use eigenstream_moments::{Projection, Projector, ScaledColumns, ScaledSums};

use super::outliers::{Judgement, Outliers};
use crate::model::{Mapped, Model};

/// What has been seen of some rows.
#[derive(Debug, Default)]
pub(crate) struct Watched {
    pub sums: ScaledSums,
    /// The rows that were judged, and the outliers among them by their top feature.
    pub judged: u64,
    pub outliers: BTreeMap<usize, u64>,
}

impl Watched {
    /// The most bytes that it takes for this `width`.
    pub fn bytes_for(width: usize) -> u64 {
        64 * width as u64 + 200
    }

    pub fn merge(&mut self, other: Self) {
        self.sums.merge(&other.sums);
        self.judged += other.judged;
        for (feature, count) in other.outliers {
            *self.outliers.entry(feature).or_default() += count;
        }
    }

    fn count(&mut self, judgements: &[Option<Judgement<'_>>]) {
        for judgement in judgements.iter().flatten() {
            self.judged += 1;
            if judgement.is_outlier {
                *self.outliers.entry(judgement.top_place).or_default() += 1;
            }
        }
    }
}

pub(crate) struct Watcher<'a> {
    model: &'a Model,
    columns: ScaledColumns,
    /// What turns the written scores into principal ones, and into deviations.
    of_scores: [ScaledColumns; 2],
    /// What judges the rows, if they are to be judged and no outlier scores are written.
    judge: Option<(Outliers<'a>, Projection)>,
}

impl Model {
    pub(crate) fn scaled_columns(&self) -> ScaledColumns {
        ScaledColumns {
            centre: self.mean().into(),
            factors: self.scale().iter().map(|scale| 1.0 / scale).collect(),
        }
    }
}

impl<'a> Watcher<'a> {
    pub fn new(model: &'a Model, judges: bool) -> Self {
        let judge = judges.then(|| (Outliers::new(model.unrotated()), model.unrotated().projection()));
        let of_scores = [0, 1].map(|power| {
            let factor = |(component, &variance): (usize, &f64)| {
                if variance > 0.0 {
                    1.0 / (model.whitening(component) * variance.sqrt().powi(power))
                } else {
                    0.0
                }
            };
            let factors = Vec::from_iter(model.explained_variance().iter().enumerate().map(factor));
            ScaledColumns { centre: vec![0.0; factors.len()], factors }
        });
        Self { model, columns: model.scaled_columns(), of_scores, judge }
    }

    pub fn outliers_mut(&mut self) -> Option<&mut Outliers<'a>> {
        self.judge.as_mut().map(|(outliers, _)| outliers)
    }

    /// Adds a `block` that has been `mapped`, and that may have `judgements` already.
    pub fn add(
        &self,
        watched: &mut Watched,
        [own, projector]: &mut [Projector; 2],
        block: &Block<'_>,
        mapped: &Mapped<'_>,
        judgements: &[Option<Judgement<'_>>],
    ) {
        let lengths = if mapped.linear.may_have_gaps {
            self.columns.add(block, &mut watched.sums);
            None
        } else {
            self.columns.add_and_measure(block, &mut watched.sums)
        };
        watched.count(judgements);
        let Some((outliers, projection)) = &self.judge else { return };
        let doubtful =
            self.doubtful_rows(&lengths.unwrap_or_else(|| self.columns.squared_lengths(block)), mapped);
        watched.judged += (block.rows() - doubtful.len()) as u64;
        if doubtful.is_empty() {
            return;
        }
        block.with_rows(&doubtful, |rows| {
            let scores = own.project(projection, rows).expect("the block was projected before");
            let gaps = if scores.may_have_gaps { rows.count_gaps() } else { Vec::new() };
            watched.count(&outliers.score(projector, (rows, &gaps), scores));
        });
    }

    /// The rows that are not plainly within both limits. Their lengths show that at a small part of the cost of their residuals.
    fn doubtful_rows(&self, lengths: &[f64], Mapped { linear, gaps, .. }: &Mapped<'_>) -> Vec<usize> {
        if self.model.rotation().is_some() {
            return (0..lengths.len()).collect();
        }
        let rounding = if linear.values.number_type() == NumberType::F32 { 2e-5 } else { 1e-9 };
        let limits = self.model.control_limits();
        let scores = Block::from_rows(linear.values, self.model.n_components());
        let [along, t2] = self.of_scores.each_ref().map(|scaling| scaling.squared_lengths(&scores));
        let is_plain = |row: usize| {
            let is_whole = gaps.get(row).is_none_or(|&count| count == 0);
            is_whole
                && t2[row] <= 0.99 * limits.t2
                && (1.0 + rounding) * lengths[row] - along[row] <= limits.q
        };
        (0..lengths.len()).filter(|&row| !is_plain(row)).collect()
    }
}
