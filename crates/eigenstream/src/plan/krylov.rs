//! The plan of the Krylov route: the size of its basis, and the passes that each multiply one block of it.

use std::ops::RangeInclusive;

use eigenstream_moments::{Arithmetic, Products};
use eigenstream_reader::{Footprint, Sizes};
use eigenstream_solver::{BasisSize, Keep, Solver};

use super::planner::{Planner, model_bytes};
use super::spill::SpillPlan;
use super::summary::Plan;
use crate::accuracy::arithmetic_of_fit;
use crate::block_size::BlockSize;
use crate::budget::{Budget, MemoryDemand, PassLayout, ThreadLayout};
use crate::error::{Error, Result};
use crate::options::{FitOptions, Method};
use crate::pass::rows::{products_footprint, products_sizes};
use crate::pass::{Cut, Reading};
use crate::profile::InputProfile;

/// The pairs that an iteration starts with when it is asked for a share of the variance.
const FIRST_GUESS: usize = 50;
/// It starts with fewer if the budget is tight, since a few may reach the share.
const LEAST_GUESS: usize = 8;

/// The pairs that an iteration would look for, if the options allow one.
pub(crate) fn iterated_pairs(options: &FitOptions) -> Option<usize> {
    match options.keep().filter(|_| matches!(options.solver(), Solver::Auto | Solver::Eigen))? {
        Keep::Count(count) => Some(count),
        Keep::Share(_) | Keep::AboveNoise(_) => Some(FIRST_GUESS),
        Keep::Mle => None,
    }
}

#[derive(Clone, Debug)]
pub(crate) struct KrylovPlan {
    pub summary: Plan,
    pub input: InputProfile,
    pub spill: Option<SpillPlan>,
    pub basis: BasisSize,
    pub layout: PassLayout,
    pub arithmetic: Arithmetic,
    /// How many threads may work on the basis between passes, unless the budget hardly notices the buffers of all.
    pub solver_threads: Option<usize>,
    block: BlockSize,
    /// What decoding takes, and whether the rows that count may be a copy of those that are read.
    reader: Footprint,
    copies_rows: bool,
    /// Whether a narrower block is worth the passes that it adds.
    prefers_more_passes: bool,
    budget: Budget,
    /// What the cheapest exact route needs, if that is more than the budget.
    pub exact_need: Option<u64>,
}

impl KrylovPlan {
    pub fn new(planner: &Planner<'_>) -> Result<Self> {
        BlockSize::largest_for(&planner.input, &planner.pca.runtime, |block| {
            Self::with_blocks(planner, block)
        })
    }

    fn with_blocks(planner: &Planner<'_>, block: BlockSize) -> Result<Self> {
        let Planner { pca, recipe, input, .. } = *planner;
        let is_spilled = input.is_iterated_from_a_copy();
        let spill = is_spilled.then(|| SpillPlan::new(planner, block)).transpose()?;
        let sizes = products_sizes(input.shape, block, is_spilled, &pca.runtime);
        let record =
            Footprint { least: 3 * block.bytes / 2, ample: 3 * block.bytes / 2, ..Footprint::default() };
        let reader = if is_spilled { record } else { (planner.footprint)(sizes)? };
        let budget = planner.budget();
        let layout = PassLayout::new(sizes, &MemoryDemand::new(reader, 0, 1), &budget);
        let arithmetic = arithmetic_of_fit(pca, Method::Krylov, &input, recipe, true);
        let without_basis = Self {
            summary: planner.summary(Method::Krylov, arithmetic, &layout, 0),
            basis: BasisSize { width: input.shape.width, block: 0, capacity: 0 },
            copies_rows: !is_spilled && recipe.may_omit_rows(),
            prefers_more_passes: input.prefers_more_passes(&pca.options),
            input,
            spill,
            layout,
            arithmetic,
            block,
            reader,
            budget,
            solver_threads: None,
            exact_need: None,
        };
        match pca.options.keep() {
            Some(Keep::Share(_) | Keep::AboveNoise(_)) => {
                without_basis.for_most_pairs(LEAST_GUESS..=FIRST_GUESS)
            }
            _ => without_basis.for_pairs(iterated_pairs(&pca.options).unwrap_or(1)),
        }
    }

    /// The most that the route holds between its passes.
    pub fn held_bytes(&self) -> u64 {
        self.basis.bytes() + Products::bytes_for(self.basis.width, self.basis.block)
    }

