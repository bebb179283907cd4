//! What a matrix is of, as far as its files say. Files, states and models must agree in that, however they spell it.

mod description;
mod timeline;
mod units;

pub use self::description::{Logged, Meaning};
pub use self::timeline::Timeline;
