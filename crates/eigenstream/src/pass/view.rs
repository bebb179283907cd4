//! Which numbers a pass sees.

use std::sync::Arc;

use eigenstream_reader::Sample;
use serde::{Deserialize, Serialize};

use crate::preprocess::Recipe;

/// The rows of the input as a pass reads them: which rows, which features, and after which steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct View {
    pub recipe: Arc<Recipe>,
    pub sample: Option<Sample>,
    /// Whether float32 rows may be float32 again after their steps. The fit then has to check that this did no harm.
    pub may_round: bool,
}

impl View {
    /// All rows, by this `recipe`.
    pub fn of(recipe: impl Into<Arc<Recipe>>) -> Self {
        Self { recipe: recipe.into(), sample: None, may_round: false }
    }

    /// The same rows, by another `recipe`.
    pub fn with_recipe(&self, recipe: impl Into<Arc<Recipe>>) -> Self {
        Self { recipe: recipe.into(), ..*self }
    }
}

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        // Comparing the names of a million features takes milliseconds, so a shared recipe is recognised first.
        let has_same_recipe = Arc::ptr_eq(&self.recipe, &other.recipe) || self.recipe == other.recipe;
        has_same_recipe && self.sample == other.sample && self.may_round == other.may_round
    }
}
