//! A fit whose rows lie in other processes. They send states; and where one pass is not exact enough,
//! they get a rotation and send the states of their rotated rows.

use eigenstream_moments::{InstructionSet, Moments, Projection};

use super::job::{Job, Purpose};
use super::solve::{self, Fitting, Refining, Workshop};
use super::{Inputs, Method, Reading, check_preprocessing};
use crate::dataset::Dataset;
use crate::error::{Result, require};
use crate::model::Model;
use crate::pca::Pca;
use crate::plan::Budget;
use crate::runtime::Runtime;
use crate::state::{Covered, Description, Recipe, State};
use crate::tensors::{self, Container};

const KIND: &str = "rotation";

/// What [`Pca::begin_fit`] makes of a state.
#[derive(Debug)]
pub enum Solution {
    /// The state was enough.
    Exact(Box<Model>),
    /// The smallest kept variances need the rows again.
    NeedsRows(Box<SecondPass>),
}

/// A fit that waits for its second pass.
pub struct SecondPass {
    pca: Pca,
    refining: Refining,
}

impl std::fmt::Debug for SecondPass {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("SecondPass").field("pca", &self.pca).finish_non_exhaustive()
    }
}

/// Runs `work` with the threads and the memory for solving a state of `width` features.
fn in_workshop<T>(pca: &Pca, width: usize, work: impl FnOnce(Workshop<'_>) -> Result<T>) -> Result<T> {
    pca.validate()?;
    let budget = Budget::new(&pca.runtime, 0);
    budget.require(
        format!("solving for {width} features"),
        solve::bytes_for(pca, width, pca.solver, Moments::bytes_for(width, false)),
    )?;
    work(Workshop { pca, pool: &pca.runtime.pool()?, budget })
}

/// Refuses the options that a state can't follow.
fn check(pca: &Pca, state: &State) -> Result<()> {
    check_preprocessing(pca, &state.description.recipe)?;
    require(pca.sample.is_none(), "--sample can't be used with states")?;
    require(
        pca.method.is_none_or(|method| method == Method::Covariance),
        "states are solved by --method covariance",
    )
}

pub(crate) fn fit_state(pca: &Pca, state: State) -> Result<Model> {
    check(pca, &state)?;
    in_workshop(pca, state.features().width(), |shop| Ok(Fitting::new(shop, state, None)?.into_model(pca, 1)))
}

pub(crate) fn begin_fit(pca: &Pca, state: State) -> Result<Solution> {
    check(pca, &state)?;
    let width = state.features().width();
    in_workshop(pca, width, |shop| {
        let first = Fitting::new(shop, state, None)?;
        if first.is_accurate() || pca.max_passes == Some(1) {
            return Ok(Solution::Exact(first.into_model(pca, 1).into()));
        }
        shop.budget.require(super::SECOND_PASS, solve::refining_bytes(pca, width))?;
        Ok(Solution::NeedsRows(SecondPass { pca: pca.clone(), refining: first.into_refining(shop)? }.into()))
    })
}

impl SecondPass {
    /// What each holder of rows gives to [`accumulate`](Self::accumulate). Only this release reads it.
    pub fn rotation(&self) -> Result<Vec<u8>> {
        let (mean, width) = (self.refining.mean(), self.refining.mean().len());
        let matrix: Vec<f64> =
            (0..width * width).map(|index| self.refining.entry(index % width, index / width)).collect();
        tensors::encode(
            KIND,
            1,
            &self.refining.description.recipe,
            &[("mean", vec![width], mean), ("matrix", vec![width, width], &matrix)],
        )
    }

    /// The state of the rows of `data` under a [`rotation`](Self::rotation). It is good only for
    /// merging with others of its kind, and for [`finish`](Self::finish).
    pub fn accumulate(rotation: &[u8], data: &Dataset, runtime: &Runtime) -> Result<State> {
        let container = Container::new(rotation);
        let (recipe, tensor): (Recipe, _) = (container.open(KIND)?, container.tensors()?);
        let (width, pca) = (recipe.features.width(), Pca::new().with_runtime(runtime.clone()));
        let sized = |name: &str, len: usize| {
            tensor(name).filter(|values| values.len() == len).ok_or_else(|| container.damaged())
        };
        let (mean, matrix) = (sized("mean", width)?, sized("matrix", width * width)?);
        let projection = Projection::new(InstructionSet::best(), &mean, &vec![0.0; width], |from, to| {
            matrix[to * width + from]
        })
        .with_missing(recipe.missing, &mean);
        let inputs = Inputs::with_recipe(data, recipe);
        let reading = Reading::new(&pca, &inputs)?;
        let job = Job::new(&pca, &inputs, &reading, Purpose::Accumulate(None))?;
        job.budget.require(super::SECOND_PASS, job.rotated.bytes)?;
        let moments = job.second_pass(Some(&projection), None)?;
        let covers = vec![Covered::unique("rotated rows", None)];
        Ok(State {
            description: Description { recipe: inputs.recipe.clone(), ignored_columns: Vec::new(), covers },
            moments,
        })
    }

    /// The model, from the merged states of all the rotated rows.
    pub fn finish(self, rotated: State) -> Result<Model> {
        in_workshop(&self.pca, rotated.features().width(), |shop| self.refining.finish(shop, rotated.moments))
    }
}
