//! The sums of the columns and of their products, from which the covariance route solves.

use eigenstream_block::Block;
use eigenstream_block::NumberType;
use eigenstream_moments::{
    Accumulator as Engine, Arithmetic, LinearMap, Missing, Moments, PackedMap, Rotator,
};
use serde::{Deserialize, Serialize};

use super::covariates::require_room;
use super::row_buffer::RowBuffer;
use crate::budget::{FoldBytes, PRIVATE_ORDER, SHARED_ORDER, fit_sizes, gathering_bytes};
use crate::error::Result;
use crate::pass::fold::{Cut, Fold, FoldInput, Reading};
use crate::preprocess::{Removal, ResidualBuffers};
use crate::profile::InputProfile;
use crate::runtime::Runtime;
use crate::state::Sums;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct SumsRequest {
    pub arithmetic: Arithmetic,
    /// The map that each row goes through first, when a second pass refines the small variances.
    pub rotation: Option<LinearMap>,
    /// Whether the rows won't be read again, so that ill-conditioned sums need a triangular factor beside them.
    pub keeps_factor: bool,
}

pub(crate) struct SumsFold<'a> {
    request: &'a SumsRequest,
    input: &'a FoldInput,
    rotation: Option<PackedMap>,
    /// The columns of the sums.
    width: usize,
}

#[derive(Default)]
pub(crate) struct SumsWorker {
    /// The engine, with the settings that it was made for.
    engine: Option<(EngineSettings, Engine)>,
    rotator: Rotator,
    waiting: RowBuffer,
    residuals: ResidualBuffers,
    has_helpers: bool,
}

type EngineSettings = (usize, Arithmetic, Missing);

/// How the rows of an `input` are cut for these sums.
pub(crate) fn sums_cut(input: &InputProfile, runtime: &Runtime) -> Cut {
    let shape = input.shape;
    let mut sizes = fit_sizes(shape.width, runtime);
    // A batch in memory is often just one partition, which threads would share less well than a few.
    if shape.is_counted && input.is_in_memory {
        let usual = sizes.partition_rows;
        // Narrow rows have a cheap state, which shorter tasks can pay for.
        let least = (16 * shape.width as u64).clamp(usual / 24, usual / 6);
        sizes.partition_rows = usual.min((shape.rows / 8).max(least));
    }
    // Sparse rows take so little time that more of them have to pay for a large state.
    let most_halves = if shape.listed.is_some() && shape.width > PRIVATE_ORDER { 12 } else { 1 };
    let usual = Cut::new(sizes, Moments::bytes_for(shape.width, false), Reading::ByFile);
    Cut { task_halves: 1..=most_halves, ..usual }
}

/// The memory of summing an `input` as a `request` says, but through a rotation to so many `columns`, if any.
pub(crate) fn sums_footprint(
    input: &InputProfile,
    missing: Missing,
    request: &SumsRequest,
    columns: Option<usize>,
) -> FoldBytes {
    let width = input.shape.width;
    let step_rows = Engine::rows_per_step(width);
    let has_gaps = missing.keeps_gaps();
    let (factor, checking) =
        if request.keeps_factor { Moments::factor_bytes(width, has_gaps) } else { (0, 0) };
    let preparing = match (columns, input.shape.listed) {
        (Some(columns), _) => Rotator::bytes_for(step_rows, width, columns),
        // Sparse rows that are too full to stay so are written out a step at a time.
        (None, Some(listed)) => 8 * (step_rows * width) as u64 + gathering_bytes(listed, input.shape.rows),
        (None, None) if input.were_sparse => (input.value_bytes * step_rows * width) as u64,
        (None, None) => 0,
    };
    FoldBytes {
        shared: checking + columns.map_or(0, |columns| PackedMap::bytes_for(width, columns)),
        worker: Engine::bytes_for(width, request.arithmetic, missing) + checking + preparing,
        state: Moments::bytes_for(width, has_gaps) + factor,
        has_helpers: width > PRIVATE_ORDER,
        ..FoldBytes::default()
    }
}

