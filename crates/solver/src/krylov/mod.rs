//! Block Krylov iteration, for a covariance `C` that is known only by its products.
//!
//! It keeps `C V = V H + Q K`, with orthonormal columns in the basis `V` and the next block `Q`. So
//! the products themselves are not stored, and residuals cost none.

mod basis;
mod bounds;
mod estimate;
mod narrowing;
mod power_law;
mod rounding;

pub use self::basis::{BasisSize, Krylov};
pub use self::estimate::{Convergence, Estimate, Goal};
