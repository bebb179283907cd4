//! From Arrow arrays to blocks, for every format that decodes into them.

mod batch;
mod interval;
mod numbers;
mod received;

pub use self::batch::BatchBinding;
pub(crate) use self::batch::emit;
pub(crate) use self::interval::INTERVAL;
pub use self::interval::is_parquet_interval;
pub use self::numbers::to_array;
pub(crate) use self::numbers::{Numbers, first_vector_width, vector_features, wrong_length};
pub(crate) use self::received::Received;
