//! What every route's plan is made from.

use eigenstream_moments::{InstructionSet, Projection};
use eigenstream_reader::{Footprint, Sizes};
use eigenstream_solver::{Covariance, Keep, Rotation, Solver};

use super::summary::Plan;
use crate::budget::{Budget, PRIVATE_ORDER, PassLayout};
use crate::error::Result;
use crate::options::{Method, Pca};
use crate::preprocess::Recipe;
use crate::profile::InputProfile;
use crate::runtime::Runtime;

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
        self.budget_with(&self.pca.runtime)
    }

    pub fn budget_with(&self, runtime: &Runtime) -> Budget {
        Budget::new(runtime, self.input.resident_bytes + FEATURE_BYTES * self.input.shape.width as u64)
    }

    /// The summary of a route whose passes are like `first`, and which may take `peak_bytes`.
    pub fn summary(&self, method: Method, first: &PassLayout, peak_bytes: u64) -> Plan {
        let shape = self.input.shape;
        Plan {
            method: method.name(),
            rows: shape.is_counted.then_some(shape.rows),
            features: shape.width,
            arithmetic: first.arithmetic.name(),
            instruction_set: InstructionSet::best().name(),
            block_rows: first.sizes.step_rows,
            threads: self.pca.runtime.threads(),
            readers: first.threads.readers,
            measures_first: self.pca.options.measuring().is_some(),
            second_pass_possible: true,
            peak_bytes,
            budget_bytes: self.pca.runtime.budget(),
        }
    }

    /// How many threads may each fill a matrix of this `order`.
    pub fn most_readers(&self, order: usize) -> usize {
        let threads = self.pca.runtime.threads();
        if order > PRIVATE_ORDER { threads.div_ceil(4).max(threads.min(2)) } else { threads }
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

/// What a rotation of so many `columns` takes during a pass: the solver's, the request's and the kernels' copy.
pub(super) fn rotating_bytes(order: usize, columns: usize) -> u64 {
    let back = if columns < order {
        16 * (order * columns) as u64 + Projection::bytes_for(columns, order)
    } else {
        0
    };
    16 * (order * columns) as u64 + Projection::bytes_for(order, columns) + back
}

/// The components as they are made, and as they are copied on their way to a file.
pub(super) fn model_bytes(width: usize, count: usize) -> u64 {
    17 * width as u64 * count as u64
}
