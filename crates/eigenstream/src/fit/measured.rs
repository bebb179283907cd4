//! What a fit does about the steps that need a pass before its route, on one machine or on many.

use crate::error::Result;
use crate::model::Model;
use crate::options::Pca;
use crate::pass::Partial;
use crate::preprocess::{Recipe, Settled};
use crate::routes::unasked;

impl Pca {
    /// The `recipe` with those steps, from the `answer` of that pass.
    pub(super) fn settle(&self, recipe: &Recipe, answer: Partial, input: Option<String>) -> Result<Settled> {
        let (Partial::Columns(columns), Some(asked)) = (answer, self.options.measuring()) else {
            return Err(unasked());
        };
        columns.settle(recipe, asked, &self.options.unweighted_scaling(&recipe.features), input)
    }
}

impl Settled {
    /// Gives a `model` the counts of gaps that its route could not see.
    pub(super) fn amend(self, model: &mut Model) {
        model.facts.missing_values = self.missing_values;
    }
}
