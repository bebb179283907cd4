//! One Krylov iteration from product to product, with the means and scales that it finds on the way.
//!
//! The first pass centres on a guess from the first rows, and measures the columns as it goes. Its
//! product is corrected to the true mean. Where that can't be done, because of scales, gaps or a bad
//! guess, the product only serves as a better start.

use std::sync::Arc;

use eigenstream_moments::{
    Arithmetic, Centre, ColumnStats, InstructionSet, Measured, Missing, Multiplicand, Products, Scaling,
};
use eigenstream_solver::{BasisSize, Estimate, Goal, Krylov, SolveError};

use super::route::SolveContext;
use crate::accuracy::{promise, tolerance};
use crate::error::Result;
use crate::pass::rows::{FirstRows, ProductsRequest};
use crate::plan::KrylovPlan;
use crate::preprocess::{ColumnScaling, Recipe, check_enough, divisors};
use crate::profile::InputProfile;

/// The factor of its digits that a centre may cancel: in all columns together, and in any one.
const TOTAL_CANCELLATION: f64 = 4.0;
const WORST_CANCELLATION: f64 = 16.0;
/// Means up to this many times the deviations need not be subtracted from each cell.
const SMALL_MEANS: f64 = 16.0;
/// The same for sparse rows, whose sums in float32 are longer.
const SMALL_SPARSE_MEANS: f64 = 2.0;

/// Variances that EM only starts from need no more accuracy than this.
const START_TOLERANCE: f64 = 1e-2;

pub(super) struct Iteration {
    pub krylov: Krylov,
    pub passes: u32,
    /// Whether the last product was exact enough to join the basis.
    pub has_product: bool,
    /// The deviation that counts as 1, which keeps the products in range.
    pub unit: f64,
    stats: ColumnStats,
    epsilons: Vec<f64>,
    scaling: Scaling,
    input: InputProfile,
    wants_single: bool,
    /// Whether the statistics come from a pass whose centre cancelled no digits.
    is_measured: bool,
    /// True once rounding has stalled the iteration, which then restarts in float64.
    is_stalled: bool,
    /// The relative error of the squared deviations in the statistics.
    rounding: f64,
}

/// A power of two near the largest scaled column.
pub(super) fn unit_of(scaling: &Scaling, stats: &ColumnStats) -> f64 {
    let size = |((&deviation, &mean), divisor): ((&f64, &f64), f64)| {
        deviation.max((mean - scaling.shift(mean)).abs()) / divisor
    };
    let largest =
        stats.deviations.iter().zip(&stats.mean).zip(divisors(scaling, stats)).map(size).fold(0.0, f64::max);
    if largest.is_normal() { f64::from_bits(largest.to_bits() & (0x7ff << 52)) } else { 1.0 }
}

impl Iteration {
    pub fn start(
        FirstRows { values, stats, epsilons }: FirstRows,
        scaling: Scaling,
        plan: &KrylovPlan,
    ) -> Result<Self> {
        let scale = divisors(&scaling, &stats);
        let hint = |index: usize, vector: &mut [f64]| {
            let row = values.chunks_exact(plan.basis.width).nth(index).unwrap_or_default();
            for (j, cell) in row.iter().enumerate().filter(|(_, cell)| cell.is_finite()) {
                vector[j] = (cell - stats.mean[j]) / scale[j];
            }
        };
        Ok(Self {
            krylov: Krylov::new(plan.basis, hint)?,
            passes: 0,
            has_product: false,
            unit: unit_of(&scaling, &stats),
            stats,
            epsilons,
            scaling,
            input: plan.input,
            wants_single: plan.arithmetic == Arithmetic::Single,
            is_measured: false,
            is_stalled: false,
            rounding: 0.0,
        })
    }

    /// Starts again from the best vectors so far, in a `basis` that may be larger.
    pub fn restarted(mut self, basis: BasisSize, is_stalled: bool) -> Result<Self> {
        if is_stalled && !std::mem::replace(&mut self.is_stalled, true) {
            // Means that were summed in float32 would stall it next.
            self.is_measured &= !self.wants_single;
        }
        Ok(Self { krylov: self.krylov.refreshed(basis)?, ..self })
    }

