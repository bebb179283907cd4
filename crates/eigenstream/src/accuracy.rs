//! The accuracy policy: what is promised, which arithmetic keeps that promise, and when to refine.
//!
//! Every route and `transform` ask here. The rank rule, which needs the eigenvectors, is the solver's `Noise`.

use eigenstream_block::NumberType;
use eigenstream_moments::{Arithmetic, ColumnStats, Missing, Scale};
use eigenstream_solver::{Accuracy, Covariance, Keep, SampledLevels, Solver, Spectrum};

use crate::options::{FitOptions, Method, Pca};
use crate::preprocess::Recipe;
use crate::profile::{InputProfile, MatrixShape};

const DOUBLE_PROMISE: Accuracy = Accuracy { tolerance: 1e-9, depth: 1e-16 };
const SINGLE_PROMISE: Accuracy = Accuracy { tolerance: 1e-5, depth: 1e-10 };
/// Below this many multiplications, float32 saves only milliseconds, and may cost a second pass.
const LEAST_SINGLE_WORK: f64 = 2e9;
/// Below this tolerance, the rounding of float32 products would be most of it.
const LEAST_SINGLE_TOLERANCE: f64 = 9e-7;
/// Below this many, 16-bit products save too little to be worth their coarser rounding.
const LEAST_SHORT_WORK: f64 = 4e10;
/// Below this many, a second pass costs little more than a look at the first rows that might spare it.
const LEAST_PREVIEWED_WORK: f64 = 1e10;
/// With fewer features, packing takes more time than the products.
const LEAST_SHORT_WIDTH: usize = 128;
/// float32 products keep the promise for a variance down to this share of the mean one.
const LEAST_SINGLE_LEVEL: f64 = 1e-2;
/// A preview shows how the variances fall up to this place.
const PREVIEWED_COUNT: usize = 64;
/// float32 products keep five digits of a score whose variance is this far below the first.
const SINGLE_SPREAD: f64 = 1e4;

/// They keep the four digits that EM settles to for a variance this far below it.
const EM_SPREAD: f64 = 1e6;

/// The accuracy that is promised for columns with these statistics.
pub(crate) fn promise(stats: &ColumnStats) -> Accuracy {
    if stats.is_single_precision { SINGLE_PROMISE } else { DOUBLE_PROMISE }
}

/// No iteration ends with a larger relative error, unless the user allows that.
pub(crate) const LOOSEST_DEFAULT: f64 = 1e-6;

/// The relative error that an iteration reaches. By default the choice of route costs no promised digit.
pub(crate) fn tolerance(options: &FitOptions, input: &InputProfile) -> f64 {
    options.tol.unwrap_or(if input.fits_single { LOOSEST_DEFAULT } else { DOUBLE_PROMISE.tolerance })
}

/// The multiplications of a covariance, as rows x features².
fn work_of(input: &InputProfile) -> f64 {
    input.shape.rows as f64 * (input.shape.width as f64).powi(2)
}

/// Whether a fit keeps over a third of the components of a matrix of this `order`.
fn keeps_many(options: &FitOptions, order: usize) -> bool {
    match options.keep() {
        Some(Keep::Count(count)) => 3 * count > order,
        Some(Keep::Share(_) | Keep::AboveNoise(_)) => false,
        Some(Keep::Mle) | None => true,
    }
}

/// The components and the rows to preview, if those might show that another arithmetic is faster than float32:
/// 16 bits for a few components, or float64 where float32 would only lead to a second pass.
pub(crate) fn preview_for_arithmetic(options: &FitOptions, input: &InputProfile) -> Option<(usize, usize)> {
    let width = input.shape.width;
    let count = match options.keep() {
        _ if width < LEAST_SHORT_WIDTH || !(input.shape.is_counted || input.were_sparse) => return None,
        _ if keeps_many(options, width) => PREVIEWED_COUNT.min(width / 3),
        Some(Keep::Count(count)) if work_of(input) >= LEAST_PREVIEWED_WORK => count,
        _ => return None,
    };
    Some((count, (2 * count).max(128)))
}

/// Whether the first pass may reflect the directions that dominate the first rows. The columns have to be centred and
/// nothing else, since any scale or filling would follow from that pass. A cache keeps only plain sums for later.
pub(crate) fn may_reflect_at_once(
    Pca { options, runtime }: &Pca,
    input: &InputProfile,
    recipe: &Recipe,
) -> bool {
    let MatrixShape { width, listed, is_counted, .. } = input.shape;
    let is_large = work_of(input) >= LEAST_PREVIEWED_WORK || runtime.treats_jobs_as_large;
    let is_plain = recipe.missing == Missing::Error
        && recipe.weights.is_none()
        && recipe.pipeline.clip.is_none()
        && recipe.pipeline.regress.is_none();
    let is_only_centred = !options.no_center
        && options.column_weights.is_none()
        && options.unweighted_scaling(&recipe.features).scale == Scale::None;
    let may_lose_digits = !input.fits_single && listed.is_none() && is_counted && width >= LEAST_SHORT_WIDTH;
    let is_free = options.passes.is_none() && options.cache.is_none() && options.solver() == Solver::Auto;
    is_large && is_plain && is_only_centred && may_lose_digits && is_free
}

