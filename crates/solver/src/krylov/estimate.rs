//! What an iteration has found so far, and how wrong that can be.
//!
//! The values are those of the Nystrom approximation, which never exceed the true ones.

use faer::{Mat, MatMut, MatRef};

use super::basis::Krylov;
use super::bounds::Bounds;
use super::power_law::PowerLaw;
use super::rounding::Rounding;
use crate::choose::Keep;
use crate::covariance::Covariance;
use crate::dense::product;
use crate::error::SolveError;
use crate::noise_edge::Sides;
use crate::parts::CovarianceParts;
use crate::rank::Noise;
use crate::request::Solver;
use crate::spectrum::Spectrum;
use crate::tail::Tail;
use crate::tall::add_combination;
use crate::{eigen, factor};

/// Fresh starts can't lessen rounding for ever.
const MAX_REFRESHES: usize = 4;
/// Before this many products, an estimate says little about what the iteration needs.
pub(super) const EARLY_STEPS: usize = 3;

/// A component just above the noise shows only after about this many products.
const STEPS_TO_SEE_NOISE: usize = 5;
/// A block this wide is not widened only because its last value is too large for white noise.
const ENOUGH_FOR_COLOURED_NOISE: usize = 100;

/// The leading values of an iteration, descending, one for each vector of its block.
#[derive(Debug)]
pub struct Estimate {
    /// 0 where nothing stands out from the rounding.
    pub(crate) values: Vec<f64>,
    /// How far each may lie below the truth for want of more products.
    pub(crate) shortfalls: Vec<f64>,
    /// These stay in the order of the Ritz values.
    pub(crate) bounds: Bounds,
    roundings: Vec<f64>,
    /// The vectors, in the basis and the next block.
    coefficients: Mat<f64>,
    trace: f64,
    /// How many values at the end were moved there because they are only the rounding of the data.
    pub(super) set_aside: usize,
}

/// When an iteration is done.
#[derive(Clone, Debug)]
pub struct Goal {
    /// Which values count.
    pub keep: Keep,
    /// Their largest relative error.
    pub tolerance: f64,
    /// The share of the first value down to which that holds.
    pub depth: f64,
    /// The rounding of the data, in the units of the values.
    pub noise: Noise,
    /// The most values that the data can have.
    pub rank_limit: usize,
}

/// How far an iteration has come, and what holds it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convergence {
    /// Every kept variance meets the tolerance.
    Done,
    /// Some variance needs another product.
    Unconverged,
    /// Rounding holds it back, so it needs a fresh start in float64.
    StalledByRounding,
    /// The block is too narrow, and must hold at least this many pairs.
    TooFew(usize),
    /// More than float64 can give.
    Stuck,
}

impl Krylov {
    /// All pairs of a small matrix, descending; after a refresh, each value to its own precision.
    pub(super) fn decompose(&self, matrix: MatRef<'_, f64>) -> Result<(Vec<f64>, Mat<f64>), SolveError> {
        let order = matrix.nrows();
        let deviations: Vec<f64> = (0..order).map(|j| matrix[(j, j)].max(0.0).sqrt()).collect();
        let largest = deviations.iter().copied().fold(0.0, f64::max);
        if largest == 0.0 {
            return Ok((vec![0.0; order], Mat::identity(order, order)));
        } else if self.refreshes == 0 {
            let (values, axes) =
                eigen::decompose(Mat::from_fn(order, order, |a, b| matrix[(a, b)] / largest / largest))?;
            return Ok((values.iter().map(|value| value * largest * largest).collect(), axes));
        }
        let correlation =
            |a: usize, b: usize| (matrix[(a, b)] / deviations[a] / deviations[b]).clamp(-1.0, 1.0);
        let covariance = Covariance::new(CovarianceParts::exact(deviations.clone(), correlation));
        let pairs = factor::solve(&covariance, Some(covariance.order()))?;
        let mut values: Vec<f64> = pairs.values.iter().map(|&value| covariance.variance(value)).collect();
        values.resize(order, 0.0);
        Ok((values, covariance.widen(pairs.vectors.as_ref())))
    }

