//! Planning a fit: which route to take, and the threads and memory of each pass that it will ask for.
//!
//! A plan is a value, made without reading a row. A dry run prints its summary, and the route runs by it.

mod calibration;
mod choose;
mod cost;
mod covariance;
mod em;
mod gram;
mod krylov;
mod planner;
mod spill;
mod summary;

pub(crate) use self::choose::{Fallback, FitPlan};
pub(crate) use self::covariance::{CovariancePlan, Purpose};
pub(crate) use self::em::{GapModel, WIDEST_AFFORDABLE};
pub(crate) use self::gram::GramPlan;
pub(crate) use self::krylov::{KrylovPlan, iterated_pairs};
pub(crate) use self::planner::{Planner, rotation_bytes, solving_bytes};
pub(crate) use self::spill::SpillPlan;
pub use self::summary::Plan;
