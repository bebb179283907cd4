//! From Arrow arrays to blocks, for every format that decodes into them.

mod batch;
mod numbers;

pub use self::batch::BatchBinding;
pub(crate) use self::batch::emit;
pub use self::numbers::to_array;
pub(crate) use self::numbers::{Numbers, first_vector_width, vector_features, wrong_length};
