//! The memory that a model takes, for the budgets of jobs that hold one or many.

use super::fitted::Model;
use crate::preprocess::names_bytes;
use crate::state::Description;

/// The model itself in a map whose nodes are half full, and its many small allocations.
const OWN_BYTES: u64 = 2 * size_of::<Model>() as u64 + 800;
/// Its mean, its scale and its statistics, with the mean and the scale of any clipping.
const VALUES_OF_A_FEATURE: usize = 5;

impl Model {
    /// About the memory that it takes, before it has scored any row.
    pub fn memory_bytes(&self) -> u64 {
        let inputs = self.row_pipeline().inputs().map_or(0, |inputs| names_bytes(&inputs.names));
        let others = [self.ignored_columns(), self.empty_columns(), self.constant_columns()].map(names_bytes);
        let names = names_bytes(&self.features.names) + inputs + others.iter().sum::<u64>();
        // A rotated model has the principal components, the turned ones, and a copy of the former for its outliers.
        let copies = if self.rotation.is_some() { 3 } else { 1 };
        OWN_BYTES
            + names
            + 8 * (copies * self.components.len() + VALUES_OF_A_FEATURE * self.n_features()) as u64
    }

    /// The same for a model that is still to be fitted: of `count` components of this `width`, with this `description`.
    pub(crate) fn bytes_for(description: &Description, width: usize, count: usize) -> u64 {
        let names = description.recipe.bytes() + names_bytes(&description.ignored_columns);
        OWN_BYTES + names + 8 * ((count + VALUES_OF_A_FEATURE) * width) as u64
    }
}
