//! A model as one HTML page, which needs no script and no network.

mod chart;
mod fields;
mod genome;
mod markup;
mod page;
mod points;
mod scatter;
mod series;

pub use self::points::ReportOptions;