    /// The estimate after at least one product. `trace` is that of `C`, to a relative `trace_error`.
    /// Where products go through the rows, `jitter` is the variance that rounding each column's terms adds
    /// to the mean score. That moves the diagonal of `H`, which has no asymmetry to show it.
    pub fn estimate(&self, trace: f64, trace_error: f64, jitter: &[f64]) -> Result<Estimate, SolveError> {
        let order = self.order();
        let block = self.size.block;
        let (ritz, axes) = self.decompose(self.projected.as_ref())?;
        let coupled = product(self.coupling.as_ref(), axes.as_ref());
        let Rounding { roundings, raised } = self.rounding(&ritz, &axes, jitter);

        // The approximation is `F F'`, with the Ritz vectors that stand out from their rounding.
        let live = raised.len();
        let beyond = Mat::from_fn(block, live, |row, j| coupled[(row, j)] / raised[j].sqrt());
        let mut gram = product(beyond.transpose(), beyond.as_ref());
        for j in 0..live {
            gram[(j, j)] += ritz[j];
        }
        let (mut values, turn) = self.decompose(gram.as_ref())?;
        let factor = Mat::from_fn(order + block, live, |row, j| {
            if row < order { axes[(row, j)] * ritz[j].sqrt() } else { beyond[(row - order, j)] }
        });
        let kept = values.iter().take(block).take_while(|&&value| value > 0.0).count();
        let coefficients = product(
            factor.as_ref(),
            Mat::from_fn(live, kept, |a, j| turn[(a, j)] / values[j].sqrt()).as_ref(),
        );
        let beyond = |values: &[f64]| (trace - values.iter().sum::<f64>()).abs() + trace_error * trace;
        let uncaught = beyond(&values);
        values.truncate(kept);
        values.resize(block, 0.0);

        let bounds =
            self.bounds(&ritz, coupled.as_ref(), values[block - 1].max(ritz[block - 1]), beyond(&values));
        let upper = bounds.descending();
        let shortfall = |j: usize| {
            let (base, rise) = upper[j];
            let lift = values[j] - ritz[j];
            // A value above its bound is as uncertain as one below it.
            (base - ritz[j] + rise - lift).abs().max(rise / 4.0).min(uncaught)
        };
        Ok(Estimate {
            shortfalls: (0..block).map(shortfall).collect(),
            bounds,
            roundings: roundings[..block].to_vec(),
            values,
            coefficients,
            trace,
            set_aside: 0,
        })
    }

    /// The Ritz pairs themselves. They also serve a matrix that rounding has left indefinite, where
    /// the Nystrom approximation and the trace say nothing about the smallest values.
    pub(crate) fn ritz_estimate(&self, trace: f64) -> Result<Estimate, SolveError> {
        let block = self.size.block;
        let (mut values, axes) = self.decompose(self.projected.as_ref())?;
        values.truncate(block);
        let mut coefficients = axes.subcols(0, block).to_owned();
        let coupled = product(self.coupling.as_ref(), coefficients.as_ref());
        coefficients.resize_with(self.order() + block, block, |_, _| 0.0);
        let bounds = self.bounds(&values, coupled.as_ref(), values[block - 1], f64::INFINITY);
        let shortfall = |((base, rise), value): ((f64, f64), &f64)| base - value + rise;
        Ok(Estimate {
            shortfalls: bounds.descending().into_iter().zip(&values).map(shortfall).collect(),
            roundings: vec![self.backward_error() * values[0]; block],
            bounds,
            values,
            coefficients,
            trace,
            set_aside: 0,
        })
    }

    /// Applies the rank rule, and moves the directions that are rounding behind the others. One that
    /// may still grow past its threshold stays in place, so that the iteration goes on with it.
    pub fn set_rounding_aside(&self, estimate: &mut Estimate, goal: &Goal) {
        let Estimate { values, shortfalls, .. } = &*estimate;
        let block = self.size.block;
        let threshold = goal.noise.least_threshold();
        let first = values.partition_point(|&value| value > goal.noise.greatest_threshold());
        let end = values.partition_point(|&value| value > threshold).max(first);
        if first == end {
            return;
        }
        let mut vectors = Mat::zeros(self.size.width, end - first);
        let coefficients = estimate.coefficients.subcols(first, end - first);
        add_combination(vectors.as_mut(), self.columns(self.order() + block), coefficients, 1.0);
        let is_rounding = goal.noise.rounding_among(&values[first..end], vectors.as_ref());
        let is_settled = |j: usize| {
            shortfalls[j] <= goal.tolerance * values[j]
                || values[j] + shortfalls[j] <= goal.noise.threshold(vectors.col_as_slice(j - first))
        };
        let (aside, mut order): (Vec<usize>, Vec<usize>) =
            (0..block).partition(|&j| (first..end).contains(&j) && is_rounding[j - first] && is_settled(j));
        estimate.set_aside = aside.len();
        order.extend(aside);
        estimate.reorder(&order);
    }