    fn centre(&self, missing: Missing) -> Centre {
        let stats = &self.stats;
        let is_sparse = self.input.shape.listed.is_some();
        let centre = Centre::new(stats, is_sparse, self.wants_single && !self.is_stalled);
        let scale = divisors(&self.scaling, stats);
        let length = |values: &[f64]| {
            values
                .iter()
                .zip(&scale)
                .map(|(value, scale)| (value / scale / self.unit).powi(2))
                .sum::<f64>()
                .sqrt()
        };
        let has_gaps = missing.keeps_gaps() && stats.has_gaps();
        let small = if is_sparse { SMALL_SPARSE_MEANS } else { SMALL_MEANS };
        let is_near_zero = self.is_measured && length(&stats.mean) <= small * length(&stats.deviations);
        if is_near_zero && !has_gaps && !self.is_stalled { centre.in_place(stats) } else { centre }
    }

    /// What each column is multiplied by in the next product.
    fn factors(&self) -> Vec<f64> {
        // A column that the first rows show no scale of has to wait for the next pass.
        let waits = |deviation: f64| self.scaling.is_measured() && deviation == 0.0 && self.passes == 0;
        let factor = |(&deviation, divisor): (&f64, f64)| {
            if waits(deviation) { 0.0 } else { 1.0 / divisor / self.unit }
        };
        self.stats.deviations.iter().zip(divisors(&self.scaling, &self.stats)).map(factor).collect()
    }

    /// What the entries of the next vectors are multiplied by.
    fn factors_of_vectors(&self) -> Vec<f64> {
        let mut factors = self.factors();
        // A column that counts as constant adds its mean, if that is not subtracted, and nothing else.
        for column in (0..factors.len()).filter(|&column| self.stats.varies_by_rounding(column)) {
            factors[column] = 0.0;
        }
        factors
    }

    /// The scores along the next vectors of some `rows`, which lie one after another.
    fn scores_of(&self, rows: &[f64]) -> Vec<Vec<f64>> {
        let vectors = self.krylov.next_vectors();
        let factors = self.factors_of_vectors();
        let scores = |row: &[f64]| {
            let score = |vector: usize| {
                (0..row.len()).map(|column| row[column] * factors[column] * vectors(column, vector)).sum()
            };
            (0..self.krylov.next_count()).map(score).collect()
        };
        rows.chunks_exact(factors.len()).map(scores).collect()
    }

    /// The request for the product with the next vectors.
    pub fn request(&self, recipe: &Recipe) -> ProductsRequest {
        let vectors = self.krylov.next_vectors();
        let factors = self.factors_of_vectors();
        let centre = self.centre(recipe.missing);
        let count = self.krylov.next_count();
        let entry = |column: usize, vector: usize| vectors(column, vector) * factors[column];
        let by = Multiplicand::new(
            InstructionSet::best(),
            centre,
            recipe.missing,
            recipe.weight_kind(),
            count,
            entry,
        );
        ProductsRequest { by: by.into(), measures: !self.is_measured }
    }

    /// Adopts what a pass found of the columns, and returns whether its product is still exact.
    fn adopt(&mut self, measured: Measured, is_single: bool, is_last: bool) -> bool {
        let Measured { stats, worst_cancellation, total_cancellation, has_gaps } = measured;
        let unit = unit_of(&self.scaling, &stats);
        let allowed = if is_single { TOTAL_CANCELLATION } else { 1e3 };
        let is_exact = !self.scaling.is_measured()
            && !has_gaps
            && (0..stats.mean.len()).all(|j| stats.varies_by_rounding(j) == self.stats.varies_by_rounding(j))
            && total_cancellation <= if is_last { f64::MAX } else { allowed }
            && (1e-9..1e9).contains(&(unit / self.unit));
        self.unit = if is_exact { self.unit } else { unit };
        self.rounding = 4.0 * product_epsilon(is_single) * total_cancellation.min(1e12);
        // After a few tries, the centre is as good as the columns' own digits let it be.
        self.is_measured =
            worst_cancellation <= if is_last || self.passes > 3 { f64::MAX } else { WORST_CANCELLATION };
        self.stats = ColumnStats { is_single_precision: self.input.is_single_precision, ..stats };
        is_exact
    }

