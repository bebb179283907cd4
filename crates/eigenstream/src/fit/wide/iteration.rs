//! The Krylov route from pass to pass.
//!
//! The first pass centres on a guess from the first rows, and measures the columns as it goes. Its
//! product is corrected to the true mean. Where that can't be done, because of scales, gaps or a bad
//! guess, the product only serves as a better start.

use eigenstream_block::Block;
use eigenstream_moments::{Centre, InstructionSet, Margins, Measured, Missing, Multiplicand};
use eigenstream_solver::{Estimate, Goal, Keep, Krylov, SolveError, Standing};
use serde::{Deserialize, Serialize};

use super::Found;
use super::copy::Copy;
use super::krylov::{KrylovPlan, Passes};
use crate::error::{Error, Result};
use crate::fit::cache::Cache;
use crate::fit::census::{Census, check_enough, scales};
use crate::fit::{FitReport, Inputs, Reading};
use crate::pca::Pca;
use crate::tensors::{self, Container};

const KIND: &str = "iteration";
/// Without a cap, an iteration that takes this many passes has failed.
const MAX_PASSES: u32 = 400;
/// The factor of its digits that a centre may cancel: in all columns together, and in any one.
const TOTAL_CANCELLATION: f64 = 4.0;
const WORST_CANCELLATION: f64 = 16.0;
/// Means up to this many times the deviations need not be subtracted from each cell.
const SMALL_MEANS: f64 = 16.0;

/// What an iteration knows besides its vectors.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Progress {
    passes: u32,
    /// Those at the last change of the block's size.
    passes_before: u32,
    pairs: usize,
    is_single: bool,
    /// Whether the margins come from a pass that cancelled nothing.
    is_measured: bool,
    has_product: bool,
    /// Whether rounding has held it back.
    is_blurred: bool,
    /// The deviation that counts as 1.
    unit: f64,
    /// The relative error of the margins' squared deviations.
    rounding: f64,
    /// The margins' counts: rows, weightless and dropped; the weight and the divisor.
    counts: ([u64; 3], [f64; 2]),
}

struct Iteration {
    krylov: Krylov,
    margins: Margins,
    progress: Progress,
}

/// How an iteration ended.
pub(in crate::fit) enum Ending {
    Found(Box<Found>),
    /// The exact route has become the cheaper one, after this many passes.
    GaveUp(u32),
}

/// A power of two near the largest scaled column.
fn unit_of(pca: &Pca, margins: &Margins) -> f64 {
    let size = |((deviation, mean), scale): ((&f64, &f64), f64)| {
        deviation.max(if pca.center { 0.0 } else { mean.abs() }) / scale
    };
    let largest = margins
        .deviations
        .iter()
        .zip(&margins.mean)
        .zip(scales(pca, &margins.deviations))
        .map(size)
        .fold(0.0, f64::max);
    if largest.is_normal() { f64::from_bits(largest.to_bits() & (0x7ff << 52)) } else { 1.0 }
}