    /// How `estimate` stands against `goal`.
    pub fn convergence(&self, estimate: &Estimate, goal: &Goal) -> Convergence {
        let Estimate { values, shortfalls, roundings, trace, .. } = estimate;
        let most = goal.keep.known_count().unwrap_or(self.size.most_pairs()).min(self.size.block);
        let count = estimate.count(goal, most);
        let threshold = estimate.negligible_value(goal);
        // Choosing by a share also needs to know that the next value does not count.
        let reads_on = matches!(goal.keep, Keep::Share(share) if share >= 1.0);
        let candidates = self.size.block - estimate.set_aside;
        let wanted = (0..(count + usize::from(reads_on)).min(most).min(candidates))
            .filter(|&j| values[j] + shortfalls[j] + roundings[j] > threshold);
        let is_blurred = wanted.clone().any(|j| roundings[j] > goal.tolerance / 2.0 * values[j]);
        let is_done = wanted.clone().all(|j| shortfalls[j] + roundings[j] <= goal.tolerance * values[j]);
        if let Keep::Share(share) = goal.keep
            && count == most
            && most < self.size.width
            && values[most - 1] > threshold
        {
            let lacking = share * trace - values[..most].iter().sum::<f64>();
            if lacking >= 0.0
                && (is_done || (self.whole_steps >= EARLY_STEPS && lacking > shortfalls[..most].iter().sum()))
            {
                return Convergence::TooFew(most + (lacking / values[most - 1]) as usize);
            }
        }
        if let Keep::AboveNoise(sides) = goal.keep
            && self.order() < self.size.width
            && values[most - 1] > threshold
        {
            if self.whole_steps >= EARLY_STEPS
                && most < goal.rank_limit / 2
                && estimate.lacks_noise(sides, most)
            {
                return Convergence::TooFew(2 * most);
            } else if is_done && self.whole_steps < STEPS_TO_SEE_NOISE {
                return Convergence::Unconverged;
            }
        }
        // Rounding may have filled the block, with real directions still below it.
        let is_crowded =
            candidates <= count && estimate.smallest() > threshold && self.size.block < self.size.width;
        let spare = if is_crowded { goal.noise.spare_directions(count, estimate.smallest()) } else { 0 };
        match () {
            _ if is_done && spare > 0 => Convergence::TooFew(self.size.block + spare),
            _ if is_done => Convergence::Done,
            _ if self.order() < self.size.width && (!is_blurred || self.whole_steps < EARLY_STEPS) => {
                Convergence::Unconverged
            }
            _ if self.refreshes < MAX_REFRESHES => Convergence::StalledByRounding,
            _ => Convergence::Stuck,
        }
    }

    /// About how many more products `estimate` needs to reach `goal`. It errs on the low side.
    pub fn products_needed(&self, estimate: &Estimate, goal: &Goal) -> f64 {
        let count = estimate.count(goal, self.size.most_pairs()).min(estimate.resolved(goal));
        let needed = (0..count).map(|j| estimate.products_needed(j, goal.tolerance));
        if self.whole_steps < 2 { 0.0 } else { needed.fold(0.0, f64::max) }
    }

    /// Writes the first vectors of `estimate` to `to`, which is 0. It stays 0 for a value of 0.
    pub(crate) fn write_vectors(&self, estimate: &Estimate, to: MatMut<'_, f64>) {
        let count = to.ncols().min(estimate.coefficients.ncols());
        let basis = self.columns(self.order() + self.size.block);
        add_combination(to.subcols_mut(0, count), basis, estimate.coefficients.subcols(0, count), 1.0);
    }

    /// The kept pairs, where a value of 1 is a variance of `unit` squared. They still need
    /// [`Spectrum::orthonormalise`].
    pub fn spectrum(&self, estimate: &Estimate, goal: &Goal, unit: f64) -> Spectrum {
        let width = self.size.width;
        let count = estimate.count(goal, self.size.most_pairs());
        let mut components = vec![0.0; count * width];
        self.write_vectors(estimate, MatMut::from_column_major_slice_mut(&mut components, width, count));
        let candidates = self.size.block - estimate.set_aside;
        // Long vectors are orthonormal only to the rounding of their sums. That moves each value by a share of itself,
        // which no more products could lessen, so it is stated here and plays no part in convergence.
        let skew = 4.0 * f64::EPSILON * (width as f64).sqrt();
        let error = |j: usize| match (estimate.values[j], estimate.shortfalls[j] + estimate.roundings[j]) {
            (value, error) if j >= candidates || value + error <= goal.noise.least_threshold() => 0.0,
            (value, error) => (error / value + skew).min(1.0),
        };
        let rank = estimate.resolved(goal);
        let tail = estimate.tail(count.min(candidates), goal.rank_limit);
        let ends = match rank < candidates {
            true => estimate.values[rank] + estimate.roundings[rank] <= estimate.negligible_value(goal),
            false => rank < count,
        };
        Spectrum {
            variances: (0..count)
                .map(|j| if j < rank { estimate.values[j] * unit * unit } else { 0.0 })
                .collect(),
            relative_errors: (0..count).map(error).collect(),
            components,
            total_variance: estimate.trace * unit * unit,
            tail: Tail { sum: tail.sum * unit * unit, ..tail },
            rank,
            rank_is_whole: ends || rank >= goal.rank_limit,
            solver: Solver::Eigen,
            accurate: self.convergence(estimate, goal) == Convergence::Done,
        }
    }
}

