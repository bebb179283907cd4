//! The few directions that dwarf all others, as the shapes of smooth curves dwarf their noise.
//!
//! A product's rounding is in proportion to its columns' variances, and these directions make up nearly all of those.
//! Once they are reflected onto axes of their own, the other columns are small enough for their products to be exact.
//! That costs a small part of rotating the rows by all eigenvectors.

use crate::covariance::Covariance;
use crate::reflections::Reflections;
use crate::request::Accuracy;
use crate::spectrum::Spectrum;

/// The error of a variance, as a share of the mean variance of the columns, with a wide margin.
const PRODUCT_ERROR: f64 = 1e-13;
/// With fewer columns, a whole rotation costs little.
const LEAST_WIDTH: usize = 64;
/// A variance that hides below a gap may take a third pass. Jobs under this cost (rows x features²) save too little to risk that.
const LEAST_WORK_AT_A_GAP: f64 = 1e10;

#[derive(Clone, Debug)]
pub(crate) struct Dominant {
    pub reflections: Reflections,
    /// The deviation of the rounding errors that reflecting adds to each new column.
    pub jitter: Vec<f64>,
}

impl Dominant {
    /// The most directions that are reflected in rows of this `width`.
    pub fn most_count(width: usize) -> usize {
        if width < LEAST_WIDTH { 0 } else { width / 8 }
    }

    /// The dominant directions among `all` of a `covariance`, if reflecting just a few will give this `accuracy`.
    pub fn new(covariance: &Covariance, all: &Spectrum, accuracy: Accuracy) -> Option<Self> {
        let width = covariance.width;
        if all.variances.len() < width || covariance.is_graded() {
            return None;
        }
        let resolved = all.variances.partition_point(|&variance| variance > 0.0);
        let smallest = *all.variances[..resolved].last()?;
        let deepest = accuracy.depth * all.variances[0];
        let work = covariance.rows as f64 * (width as f64).powi(2);
        let least_promised = match resolved >= covariance.rank_limit {
            true => smallest.max(deepest),
            false if all.ends_at_a_gap() && work >= LEAST_WORK_AT_A_GAP => deepest,
            // Variances that fade into the rounding may be graded among themselves.
            false => return None,
        };
        let leaves_little = |&count: &usize| {
            let mean_of_rest = all.variances[count..].iter().sum::<f64>() / width as f64;
            PRODUCT_ERROR * mean_of_rest <= accuracy.tolerance * least_promised
        };
        let count = (1..=Self::most_count(width).min(resolved)).find(leaves_little)?;
        let reflections = Reflections::new(all.vectors().subcols(0, count));
        let jitter = reflections.jitter(&covariance.own_deviations());
        let largest_jitter = jitter.iter().copied().fold(0.0, f64::max);
        let error_by_jitter = 4.0 * largest_jitter / (smallest * covariance.rows as f64).sqrt();
        let dominant = Self { reflections, jitter };
        (error_by_jitter <= accuracy.tolerance / 4.0 && dominant.hidden_variance() < least_promised)
            .then_some(dominant)
    }

    /// The most variance that reflecting can hide, since a column is taken for rounding up to ten times its jitter.
    pub fn hidden_variance(&self) -> f64 {
        (10.0 * self.jitter.iter().copied().fold(0.0, f64::max)).powi(2) * self.jitter.len() as f64
    }
}
