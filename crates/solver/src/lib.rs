//! A covariance matrix in; its spectrum out, with an error for every variance.
//!
//! [`solve`] says whether the kept variances meet the accuracy asked for. Where they don't, the
//! caller rotates the rows by a [`Rotation`], accumulates again, and finishes with
//! [`Rotation::solve`]. [`Krylov`] finds the leading pairs of a matrix that is too large to form.

mod angles;
mod checked;
mod choose;
mod cost;
mod covariance;
mod deflation;
mod dense;
mod dominant;
mod eigen;
mod em;
mod error;
mod factor;
mod gradient;
mod inertia;
mod krylov;
mod leading;
mod loadings;
mod noise_edge;
mod pairwise;
mod parts;
mod previewed;
mod rank;
mod reduction;
mod reflections;
mod request;
mod robust;
mod rotation;
mod sample;
mod settled;
mod small_pairs;
mod solve;
mod spectrum;
mod symmetric;
mod tail;
mod tall;
mod tridiagonal;
mod turning;

pub use angles::compare_spans;
pub use choose::Keep;
pub use covariance::Covariance;
pub use em::{FactorBasis, FactorEstimate, FactorIteration, GaussianIteration, ObservedColumns};
pub use error::SolveError;
pub use krylov::{BasisSize, Convergence, Estimate, Goal, Krylov};
pub use noise_edge::Sides;
pub use pairwise::{NegativeVariances, solve_pairwise};
pub use parts::{CovarianceParts, lower_places};
pub use previewed::PreviewedDirections;
pub use rank::Noise;
pub use request::{Accuracy, GradientOptions, Request, Solver};
pub use robust::{SampleAxes, median_and_spread, outlyingness, quantile};
pub use rotation::{Matrices, Rotation};
pub use sample::SampledLevels;
pub use solve::solve;
pub use spectrum::Spectrum;
pub use tail::Tail;
pub use turning::{combine, random_rotation, varimax};