impl Estimate {
    /// The value below which `goal` asks for no accuracy.
    fn negligible_value(&self, goal: &Goal) -> f64 {
        goal.noise.least_threshold().max(goal.depth * self.values[0])
    }

    /// Whether its first `most` values may end before the noise of a matrix with these `sides` begins.
    fn lacks_noise(&self, sides: Sides, most: usize) -> bool {
        let values = &self.values[..most];
        let count = sides.count_above_noise(values, self.trace);
        let rest = self.trace - values.iter().sum::<f64>();
        let ends_high = values[most - 1] > 2.0 * sides.white_edge(most, rest);
        4 * count > 3 * most || (ends_high && (count == 0 || most < ENOUGH_FOR_COLOURED_NOISE))
    }

    pub(super) fn smallest(&self) -> f64 {
        self.values.iter().copied().fold(f64::INFINITY, f64::min)
    }

    /// About the products that one value needs to reach `tolerance`. Its error falls as a Chebyshev
    /// polynomial of its gap from the block's last, which is too wide at first.
    pub(crate) fn products_needed(&self, index: usize, tolerance: f64) -> f64 {
        let value = self.values[index];
        let excess = (self.shortfalls[index] / self.values[index]).min(1.0) / tolerance;
        excess.ln() / (4.0 * (value / self.smallest() - 1.0).max(1e-6).sqrt().asinh())
    }

    /// Puts the pair at `order[j]` in place `j`.
    fn reorder(&mut self, order: &[usize]) {
        for numbers in [&mut self.values, &mut self.shortfalls, &mut self.roundings] {
            *numbers = order.iter().map(|&j| numbers[j]).collect();
        }
        let old = &self.coefficients;
        self.coefficients = Mat::from_fn(old.nrows(), order.len(), |row, j| {
            if order[j] < old.ncols() { old[(row, order[j])] } else { 0.0 }
        });
    }

    /// The number of values that stand out from the data's rounding and from our own.
    fn resolved(&self, goal: &Goal) -> usize {
        let stands_out =
            |&(&value, rounding): &(&f64, &f64)| value > goal.noise.least_threshold().max(2.0 * rounding);
        let candidates = &self.values[..self.values.len() - self.set_aside];
        candidates.iter().zip(&self.roundings).take_while(stands_out).count()
    }

    pub(super) fn count(&self, goal: &Goal, most: usize) -> usize {
        goal.keep.count(&self.values[..self.resolved(goal).min(most)], self.trace, most, 0.0)
    }

    /// The values after the first `count`, of `all`. Their sum is exact. Those beyond the block are taken
    /// to fall from its last as the power of their place that gives that sum.
    pub(crate) fn tail(&self, count: usize, all: usize) -> Tail {
        let (real, rounding) = self.values[count..].split_at(self.values.len() - self.set_aside - count);
        let caught = Tail::of(real.iter().copied()).join(Tail::of_rounding(rounding.iter().copied()));
        let beyond = self.beyond_block(all);
        let powers = |exponent: f64| beyond.powers(exponent, beyond.all);
        let [squares, cubes] = [2, 3].map(|power| {
            (powers(f64::from(power) * beyond.exponent) / powers(beyond.exponent).powi(power)).min(1.0)
        });
        caught.join(Tail { sum: beyond.sum, squares, cubes, largest: 0.0 })
    }

    /// About how many values the `goal` will keep, if it asks for a share that the block does not reach.
    pub fn likely_count(&self, goal: &Goal) -> Option<usize> {
        let Keep::Share(share) = goal.keep else { return None };
        let lacking = share * self.trace - self.values.iter().sum::<f64>();
        (lacking > 0.0).then(|| self.beyond_block(goal.rank_limit).count_with(lacking))
    }

    fn beyond_block(&self, all: usize) -> PowerLaw {
        let sum = (self.trace - self.values.iter().sum::<f64>()).max(0.0);
        PowerLaw::new(self.values.len(), all, self.smallest(), sum)
    }
}