impl Iteration {
    fn start(passes: Passes<'_>, plan: &KrylovPlan, pairs: usize) -> Result<Self> {
        let (pca, pool, width) = (passes.pca, &passes.reading.pool, plan.shape.width);
        let begin = |block: &Block<'_>| {
            let (margins, mut cells) = (Margins::glance(block), Vec::new());
            let scale = scales(pca, &margins.deviations);
            let hint = |row: usize, vector: &mut [f64]| {
                cells.clear();
                (row < block.rows()).then(|| block.copy_row(row, &mut cells));
                for (j, cell) in cells.iter().enumerate().filter(|(_, cell)| cell.is_finite()) {
                    vector[j] = (cell - margins.mean[j]) / scale[j];
                }
            };
            pool.install(|| Krylov::new(plan.extent, hint)).map(|krylov| (krylov, margins))
        };
        let (krylov, margins) = match passes.with_first_block(plan, begin)? {
            Some(begun) => begun?,
            None => begin(&Block::from_rows(eigenstream_block::Values::of::<f64>(&[]), width))?,
        };
        let progress = Progress {
            pairs,
            is_single: plan.is_single,
            unit: unit_of(pca, &margins),
            ..Progress::default()
        };
        Ok(Self { krylov, margins, progress })
    }

    fn centre(&self, pca: &Pca, plan: &KrylovPlan, missing: Missing) -> Centre {
        let (margins, Progress { is_measured, is_single, is_blurred, .. }) = (&self.margins, self.progress);
        let (centre, scale) = (
            Centre::new(margins, plan.shape.listed.is_some(), is_single && !is_blurred),
            scales(pca, &margins.deviations),
        );
        let length = |values: &[f64]| {
            values
                .iter()
                .zip(&scale)
                .map(|(value, scale)| (value / scale / self.progress.unit).powi(2))
                .sum::<f64>()
                .sqrt()
        };
        let has_gaps = missing == Missing::Mean && margins.missing.iter().any(|&count| count > 0);
        let is_near_zero = is_measured && length(&margins.mean) <= SMALL_MEANS * length(&margins.deviations);
        if is_near_zero && !has_gaps && !is_blurred && plan.shape.listed.is_none() {
            centre.in_place(margins)
        } else {
            centre
        }
    }

    fn pass(&mut self, passes: Passes<'_>, plan: &KrylovPlan) -> Result<()> {
        let Passes { pca, inputs, reading, copy } = passes;
        let (before, block, recipe) = (self.progress, plan.extent.block, &inputs.recipe);
        let centre = self.centre(pca, plan, recipe.missing);
        let epsilon = if centre.is_single() { f64::from(f32::EPSILON) / 4.0 } else { f64::EPSILON };
        // A column that the first rows show no scale of has to wait for the next pass.
        let factor = |(scale, deviation): (f64, &f64)| {
            if pca.standardize && *deviation == 0.0 && before.passes == 0 {
                0.0
            } else {
                1.0 / scale / before.unit
            }
        };
        let factors: Vec<f64> = scales(pca, &self.margins.deviations)
            .into_iter()
            .zip(&self.margins.deviations)
            .map(factor)
            .collect();
        // A column that counts as constant adds its mean, if that is not subtracted, and nothing else.
        let is_left_out: Vec<bool> = (0..factors.len()).map(|j| self.margins.varies_by_rounding(j)).collect();
        let vectors = self.krylov.next_vectors();
        let policy = (recipe.missing, recipe.weight_kind());
        let by = Multiplicand::new(InstructionSet::best(), &centre, policy, block, |column, vector| {
            if is_left_out[column] { 0.0 } else { vectors(column, vector) * factors[column] }
        });
        self.progress.passes += 1;
        let mut images = passes.multiply(plan, self.progress.passes, &by, !before.is_measured)?;

        let mut is_exact = true;
        if let Some(Measured { mut margins, worst_cancellation, total_cancellation, has_gaps }) =
            by.measured(&mut images, &reading.scan.epsilons())
        {
            copy.iter().for_each(|copy| margins.add_omitted(&copy.omitted));
            check_enough(&margins, recipe, inputs.data.name())?;
            let is_last = pca.max_passes == Some(self.progress.passes);
            let allowed = if is_last {
                f64::MAX
            } else if centre.is_single() {
                TOTAL_CANCELLATION
            } else {
                1e3
            };
            let unit = unit_of(pca, &margins);
            is_exact = !pca.standardize
                && !has_gaps
                && (0..factors.len()).all(|j| margins.varies_by_rounding(j) == is_left_out[j])
                && total_cancellation <= allowed
                && (1e-9..1e9).contains(&(unit / before.unit));
            self.progress.unit = if is_exact { before.unit } else { unit };
            self.progress.rounding = 4.0 * epsilon * total_cancellation.min(1e12);
            // After a few tries, the centre is as good as the columns' own digits let it be.
            self.progress.is_measured = worst_cancellation
                <= if is_last || before.passes >= 3 { f64::MAX } else { WORST_CANCELLATION };
            self.margins = Margins { narrow: plan.shape.is_narrow, ..margins };
        }
        let Margins { mean, deviations, weight, divisor, .. } = &self.margins;
        let offsets: Vec<f64> = mean
            .iter()
            .zip(&factors)
            .map(|(mean, factor)| if pca.center { 0.0 } else { mean * factor * (weight / divisor).sqrt() })
            .collect();
        let along = |vector: usize| {
            if pca.center {
                0.0
            } else {
                offsets.iter().enumerate().map(|(column, offset)| offset * vectors(column, vector)).sum()
            }
        };
        let along: Vec<f64> = (0..block).map(along).collect();
        drop(vectors);
        let variances: Vec<f64> = (images.scatter_of_scores(*weight).iter().zip(&along))
            .map(|(scatter, along)| scatter / divisor + along * along)
            .collect();
        let shares = factors
            .iter()
            .zip(deviations)
            .map(|(factor, &deviation)| if deviation > 0.0 { factor / divisor } else { 0.0 });
        let centred = by.finish(&mut images, mean, &shares.collect::<Vec<_>>());
        drop(by);
        let image = |column: usize, vector: usize| centred(column, vector) + offsets[column] * along[vector];
        reading.pool.install(|| {
            if is_exact {
                self.krylov.absorb(image, epsilon, &variances)
            } else {
                self.krylov.start_from(image)
            }
        })?;
        self.progress.has_product = is_exact;
        Ok(())
    }

    fn judge(&self, passes: Passes<'_>) -> Result<(Census, Goal, Estimate)> {
        let (Passes { pca, inputs, .. }, Progress { unit, rounding, .. }) = (passes, self.progress);
        let census = Census::new(pca, &inputs.recipe, self.margins.clone(), rounding, inputs.data.name())?;
        let spreads =
            census.margins.deviations.iter().zip(&census.scale).map(|(deviation, scale)| deviation / scale);
        let offsets = census.scaled_means().filter(|_| !pca.center).map(|mean| mean * census.inflation());
        let trace: f64 = spreads.clone().chain(offsets).map(|size| (size / unit).powi(2)).sum();
        if trace > 0.0 && !(trace * unit * unit).is_normal() {
            return Err(SolveError::OutOfRange.into());
        }

        let goal = Goal {
            keep: census.keep,
            tolerance: pca.tolerance - census.scale_error.min(pca.tolerance / 2.0),
            depth: census.promise().depth,
            noise: census.noise(pca.center).in_units_of(unit),
            rank_limit: census.scale.len().min(census.margins.rows as usize - usize::from(pca.center)),
        };
        let share = self.krylov.epsilon().powi(2) / census.margins.rows as f64;
        let jitter: Vec<f64> = spreads.map(|spread| share * (spread / unit).powi(2)).collect();
        let pool = &passes.reading.pool;
        let mut estimate = pool.install(|| self.krylov.estimate(trace, rounding.max(1e-14), &jitter))?;
        pool.install(|| self.krylov.set_rounding_aside(&mut estimate, &goal));
        Ok((census, goal, estimate))
    }

    fn to_bytes(&self) -> Result<Vec<u8>> {
        let Margins {
            rows, weightless, dropped, weight, divisor, mean, deviations, resolution, missing, ..
        } = &self.margins;
        let ((numbers, vectors), missing) =
            (self.krylov.to_arrays(), missing.iter().map(|&count| count as f64).collect::<Vec<_>>());
        let arrays = [
            ("numbers", &numbers[..]),
            ("vectors", vectors),
            ("mean", mean),
            ("deviations", deviations),
            ("resolution", resolution),
            ("missing", &missing),
        ];
        let progress =
            Progress { counts: ([*rows, *weightless, *dropped], [*weight, *divisor]), ..self.progress };
        tensors::encode(KIND, 1, progress, &arrays.map(|(name, values)| (name, vec![values.len()], values)))
    }

    fn decode(container: &Container<'_>, narrow: bool) -> Option<Self> {
        let (progress, array): (Progress, _) = (container.open(KIND).ok()?, container.tensors().ok()?);
        let ([rows, weightless, dropped], [weight, divisor]) = progress.counts;
        let missing = array("missing")?.into_iter().map(|count| count as u64).collect();
        let margins = Margins {
            rows,
            weightless,
            dropped,
            weight,
            divisor,
            narrow,
            mean: array("mean")?,
            deviations: array("deviations")?,
            resolution: array("resolution")?,
            missing,
        };
        Some(Self {
            krylov: Krylov::from_arrays(&array("numbers")?, container.tensor_bytes("vectors")?)?,
            margins,
            progress,
        })
    }
}

