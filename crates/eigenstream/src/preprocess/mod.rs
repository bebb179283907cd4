//! What happens to the values before the components are sought, defined once for every route and command.
//!
//! The steps of a [`RowPipeline`] need only the row itself. [`ColumnScaling`] needs the statistics of a pass.

mod column_weights;
mod recipe;
mod scaling;
mod scan;
mod steps;

pub(crate) use self::column_weights::ColumnWeights;
pub(crate) use self::recipe::{Asked, Recipe, Weights};
pub(crate) use self::scaling::{ColumnScaling, check_enough, check_scalable, divisors};
pub(crate) use self::scan::{PreparedScan, ScanBuffers};
pub use self::steps::RowPipeline;
pub(crate) use self::steps::scale_to_unit;
pub(crate) use self::steps::{Markers, RowBuffers};
