//! How well the first k components serve some data, for several k at once.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use eigenstream_block::{Block, Layout};
use eigenstream_moments::{GapWork, Projection, Projector};
use eigenstream_reader::{Batch, Carry, priority};
use serde::Serialize;

use super::neighbours::{Metric, Space};
use super::pass::{ModelPass, PassBytes};
use crate::dataset::Dataset;
use crate::error::{Error, Result, require};
use crate::lowest::LowestKeys;
use crate::model::Model;
use crate::options::Rotate;
use crate::runtime::{Progress, Runtime, Stage};
use crate::scoring::ScoreType;

const USUAL_SAMPLE: usize = 5000;
const USUAL_TYPES: [ScoreType; 4] = [ScoreType::F32, ScoreType::F16, ScoreType::I8, ScoreType::Bits];
/// The search takes the square of this.
const MAX_SAMPLE: usize = 200_000;

/// What [`Model::evaluate`] measures.
#[derive(Clone, Debug, Default)]
pub struct EvaluationOptions {
    /// The numbers of components. If there are none: the powers of two, and the model's own.
    pub counts: Vec<usize>,
    /// The types to measure the scores in. If there are none: float32, float16, 8 bits and signs.
    pub score_types: Vec<ScoreType>,
    /// What makes two rows neighbours.
    pub metric: Metric,
    /// The rows among which neighbours are sought. The default is 5,000, or what the memory holds.
    pub sample: Option<usize>,
    /// The seed by which that sample is drawn.
    pub seed: u64,
    /// The threads, the memory and the hooks.
    pub runtime: Runtime,
}

/// What [`Model::evaluate`] found.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The rows that were measured, each with the same weight.
    pub rows: u64,
    /// The rows that were left out for a missing value.
    pub rows_dropped: u64,
    /// The rows among which neighbours were sought.
    pub sample: usize,
    /// What makes two rows neighbours.
    pub metric: Metric,
    /// One for each k, rising.
    pub results: Vec<Quality>,
    /// One for each k and type, from the fewest bytes up.
    pub storage: Vec<Storage>,
    /// What was guessed or passed over, for a person to check.
    pub notes: Vec<String>,
}

/// How well the first `k` components serve.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Quality {
    /// The number of components.
    pub k: usize,
    /// The share of the rows' squared distance from the model's mean that they account for.
    pub explained_variance_ratio: f64,
    /// The mean squared distance of a row from its reconstruction, in scaled features.
    pub reconstruction_error: f64,
    /// The share of each row's 10 nearest neighbours that its scores have too.
    pub recall_at_10: f64,
    /// The same for just its first `k` features.
    pub truncation_recall_at_10: f64,
}

/// How well the first `k` components serve when they are stored in one type.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Storage {
    /// The number of components.
    pub k: usize,
    /// The type.
    pub dtype: ScoreType,
    /// The bytes of one row's scores.
    pub bytes: usize,
    /// As that of a [`Quality`]. Bits are compared by how many of them differ.
    pub recall_at_10: f64,
}

#[derive(Default)]
struct Sums {
    rows: u64,
    dropped: u64,
    /// Of the squared scaled distances from the mean, and of each component's squared scores.
    total: f64,
    squares: Vec<f64>,
    /// Each row's features, and then its scores.
    sample: LowestKeys<Vec<f64>>,
}

/// The memory that one thread reuses from block to block.
#[derive(Default)]
struct Buffers {
    projector: Projector,
    work: GapWork,
    scores: Vec<f64>,
    cells: Vec<f64>,
}

