//! The rounds of EM with a few factors. The solver's model is of the columns as the first fit has scaled them.

use std::sync::Arc;

use eigenstream_moments::{Centre, ColumnStats, FactorModel, FactorParts};
use eigenstream_solver::{FactorBasis, FactorIteration, Keep, ObservedColumns, Spectrum};

use super::round::{Estimator, Round, without_empty_rows};
use crate::accuracy::{factors_bear_single, promise};
use crate::error::{Error, Result, unasked};
use crate::pass::rows::{ExpectedProductsRequest, ExpectedScatter};
use crate::pass::{Partial, Request};
use crate::preprocess::{ColumnScaling, Recipe, check_enough, divisors};
use crate::routes::iteration::unit_of;
use crate::routes::route::SolveContext;

pub(super) struct FactorEstimator {
    /// The columns of the first fit.
    first: ColumnScaling,
    /// The scaled deviation that counts as 1, which keeps the products in range.
    unit: f64,
    iteration: FactorIteration,
    /// The statistics of the rows that have any value, once a round has counted those.
    counted: ColumnStats,
    is_sparse: bool,
    asked: Option<Asked>,
}

/// What the current round's pass was made of.
struct Asked {
    basis: FactorBasis,
    /// The means and the deviations of the model.
    stats: ColumnStats,
    /// What it takes off each column.
    centre: Vec<f64>,
    model: Arc<FactorModel>,
}

impl FactorEstimator {
    /// Goes on from the `spectrum` of the `first` fit, with a basis of `count` vectors and so many `factors`.
    pub fn new(
        first: ColumnScaling,
        spectrum: &Spectrum,
        count: usize,
        factors: usize,
        is_sparse: bool,
    ) -> Self {
        let ColumnScaling { stats, scaling, scale, samples, .. } = &first;
        let unit = unit_of(scaling, stats);
        let scaled = |values: &[f64]| {
            Vec::from_iter(values.iter().zip(scale).map(|(value, scale)| value / scale / unit))
        };
        let observed = ObservedColumns {
            means: scaled(&stats.mean),
            scatters: scaled(&stats.deviations)
                .iter()
                .map(|deviation| deviation * deviation * stats.divisor)
                .collect(),
            shares: (0..scale.len()).map(|column| stats.observed_share(column)).collect(),
            weight: stats.weight,
            samples: *samples,
            is_centred: scaling.center,
        };
        let variances = spectrum.variances.iter().map(|variance| variance / unit / unit);
        let pairs = spectrum
            .components
            .chunks_exact(scale.len())
            .zip(variances)
            .filter(|(_, variance)| *variance > 0.0);
        let iteration = FactorIteration::new(observed, &Vec::from_iter(pairs.take(count)), count, factors);
        Self { counted: stats.clone(), first, unit, iteration, is_sparse, asked: None }
    }

    /// The means and the deviations that the model has now.
    fn stats(&self) -> ColumnStats {
        let mut stats = self.counted.clone();
        let unbiased = (stats.weight / stats.divisor).sqrt();
        for (column, scale) in
            self.first.scale.iter().enumerate().filter(|(j, _)| self.first.stats.deviations[*j] > 0.0)
        {
            stats.mean[column] += self.iteration.shifts()[column] * scale * self.unit;
            stats.deviations[column] =
                self.iteration.deviations()[column].abs() * scale * self.unit * unbiased;
        }
        stats
    }
}

impl Estimator for FactorEstimator {
    fn request(&mut self, _: &SolveContext, recipe: &Recipe) -> Result<Request> {
        let stats = self.stats();
        let ColumnScaling { scaling, scale: first_scale, .. } = &self.first;
        let scale = divisors(scaling, &stats);
        let basis =
            self.iteration.basis(first_scale.iter().zip(&scale).map(|(first, now)| first / now).collect())?;
        let centre = Vec::from_iter(stats.mean.iter().map(|&mean| scaling.shift(mean)));
        // What a constant column holds besides its mean is rounding.
        let factor = |column: usize| match scaling.center && stats.deviations[column] == 0.0 {
            true => 0.0,
            false => 1.0 / scale[column] / self.unit,
        };
        let about = ColumnStats {
            mean: centre.clone(),
            deviations: stats.deviations.clone(),
            ..ColumnStats::default()
        };
        let is_single = recipe.weights.is_none() && factors_bear_single(&stats, &basis.values);
        let parts = FactorParts {
            centre: Centre::new(&about, self.is_sparse, is_single),
            scaling: (0..scale.len()).map(factor).collect(),
            basis: basis.vectors.as_ref(),
            deviations: basis.deviations.clone(),
            precisions: basis.precisions.clone(),
        };
        let model = Arc::new(FactorModel::new(parts, recipe.weight_kind()));
        self.asked = Some(Asked { basis, stats, centre, model: model.clone() });
        Ok(ExpectedProductsRequest(model).into())
    }

    fn absorb(&mut self, answer: Partial, context: &SolveContext, recipe: &Recipe) -> Result<Round> {
        let Asked { basis, stats, centre, model } = self.asked.take().ok_or_else(unasked)?;
        let ExpectedScatter(mut sums) = answer.into_rows()?;
        self.counted = without_empty_rows(&self.first.stats, &sums.stats(recipe.weight_kind()));
        check_enough(&self.counted, recipe, context.input.clone())?;
        let ColumnStats { weight, divisor, .. } = self.counted;
        let (product, gaps) = model.finish(&mut sums, &centre);
        let estimate = self.iteration.estimate(&basis, product, gaps, weight)?;
        drop((sums, model));

        // A scale that is measured has to be the one of this round's components, and so its deviation is too.
        let mut stats =
            ColumnStats { mean: stats.mean, deviations: stats.deviations, ..self.counted.clone() };
        let scaling = &self.first.scaling;
        let scale = divisors(scaling, &stats);
        let unit = self.unit * (weight / divisor).sqrt();
        for column in
            (0..scale.len()).filter(|&j| self.first.stats.deviations[j] > 0.0 && !scaling.is_measured())
        {
            stats.mean[column] = centre[column] + estimate.shifts[column] * scale[column] * self.unit;
            stats.deviations[column] = estimate.variances[column].sqrt() * scale[column] * unit;
        }
        stats.coarsen_gaps(self.iteration.resolution());
        let (columns, keep) = context.columns(recipe, stats, 0.0)?;
        let spreads =
            columns.stats.deviations.iter().zip(&columns.scale).map(|(deviation, scale)| deviation / scale);
        let offsets = if scaling.center { Vec::new() } else { columns.offsets() };
        let total: f64 = spreads.chain(offsets).map(|size| size * size).sum();
        let mut spectrum = estimate.spectrum(total, unit * unit, columns.samples)?;
        if matches!(keep, Keep::Share(share) if share < 1.0 && spectrum.variances.iter().sum::<f64>() <= share * total)
        {
            return Err(Error::InvalidOption(
                "with these gaps, [[variance]] takes more components than the first fit foresaw; give a count of [[components]]".into(),
            ));
        }
        if let Keep::AboveNoise(sides) = keep {
            spectrum.truncate(sides.count_above_noise(&spectrum.variances[..spectrum.rank], total).max(1));
        }
        spectrum.drop_rounding(&columns.noise(), keep);
        spectrum.orthonormalise(promise(&columns.stats))?;
        let residuals =
            spectrum.variances.iter().zip(&basis.values).map(|(new, old)| new - old * unit * unit).collect();
        self.iteration.advance(basis, estimate)?;
        Ok(Round { columns, spectrum, residuals })
    }
}
