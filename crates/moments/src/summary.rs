//! A finished state: means, deviations and correlations, with how far each can be trusted.

use crate::counts::WeightKind;
use crate::state::Moments;
use crate::stats::ColumnStats;

/// A covariance matrix, split into deviations and correlations so that no scale can overflow it.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The counts, means and deviations.
    pub stats: ColumnStats,
    /// The lower triangle of the correlations, by columns. Those of a constant column are 0.
    pub correlations: Vec<f64>,
    /// The relative error that arithmetic left in each column's products.
    pub rounding: Vec<f64>,
}

impl Moments {
    /// Centres the products on the mean and normalises them.
    pub fn summarise(mut self, weights: WeightKind) -> Summary {
        let width = self.width();
        let about_shift: Vec<f64> = (0..width).map(|column| self.square(column)).collect();
        let remainders: Vec<f64> = (self.sums.iter().zip(&self.observed))
            .map(|(sum, &observed)| if observed > 0.0 { sum / observed } else { 0.0 })
            .collect();
        self.translate(&remainders);

        let norms: Vec<f64> = (0..width).map(|column| self.square(column).max(0.0).sqrt()).collect();
        let inverses: Vec<f64> =
            norms.iter().map(|&norm| if norm > 0.0 { 1.0 / norm } else { 0.0 }).collect();
        let mut correlations = Vec::with_capacity(width * (width + 1) / 2);
        for column in 0..width {
            correlations.push(if norms[column] > 0.0 { 1.0 } else { 0.0 });
            let below = (column + 1..width)
                .map(|row| self.products.get(row, column) * (inverses[row] * inverses[column]));
            correlations.extend(below);
        }

        let mut stats = ColumnStats::counted(&self.counts, weights);
        for (j, scale) in self.frame.scale.iter().enumerate() {
            let mean =
                if self.observed[j] > 0.0 { self.frame.shift[j] + remainders[j] / scale } else { f64::NAN };
            let (deviation, range) =
                (norms[j] / stats.divisor.sqrt() / scale, (self.minima[j], self.maxima[j]));
            stats.push(mean, deviation, range, self.epsilon[j], self.missing[j]);
        }
        Summary { stats, correlations, rounding: self.rounding(&about_shift, &inverses) }
    }

    /// A column's measured drift is one draw from its errors, and can be small by luck. So none is
    /// taken below the typical drift, or below what independent roundings would leave.
    fn rounding(&self, about_shift: &[f64], inverses: &[f64]) -> Vec<f64> {
        let relative = |amount: f64, column: usize| amount * inverses[column] * inverses[column];
        let measured: Vec<f64> = (0..self.width()).map(|j| relative(self.drift[j].abs(), j)).collect();
        let varying = inverses.iter().filter(|&&inverse| inverse > 0.0).count().max(1);
        let typical = (measured.iter().map(|error| error * error).sum::<f64>() / varying as f64).sqrt();
        let runs = (self.counts.single as f64 / 256.0).max(1.0);
        let single = f64::from(f32::EPSILON) * (2.0 / runs.sqrt() + 1.0 / 16.0);
        let least = if self.counts.single > 0 { single } else { 2.0 * f64::EPSILON };
        (0..self.width()).map(|j| measured[j].max(typical).max(relative(least * about_shift[j], j))).collect()
    }
}
