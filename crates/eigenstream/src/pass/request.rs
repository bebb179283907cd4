//! Requests: what to compute over all rows.

use eigenstream_moments::{LinearMap, Multiplicand, Scaling};
use serde::{Deserialize, Serialize};

use crate::preprocess::{Measuring, Recipe};

/// One pass over the prepared rows. Each kind is answered by the [`Partial`](crate::Partial) of the same name.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum PassRequest {
    /// The sums and the products of the columns.
    Moments {
        /// The features and steps of an earlier pass. Without one, the options choose them.
        recipe: Option<Box<Recipe>>,
        rotation: Option<LinearMap>,
        /// Whether the rows won't be read again, so that ill-conditioned sums need a factor beside them.
        is_guarded: bool,
    },
    /// The sums of each column alone, for the steps that need them.
    Columns(Measuring),
    /// Up to this many of the first rows, from which an iteration starts.
    FirstRows(usize),
    /// The scatter matrix times some vectors.
    Products {
        by: Box<Multiplicand>,
        /// Whether each column's own statistics are wanted too.
        measures: bool,
    },
    /// The products of the scaled rows with one another.
    Gram { scaling: Scaling, rotation: Option<LinearMap> },
    /// The scaled columns times some vectors that have an entry for each row.
    Loadings { scaling: Scaling, vectors: LinearMap },
}

impl PassRequest {
    /// The first pass of the covariance route, which is also what a state holds.
    pub const SUMS: Self = Self::Moments { recipe: None, rotation: None, is_guarded: false };
    /// The same, for rows that won't be read again.
    pub const GUARDED_SUMS: Self = Self::Moments { recipe: None, rotation: None, is_guarded: true };
}
