//! Centring and scaling the columns, once a pass has measured them.

use std::borrow::Cow;

use eigenstream_moments::{ColumnStats, Scale, Scaling, WeightKind};
use eigenstream_solver::{Noise, Sides, SolveError};

use super::recipe::Recipe;
use crate::error::{Error, Result};

/// The columns as the solver sees them.
pub(crate) struct ColumnScaling {
    pub stats: ColumnStats,
    pub scaling: Scaling,
    /// What each column is divided by.
    pub scale: Vec<f64>,
    /// What the errors of the scales, or of a factor, can add to a variance's relative error.
    pub scale_error: f64,
    /// The number of unweighted rows that the data is as good as.
    pub samples: f64,
    /// The most components that these rows and columns can have.
    pub most_components: usize,
}

/// What each column is divided by.
pub(crate) fn divisors(scaling: &Scaling, stats: &ColumnStats) -> Vec<f64> {
    let mut scaling = Cow::Borrowed(scaling);
    if !scaling.sites.is_empty() {
        scaling.to_mut().weigh_alleles(&stats.mean);
    }
    (0..stats.deviations.len())
        .map(|column| scaling.divisor(column, stats.mean[column], stats.deviations[column]))
        .collect()
}

impl ColumnScaling {
    /// For `stats` that [`check_enough`] has passed. `rounding` is the relative error of their squared deviations.
    pub fn new(stats: ColumnStats, mut scaling: Scaling, weights: WeightKind, rounding: f64) -> Result<Self> {
        if stats.deviations.iter().any(|deviation| !deviation.is_finite()) {
            return Err(SolveError::OutOfRange.into());
        }
        let ColumnStats { rows, weight, divisor, .. } = stats;
        let (samples, most) = match weights {
            WeightKind::Counts => (weight, weight.max(rows as f64)),
            WeightKind::Importance => (weight / (weight - divisor).max(f64::MIN_POSITIVE), rows as f64),
        };
        scaling.weigh_alleles(&stats.mean);
        let scale = divisors(&scaling, &stats);
        let scale_error = if scaling.is_measured() { 2.0 * rounding } else { 0.0 };
        Ok(Self {
            most_components: most.min(scale.len() as f64) as usize,
            stats,
            scaling,
            scale,
            scale_error,
            samples,
        })
    }

    pub fn sides(&self) -> Sides {
        Sides::new(self.samples, self.stats.deviations.iter().filter(|&&deviation| deviation > 0.0).count())
    }

    fn scaled_means(&self) -> impl Iterator<Item = f64> {
        self.stats.mean.iter().zip(&self.scale).map(|(mean, scale)| mean / scale)
    }

    /// What the means add to the scaled columns' covariance about 0, as a row whose products are added.
    pub fn offsets(&self) -> Vec<f64> {
        let inflation = (self.stats.weight / self.stats.divisor).sqrt();
        self.scaled_means().map(|mean| mean * inflation).collect()
    }

    /// The rounding of the scaled columns.
    pub fn noise(&self) -> Noise {
        let center = self.scaling.center;
        let variance = |(column, mean): (usize, f64)| {
            let is_flat = self.stats.deviations[column] == 0.0;
            let resolution = if is_flat && center { 0.0 } else { self.stats.resolution[column] };
            (resolution / self.scale[column]).hypot(if center { 0.0 } else { 1e-14 * mean }).powi(2)
        };
        Noise::new(self.scaled_means().enumerate().map(variance).collect(), self.stats.rows)
    }
}

/// Fails, with the cause, if there is too little to take a variance of.
pub(crate) fn check_enough(stats: &ColumnStats, recipe: &Recipe, input: Option<String>) -> Result<()> {
    let names = &recipe.features.names;
    let dropped = stats.dropped;
    let reason = match (stats.rows + stats.weightless, stats.mean.iter().position(|mean| mean.is_nan())) {
        (0, _) if dropped > 0 => format!(
            "there are no rows left: all {dropped} were dropped for a missing value; [[exclude]] the sparse columns, or use [[missing=em]]"
        ),
        (0, _) => "there are no rows".into(),
        (_, None) if stats.divisor > 0.0 => return Ok(()),
        (_, Some(column)) if stats.rows > 0 => {
            format!("column '{}' has no values to take a mean of; use [[exclude]]", names[column])
        }
        _ if recipe.weights.is_some() => {
            "the weights leave fewer than 2 rows, and a variance needs at least 2".into()
        }
        _ if dropped > 0 => {
            format!("only 1 row is left after {dropped} were dropped, and a variance needs at least 2 rows")
        }
        _ if recipe.meaning.quantity.is_some() => {
            "there is only 1 row, and a variance needs at least 2 rows; give the files of more times, or choose other rows with [[row_axes]]".into()
        }
        _ => "there is only 1 row, and a variance needs at least 2 rows".into(),
    };
    Err(Error::TooFewRows { input, reason })
}

/// Fails if a column can't be scaled as that asks.
pub(crate) fn check_scalable(stats: &ColumnStats, scaling: &Scaling, recipe: &Recipe) -> Result<()> {
    let is_no_genotype = |&column: &usize| {
        stats.deviations[column] > 0.0 && !(stats.mean[column] > 0.0 && stats.mean[column] < 2.0)
    };
    match (0..stats.mean.len()).find(is_no_genotype).filter(|_| scaling.scale == Scale::Binomial) {
        Some(column) => Err(Error::Incompatible(format!(
            "[[scale=binomial]] needs counts from 0 to 2, and column '{}' has a mean of {}",
            recipe.features.names[column], stats.mean[column]
        ))),
        None => Ok(()),
    }
}
