//! The maximization steps of EM: from the expected sums of rows with gaps to a better model of them.

mod anderson;
mod factors;
mod gaussian;

pub use self::factors::{FactorBasis, FactorEstimate, FactorIteration, ObservedColumns};
pub use self::gaussian::GaussianIteration;
