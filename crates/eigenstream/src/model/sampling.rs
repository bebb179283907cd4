//! How far a model's variances would differ in another sample of independent Gaussian rows.

use eigenstream_solver::Sides;

use super::fitted::Model;
use crate::options::Rotate;

/// The correlations between the features are rebuilt from this many components.
const LEADING: usize = 8;
/// The deviation of Tracy and Widom's law, which the largest variance of pure noise follows.
const TRACY_WIDOM: f64 = 1.27;

impl Model {
    /// The sampling error of each variance, for independent Gaussian rows.
    pub fn standard_error(&self) -> Vec<f64> {
        let freedom = (self.facts.samples - 1.0).max(1.0);
        let is_principal = self.rotation() != Some(Rotate::Varimax);
        let error = |(component, &variance): (usize, &f64)| {
            let share = match () {
                _ if !is_principal || variance == 0.0 => 1.0,
                _ => self.share_after_noise(variance) * self.share_after_standardizing(component),
            };
            variance * (2.0 * share / freedom).sqrt()
        };
        self.explained_variance().iter().enumerate().map(error).collect()
    }

    /// The largest variance that noise alone gives. Unless the model has most components, or was fitted with
    /// [`with_auto_components`](crate::Pca::with_auto_components), this takes all that it leaves out for white noise.
    pub fn noise_edge(&self) -> f64 {
        let sides = Sides::new(self.facts.samples, self.n_features() - self.constant_columns().len());
        let tail = self.facts.tail();
        let real = &self.variances[..self.variances.partition_point(|&variance| variance > 0.0)];
        if self.facts.ends_at_noise {
            tail.largest_variance()
        } else if 2.0 * real.len() as f64 > self.facts.samples.min(self.n_features() as f64) {
            real.get(sides.count_above_noise(real, self.total_variance())).copied().unwrap_or(0.0)
        } else {
            sides.white_edge(real.len(), tail.sum)
        }
    }

    /// The share of the usual squared error that a `variance` has. Where features are many, much of it is the noise of
    /// them all, which hardly varies (Paul, 2007).
    fn share_after_noise(&self, variance: f64) -> f64 {
        let rows = self.facts.samples;
        let left_out = self.n_features().saturating_sub(self.variances.len()).max(1) as f64;
        let aspect = left_out / rows;
        let noise = self.facts.tail().sum / left_out / variance;
        let sum = 1.0 + noise * (1.0 - aspect);
        let signal = (sum + (sum * sum - 4.0 * noise).max(0.0).sqrt()) / 2.0;
        let is_above_edge = noise * (1.0 + aspect.sqrt()).powi(2) < 1.0;
        let of_signal = signal * signal * (1.0 - aspect * (noise / (signal - noise)).powi(2));
        let at_edge = (1.0 + aspect.sqrt()) * (rows.powf(-0.5) + left_out.powf(-0.5)).cbrt();
        let of_noise = (TRACY_WIDOM * noise * at_edge).powi(2) / 2.0;
        (if is_above_edge { of_signal.max(of_noise) } else { of_noise }).min(1.0)
    }

    /// The same for the variance of a `component`, where each sample has scales of its own (Konishi, 1979).
    fn share_after_standardizing(&self, component: usize) -> f64 {
        if !self.is_standardized() || !self.is_centered() {
            return 1.0;
        }
        let width = self.n_features();
        let loadings = |index: usize| &self.components[index * width..][..width];
        let own_variance =
            |j: usize| self.facts.deviations.get(j).map_or(1.0, |own| (own / self.scale[j]).powi(2));
        let weight = |(j, loading): (usize, &f64)| loading * loading / own_variance(j).max(f64::MIN_POSITIVE);
        let weights = Vec::from_iter(loadings(component).iter().enumerate().map(weight));
        let weighted = |a: &[f64], b: &[f64]| -> f64 { (0..width).map(|j| weights[j] * a[j] * b[j]).sum() };
        let is_known = |index: &usize| *index < LEADING || *index == component;
        let (known, others): (Vec<usize>, Vec<usize>) = (0..self.variances.len()).partition(is_known);

        // The weighted sum of the squared correlations needs all components. The unknown ones count as evenly spread.
        let tail = self.facts.tail();
        let rest = tail.sum + others.iter().map(|&index| self.variances[index]).sum::<f64>();
        let rest_squares = tail.squares * tail.sum * tail.sum
            + others.iter().map(|&index| self.variances[index].powi(2)).sum::<f64>();
        let mean_rest = rest / width.saturating_sub(known.len()).max(1) as f64;
        let mut squares = 0.0;
        let mut weighted_rest = 1.0;
        for &a in &known {
            let mut beyond_known: f64 = (0..width).map(|j| (weights[j] * loadings(a)[j]).powi(2)).sum();
            for &b in &known {
                let overlap = weighted(loadings(a), loadings(b));
                squares += self.variances[a] * self.variances[b] * overlap * overlap;
                beyond_known -= overlap * overlap;
            }
            squares += 2.0 * self.variances[a] * mean_rest * beyond_known;
            weighted_rest -= self.variances[a] * weighted(loadings(a), loadings(a));
        }
        if rest > 0.0 {
            squares += rest_squares * (weighted_rest.max(0.0) / rest).min(1.0).powi(2);
        }
        let concentration = weighted(loadings(component), loadings(component));
        (1.0 - 2.0 * self.variances[component] * concentration + squares).max(0.0)
    }
}
