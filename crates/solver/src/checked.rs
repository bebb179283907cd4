//! Checking eigenpairs, and giving each an error and its place within or beyond the rank.

use faer::{Mat, MatRef};
use rayon::prelude::*;

use crate::choose::Keep;
use crate::covariance::Covariance;
use crate::dense::{COLUMNS_PER_TASK, along};
use crate::error::SolveError;
use crate::rank::Noise;
use crate::request::{Accuracy, Request, Solver};
use crate::spectrum::{Pairs, Spectrum};
use crate::tail::Tail;

/// The share of its value by which the variance along a vector may differ from it.
const LARGEST_MISFIT: f64 = 0.01;

/// For a matrix of rotated rows: the rounding of the original columns in its units, and a way to turn its vectors back.
pub(crate) type Original<'a> = (Noise, &'a dyn Fn(MatRef<'_, f64>) -> Mat<f64>);

/// One pair, checked.
#[derive(Clone, Copy)]
struct Direction {
    /// Its column among the vectors.
    index: usize,
    /// 0 where it is rounding, or too small to resolve.
    value: f64,
    /// What the covariance's own errors add to the value's.
    data_error: f64,
    /// For a value of 0, the most that it may really be; 0 where that is rounding too.
    ceiling: f64,
    /// Whether it is unresolved only through the solver's error, while the count of the rank shows it to be rounding.
    is_beyond_rank: bool,
}

pub(crate) struct CheckedPairs<'a> {
    covariance: &'a Covariance,
    noise: &'a Noise,
    pairs: Pairs,
    solver: Solver,
    accuracy: Accuracy,
    /// The directions, from the largest variance down.
    directions: Vec<Direction>,
    resolved: usize,
    count: usize,
    /// The directions whose accuracy the result depends on.
    relevant: usize,
}

impl<'a> CheckedPairs<'a> {
    /// Checks `pairs` and judges each. The rank is judged in the `original` columns, if the rows were rotated.
    pub fn new(
        covariance: &'a Covariance,
        original: Option<&'a Original<'_>>,
        pairs: Pairs,
        solver: Solver,
        request: &Request<'_>,
    ) -> Result<Self, SolveError> {
        let misfits = pairs.verify(covariance)?;
        let rounding_of = |index: usize| along(pairs.vectors.col_as_slice(index), &covariance.uncertainty);
        let blur_of = |index: usize| covariance.crowding() * (rounding_of(index) + pairs.error);
        // A vector that leaks into far larger directions would give scores without its variance.
        let is_resolved = |index: usize| {
            index < covariance.rank_limit
                && pairs.values[index] > blur_of(index).max(misfits[index] / LARGEST_MISFIT)
        };
        let resolved_values: Vec<f64> = (0..pairs.values.len())
            .map(|index| if is_resolved(index) { pairs.values[index] } else { 0.0 })
            .collect();
        let turned = original.map(|(_, turn_back)| turn_back(pairs.vectors.as_ref()));
        let noise = original.map_or(&covariance.noise, |(noise, _)| noise);
        let vectors = turned.as_ref().unwrap_or(&pairs.vectors);
        let is_rounding = noise.rounding_among(&resolved_values, vectors.as_ref());

        let real = is_rounding.iter().filter(|&&is_rounding| !is_rounding).count();
        let has_all_real = pairs.rank_is_whole && pairs.rank.is_some_and(|rank| rank <= real);
        let threshold = |index: usize| noise.threshold(vectors.col_as_slice(index));
        let judge = |(index, &value): (usize, &f64)| {
            let jitter = along(pairs.vectors.col_as_slice(index), &covariance.jitter);
            let data_error =
                rounding_of(index) + jitter + 4.0 * (value.abs() * jitter / covariance.rows as f64).sqrt();
            let most = value.max(0.0) + blur_of(index);
            let (value, ceiling) = if !is_rounding[index] {
                (value, 0.0)
            } else if !is_resolved(index) && most > threshold(index) {
                (0.0, most)
            } else {
                (0.0, 0.0)
            };
            let is_beyond_rank = ceiling > 0.0
                && has_all_real
                && covariance.crowding() * rounding_of(index) <= threshold(index);
            Direction { index, value, data_error, ceiling, is_beyond_rank }
        };
        let mut directions: Vec<Direction> =
            pairs.values.par_iter().with_min_len(COLUMNS_PER_TASK).enumerate().map(judge).collect();
        directions.sort_by(|a, b| b.value.total_cmp(&a.value));
        let resolved = directions.partition_point(|direction| direction.value > 0.0);
        if resolved == covariance.rank_limit {
            for direction in directions.iter_mut() {
                direction.ceiling = 0.0;
            }
        }
        let values: Vec<f64> = directions[..resolved].iter().map(|direction| direction.value).collect();
        let count = request.keep.count(&values, covariance.trace, covariance.width, covariance.samples);
        // These two choices read the whole spectrum, unless the count they chose stands clear of its end.
        let reads_to_the_end = matches!(request.keep, Keep::Mle | Keep::Share(_)) && count >= resolved;
        let relevant = if reads_to_the_end { directions.len() } else { count.min(directions.len()) };
        Ok(Self {
            covariance,
            noise,
            pairs,
            solver,
            accuracy: request.accuracy,
            directions,
            resolved,
            count,
            relevant,
        })
    }

