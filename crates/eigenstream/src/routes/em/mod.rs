//! Expectation-maximization, which goes on from any route's solution for the rows with their gaps at the mean.
//!
//! Each round reads the rows, sums what a model of them expects of the complete data, and makes a better model of that.

mod factors;
mod gaussian;
mod round;
mod route;

pub(crate) use self::route::EmRoute;
