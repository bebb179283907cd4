//! The plan of EM: which model it has of the rows, and whether its rounds fit the budget.

use eigenstream_moments::ColumnStats;
use eigenstream_solver::{FactorIteration, GaussianIteration, Keep};

use super::planner::Planner;
use crate::error::Result;
use crate::options::{FitOptions, Pca};
use crate::pass::rows::{expected_moments_needs, expected_products_needs};

/// Up to this many features, a whole covariance is always cheap, and up to that many it may be.
const WIDEST_CHEAP: usize = 160;
pub(crate) const WIDEST_AFFORDABLE: usize = 1024;
/// A round of this many multiplications takes a second or two.
const CHEAP_ROUND: f64 = 2e10;
/// A whole covariance needs this many rows for each feature, unless the features are too few for factors.
const LEAST_ROWS_EACH: u64 = 3;
const FEWEST_FOR_FACTORS: usize = 16;
/// Real data has more factors than the components that are kept, and those help to estimate a gap too.
const MORE_FACTORS: usize = 10;
/// A job gets up to this many for any count of components, while a round stays below that many multiplications.
const MOST_SPARE_FACTORS: usize = 64;
const TRIFLING_ROUND: f64 = 2e9;
/// A gap takes time in proportion to the square of the factors.
const MOST_FACTORS: usize = 128;

/// The Gaussian model of the rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GapModel {
    /// One with any covariance.
    Gaussian,
    /// One of some `factors` and a noise of each column's own. They are the first of `count` components.
    Factors { count: usize, factors: usize },
}

/// With nearly as many factors as rows or as features, each row would just be explained by itself.
fn most_factors(rows: u64, width: usize) -> usize {
    width.min(rows as usize).div_ceil(4).clamp(1, MOST_FACTORS)
}

impl GapModel {
    /// The cheapest model that suits so many `rows` of this `width`, and the components that are `kept` of them.
    fn for_shape(options: &FitOptions, rows: u64, width: usize, kept: usize) -> Self {
        let has_many_rows = rows >= LEAST_ROWS_EACH * width as u64;
        let needs_all = width < FEWEST_FOR_FACTORS || options.keep() == Some(Keep::Mle);
        if needs_all || (has_many_rows && (width <= WIDEST_CHEAP || kept > width / 4)) {
            return Self::Gaussian;
        }
        let count = (kept + MORE_FACTORS).min(width).min(rows as usize).max(kept).max(1);
        Self::Factors { count, factors: count.min(most_factors(rows, width)) }
    }

    /// The model for columns with these `stats`. It is a richer one wherever their gaps make that affordable.
    pub fn for_gaps(pca: &Pca, stats: &ColumnStats, kept: usize) -> Self {
        let width = stats.mean.len();
        let cheapest = Self::for_shape(&pca.options, stats.rows, width, kept);
        let Self::Factors { count, factors } = cheapest else { return cheapest };
        let gaps = stats.missing.iter().sum::<u64>() as f64 / stats.rows as f64;
        let whole_row = gaps.powi(3) / 2.0 + (width as f64).powi(2);
        let factored_row =
            |count: usize, factors: usize| 3.0 * count as f64 * (gaps * factors as f64 + width as f64);
        let is_quick = whole_row <= (CHEAP_ROUND / stats.rows as f64).max(4.0 * factored_row(count, factors));
        let (_, bytes) = expected_moments_needs(width, &pca.runtime);
        let has_room = 4 * (bytes.shared + bytes.worker + bytes.state) <= pca.runtime.budget();
        let is_determined = stats.rows >= 2 * LEAST_ROWS_EACH * width as u64;
        if width <= WIDEST_AFFORDABLE && is_determined && is_quick && has_room {
            return Self::Gaussian;
        }
        let is_trifling = |&count: &usize| {
            let memory = FactorIteration::bytes_for(width, count);
            stats.rows as f64 * factored_row(count, count) <= TRIFLING_ROUND
                && 8 * memory <= pca.runtime.budget()
        };
        let most = most_factors(stats.rows, width).min(MOST_SPARE_FACTORS);
        (count..=most)
            .rev()
            .find(is_trifling)
            .map_or(cheapest, |count| Self::Factors { count, factors: count })
    }

    /// The relative change of a variance that is left when the rounds end, unless the options say.
    pub fn tolerance(self) -> f64 {
        if self == Self::Gaussian { 1e-4 } else { 2e-3 }
    }

    /// The memory of its iteration on rows of this `width`.
    pub fn held_bytes(self, width: usize) -> u64 {
        match self {
            Self::Gaussian => GaussianIteration::bytes_for(width),
            Self::Factors { count, .. } => FactorIteration::bytes_for(width, count),
        }
    }
}

impl Planner<'_> {
    /// Fails now if the rounds of EM would after the first fit.
    pub(super) fn check_em(&self) -> Result<()> {
        let Pca { options, runtime } = self.pca;
        let shape = self.input.shape;
        let (cut, footprint) = match GapModel::for_shape(options, shape.rows, shape.width, self.least_kept())
        {
            GapModel::Gaussian => expected_moments_needs(shape.width, runtime),
            GapModel::Factors { count, factors } => {
                expected_products_needs(&self.input, (count, factors), runtime)
            }
        };
        self.budget().require("this job, with [[missing=em]],", self.lay_out(&cut, footprint)?.bytes)
    }
}
