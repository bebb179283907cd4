//! A finished state: means, deviations and correlations, with how far each can be trusted.

use rayon::prelude::*;

use crate::arithmetic::{SHORT_JITTER, SHORT_MARGIN, SHORT_PEAK_JITTER};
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
    /// The variance of the errors that rounding to 16 bits added to each column's values, as a share of
    /// the column's own.
    pub jitter: Vec<f64>,
}

impl Summary {
    /// The largest relative error of a column's variance.
    pub fn largest_error(&self) -> f64 {
        let error = |(rounding, jitter): (&f64, &f64)| {
            rounding + jitter + (jitter / self.stats.rows.max(1) as f64).sqrt()
        };
        self.rounding.iter().zip(&self.jitter).map(error).fold(0.0, f64::max)
    }
}

impl Moments {
    /// Centres the products on the mean and normalises them.
    pub fn summarise(mut self, weights: WeightKind) -> Summary {
        self.conditioning.drop_factor();
        let width = self.width();
        let about_shift: Vec<f64> = (0..width).map(|column| self.square(column)).collect();
        let remainders = self.remainders();
        self.translate(&remainders);

        let norms: Vec<f64> = (0..width).map(|column| self.square(column).max(0.0).sqrt()).collect();
        let inverses: Vec<f64> =
            norms.iter().map(|&norm| if norm > 0.0 { 1.0 / norm } else { 0.0 }).collect();
        let mut correlations = vec![0.0; width * (width + 1) / 2];
        let mut rest = &mut correlations[..];
        let mut next_column = |column: usize| rest.split_off_mut(..width - column).expect("it is a triangle");
        let columns = Vec::from_iter((0..width).map(&mut next_column));
        let fill = |products: &mut Vec<f64>, (column, correlations): (usize, &mut [f64])| {
            products.clear();
            self.products.append_column(column, width, products);
            for ((entry, product), inverse) in
                correlations.iter_mut().zip(&*products).zip(&inverses[column..])
            {
                *entry = product * (inverse * inverses[column]);
            }
            correlations[0] = if norms[column] > 0.0 { 1.0 } else { 0.0 };
        };
        // A state is also summarised outside any pool, which must not start the global one.
        if width > 512 && rayon::current_thread_index().is_some() {
            columns.into_par_iter().enumerate().with_min_len(16).for_each_init(Vec::new, fill);
        } else {
            let mut products = Vec::new();
            columns.into_iter().enumerate().for_each(|column| fill(&mut products, column));
        }

        let mut stats = ColumnStats::counted(&self.counts, weights);
        for (j, scale) in self.frame.scale.iter().enumerate() {
            let mean =
                if self.observed[j] > 0.0 { self.frame.shift[j] + remainders[j] / scale } else { f64::NAN };
            let deviation = norms[j] / stats.divisor.sqrt() / scale;
            let range = (self.minima[j], self.maxima[j]);
            stats.push(mean, deviation, range, self.epsilon[j], self.missing[j]);
        }
        let (rounding, jitter) = self.errors(&about_shift, &inverses);
        Summary { stats, correlations, rounding, jitter }
    }

    /// The rounding and the jitter of each column.
    ///
    /// A column's measured drift is one draw from its errors, and can be small by luck. So none is
    /// taken below the typical drift, or below what independent roundings would leave.
    fn errors(&self, about_shift: &[f64], inverses: &[f64]) -> (Vec<f64>, Vec<f64>) {
        let relative = |amount: f64, column: usize| amount * inverses[column] * inverses[column];
        let varying = inverses.iter().filter(|&&inverse| inverse > 0.0).count().max(1);
        let measure = |drift: &[f64]| {
            let each = Vec::from_iter((0..self.width()).map(|j| relative(drift[j].abs(), j)));
            let typical = (each.iter().map(|error| error * error).sum::<f64>() / varying as f64).sqrt();
            (each, typical)
        };
        let (of_floats, typical) = measure(&self.drift);
        let (of_short, typical_of_short) = measure(&self.short_drift);
        let runs = (self.counts.single as f64 / 256.0).max(1.0);
        let single = f64::from(f32::EPSILON) * (2.0 / runs.sqrt() + 1.0 / 16.0);
        let least = if self.counts.single > 0 { single } else { 2.0 * f64::EPSILON };
        let errors = |j: usize| {
            let inflation = relative(about_shift[j], j);
            let rounding = of_floats[j].max(typical).max(least * inflation);
            if self.counts.short == 0 {
                return (rounding, 0.0);
            }
            // Errors of variance `v` in the values leave a drift of about `2 sqrt(v / rows)`. A single
            // column's may be a few times that by chance.
            let implied = (of_short[j] / 3.0).max(typical_of_short).powi(2) * self.counts.rows as f64 / 4.0;
            // A direction that a few far rows make has only their errors, and those are the coarsest.
            let peak = self.short_peaks[j] * self.frame.scale[j];
            let of_far_rows = SHORT_PEAK_JITTER * relative(peak * peak, j) * self.counts.rows as f64;
            (rounding, (SHORT_MARGIN * implied.max(SHORT_JITTER * inflation)).max(of_far_rows))
        };
        (0..self.width()).map(errors).unzip()
    }
}
