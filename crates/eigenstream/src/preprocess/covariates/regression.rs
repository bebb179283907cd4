//! The step of the pipeline, and where it is applied.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::fit::CovariateFit;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Regression {
    pub covariates: Vec<String>,
    pub removal: Removal,
}

/// How the covariates come off.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Removal {
    /// A pass has still to fit them.
    Later,
    /// They are fitted while the rows are summed, so that one pass is enough and states merge.
    WhileSumming,
    /// Each row becomes its residuals, and so dense.
    FromRows(Arc<CovariateFit>),
    /// The rows keep them, and so stay sparse. Whatever multiplies those rows takes the fit off its results.
    FromProducts(Arc<CovariateFit>),
}

impl Regression {
    pub fn fit(&self) -> Option<&Arc<CovariateFit>> {
        match &self.removal {
            Removal::FromRows(fit) | Removal::FromProducts(fit) => Some(fit),
            Removal::Later | Removal::WhileSumming => None,
        }
    }
}
