//! The routes that form no covariance.

mod copy;
mod gram;
mod iteration;
mod krylov;
mod slabs;

pub(super) use self::copy::{Copy, CopyPlan};
pub(super) use self::gram::GramPlan;
pub(super) use self::iteration::Ending;
pub(super) use self::krylov::KrylovPlan;

use super::census::Census;

/// What a route found.
pub(super) struct Found {
    pub census: Census,
    pub spectrum: eigenstream_solver::Spectrum,
    pub passes: u32,
}

/// The components as they are made, and as they are copied on their way to a file.
fn model_bytes(width: usize, count: usize) -> u64 {
    17 * width as u64 * count as u64
}