/// The arithmetic that suits float32 rows, by what any preview has shown of their variances.
fn arithmetic_after_preview(options: &FitOptions, input: &InputProfile) -> Arithmetic {
    let Some(SampledLevels { last, beyond }) = input.previewed_levels else {
        return Arithmetic::Single;
    };
    if keeps_many(options, input.shape.width) {
        // The least of those variances lies well below their mean.
        return if beyond < 2.0 * LEAST_SINGLE_LEVEL { Arithmetic::Double } else { Arithmetic::Single };
    }
    let gains_by_short = work_of(input) >= LEAST_SHORT_WORK && Arithmetic::has_fast_short();
    if last < LEAST_SINGLE_LEVEL {
        Arithmetic::Double
    } else if gains_by_short && Arithmetic::short_error(beyond, input.shape.rows) <= SINGLE_PROMISE.tolerance
    {
        Arithmetic::Short
    } else {
        Arithmetic::Single
    }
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
    let is_dense = input.shape.listed.is_none();
    let is_weighted = recipe.weights.is_some();
    let is_large = |work: f64| work >= LEAST_SINGLE_WORK || pca.runtime.treats_jobs_as_large;
    let allows_single = match method {
        Method::Covariance if is_weighted || !is_dense => false,
        Method::Covariance if input.value_bytes == 1 => return Arithmetic::Integer,
        Method::Covariance => {
            let rows = input.stated_rows.map_or(f64::INFINITY, |rows| rows as f64);
            input.is_single_precision
                && can_read_again
                && recipe.missing != Missing::Pairwise
                && pca.options.cache.is_none()
                && is_large(rows * width * width)
        }
        // The weights are multiplied into the slabs beforehand. The loadings of many components take far longer than
        // float32 would save, and their small variances mostly need float64.
        Method::Gram => {
            input.is_single_precision
                && is_dense
                && is_large(rows * rows * width)
                && !keeps_many(&pca.options, input.shape.rows as usize)
        }
        // The iteration measures its rounding, and turns to float64 by itself.
        Method::Krylov => {
            !is_weighted
                && (input.fits_single || !is_dense)
                && tolerance(&pca.options, input) >= LEAST_SINGLE_TOLERANCE
        }
    };
    match allows_single {
        true if method == Method::Covariance => arithmetic_after_preview(&pca.options, input),
        true => Arithmetic::Single,
        false => Arithmetic::Double,
    }
}

/// The fastest arithmetic for scores with these `variances` that will be stored as `written`.
pub(crate) fn arithmetic_of_scores(variances: &[f64], written: NumberType) -> Arithmetic {
    let is_even =
        variances.iter().all(|&variance| variance == 0.0 || variance * SINGLE_SPREAD >= variances[0]);
    if is_even && written != NumberType::F64 { Arithmetic::Single } else { Arithmetic::Double }
}

/// Whether EM can multiply columns with these `stats` in float32, by a basis that has these `variances`.
pub(crate) fn factors_bear_single(stats: &ColumnStats, variances: &[f64]) -> bool {
    stats.is_single_precision && variances[variances.len() - 1] * EM_SPREAD >= variances[0]
}

/// What an exact route does about its first solution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refinement {
    /// It keeps the promise as it is.
    Unneeded,
    /// The same pass in float64 finds each variance a billion times better, which is enough.
    Repeat,
    /// The rows are read again, rotated by the components that need it.
    Rotate,
}

/// How to improve a `spectrum` of `covariance` that was found with `arithmetic`.
pub(crate) fn refinement(
    spectrum: &Spectrum,
    covariance: &Covariance,
    keep: Keep,
    arithmetic: Arithmetic,
) -> Refinement {
    let is_resolved =
        matches!(keep, Keep::Count(_)) && spectrum.relative_errors.iter().all(|&error| error < 0.1);
    let Accuracy { tolerance, depth } = SINGLE_PROMISE;
    let needs_only_double =
        spectrum.ends_at_a_gap() && covariance.error_in_double() <= tolerance * depth * spectrum.variances[0];
    match () {
        _ if spectrum.accurate => Refinement::Unneeded,
        _ if arithmetic.is_below_double() && (is_resolved || needs_only_double) => Refinement::Repeat,
        _ => Refinement::Rotate,
    }
}
