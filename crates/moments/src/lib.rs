//! Blocks in; a mergeable mean and scatter matrix out. Also the product that projects rows, and
//! for wide data the product with a covariance that is never formed.
//!
//! All of them share one packing step, which converts, checks, centres and weights the rows in
//! the single copy that the kernels need. The instruction set is chosen at run time.

mod accumulator;
mod adjust;
mod aligned;
mod arithmetic;
mod arrays;
mod bands;
mod cholesky;
mod compact;
mod conditioning;
mod counts;
mod elimination;
mod exactness;
mod factor;
mod far_values;
mod gaps;
mod genotypes;
mod holes;
mod incomplete;
mod kernel;
mod linkage;
mod lower_bound;
mod measure;
mod mend;
mod multiplier;
mod outer;
mod pack;
mod packed_sums;
mod product;
mod profile;
mod projection;
mod residuals;
mod rotation;
mod scaled;
mod screen;
mod simd;
mod slab;
mod slices;
mod sparse;
mod state;
mod stats;
mod summary;
mod triangle;
mod unreflect;
mod whole;

pub use accumulator::Accumulator;
pub use adjust::Adjustment;
pub use arithmetic::Arithmetic;
pub use compact::CompactRows;
pub use counts::{RowGaps, WeightKind};
pub use incomplete::{
    ExpectedMoments, ExpectedProducts, FactorImputer, FactorModel, FactorParts, GapScorer, GapWork, Gaussian,
    GaussianImputer,
};
pub use kernel::multiply_add_loop;
pub use linkage::{BitPlanes, PeopleMask};
pub use measure::{ColumnMeasures, Measurer};
pub use multiplier::Multiplier;
pub use packed_sums::PackedSums;
pub use product::{Multiplicand, Products};
pub use profile::{Centre, Measured};
pub use projection::{Projected, Projection, Projector};
pub use residuals::{PreparedCell, clipped};
pub use rotation::{LinearMap, PackedMap, Rotator};
pub use scaled::{ScaledColumns, ScaledSums};
pub use screen::{BadCell, Fault, Missing, Omitted, screen};
pub use simd::InstructionSet;
pub use slab::{Centring, Slab};
pub use state::{Moments, WidthMismatch};
pub use stats::{ColumnStats, ROUNDING_STEPS, Scale, Scaling};
pub use summary::Summary;
