//! Leaving out the rows that lie far from the others, as a robust fit does.

use std::sync::{Arc, OnceLock};

use eigenstream_block::Block;
use eigenstream_moments::{
    GapScorer, GapWork, InstructionSet, Missing, Projection, Projector, ScaledColumns,
};
use eigenstream_reader::Features;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// A small model of the rows that belong together, with the limits that they keep to.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Trim {
    pub features: Arc<Features>,
    pub columns: ScaledColumns,
    /// Orthonormal axes, one after another, with the variance along each and the noise beside them.
    pub axes: Vec<f64>,
    pub variances: Vec<f64>,
    pub noise: f64,
    /// The limits on T-squared and on Q.
    pub limits: [f64; 2],
    /// Whether rows with gaps are judged. Otherwise they pass, to be dropped and counted by their policy.
    pub judges_gaps: bool,
    #[serde(skip)]
    pub packed: OnceLock<(Projection, GapScorer)>,
}

/// Takes a row, its gaps and their values.
type Fill<'a> = dyn FnMut(usize, &[u32], &[f64]) + 'a;

/// The memory that one thread reuses from block to block.
#[derive(Debug, Default)]
pub(crate) struct TrimBuffers {
    projector: Projector,
    work: GapWork,
}

impl Trim {
    /// The memory of the model and of each thread's buffers, besides a copy of the block.
    pub fn bytes(&self) -> (u64, u64) {
        let (width, count) = (self.features.width(), self.variances.len());
        let (scorer, work) = GapScorer::bytes_for(width, count);
        let shared = 8 * (self.axes.len() + 2 * width) as u64 + Projection::bytes_for(width, count) + scorer;
        (shared, Projector::bytes_for(0, width, count) + work)
    }

    /// Fails unless rows with these `features` can be judged. A route leaves out the columns in which it finds no value.
    pub fn check(&self, features: &Features) -> Result<()> {
        let lost = self
            .features
            .names
            .iter()
            .enumerate()
            .find(|&(place, name)| features.names.get(place) != Some(name));
        lost.map_or(Ok(()), |(_, name)| {
            Err(Error::TooFewRows {
                input: None,
                reason: format!(
                    "column '{name}' has values only in rows that [[robust]] leaves out; [[exclude]] it"
                ),
            })
        })
    }

    fn packed(&self) -> &(Projection, GapScorer) {
        self.packed.get_or_init(|| {
            let ScaledColumns { centre, factors } = &self.columns;
            let entry =
                |feature: usize, axis: usize| self.axes[axis * centre.len() + feature] * factors[feature];
            let projection =
                Projection::new(InstructionSet::best(), centre, &vec![0.0; self.variances.len()], entry);
            (
                projection.with_missing(Missing::Mean, centre),
                GapScorer::new(&self.axes, &self.variances, self.noise),
            )
        })
    }

    /// The T-squared and Q of each row of a `block`. Each row with gaps goes to `fill`, with their expected scaled values.
    pub fn distances(
        &self,
        buffers: &mut TrimBuffers,
        block: &Block<'_>,
        fill: &mut Fill<'_>,
    ) -> Vec<[f64; 2]> {
        let (projection, scorer) = self.packed();
        let Ok(projected) = buffers.projector.project(projection, block) else {
            // An earlier pass has checked the rows that count, so the bad cell is in one of weight 0.
            let mut alone = |row| block.with_rows(&[row], |one| self.distances(buffers, one, fill)[0]);
            return if block.rows() == 1 {
                vec![[0.0; 2]]
            } else {
                (0..block.rows()).map(&mut alone).collect()
            };
        };
        let mut scores = Vec::new();
        projected.values.widen_into(&mut scores);
        let mut lengths = self.columns.squared_lengths(block);
        let gaps = if projected.may_have_gaps { block.count_gaps() } else { Vec::new() };
        if self.judges_gaps && !gaps.is_empty() {
            scorer.correct(&mut buffers.work, (block, &gaps), &mut scores, |row, gaps, values| {
                lengths[row] += values.iter().map(|value| value * value).sum::<f64>();
                fill(row, gaps, values);
            });
        }
        let distance = |(row, scores): (usize, &[f64])| {
            let squares = scores.iter().map(|score| score * score);
            let t2 = squares.clone().zip(&self.variances).map(|(square, variance)| square / variance).sum();
            let is_judged = self.judges_gaps || gaps.get(row).is_none_or(|&count| count == 0);
            if is_judged { [t2, lengths[row] - squares.sum::<f64>()] } else { [0.0; 2] }
        };
        scores.chunks_exact(self.variances.len()).enumerate().map(distance).collect()
    }

    /// Whether a row at this distance belongs. One whose squares overflow does not.
    pub fn admits(&self, [t2, q]: [f64; 2]) -> bool {
        t2 <= self.limits[0] && q <= self.limits[1]
    }

    /// Calls `visit` with the rows of a `block` that belong, if there are any.
    pub fn apply(
        &self,
        block: &Block<'_>,
        buffers: &mut TrimBuffers,
        visit: impl FnOnce(&Block<'_>) -> Result<()>,
    ) -> Result<()> {
        let distances = self.distances(buffers, block, &mut |_, _, _| ());
        let kept = Vec::from_iter((0..block.rows()).filter(|&row| self.admits(distances[row])));
        match kept.len() {
            0 => Ok(()),
            all if all == block.rows() => visit(block),
            _ => block.with_rows(&kept, visit),
        }
    }
}
