//! What every route's plan is made from.

use eigenstream_moments::{Arithmetic, InstructionSet};
use eigenstream_reader::{Footprint, Sizes};
use eigenstream_solver::{Covariance, Keep, Rotation, Solver};

use super::summary::Plan;
use crate::budget::{Budget, FoldBytes, MemoryDemand, PassLayout};
use crate::error::Result;
use crate::options::{Method, Pca};
use crate::pass::{Cut, Reading};
use crate::preprocess::Recipe;
use crate::profile::InputProfile;

/// What a fit keeps of each feature: its name, its statistics, and their copies on the way to a file.
const FEATURE_BYTES: u64 = 300;

#[derive(Clone, Copy)]
pub(crate) struct Planner<'a> {
    pub pca: &'a Pca,
    pub recipe: &'a Recipe,
    pub input: InputProfile,
    /// The memory that one reader of the input needs for blocks of some sizes.
    pub footprint: &'a dyn Fn(Sizes) -> Result<Footprint>,
}

impl Planner<'_> {
    pub fn budget(&self) -> Budget {
        Budget::new(
            &self.pca.runtime,
            self.input.resident_bytes + FEATURE_BYTES * self.input.shape.width as u64,
        )
    }

    /// The summary of a route whose passes are like `first`, and which may take `peak_bytes`.
    pub fn summary(
        &self,
        method: Method,
        arithmetic: Arithmetic,
        first: &PassLayout,
        peak_bytes: u64,
    ) -> Plan {
        let shape = self.input.shape;
        let passes_before = self.pca.options.passes_before(self.recipe.pipeline.awaits_covariates());
        Plan {
            method: method.name(),
            rows: shape.is_counted.then_some(shape.rows),
            features: shape.width,
            arithmetic: arithmetic.name(),
            instruction_set: InstructionSet::best().name(),
            block_rows: first.sizes.step_rows,
            threads: self.pca.runtime.threads(),
            readers: first.threads.readers,
            measures_first: !passes_before.is_empty(),
            passes_before,
            second_pass_possible: true,
            peak_bytes,
            budget_bytes: self.pca.runtime.budget(),
        }
    }

    /// How many states a pass with this `cut` holds besides those of its tasks.
    pub fn totals(&self, cut: &Cut) -> u64 {
        let is_by_file = cut.reading == Reading::ByFile;
        let of_file = is_by_file && self.input.files > 1;
        let is_stored = is_by_file && (self.pca.options.cache.is_some() || self.input.has_states);
        // A state is copied a few times on its way to a file or back.
        cut.totals() + u64::from(of_file) + 4 * u64::from(is_stored)
    }

    /// What a pass holds for a fold with this `cut` and these `bytes`, where decoding takes what a `reader` does.
    pub fn demand(&self, cut: &Cut, bytes: FoldBytes, reader: Footprint) -> MemoryDemand {
        MemoryDemand::of_fold(bytes, self.totals(cut), reader, self.pca.runtime.threads())
    }

    /// The fastest layout of such a pass over the input within the budget, or else the smallest.
    pub fn lay_out(&self, cut: &Cut, bytes: FoldBytes) -> Result<PassLayout> {
        let demand = self.demand(cut, bytes, (self.footprint)(cut.sizes)?);
        Ok(PassLayout::new(cut.sizes, &demand, &self.budget()))
    }

    /// The fewest components that the model can have. A few may reach a share of the variance, so a pass that depends
    /// on their count is checked again when that is known.
    pub fn least_kept(&self) -> usize {
        let count = match self.pca.options.keep() {
            Some(Keep::Count(count)) => count,
            Some(Keep::Share(_) | Keep::AboveNoise(_)) => 1,
            Some(Keep::Mle) | None => usize::MAX,
        };
        count.min(self.input.shape.width).min(self.input.shape.rows as usize)
    }

    /// Fails unless the budget holds these `bytes`.
    pub fn require(&self, bytes: u64) -> Result<()> {
        self.budget().require(format!("this job, with its {} features,", self.input.shape.width), bytes)
    }
}

/// The peak of turning sums of `state_bytes`, for a matrix of this `order`, into a model.
pub(crate) fn solving_bytes(pca: &Pca, order: usize, solver: Solver, state_bytes: u64) -> u64 {
    let solving =
        solver.bytes_for(order, pca.options.keep().unwrap_or(Keep::Count(order)), pca.runtime.threads());
    Covariance::bytes_for(order) + solving.max(state_bytes)
}

/// The most columns of the matrix that refines one of this `order`.
pub(super) fn rotated_columns(pca: &Pca, order: usize) -> usize {
    Rotation::columns_for(order, pca.options.keep().unwrap_or(Keep::Count(order)))
}

/// The peak of making a rotation, or of solving with one.
pub(super) fn refining_bytes(pca: &Pca, order: usize) -> u64 {
    Rotation::bytes_for(order, rotated_columns(pca, order), pca.runtime.threads())
        + Covariance::bytes_for(order)
}

/// The solver's own copy of a rotation to so many `columns`, which it keeps during the pass.
pub(crate) fn rotation_bytes(order: usize, columns: usize) -> u64 {
    8 * (order * columns) as u64 * if columns < order { 2 } else { 1 }
}

/// The components as they are made, and as they are copied on their way to a file.
pub(super) fn model_bytes(width: usize, count: usize) -> u64 {
    17 * width as u64 * count as u64
}
