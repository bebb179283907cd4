//! A model as one HTML page, which needs no script and no network.

mod chart;
mod markup;
mod page;
mod points;
mod scatter;

pub use self::points::ReportOptions;
