//! A covariance matrix in; its spectrum out, with an error for every variance.
//!
//! [`solve`] says whether the kept variances meet the accuracy asked for. Where they don't, the
//! caller rotates the rows by a [`Rotation`], accumulates again, and finishes with
//! [`Rotation::solve`]. [`Krylov`] finds the leading pairs of a matrix that is too large to form.

mod angles;
mod choose;
mod covariance;
mod dense;
mod eigen;
mod factor;
mod gradient;
mod krylov;
mod leading;
mod loadings;
mod rank;
mod rotation;
mod spectrum;
mod tail;
mod tall;
mod tridiagonal;

pub use angles::compare_spans;
pub use choose::Keep;
pub use covariance::{Covariance, Parts};
pub use gradient::GradientOptions;
pub use krylov::{Estimate, Extent, Goal, Krylov, Standing};
pub use rank::Noise;
pub use rotation::Rotation;
pub use spectrum::Spectrum;
pub use tail::Tail;

use spectrum::{Judged, Pairs};

/// How the components are found.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Solver {
    /// The cheapest of `Eigen` and `Svd` that is accurate enough.
    #[default]
    Auto,
    /// The symmetric eigendecomposition; of the leading pairs alone where few are kept.
    Eigen,
    /// The SVD of a pivoted Cholesky factor, accurate whatever the units of the columns.
    Svd,
    /// Gradient ascent on the projected variance, one component at a time.
    Gradient(GradientOptions),
}

impl Solver {
    /// The name that the command line uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Eigen => "eigen",
            Self::Svd => "svd",
            Self::Gradient(_) => "gradient",
        }
    }

    /// About the multiplications that it takes, or their worth in time.
    pub fn work_for(self, width: usize, keep: Keep) -> f64 {
        let (kept, square) = (keep.known_count().unwrap_or(width), (width as f64).powi(2));
        match leading::extent(width, kept) {
            Some(extent) => 20.0 * square * extent.block as f64,
            None => square * width as f64 * if eigen::finds_only_leading(width, kept) { 8.0 } else { 20.0 },
        }
    }

    /// The most bytes that this solver takes beside the covariance, leaving out the turn from `Auto`
    /// to `Svd`.
    pub fn bytes_for(self, width: usize, keep: Keep, threads: usize) -> u64 {
        let kept = if let Keep::Count(count) = keep { count.min(width) } else { width };
        let iteration = leading::extent(width, kept).filter(|_| matches!(self, Self::Auto | Self::Eigen));
        // In columns of `width` numbers. The components are copied a few times on their way to a file.
        let solving = match (self, iteration) {
            (Self::Svd, _) => 9 * width,
            (Self::Gradient(_), _) => width + kept,
            (_, Some(extent)) => {
                extent.bytes() as usize / 8 / width + (covariance::PRODUCT_TASKS + 2) * extent.block
            }
            _ if eigen::finds_only_leading(width, kept) => width + kept,
            _ => 6 * width,
        };
        // faer keeps a packing buffer for each thread that has multiplied.
        let packing = threads.min(width / 32 + 1) as u64 * (4096 * width as u64).min(8 << 20);
        8 * width as u64 * (solving.max(4 * kept) + 512) as u64 + packing
    }
}

/// The accuracy that kept variances must have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accuracy {
    /// The largest relative error.
    pub tolerance: f64,
    /// The share of the first variance down to which that holds.
    pub depth: f64,
}

/// What to solve for.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// How.
    pub solver: Solver,
    /// Which components.
    pub keep: Keep,
    /// How well.
    pub accuracy: Accuracy,
    /// Whether there is memory for `Auto` to turn to `Svd`.
    pub room_for_svd: bool,
    /// Asked between iterations.
    pub cancelled: &'a (dyn Fn() -> bool + Sync),
}

/// Why there is no spectrum.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SolveError {
    /// Gradient ascent reached its cap.
    #[error(
        "gradient ascent did not converge on component {component} in {iterations} iterations; \
         raise --gradient-iterations, lower --gradient-step, or use --solver auto"
    )]
    GradientStalled {
        /// Counted from 1.
        component: usize,
        /// The cap.
        iterations: usize,
    },
    /// A decomposition gave up.
    #[error("the {0} solver did not converge; try another --solver")]
    NoConvergence(&'static str),
    /// The result is not a set of orthonormal eigenvectors.
    #[error("the result failed its {check} check, at {ratio:.1e} times the limit; try another --solver")]
    CheckFailed {
        /// `residual` or `orthogonality`.
        check: &'static str,
        /// The error over its limit.
        ratio: f64,
    },
    /// The variances lie outside float64.
    #[error("the variances are too large or too small for float64; rescale the data, or use --standardize")]
    OutOfRange,
    /// The caller asked to stop.
    #[error("cancelled")]
    Cancelled,
}

/// Finds the components of `covariance`. The bits do not depend on the number of threads.
pub fn solve(covariance: &Covariance, request: &Request<'_>) -> Result<Spectrum, SolveError> {
    solve_in_basis(covariance, None, request)
}

/// As [`solve`], for the covariance of rows that went through `rotation`, if there is one.
fn solve_in_basis(
    covariance: &Covariance,
    rotation: Option<&Rotation>,
    request: &Request<'_>,
) -> Result<Spectrum, SolveError> {
    if !covariance.in_range() {
        return Err(SolveError::OutOfRange);
    }
    let by = |solver| -> Result<Judged<'_>, SolveError> {
        let mut spare = 0;
        loop {
            let pairs = find_pairs(covariance, solver, spare, request)?;
            let judged = Judged::new(covariance, rotation, pairs, solver, request)?;
            // Directions that were rounding may have taken the places of real ones.
            match judged.spare_directions() {
                more if more > spare => spare = more,
                _ => return Ok(judged),
            }
        }
    };
    let mut judged = by(if request.solver == Solver::Auto { Solver::Eigen } else { request.solver })?;
    if request.solver == Solver::Auto && request.room_for_svd && judged.is_held_back_by_solver() {
        drop(judged);
        // A factor of products that are mostly rounding can fail its check. The rows will mend that.
        judged = by(Solver::Svd).or_else(|_| by(Solver::Eigen))?;
    }
    Ok(judged.into_spectrum())
}

/// The pairs that `request` keeps, and `spare` more.
fn find_pairs(
    covariance: &Covariance,
    solver: Solver,
    spare: usize,
    request: &Request<'_>,
) -> Result<Pairs, SolveError> {
    let kept = request.keep.known_count().map(|count| count.min(covariance.order()));
    let wanted = kept.map(|count| (count + spare).min(covariance.order()));
    // The plan set the memory aside by the kept count and the whole width, so those choose the method.
    match (solver, kept.zip(wanted)) {
        _ if covariance.order() == 0 => Ok(Pairs::none()),
        (Solver::Svd, _) => factor::solve(covariance, wanted),
        (Solver::Gradient(options), _) => gradient::solve(covariance, wanted, options, request),
        (_, Some((kept, wanted))) if leading::extent(covariance.width, kept).is_some() => {
            leading::solve(covariance, wanted, request)
        }
        (_, Some((kept, _))) if eigen::finds_only_leading(covariance.width, kept) => {
            eigen::solve(covariance, wanted)
        }
        _ => eigen::solve(covariance, None),
    }
}
