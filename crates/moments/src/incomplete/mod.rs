//! Rows with gaps: what their complete sums are expected to be, and their scores from the cells that they have.
//!
//! All of it comes down to one small system of equations for each pattern of gaps.

mod factors;
mod gaussian;
mod inverses;
mod pairwise;
mod scores;
mod table;

pub use self::factors::{ExpectedProducts, FactorImputer, FactorModel, FactorParts};
pub use self::gaussian::{ExpectedMoments, Gaussian, GaussianImputer};
pub use self::scores::{GapScorer, GapWork};