impl Model {
    /// Measures the model on `data` in one pass.
    pub fn evaluate(&self, data: &Dataset, options: &EvaluationOptions) -> Result<Evaluation> {
        let runtime = &options.runtime;
        let width = self.n_features();
        let mut counts = options.counts.clone();
        let is_varimax = self.rotation() == Some(Rotate::Varimax);
        if counts.is_empty() {
            let powers = (0..=self.n_components().ilog2()).map(|power| 1 << power);
            counts.extend(powers.filter(|_| !is_varimax).chain([self.n_components()]));
        }
        counts.sort_unstable();
        counts.dedup();
        require(
            !is_varimax || counts[0] >= self.unrotated().n_components(),
            "some of the components of [[rotate=varimax]] can't be measured without the others; leave out [[components]]",
        )?;
        require(counts[0] > 0, "[[components]] must be at least 1")?;
        require(
            options.sample.is_none_or(|rows| (2..=MAX_SAMPLE).contains(&rows)),
            "[[sample]] must be from 2 to 200,000 here",
        )?;
        let model = &self.unrotated().truncated(counts[counts.len() - 1])?;
        let pass = ModelPass::new(self, data, runtime, Carry::Nothing, None)?;
        let row_bytes = 8 * (width + model.n_components()) as u64 + 64;
        // The size follows the budget and not the threads, since it changes the result.
        let size =
            options.sample.unwrap_or(((runtime.budget() / 10 / row_bytes) as usize).clamp(100, USUAL_SAMPLE));
        let size = size.min(data.rows().unwrap_or(u64::MAX).max(2) as usize);
        let searching = size as u64 * (row_bytes + 8 * (width + 2 * model.n_components()) as u64)
            + Space::bytes_for(size, width, runtime.threads());
        pass.budget.require(format!("a sample of {size} rows (see [[sample]])"), searching)?;

        let sums = model.sum_up(&pass, size, options.seed, row_bytes)?;
        if sums.rows < 2 {
            return Err(Error::TooFewRows {
                input: data.name(),
                reason: "there are fewer than 2 rows to evaluate".into(),
            });
        } else if !sums.total.is_finite() {
            return Err(eigenstream_solver::SolveError::OutOfRange.into());
        }
        runtime.report(Progress { stage: Stage::Solve, rows: sums.rows, fraction: None });
        let sample: Vec<Vec<f64>> = sums.sample.into_sorted(size).into_iter().map(|(_, row)| row).collect();
        let features = |count: usize| {
            Space::new(sample.iter().flat_map(|row| &row[..count]).copied().collect(), count, options.metric)
        };
        let (mut results, mut storage) = (Vec::new(), Vec::new());
        let types = if options.score_types.is_empty() { &USUAL_TYPES[..] } else { &options.score_types };
        pass.pool.install(|| {
            let whole = features(width);
            let truth = whole.neighbours(runtime)?;
            let recall = |space: Space| Ok::<_, Error>(whole.recall(&truth, &space.neighbours(runtime)?));
            for &k in &counts {
                let kept = sums.squares[..k].iter().sum::<f64>();
                let leading = self.truncated(k)?;
                let scores = leading.scores_from(&Vec::from_iter(
                    sample.iter().flat_map(|row| &row[width..width + k]).copied(),
                ));
                for &dtype in types {
                    let step = leading.i8_step();
                    let stored = scores.iter().map(|&score| dtype.stored(score, step)).collect();
                    let metric = if dtype == ScoreType::Bits { Metric::Euclidean } else { options.metric };
                    storage.push(Storage {
                        k,
                        dtype,
                        bytes: dtype.bytes_for(k),
                        recall_at_10: recall(Space::new(stored, k, metric))?,
                    });
                }
                results.push(Quality {
                    k,
                    explained_variance_ratio: if sums.total > 0.0 {
                        (kept / sums.total).min(1.0)
                    } else {
                        0.0
                    },
                    reconstruction_error: (sums.total - kept).max(0.0) / sums.rows as f64,
                    recall_at_10: recall(Space::new(scores, k, options.metric))?,
                    truncation_recall_at_10: recall(features(k))?,
                });
            }
            Ok::<_, Error>(())
        })?;
        storage.sort_by_key(|stored| stored.bytes);
        Ok(Evaluation {
            rows: sums.rows,
            rows_dropped: sums.dropped,
            sample: sample.len(),
            metric: options.metric,
            results,
            storage,
            notes: data.source.notes().into_iter().chain(pass.note).collect(),
        })
    }

