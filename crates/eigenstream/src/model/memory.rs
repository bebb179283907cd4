//! The memory that a model takes, for the budgets of jobs that hold one or many.

use std::sync::Arc;

use eigenstream_reader::Features;

use super::fitted::Model;
use crate::preprocess::names_bytes;

/// The model itself in a map whose nodes are half full, and its many small allocations.
const OWN_BYTES: u64 = 2 * size_of::<Model>() as u64 + 800;
/// Its mean, its scale and its statistics, with the mean and the scale of any clipping.
const VALUES_OF_A_FEATURE: usize = 5;

impl Model {
    /// About the memory that it takes, before it has scored any row.
    pub fn memory_bytes(&self) -> u64 {
        // The models of groups mostly share their names.
        let share =
            |features: &Arc<Features>| names_bytes(&features.names) / Arc::strong_count(features) as u64;
        let inputs = self.row_pipeline().choice.as_ref().map_or(0, |choice| share(&choice.inputs));
        let others = [self.ignored_columns(), self.empty_columns(), self.constant_columns()].map(names_bytes);
        let names = share(&self.features) + inputs + others.iter().sum::<u64>();
        // A rotated model has the principal components, the turned ones, and a copy of the former for its outliers.
        let copies = if self.rotation.is_some() { 3 } else { 1 };
        OWN_BYTES
            + names
            + self.row_pipeline().coefficient_bytes()
            + 8 * (copies * self.components.len() + VALUES_OF_A_FEATURE * self.n_features()) as u64
    }

    /// Frees its own copy of any names that an `other` model has too.
    pub(super) fn share_names_with(&mut self, other: &Self) {
        if self.row_pipeline().unfiltered == other.row_pipeline().unfiltered {
            self.preprocessing.pipeline.unfiltered.clone_from(&other.row_pipeline().unfiltered);
        }

        if self.features == other.features {
            self.features = other.features.clone();
        }
        if let (Some(ours), Some(theirs)) =
            (&mut self.preprocessing.pipeline.choice, &other.row_pipeline().choice)
            && ours.inputs == theirs.inputs
        {
            ours.inputs = theirs.inputs.clone();
        }
    }

    /// The memory of a group's model that is still to be fitted, of `count` components of this `width`. It shares the
    /// names of its features, and has those of some `ignored` columns.
    pub(crate) fn bytes_for(width: usize, count: usize, ignored: &[String]) -> u64 {
        OWN_BYTES + names_bytes(ignored) + 8 * ((count + VALUES_OF_A_FEATURE) * width) as u64
    }
}
