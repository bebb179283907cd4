//! Watching the rows as they are scored: each feature's sums, and how often a row is an outlier.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use eigenstream_block::{Block, Layout, Number, NumberType, with_number};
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
    /// What turns the square of each written score into that of a principal one, and into its part of T-squared.
    of_scores: Vec<[f64; 2]>,
    /// What judges the rows, if they are to be judged and no outlier scores are written.
    judge: Option<Outliers<'a>>,
    /// The map to scores in float64, for the rows that are too near a limit to be judged without.
    exact: OnceLock<Projection>,
}

/// The rows that are not plainly within both limits. Their lengths show that at a small part of the cost of their residuals.
#[derive(Default)]
struct Suspects {
    /// The rows that are plainly outliers, and the T-squared of each.
    far: Vec<usize>,
    t2s: Vec<f64>,
    unsure: Vec<usize>,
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
        let of_score = |(component, &variance): (usize, &f64)| {
            let factor = model.whitening(component).powi(-2);
            if variance > 0.0 { [factor, factor / variance] } else { [0.0; 2] }
        };
        Self {
            model,
            columns: model.scaled_columns(),
            of_scores: model.explained_variance().iter().enumerate().map(of_score).collect(),
            judge: judges.then(|| Outliers::new(model.unrotated())),
            exact: OnceLock::new(),
        }
    }

    pub fn outliers_mut(&mut self) -> Option<&mut Outliers<'a>> {
        self.judge.as_mut()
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
        let measured = mapped.linear.measured;
        match measured {
            Some(sums) => watched.sums.add_packed(sums),
            None => self.columns.add(block, &mut watched.sums),
        }
        watched.count(judgements);
        let Some(outliers) = &self.judge else { return };
        let Suspects { far, t2s, unsure } = match measured {
            _ if self.model.rotation().is_some() => {
                Suspects { unsure: (0..block.rows()).collect(), ..Suspects::default() }
            }
            Some(sums) => self.suspects(outliers, &sums.lengths, 0.0, mapped),
            None => {
                let lengths = self.columns.squared_lengths(block);
                self.suspects(outliers, &lengths, self.columns.cancelled_in_lengths(block), mapped)
            }
        };
        watched.judged += (block.rows() - unsure.len()) as u64;
        if !far.is_empty() {
            let scores = Block::from_rows(mapped.linear.values, self.of_scores.len());
            let residuals = scores.with_rows(&far, |scores| {
                let Layout::Rows(scores) = scores.layout() else { unreachable!("scores are dense") };
                block.with_rows(&far, |rows| outliers.residuals(projector, rows, scores, &t2s))
            });
            for (_, top) in residuals {
                *watched.outliers.entry(top).or_default() += 1;
            }
        }
        if !unsure.is_empty() {
            let exact = self.exact.get_or_init(|| self.model.unrotated().projection());
            block.with_rows(&unsure, |rows| {
                let scores = own.project(exact, rows).expect("the block was projected before");
                let gaps = if scores.may_have_gaps { rows.count_gaps() } else { Vec::new() };
                watched.count(&outliers.score(projector, (rows, &gaps), scores));
            });
        }
    }

    /// Sorts the `mapped` rows, which have these squared `lengths`. Up to so much was `cancelled` in each.
    fn suspects(
        &self,
        outliers: &Outliers<'_>,
        lengths: &[f64],
        cancelled: f64,
        Mapped { linear, gaps, .. }: &Mapped<'_>,
    ) -> Suspects {
        let rounding = if linear.values.number_type() == NumberType::F32 { 2e-5 } else { 1e-9 };
        let limits = self.model.control_limits();
        let mut suspects = Suspects::default();
        let row_bytes = self.of_scores.len() * linear.values.number_type().size();
        for (row, (scores, length)) in linear.values.bytes().chunks_exact(row_bytes).zip(lengths).enumerate()
        {
            let [along, t2] = with_number!(linear.values.number_type(), N => self.sum_squares::<N>(scores));
            let q = length - along;
            let error = rounding * length + 1e-13 * cancelled;
            let is_whole = gaps.get(row).is_none_or(|&count| count == 0);
            if is_whole && t2 <= 0.99 * limits.t2 && q + error <= limits.q {
                continue;
            }
            // The rounding of a constant feature adds to a row's length, but not to its Q. Scores with few digits
            // can't show the top feature of a Q that is lost in their rounding.
            let is_far = t2 > 1.01 * limits.t2 || (q - error > limits.q && !outliers.has_constant_features());
            if is_whole && is_far && error < limits.q.max(q) {
                suspects.far.push(row);
                suspects.t2s.push(t2);
            } else {
                suspects.unsure.push(row);
            }
        }
        suspects
    }

    /// A row's squared length along the components and its T-squared, from the bytes of its `scores`.
    #[inline(always)]
    fn sum_squares<N: Number>(&self, scores: &[u8]) -> [f64; 2] {
        // Several sums, so that no addition waits for the last.
        let mut sums = [[0.0; 2]; 4];
        for (scores, factors) in scores.chunks(4 * size_of::<N>()).zip(self.of_scores.chunks(4)) {
            for (lane, sums) in sums.iter_mut().enumerate() {
                if let Some(factors) = factors.get(lane) {
                    let square = N::read(&scores[lane * size_of::<N>()..]).to_f64().powi(2);
                    *sums = [sums[0] + square * factors[0], sums[1] + square * factors[1]];
                }
            }
        }
        [0, 1].map(|which| sums.iter().map(|sums| sums[which]).sum())
    }
}
