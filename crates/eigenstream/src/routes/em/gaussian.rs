//! The rounds of EM with a whole covariance matrix. It works on standardized columns, so their units don't matter.

use eigenstream_moments::{ColumnStats, Gaussian, Summary};
use eigenstream_solver::{GaussianIteration, lower_places, solve};

use super::round::{Estimator, Round, without_empty_rows};
use crate::error::Result;
use crate::pass::rows::{ExpectedMomentsRequest, ExpectedSums};
use crate::pass::{Partial, Request};
use crate::preprocess::Recipe;
use crate::routes::route::SolveContext;

pub(super) struct GaussianEstimator {
    /// What the first pass found.
    observed: ColumnStats,
    /// The deviation that counts as 1 in each column. It is 0 for a constant one.
    units: Vec<f64>,
    iteration: GaussianIteration,
}

impl GaussianEstimator {
    /// It starts from the `pairwise` correlations, if they are known.
    pub fn new(observed: ColumnStats, pairwise: Option<&[f64]>) -> Result<Self> {
        let width = observed.mean.len();
        let units = (0..width).map(|column| observed.observed_deviation(column)).collect();
        Ok(Self { iteration: GaussianIteration::new(width, observed.rows, pairwise)?, observed, units })
    }

    /// The summary of the columns as they are stored, from the `mean` and the `covariance` of the standardized ones.
    /// `filled` is that of the rows themselves.
    fn summary(&self, filled: Summary, mean: &[f64], covariance: &[f64]) -> Summary {
        let width = self.units.len();
        let mut stats = without_empty_rows(&self.observed, &filled.stats);
        let spreads = Vec::from_iter((0..width).map(|column| covariance[column * (width + 1)].sqrt()));
        for (column, unit) in self.units.iter().enumerate() {
            stats.mean[column] += unit * mean[column];
            stats.deviations[column] = unit * spreads[column] * (stats.weight / stats.divisor).sqrt();
        }
        stats.coarsen_gaps(self.iteration.resolution());
        let correlation =
            |(row, column): (usize, usize)| match self.units[row] > 0.0 && self.units[column] > 0.0 {
                true => covariance[column * width + row] / (spreads[column] * spreads[row]),
                false => 0.0,
            };
        Summary { stats, correlations: lower_places(width).map(correlation).collect(), ..filled }
    }
}

/// The whole covariance that is most likely, from the summary of the `filled` rows and the `uncertainty` of their gaps.
fn expected_covariance(filled: &Summary, mut uncertainty: Vec<f64>) -> Vec<f64> {
    let ColumnStats { deviations, weight, divisor, .. } = &filled.stats;
    let width = deviations.len();
    for ((row, column), correlation) in lower_places(width).zip(&filled.correlations) {
        let scatter =
            correlation * deviations[row] * deviations[column] * divisor + uncertainty[row * width + column];
        uncertainty[row * width + column] = scatter / weight;
        uncertainty[column * width + row] = scatter / weight;
    }
    uncertainty
}

impl Estimator for GaussianEstimator {
    fn request(&mut self, _: &SolveContext, _: &Recipe) -> Result<Request> {
        let shifts = self.iteration.mean().iter().zip(&self.units).map(|(shift, unit)| shift * unit);
        let mean = self.observed.mean.iter().zip(shifts).map(|(mean, shift)| mean + shift).collect();
        let factors = self.units.iter().map(|&unit| if unit > 0.0 { 1.0 / unit } else { 0.0 }).collect();
        Ok(ExpectedMomentsRequest(Gaussian::new(mean, factors, self.iteration.precision()?)).into())
    }

    fn absorb(&mut self, answer: Partial, context: &SolveContext, recipe: &Recipe) -> Result<Round> {
        let ExpectedSums(sums) = answer.into_rows()?;
        let filled = sums.filled.summarise(recipe.weight_kind());
        let covariance = expected_covariance(&filled, sums.uncertainty);
        let mean = Vec::from_iter(
            self.iteration.mean().iter().zip(&filled.stats.mean).map(|(old, shift)| old + shift),
        );
        let (matrix, columns, keep) = context.covariance(recipe, self.summary(filled, &mean, &covariance))?;
        let spectrum = context.solve(&columns, keep, true, |request| solve(&matrix, request))?;

        let factors = self.units.iter().zip(&columns.scale).map(|(unit, scale)| unit / scale).cycle();
        let standardized = spectrum.components.iter().zip(factors).map(|(loading, factor)| loading * factor);
        let residuals = self.iteration.changes_along(&covariance, &Vec::from_iter(standardized));
        self.iteration.advance(&mean, covariance)?;
        Ok(Round { columns, spectrum, residuals })
    }
}
