//! Choosing a solver, running it, and turning to another where it falls short.

use crate::checked::{CheckedPairs, Original};
use crate::covariance::Covariance;
use crate::dominant::Dominant;
use crate::error::SolveError;
use crate::request::{Request, Solver};
use crate::spectrum::{Pairs, Spectrum};
use crate::{deflation, eigen, factor, gradient, leading, small_pairs};

/// Finds the components of `covariance`. The bits do not depend on the number of threads.
pub fn solve(covariance: &Covariance, request: &Request<'_>) -> Result<Spectrum, SolveError> {
    if !covariance.in_range() {
        return Err(SolveError::OutOfRange);
    }
    solve_in_basis(covariance, None, request)
}

/// As [`solve`], where the rows may have been rotated from some `original` columns.
pub(crate) fn solve_in_basis(
    covariance: &Covariance,
    original: Option<&Original<'_>>,
    request: &Request<'_>,
) -> Result<Spectrum, SolveError> {
    let kept = request.keep.known_count().map(|count| count.min(covariance.order()));
    // The plan set the memory aside by the kept count and the whole width, so those choose the method.
    let is_few = kept.is_some_and(|kept| eigen::finds_only_leading(covariance.width, kept));
    let is_iterated = kept.is_some_and(|kept| leading::basis_size(covariance.width, kept).is_some());
    let find_leading = |covariance: &Covariance, count: usize| match is_iterated {
        true => leading::solve(covariance, count, request),
        false => eigen::solve(covariance, Some(count)),
    };
    let by = |solver| -> Result<CheckedPairs<'_>, SolveError> {
        let mut spare = 0;
        loop {
            let wanted = kept.map(|count| (count + spare).min(covariance.order()));
            let pairs = match (solver, wanted) {
                _ if covariance.order() == 0 => Pairs::none(),
                (Solver::Svd, _) => factor::solve(covariance, wanted)?,
                (Solver::Gradient(options), _) => gradient::solve(covariance, wanted, options, request)?,
                (_, Some(wanted)) if is_few => find_leading(covariance, wanted)?,
                _ => eigen::solve(covariance, None)?,
            };
            let mut checked = CheckedPairs::new(covariance, original, pairs, solver, request)?;
            if request.solver == Solver::Auto
                && solver == Solver::Eigen
                && is_few
                && checked.is_blurred_by_solver()
            {
                let pairs = deflation::solve(covariance, checked.into_pairs(), &find_leading)?;
                checked = CheckedPairs::new(covariance, original, pairs, solver, request)?;
            }
            // Directions that were rounding may have taken the places of real ones.
            match checked.spare_directions() {
                more if more > spare => spare = more,
                _ => return Ok(checked),
            }
        }
    };
    let checked = by(if request.solver == Solver::Auto { Solver::Eigen } else { request.solver })?;
    let may_turn_to_svd = request.solver == Solver::Auto && request.room_for_svd;
    if !(may_turn_to_svd && checked.is_held_back_by_solver()) {
        return Ok(checked.spectrum());
    }
    if request.can_refine && original.is_none() && checked.is_held_back_by_data() {
        // The rows have to be read again in any case, and their dominant directions are exact enough for that.
        let spectrum = checked.spectrum();
        if Dominant::new(covariance, &spectrum, request.accuracy).is_some() {
            return Ok(spectrum);
        }
    }
    if !is_few && small_pairs::suit(covariance) {
        let pairs = small_pairs::refine(covariance, checked.into_pairs())?;
        let refined = CheckedPairs::new(covariance, original, pairs, Solver::Eigen, request)?;
        if !refined.is_held_back_by_solver() {
            return Ok(refined.spectrum());
        }
    } else {
        drop(checked);
    }
    // A factor of products that are mostly rounding can fail its check. The rows will mend that.
    let checked = by(Solver::Svd).or_else(|_| by(Solver::Eigen))?;
    Ok(checked.spectrum())
}
