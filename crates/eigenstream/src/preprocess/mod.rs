//! What happens to the values before the components are sought, defined once for every route and command.
//!
//! The steps of a [`RowPipeline`] need only the row itself. [`ColumnScaling`] needs the statistics of a pass.
//! A step that needs statistics of the rows is settled by the fit before its route, and is then a step like the others.

mod column_weights;
mod covariates;
mod feature_filter;
mod group_steps;
mod lists;
mod loess;
mod meaning;
mod measured;
mod overlap;
mod preparer;
mod prune;
mod recipe;
mod scaling;
mod scan;
mod sieve;
mod steps;
mod tallies;
mod trim;
mod variable;
mod variable_v3;

pub(crate) use self::column_weights::ColumnWeights;
pub(crate) use self::covariates::{
    CovariateFit, CovariateSums, Design, DesignRow, Explained, RegressedSums, Regression, Removal,
    ResidualBuffers, Solved,
};
pub(crate) use self::feature_filter::FeatureFilter;
pub(crate) use self::group_steps::{GroupSteps, places_among};
pub use self::lists::FeatureList;
pub(crate) use self::lists::places_of_names;
pub(crate) use self::meaning::checked_meaning;
pub(crate) use self::measured::{MeasuredColumns, Measuring};
pub use self::overlap::Overlap;
pub(crate) use self::preparer::{Given, Preparer, PreparerBuffers};
pub(crate) use self::prune::{Pruner, Pruning};
pub(crate) use self::recipe::{Asked, Recipe, Weights, names_bytes};
pub(crate) use self::scaling::{ColumnScaling, check_enough, check_scalable, divisors};
pub(crate) use self::scan::{PreparedScan, ScanBuffers};
pub(crate) use self::sieve::{FitChoice, Sifted, VariantSieve, Wanted};
pub use self::steps::RowPipeline;
pub(crate) use self::steps::{Clip, Markers, RowBuffers};
pub(crate) use self::steps::{scale_to_unit, sum_without_gaps};
pub(crate) use self::tallies::{ColumnTally, Tallies, Tally, commonest_allele};
pub(crate) use self::trim::{Trim, TrimBuffers};
pub(crate) use self::variable::{dispersed_within, undo_logarithm};
pub(crate) use self::variable_v3::{Trend, ranked_within};
