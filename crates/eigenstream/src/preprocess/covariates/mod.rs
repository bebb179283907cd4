//! Taking covariates off the features: each feature less its least-squares fit on a constant and some columns.
//!
//! A [`Design`] turns a row's facts into the terms of the regression. [`CovariateSums`] add up what least squares needs,
//! and give a [`CovariateFit`], which the pipeline's [`Regression`] then takes off. A residual keeps its feature's mean.

mod design;
mod fit;
mod least_squares;
mod regression;
mod residuals;
mod restate;
mod sums;

pub(crate) use self::design::{Design, DesignRow};
pub(crate) use self::fit::CovariateFit;
pub(crate) use self::least_squares::{Explained, Solved};
pub(crate) use self::regression::{Regression, Removal};
pub(crate) use self::residuals::{ResidualBuffers, rows_without_covariates};
pub(crate) use self::restate::RegressedSums;
pub(crate) use self::sums::CovariateSums;