    fn sum_up(&self, pass: &ModelPass<'_>, size: usize, seed: u64, row_bytes: u64) -> Result<Sums> {
        let count = self.n_components();
        let width = self.n_features();
        let projection = self.principal_projection();
        let scorer = self.gap_scorer();
        let square = |column: usize, value: f64| self.scaled(column, value).powi(2);
        let distance =
            |block: &Block<'_>, row: usize, cells: &mut Vec<f64>, listed: &mut [u64]| match block.layout() {
                // The zeros' part comes from counting them, which cancels nothing.
                Layout::Sparse(sparse) => sparse
                    .cells(row)
                    .inspect(|(column, _)| listed[*column] += 1)
                    .map(|(column, value)| square(column, value))
                    .sum(),
                _ => {
                    cells.clear();
                    block.copy_row(row, cells);
                    cells.iter().enumerate().map(|(column, &value)| square(column, value)).sum::<f64>()
                }
            };
        let bar = AtomicU64::new(u64::MAX);
        let fold = |buffers: &mut Buffers, sums: &mut Sums, batch: &Batch<'_>| {
            let block = &batch.block;
            let Buffers { projector, work, scores, cells } = buffers;
            let projected = projector
                .project(&projection, block)
                .map_err(|bad| Error::cell(bad, block, self.features(), None))?;
            let mut dropped = projected.dropped.to_vec();
            scores.clear();
            projected.values.widen_into(scores);
            // A row is measured as it is scored: with these scaled values in its gaps.
            let mut estimates = vec![Vec::new(); block.rows()];
            if let Some(scorer) = scorer.as_ref().filter(|_| projected.may_have_gaps) {
                let gaps = block.count_gaps();
                scorer
                    .correct(work, (block, &gaps), scores, |row, _, values| estimates[row] = values.to_vec());
                dropped.extend((0..block.rows()).filter(|&row| gaps[row] as usize == width));
            }
            let mut listed = vec![0; if matches!(block.layout(), Layout::Sparse(_)) { width } else { 0 }];
            sums.squares.resize(count, 0.0);
            sums.sample.bar = sums.sample.bar.min(bar.load(Relaxed));
            let rows = scores.chunks_exact(count).zip(estimates).enumerate();
            for (row, (scores, estimates)) in rows.filter(|(row, _)| dropped.binary_search(row).is_err()) {
                sums.total += distance(block, row, cells, &mut listed);
                sums.total += estimates.iter().map(|estimate| estimate * estimate).sum::<f64>();
                for (sum, score) in sums.squares.iter_mut().zip(scores) {
                    *sum += score * score;
                }
                sums.sample.offer(size, priority(seed, block.locate(row)), || {
                    let mut whole = Vec::with_capacity(width + count);
                    block.copy_row(row, &mut whole);
                    let mut estimates = estimates.iter();
                    for (column, value) in whole.iter_mut().enumerate().filter(|(_, value)| value.is_nan()) {
                        *value = self.fill(column) + estimates.next().unwrap_or(&0.0) * self.scale()[column];
                    }
                    whole.extend(scores);
                    whole
                });
            }
            let kept = (block.rows() - dropped.len()) as u64;
            sums.total += listed
                .iter()
                .enumerate()
                .map(|(column, listed)| (kept - listed) as f64 * square(column, 0.0))
                .sum::<f64>();
            sums.rows += kept;
            sums.dropped += dropped.len() as u64;
            Ok(())
        };
        let merge = |all: &mut Sums, later: Sums| {
            all.rows += later.rows;
            all.dropped += later.dropped;
            all.total += later.total;
            all.squares.resize(count, 0.0);
            for (all, more) in all.squares.iter_mut().zip(later.squares) {
                *all += more;
            }
            all.sample.merge(size, later.sample);
            bar.fetch_min(all.sample.bar, Relaxed);
        };
        let shared = Projection::bytes_for(width, count);
        pass.run(PassBytes { shared, row: 2 * row_bytes, state: 2 * size as u64 * row_bytes }, fold, merge)
    }
}