impl<'a> SumsFold<'a> {
    pub fn new(request: &'a SumsRequest, input: &'a FoldInput) -> Self {
        let rotation = request.rotation.as_ref();
        Self {
            request,
            input,
            rotation: rotation.map(|map| map.packed(input.recipe.missing)),
            width: rotation.map_or(input.width(), LinearMap::outputs),
        }
    }

    /// The engine that a worker has `kept`, or a new one if that was made for other sums.
    fn engine<'w>(
        &self,
        kept: &'w mut Option<(EngineSettings, Engine)>,
        has_helpers: bool,
    ) -> &'w mut Engine {
        let recipe = &self.input.recipe;
        // The rotation fills gaps with the means that it subtracts, and marks the rows to drop with NaN.
        let is_filled = self.rotation.is_some() && recipe.missing.keeps_gaps();
        let missing = if is_filled { Missing::Error } else { recipe.missing };
        let settings = (self.width, self.request.arithmetic, missing);
        kept.take_if(|(earlier, _)| *earlier != settings);
        let (_, engine) = kept.get_or_insert_with(|| {
            (settings, Engine::new(self.request.arithmetic, missing).with_weight_kind(recipe.weight_kind()))
        });
        engine.keep_factor(self.request.keeps_factor);
        engine.share_products(has_helpers && self.width >= SHARED_ORDER);
        engine
    }
}

impl Fold for SumsFold<'_> {
    type State = Sums;
    type Worker = SumsWorker;

    fn start(&self) -> Sums {
        Sums::new(self.width, self.input.recipe.missing, self.request.keeps_factor)
    }

    fn add(&self, worker: &mut SumsWorker, sums: &mut Sums, block: &Block<'_>) -> Result<()> {
        let recipe = &self.input.recipe;
        let engine = self.engine(&mut worker.engine, worker.has_helpers);
        let Some(rotation) = &self.rotation else {
            worker
                .waiting
                .push(block, self.input.profile.were_sparse, |block| sums.push(engine, recipe, block))?;
            return sums
                .covariates
                .iter()
                .try_for_each(|covariates| require_room(self.input, &covariates.sums));
        };
        // A rotation is made where digits count, so the covariates come off each row after all.
        let block = &match recipe.pipeline.removal() {
            Some(Removal::FromProducts(fit)) => {
                fit.residuals(block, recipe.missing, NumberType::F64, &mut worker.residuals)?
            }
            _ => *block,
        };
        let rotated = worker.rotator.apply(rotation, block);
        rotated
            .and_then(|rotated| engine.push(&mut sums.moments, &rotated))
            .map_err(|bad| recipe.blame(bad, block))
    }

    fn flush(&self, worker: &mut SumsWorker, sums: &mut Sums) -> Result<()> {
        let engine = self.engine(&mut worker.engine, worker.has_helpers);
        worker.waiting.flush(|block| sums.push(engine, &self.input.recipe, block))?;
        if self.input.is_widened && self.rotation.is_none() && sums.moments.rows() > 0 {
            sums.moments.raise_epsilons(&self.input.epsilons);
        }
        Ok(())
    }

    fn merge(&self, earlier: &mut Sums, later: Sums) -> Result<()> {
        earlier.merge(later)
    }

    fn footprint(&self) -> FoldBytes {
        let columns = self.request.rotation.as_ref().map(LinearMap::outputs);
        sums_footprint(&self.input.profile, self.input.recipe.missing, self.request, columns)
    }

    fn cut(&self) -> Cut {
        let mut cut = sums_cut(&self.input.profile, &self.input.runtime);
        if self.rotation.is_some() {
            cut.sizes.max_block_rows = cut.sizes.step_rows;
        }
        // Starting a factor and merging it take several decompositions, which more rows have to pay for.
        if self.request.keeps_factor && self.width > 256 {
            cut.task_halves = 1..=8.max(*cut.task_halves.end());
        }
        cut
    }

    fn allow_helpers(&self, worker: &mut SumsWorker, are_idle: bool) {
        worker.has_helpers = are_idle;
    }
}
