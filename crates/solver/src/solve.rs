//! Choosing a solver, running it, and turning to another where it falls short.

use faer::MatRef;

use crate::checked::CheckedPairs;
use crate::covariance::{Covariance, CovarianceParts};
use crate::dense::product;
use crate::error::SolveError;
use crate::request::{Request, Solver};
use crate::rotation::Rotation;
use crate::spectrum::Pairs;
use crate::spectrum::Spectrum;
use crate::{eigen, factor, gradient, leading};

/// Finds the components of `covariance`. The bits do not depend on the number of threads.
pub fn solve(covariance: &Covariance, request: &Request<'_>) -> Result<Spectrum, SolveError> {
    solve_in_basis(covariance, None, request)
}

/// As [`solve`], for the covariance of rows that went through `rotation`, if there is one.
pub(crate) fn solve_in_basis(
    covariance: &Covariance,
    rotation: Option<&Rotation>,
    request: &Request<'_>,
) -> Result<Spectrum, SolveError> {
    if !covariance.in_range() {
        return Err(SolveError::OutOfRange);
    }
    let by = |solver| -> Result<CheckedPairs<'_>, SolveError> {
        let mut spare = 0;
        loop {
            let pairs = find_pairs(covariance, solver, spare, request)?;
            let checked = CheckedPairs::new(covariance, rotation, pairs, solver, request)?;
            // Directions that were rounding may have taken the places of real ones.
            match checked.spare_directions() {
                more if more > spare => spare = more,
                _ => return Ok(checked),
            }
        }
    };
    let mut checked = by(if request.solver == Solver::Auto { Solver::Eigen } else { request.solver })?;
    if request.solver == Solver::Auto && request.room_for_svd && checked.is_held_back_by_solver() {
        drop(checked);
        // A factor of products that are mostly rounding can fail its check. The rows will mend that.
        checked = by(Solver::Svd).or_else(|_| by(Solver::Eigen))?;
    }
    Ok(checked.into_spectrum())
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
        (_, Some((kept, wanted))) if leading::basis_size(covariance.width, kept).is_some() => {
            leading::solve(covariance, wanted, request)
        }
        (_, Some((kept, _))) if eigen::finds_only_leading(covariance.width, kept) => {
            eigen::solve(covariance, wanted)
        }
        _ => eigen::solve(covariance, None),
    }
}

impl Rotation {
    /// Solves the covariance of the rotated rows, and turns the components back.
    pub fn solve(&self, rotated: CovarianceParts, request: &Request<'_>) -> Result<Spectrum, SolveError> {
        let covariance = Covariance::with_jitter(rotated, &self.jitter);
        let request = &Request { solver: Solver::Svd, ..*request };
        let mut spectrum = solve_in_basis(&covariance, Some(self), request)?;
        let (width, count) = (self.basis.nrows(), spectrum.variances.len());
        let components =
            product(self.basis.as_ref(), MatRef::from_column_major_slice(&spectrum.components, width, count));
        for (index, component) in spectrum.components.chunks_mut(width).enumerate() {
            component.copy_from_slice(components.col_as_slice(index));
        }
        spectrum.fix_signs(request.accuracy);
        Ok(spectrum)
    }
}
