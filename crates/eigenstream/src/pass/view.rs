//! Which numbers a pass sees.

use std::sync::Arc;

use eigenstream_reader::Sample;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::preprocess::{Recipe, Trim};

/// The rows of the input as a pass reads them: which rows, which features, and after which steps.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct View {
    pub recipe: Arc<Recipe>,
    pub sample: Option<Sample>,
    /// What leaves out the rows that don't belong, in a robust fit.
    pub trim: Option<Arc<Trim>>,
    /// Whether float32 rows may be float32 again after their steps. The fit then has to check that this did no harm.
    pub may_round: bool,
    /// Whether sparse float32 rows end as dense float32 ones, since they are too full to gain by their zeros. That too is checked.
    pub is_spread: bool,
}

impl View {
    /// All rows, by this `recipe`.
    pub fn of(recipe: impl Into<Arc<Recipe>>) -> Self {
        Self { recipe: recipe.into(), sample: None, trim: None, may_round: false, is_spread: false }
    }

    /// Its trim, if it has one that suits its features.
    pub fn checked_trim(&self) -> Result<Option<Arc<Trim>>> {
        self.trim.iter().try_for_each(|trim| trim.check(&self.recipe.features))?;
        Ok(self.trim.clone())
    }

    /// The same rows, by another `recipe`.
    pub fn with_recipe(&self, recipe: impl Into<Arc<Recipe>>) -> Self {
        Self { recipe: recipe.into(), trim: self.trim.clone(), ..*self }
    }
}

impl PartialEq for View {
    fn eq(&self, other: &Self) -> bool {
        // Comparing the names of a million features takes milliseconds, so a shared recipe is recognised first.
        let has_same_recipe = Arc::ptr_eq(&self.recipe, &other.recipe) || self.recipe == other.recipe;
        let has_same_trim = self.trim.as_ref().map(Arc::as_ptr) == other.trim.as_ref().map(Arc::as_ptr);
        has_same_recipe
            && has_same_trim
            && self.sample == other.sample
            && (self.may_round, self.is_spread) == (other.may_round, other.is_spread)
    }
}