    /// Takes in the `products` of the rows with `by`, which the last request held.
    pub fn absorb(
        &mut self,
        by: Arc<Multiplicand>,
        mut products: Products,
        context: &SolveContext,
        recipe: &Recipe,
    ) -> Result<()> {
        let factors = self.factors();
        let is_single = by.is_single();
        self.passes += 1;
        self.has_product = true;
        let explained = context.explained.as_deref();
        let explained_scores = explained.map(|explained| self.scores_of(&explained.rows)).unwrap_or_default();
        let mut epsilon = product_epsilon(is_single);
        if let Some(mut measured) = by.measured(&mut products, &self.epsilons) {
            for (deviation, share) in measured
                .stats
                .deviations
                .iter_mut()
                .zip(explained.iter().flat_map(|explained| &explained.shares))
            {
                *deviation *= share;
            }

            check_enough(&measured.stats, recipe, context.input.clone())?;
            self.has_product =
                self.adopt(measured, is_single, context.pca.options.passes == Some(self.passes));
        }
        // Without centring, the means add a term of their own to each product.
        let ColumnStats { mean, deviations, weight, divisor, .. } = &self.stats;
        let mut offsets = vec![0.0; mean.len()];
        let mut along = vec![0.0; self.krylov.next_count()];
        if !self.scaling.center {
            let vectors = self.krylov.next_vectors();
            offsets = mean
                .iter()
                .zip(&factors)
                .map(|(mean, factor)| mean * factor * (weight / divisor).sqrt())
                .collect();
            for (vector, along) in along.iter_mut().enumerate() {
                *along =
                    offsets.iter().enumerate().map(|(column, offset)| offset * vectors(column, vector)).sum();
            }
        }
        let scatters = products.scatter_of_scores(*weight);
        let mut variances: Vec<f64> =
            scatters.iter().zip(&along).map(|(scatter, along)| scatter / divisor + along * along).collect();
        let shares = Vec::from_iter(
            factors
                .iter()
                .zip(deviations)
                .map(|(factor, &deviation)| if deviation > 0.0 { factor / divisor } else { 0.0 }),
        );
        let centred = by.finish(&mut products, mean, &shares);
        drop(by);

        let before: f64 = variances.iter().sum();
        for scores in &explained_scores {
            variances
                .iter_mut()
                .zip(scores)
                .for_each(|(variance, score)| *variance -= score * score / divisor);
        }
        if explained.is_some() {
            epsilon *= (before / variances.iter().sum::<f64>()).abs().min(1e5);
        }
        let rows = explained.map_or(&[][..], |explained| &explained.rows);
        let product = |column: usize, vector: usize| {
            let fitted = rows
                .chunks_exact(mean.len())
                .zip(&explained_scores)
                .map(|(row, scores)| row[column] * scores[vector]);
            centred(column, vector) + offsets[column] * along[vector] - shares[column] * fitted.sum::<f64>()
        };
        Ok(match self.has_product {
            true => self.krylov.absorb(product, epsilon, &variances),
            false => self.krylov.start_from(product),
        }?)
    }

    /// The columns, what is sought of them, and how far the basis has come.
    pub fn assess(&self, context: &SolveContext, recipe: &Recipe) -> Result<(ColumnScaling, Goal, Estimate)> {
        let (columns, keep) = context.columns(recipe, self.stats.clone(), self.rounding)?;
        let unit = self.unit;
        let center = self.scaling.center;
        let tolerance = match context.needs_em(recipe, &columns.stats) {
            true => START_TOLERANCE,
            false => tolerance(&context.pca.options, &self.input),
        };
        let spreads =
            columns.stats.deviations.iter().zip(&columns.scale).map(|(deviation, scale)| deviation / scale);
        let offsets = if center { Vec::new() } else { columns.offsets() };
        let trace: f64 = spreads.clone().chain(offsets).map(|size| (size / unit).powi(2)).sum();
        if trace > 0.0 && !(trace * unit * unit).is_normal() {
            return Err(SolveError::OutOfRange.into());
        }
        let goal = Goal {
            keep,
            tolerance: tolerance - columns.scale_error.min(tolerance / 2.0),
            depth: promise(&columns.stats).depth,
            noise: columns.noise().in_units_of(unit),
            rank_limit: columns.scale.len().min(columns.stats.rows as usize - usize::from(center)),
        };
        let share = self.krylov.epsilon().powi(2) / columns.stats.rows as f64;
        let jitter: Vec<f64> = spreads.map(|spread| share * (spread / unit).powi(2)).collect();
        let mut estimate = self.krylov.estimate(trace, self.rounding.max(1e-14), &jitter)?;
        self.krylov.set_rounding_aside(&mut estimate, &goal);
        Ok((columns, goal, estimate))
    }
}

/// The relative error to expect of a product in float32, or else in float64.
fn product_epsilon(is_single: bool) -> f64 {
    if is_single { f64::from(f32::EPSILON) / 4.0 } else { f64::EPSILON }
}
