//! The accuracy policy: what is promised, which arithmetic keeps that promise, and when to refine.
//!
//! Every route and `transform` ask here. The rank rule, which needs the eigenvectors, is the solver's `Noise`.

use eigenstream_block::NumberType;
use eigenstream_moments::{Arithmetic, ColumnStats};
use eigenstream_solver::{Accuracy, Keep, Spectrum};

use crate::options::{Method, Pca};
use crate::preprocess::Recipe;
use crate::profile::InputProfile;

const DOUBLE_PROMISE: Accuracy = Accuracy { tolerance: 1e-9, depth: 1e-16 };
const SINGLE_PROMISE: Accuracy = Accuracy { tolerance: 1e-5, depth: 1e-10 };
/// Below this many multiplications, float32 saves only milliseconds, and may cost a second pass.
const LEAST_SINGLE_WORK: f64 = 2e9;
/// Below this tolerance, the rounding of float32 products would be most of it.
const LEAST_SINGLE_TOLERANCE: f64 = 9e-7;
/// float32 products keep five digits of a score whose variance is this far below the first.
const SINGLE_SPREAD: f64 = 1e4;

/// The accuracy that is promised for columns with these statistics.
pub(crate) fn promise(stats: &ColumnStats) -> Accuracy {
    if stats.is_single_precision { SINGLE_PROMISE } else { DOUBLE_PROMISE }
}

/// The fastest arithmetic for the first pass of `method`. On the covariance route, float32 needs a
/// second pass to fall back on, so it is never used for sums that outlive the run.
pub(crate) fn arithmetic_of_fit(
    pca: &Pca,
    method: Method,
    input: &InputProfile,
    recipe: &Recipe,
    can_read_again: bool,
) -> Arithmetic {
    let (rows, width) = (input.shape.rows as f64, input.shape.width as f64);
    let (is_dense, is_weighted) = (input.shape.listed.is_none(), recipe.weights.is_some());
    let is_large = |work: f64| work >= LEAST_SINGLE_WORK || pca.runtime.treats_jobs_as_large;
    let allows_single = match method {
        Method::Covariance if is_weighted || !is_dense => false,
        Method::Covariance if input.value_bytes == 1 => return Arithmetic::Integer,
        Method::Covariance => {
            let rows = input.stated_rows.map_or(f64::INFINITY, |rows| rows as f64);
            input.is_single_precision
                && can_read_again
                && pca.options.cache.is_none()
                && is_large(rows * width * width)
        }
        // The weights are multiplied into the slabs beforehand.
        Method::Gram => input.is_single_precision && is_dense && is_large(rows * rows * width),
        // The iteration measures its rounding, and turns to float64 by itself.
        Method::Krylov => {
            !is_weighted
                && (input.fits_single || !is_dense)
                && pca.options.tolerance() >= LEAST_SINGLE_TOLERANCE
        }
    };
    if allows_single { Arithmetic::Single } else { Arithmetic::Double }
}

/// The fastest arithmetic for scores with these `variances` that will be stored as `written`.
pub(crate) fn arithmetic_of_scores(variances: &[f64], written: NumberType) -> Arithmetic {
    let is_even =
        variances.iter().all(|&variance| variance == 0.0 || variance * SINGLE_SPREAD >= variances[0]);
    if is_even && written != NumberType::F64 { Arithmetic::Single } else { Arithmetic::Double }
}

/// What an exact route does about its first solution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refinement {
    /// It keeps the promise as it is.
    Unneeded,
    /// float32 found each variance roughly, so the same pass in float64 finds it a billion times better.
    Repeat,
    /// The rows are read again, rotated by the components found.
    Rotate,
}

/// How to improve a `spectrum` that was found with `arithmetic`.
pub(crate) fn refinement(spectrum: &Spectrum, keep: Keep, arithmetic: Arithmetic) -> Refinement {
    let is_resolved =
        matches!(keep, Keep::Count(_)) && spectrum.relative_errors.iter().all(|&error| error < 0.1);
    match arithmetic {
        _ if spectrum.accurate => Refinement::Unneeded,
        Arithmetic::Single if is_resolved => Refinement::Repeat,
        _ => Refinement::Rotate,
    }
}