    /// How many pairs beyond the kept ones the solver should seek, if too few of these were real.
    pub fn spare_directions(&self) -> usize {
        match self.pairs.values.last() {
            Some(&last)
                if self.resolved < self.count && last > self.accuracy.depth * self.pairs.values[0] =>
            {
                let unseen = self.covariance.order() - self.pairs.values.len();
                if unseen > 0 { self.noise.spare_directions(self.count, last) } else { 0 }
            }
            _ => 0,
        }
    }

    fn error(&self, direction: &Direction) -> f64 {
        direction.data_error + self.pairs.error + self.pairs.hidden
    }

    /// The directions that the accuracy covers and that miss it.
    fn misses(&self) -> impl Iterator<Item = &Direction> {
        let deepest = self.accuracy.depth * self.directions.first().map_or(0.0, |first| first.value);
        self.directions[..self.relevant].iter().filter(move |direction| match direction.value {
            0.0 => direction.ceiling > deepest,
            value => {
                value + self.error(direction) > deepest
                    && self.error(direction) > self.accuracy.tolerance * value
            }
        })
    }

    /// Whether a better solve of the same matrix could help: with the accuracy, or with directions
    /// in small units that the rank counts and this solve lost.
    pub fn is_held_back_by_solver(&self) -> bool {
        let lost = self.relevant > self.resolved && self.pairs.rank.is_some_and(|rank| rank > self.resolved);
        let blurred = self.directions[..self.relevant.min(self.resolved)].iter().any(|direction| {
            self.pairs.error > direction.data_error.max(self.accuracy.tolerance * direction.value / 2.0)
        });
        lost || blurred
    }

    /// The same, or whether the solver's error is most of what leaves a kept direction unresolved.
    pub fn is_blurred_by_solver(&self) -> bool {
        self.is_held_back_by_solver()
            || self.misses().any(|direction| self.pairs.error > direction.data_error)
    }

    /// Whether most kept directions miss the accuracy by the covariance's own errors, which no solver can mend.
    pub fn is_held_back_by_data(&self) -> bool {
        let misses = self
            .misses()
            .filter(|direction| direction.data_error > self.accuracy.tolerance * direction.value);
        2 * misses.count() > self.relevant
    }

    pub fn into_pairs(self) -> Pairs {
        self.pairs
    }

    pub fn spectrum(&self) -> Spectrum {
        let covariance = self.covariance;
        let kept = &self.directions[..self.count.min(self.directions.len())];
        let relative_error = |direction: &Direction| match direction.value {
            0.0 if direction.ceiling > 0.0 && !direction.is_beyond_rank => 1.0,
            0.0 => 0.0,
            value => (self.error(direction) / value + self.pairs.relative_error).min(1.0),
        };
        let mut relative_errors: Vec<f64> = kept.iter().map(relative_error).collect();
        let mut variances: Vec<f64> =
            kept.iter().map(|direction| covariance.variance(direction.value)).collect();
        relative_errors.resize(self.count, 0.0);
        variances.resize(self.count, 0.0);

        let mut components = vec![0.0; self.count * covariance.width];
        let (found, others) = components.split_at_mut(kept.len() * covariance.width);
        let pieces = found.par_chunks_mut(covariance.width).zip(kept).with_min_len(COLUMNS_PER_TASK);
        pieces.for_each(|(component, direction)| {
            for (&column, &entry) in
                covariance.varying.iter().zip(self.pairs.vectors.col_as_slice(direction.index))
            {
                component[column] = entry;
            }
        });
        let constant =
            (0..covariance.width).filter(|column| covariance.varying.binary_search(column).is_err());
        for (component, column) in others.chunks_mut(covariance.width).zip(constant) {
            component[column] = 1.0;
        }

        let rank = match self.pairs.rank {
            Some(rank) if self.resolved >= kept.len() => rank.max(self.resolved),
            _ => self.resolved,
        };
        let (real, rounding) = self.directions.split_at(self.resolved);
        let value_of = |direction: &Direction| self.pairs.values[direction.index];
        let tail = Tail::of(real.iter().skip(kept.len()).map(value_of))
            .join(Tail::of_rounding(rounding.iter().map(value_of).chain([covariance.left_out])))
            .join(self.pairs.tail);
        let mut spectrum = Spectrum {
            // A variance that underflows in the data's own units is 0, and so beyond the rank.
            rank: variances.iter().position(|&variance| variance == 0.0).unwrap_or(rank),
            variances,
            relative_errors,
            components,
            total_variance: covariance.variance(covariance.trace),
            tail: Tail { sum: covariance.variance(tail.sum), ..tail },
            rank_is_whole: self.pairs.rank_is_whole || self.resolved < kept.len(),
            solver: self.solver,
            accurate: self.misses().next().is_none(),
        };
        spectrum.fix_signs(self.accuracy);
        spectrum
    }
}