impl KrylovPlan {
    /// Iterates to the tolerance or the cap, unless an exact route of `exact_work` turns out cheaper.
    pub fn run(
        mut self,
        (pca, inputs, reading): (&Pca, &Inputs<'_>, &Reading<'_>),
        copy: Option<&Copy>,
        cache: Option<&Cache>,
        exact_work: Option<f64>,
        report: &mut FitReport,
    ) -> Result<Ending> {
        let (passes, cap, shape) =
            (Passes { pca, inputs, reading, copy }, pca.max_passes.unwrap_or(MAX_PASSES), self.shape);
        let (exact_work, pairs) = (
            exact_work.filter(|_| pca.max_passes.is_none()),
            crate::fit::route::iterated_pairs(pca).unwrap_or(1),
        );
        let options = format!("{:?}", (pca.keep, pca.center, pca.standardize, pca.tolerance, self.extent));
        let entry = cache.and_then(|cache| cache.whole_input_entry(&inputs.data.source, &options));
        let saved = entry.as_ref().and_then(|entry| {
            Container::load(entry, |container| Ok(Iteration::decode(container, shape.is_narrow))).ok()?
        });
        let mut iteration = match saved.filter(|saved| saved.progress.passes <= cap) {
            Some(saved) => {
                self = Self::new(pca, inputs, reading, shape, saved.progress.pairs)?;
                self.extent = saved.krylov.extent();
                report.passes_reused = saved.progress.passes;
                saved
            }
            None => Iteration::start(passes, &self, pairs)?,
        };
        loop {
            let Progress { passes: made, passes_before, has_product, unit, .. } = iteration.progress;
            if has_product {
                let (census, goal, estimate) = iteration.judge(passes)?;
                let standing = iteration.krylov.standing(&estimate, &goal);
                if standing == Standing::Done || made == cap || standing == Standing::Stuck {
                    let mut spectrum =
                        reading.pool.install(|| iteration.krylov.spectrum(&estimate, &goal, unit));
                    drop(iteration);
                    let error =
                        spectrum.relative_errors.iter().copied().fold(0.0, f64::max) + census.scale_error;
                    if standing != Standing::Done && pca.max_passes.is_none() {
                        return if exact_work.is_some() {
                            Ok(Ending::GaveUp(made))
                        } else {
                            Err(Error::NotConverged { passes: made, error })
                        };
                    }
                    reading.pool.install(|| spectrum.orthonormalise(census.promise()))?;
                    report.notes.push(describe(standing, made, error, census.keep));
                    return Ok(Ending::Found(Found { census, spectrum, passes: made }.into()));
                } else if exact_work
                    .is_some_and(|work| f64::from(made - passes_before) * shape.pass_work(self.extent) > work)
                {
                    return Ok(Ending::GaveUp(made));
                } else if let Standing::TooFew(pairs) = standing {
                    let larger = Self::new(pca, inputs, reading, shape, pairs.min(shape.width));
                    if exact_work.is_some_and(|work| {
                        !larger.as_ref().is_ok_and(|larger| shape.is_worth_iterating(larger.extent, work))
                    }) {
                        return Ok(Ending::GaveUp(made));
                    }
                    self = larger?;
                    iteration.progress =
                        Progress { pairs: pairs.min(shape.width), passes_before: made, ..iteration.progress };
                }
                if standing != Standing::Unconverged {
                    let progress = &mut iteration.progress;
                    if standing == Standing::Blurred && !std::mem::replace(&mut progress.is_blurred, true) {
                        // Means that were summed in float32 would hold it back next.
                        progress.is_measured &= !progress.is_single;
                    }
                    let krylov = iteration.krylov;
                    iteration.krylov = reading.pool.install(|| krylov.refreshed(self.extent))?;
                }
            } else if made == cap {
                let needed = made + 1;
                return Err(Error::InvalidOption(format!(
                    "finding the means and scales took {made} of the passes; --passes must be at least {needed} here"
                )));
            }
            iteration.pass(passes, &self)?;
            entry.iter().try_for_each(|entry| Cache::write(entry, &iteration.to_bytes()?))?;
        }
    }
}

fn describe(standing: Standing, passes: u32, error: f64, keep: Keep) -> String {
    let short =
        if matches!(keep, Keep::Share(_)) { "; the components may fall short of --variance" } else { "" };
    match standing {
        Standing::Done => format!(
            "an exact route would take too long or too much memory, so {passes} passes found each variance to within --tol"
        ),
        _ => format!(
            "the iteration ended after {passes} passes, short of --tol: a variance may be too low by {error:.0e} of itself{short}"
        ),
    }
}