    /// What a pass holds with this `basis`, which has to become so many `pairs`.
    fn demand(&self, basis: BasisSize, pairs: usize, sizes: Sizes) -> MemoryDemand {
        let bytes = products_footprint(self.input.shape, self.block, basis.block, self.copies_rows);
        let totals = Cut::new(sizes, bytes.state, Reading::Whole).totals();
        let pass = MemoryDemand::of_fold(bytes, totals, self.reader, self.summary.threads);
        MemoryDemand { shared: basis.bytes() + pass.shared.max(model_bytes(basis.width, pairs) / 2), ..pass }
    }

    /// The same plan with a wider block, for at `least` so many pairs. Each growth starts the iteration again, so it
    /// takes half as many again as the block now has, or else as many as the budget holds.
    /// If none fits, the error has the memory for the `likely` count of pairs.
    pub fn grown(&self, least: usize, likely: Option<usize>) -> Result<Self> {
        let BasisSize { width, block, .. } = self.basis;
        let least = least.max(block + 1).min(width);
        let grown = self.for_most_pairs(least..=(3 * block / 2).clamp(least, width));
        // The forecast is too high while the last values of the block have not converged, so it has a limit.
        let likely = likely.unwrap_or(least).clamp(least, 2 * least).min(width);
        match (grown.or_else(|error| self.for_pairs(likely).and(Err(error))), self.exact_need) {
            // An exact route holds the components once, and a basis holds them several times.
            (Err(Error::Memory { job, needed, budget }), Some(exact)) => {
                let exact = exact.max(self.budget.peak(model_bytes(width, likely)));
                Err(Error::Memory { job, needed: needed.min(exact), budget })
            }
            (grown, _) => grown,
        }
    }

    /// The same plan for as many `pairs` as the budget holds. It fails if even the fewest don't fit.
    fn for_most_pairs(&self, pairs: RangeInclusive<usize>) -> Result<Self> {
        // The count changes the digits, so it must not follow the threads.
        let nominal = Self { budget: self.budget.nominal(), ..self.clone() };
        let fitting = pairs.clone().rev().filter(|&count| nominal.for_pairs(count).is_ok());
        fitting
            .map(|count| self.for_pairs(count))
            .find(Result::is_ok)
            .unwrap_or_else(|| self.for_pairs(*pairs.start()))
    }

    /// The same plan with the fastest basis that can find this many `pairs` within the budget.
    fn for_pairs(&self, pairs: usize) -> Result<Self> {
        let width = self.basis.width;
        let demand = |basis| self.demand(basis, pairs, self.layout.sizes);
        // The size of the basis changes the digits, so it must not follow the threads.
        let nominal = self.budget.nominal();
        let bytes_with = |readers, basis| {
            demand(basis).bytes(ThreadLayout { readers, window: readers, ..demand(basis).least() })
        };
        let lean = BasisSize::lean(width, pairs).filter(|_| self.prefers_more_passes);
        let options = || lean.into_iter().chain(BasisSize::options(width, pairs));
        let fitting = || options().filter(|&basis| self.budget.holds(bytes_with(1, basis)));
        let basis = fitting()
            .find(|&basis| basis.capacity > 2 * basis.block && nominal.holds(bytes_with(2, basis)))
            .or_else(|| fitting().find(|&basis| nominal.holds(bytes_with(1, basis))))
            .or_else(|| options().min_by_key(|&basis| bytes_with(1, basis)))
            .expect("there are options");
        // The solver's buffers may take half of what the least pass leaves. The basis has room for those of two threads.
        let room = self.budget.bytes.saturating_sub(self.budget.peak(bytes_with(1, basis)));
        let threads = self.summary.threads.min(2 + (room / 2 / basis.thread_bytes()) as usize);
        let buffers = threads.saturating_sub(2) as u64 * basis.thread_bytes();
        let is_limited = threads < self.summary.threads || buffers > self.budget.bytes / 32;
        let demand = MemoryDemand { shared: demand(basis).shared + buffers, ..demand(basis) };
        let mut layout = PassLayout::new(self.layout.sizes, &demand, &self.budget);
        layout.threads.is_repeated = self.budget.holds(3 * layout.bytes);
        let bytes =
            layout.bytes.max(self.spill.map_or(0, |spill| spill.layout.bytes)).max(model_bytes(width, pairs));
        self.budget.require(format!("this job, with {pairs} components of {width} features,"), bytes)?;
        let summary = Plan {
            readers: layout.threads.readers,
            peak_bytes: self.budget.peak(bytes),
            ..self.summary.clone()
        };
        Ok(Self { summary, basis, layout, solver_threads: is_limited.then_some(threads), ..*self })
    }
}
