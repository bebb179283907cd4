//! The routes from rows to components. Each is a state machine that asks for passes and solves what
//! they give. None of them opens a file or starts a thread.

mod auto;
mod choice;
mod covariance;
mod em;
mod finish;
mod gram;
mod iteration;
mod krylov;
mod reflected;
mod route;
mod solution;

pub(crate) use self::choice::route_of;
pub(crate) use self::em::EmRoute;
pub(crate) use self::route::{Read, Route, SolveContext, Step};
