//! The sums from which the covariates are fitted.

use eigenstream_block::Block;
use eigenstream_moments::Omitted;
use serde::{Deserialize, Serialize};

use crate::budget::FoldBytes;
use crate::error::Result;
use crate::pass::fold::{Cut, Fold, FoldInput};
use crate::preprocess::{CovariateSums, Design};

/// The design to start from. That of an earlier pass keeps its levels in their places.
#[derive(Serialize, Deserialize)]
pub(crate) struct CovariatesRequest(pub Design);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SummedCovariates {
    pub sums: CovariateSums,
    /// The epsilon of each feature's type.
    pub epsilons: Vec<f64>,
    pub rows: u64,
    /// The cells that those rows list, if they are sparse.
    pub listed: Option<u64>,
}

impl SummedCovariates {
    pub fn merge(&mut self, later: Self) -> Result<()> {
        self.rows += later.rows;
        self.listed = self.listed.zip(later.listed).map(|(ours, theirs)| ours + theirs);
        self.epsilons.iter_mut().zip(later.epsilons).for_each(|(ours, theirs)| *ours = ours.max(theirs));
        self.sums.merge(later.sums)
    }
}

pub(crate) struct CovariatesFold<'a> {
    design: &'a Design,
    input: &'a FoldInput,
}

/// The memory to plan for the sums of the covariates of an `input`. Only the parts of a time tell their levels beforehand.
pub(super) fn covariate_bytes(input: &FoldInput) -> u64 {
    let slots = |name: &String| match name.rsplit('.').next() {
        Some("monthday") => 366,
        Some("hour") => 24,
        Some("month") => 12,
        _ => 2,
    };
    CovariateSums::bytes_for(
        2 + input.recipe.pipeline.covariates().iter().map(slots).sum::<usize>(),
        input.width(),
    )
}

/// Fails if the `sums` of an `input` have outgrown the budget.
pub(super) fn require_room(input: &FoldInput, sums: &CovariateSums) -> Result<()> {
    input.require_state(sums.bytes(), covariate_bytes(input), "the levels of [[regress]]")
}

impl<'a> CovariatesFold<'a> {
    pub fn new(request: &'a CovariatesRequest, input: &'a FoldInput) -> Self {
        Self { design: &request.0, input }
    }
}

impl Fold for CovariatesFold<'_> {
    type State = SummedCovariates;
    type Worker = ();

    fn start(&self) -> SummedCovariates {
        SummedCovariates {
            sums: CovariateSums::new(self.design.clone(), self.input.width()),
            epsilons: self.input.epsilons.to_vec(),
            rows: 0,
            listed: self.input.profile.shape.listed.map(|_| 0),
        }
    }

    fn add(&self, (): &mut (), summed: &mut SummedCovariates, block: &Block<'_>) -> Result<()> {
        self.input.screen(block, &mut Omitted::default(), |kept| {
            summed.rows += kept.rows() as u64;
            summed.listed = summed.listed.map(|listed| listed + kept.cells() as u64);
            summed.sums.add(kept)
        })?;
        require_room(self.input, &summed.sums)
    }

    fn merge(&self, earlier: &mut SummedCovariates, later: SummedCovariates) -> Result<()> {
        earlier.merge(later)?;
        require_room(self.input, &earlier.sums)
    }

    fn footprint(&self) -> FoldBytes {
        let state = covariate_bytes(self.input);
        FoldBytes {
            shared: state,
            worker: 16 * self.input.width() as u64,
            block_copies: 1,
            state,
            ..FoldBytes::default()
        }
    }

    fn cut(&self) -> Cut {
        Cut::of_column_sums(self.input, self.footprint().state)
    }
}
