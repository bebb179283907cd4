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
    fn most_count(width: usize) -> usize {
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
        // A column is taken for rounding up to ten times its jitter, which must not hide a promised variance.
        let hides_nothing = (10.0 * largest_jitter).powi(2) * (width as f64) < least_promised;
        (error_by_jitter <= accuracy.tolerance / 4.0 && hides_nothing).then_some(Self { reflections, jitter })
    }
}

#[cfg(test)]
mod tests {
    use faer::Mat;

    use super::*;
    use crate::{CovarianceParts, Keep, Request, Solver, random_rotation, solve};

    /// How many directions are reflected in 128 mixed columns that have these principal `deviations`.
    fn reflected(deviations: impl Fn(i32) -> f64) -> Option<usize> {
        let mixing = random_rotation(128, 0);
        let factor =
            Mat::from_fn(128, 128, |row, column| deviations(row as i32) * mixing[128 * row + column]);
        let parts = CovarianceParts::of_products(factor.as_ref());
        let covariance =
            Covariance::new(CovarianceParts { rows: 1_000_000, samples: 1e6, rank_limit: 999_999, ..parts });
        let accuracy = Accuracy { tolerance: 1e-9, depth: 1e-16 };
        let request = Request {
            solver: Solver::Auto,
            keep: Keep::Count(128),
            accuracy,
            room_for_svd: true,
            can_refine: true,
            cancelled: &|| false,
        };
        let dominant = Dominant::new(&covariance, &solve(&covariance, &request).unwrap(), accuracy);
        dominant.map(|dominant| dominant.reflections.pivots.len())
    }

    #[test]
    fn only_a_spectrum_that_soon_levels_out_is_reflected() {
        assert_eq!(reflected(|place| if place < 5 { 1.0 } else { 1e-5 }), Some(5));
        assert_eq!(reflected(|place| if place < 5 { 1.0 } else { 0.0 }), Some(5));
        assert_eq!(reflected(|place| 0.9_f64.powi(place)), None);
        assert_eq!(reflected(|place| 0.3_f64.powi(place)), None);
    }
}
