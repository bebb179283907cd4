//! The options of a job, as plain structs that every front end fills and that are checked in one place.

mod fit;
mod names;
mod passes;
mod pca;
mod read;
mod values;
mod variants;

pub use self::fit::FitOptions;
pub(crate) use self::fit::check_confidence;
pub use self::names::{Count, Method, Rotate, RowTotal, Shard, VariableBy};
pub use self::pca::Pca;
pub(crate) use self::pca::strings;
pub use self::read::ReadOptions;
pub use self::values::{Options, split_names};
