//! From a state to a model: the preprocessing, the solve, and the refinement by a second pass.

use eigenstream_moments::{InstructionSet, Margins, Moments, Projection, Summary};
use eigenstream_reader::{Problem, ReadError};
use eigenstream_solver::{Covariance, Keep, Parts, Request, Rotation, SolveError, Solver, Spectrum, solve};
use rayon::ThreadPool;

use super::Method;
use super::census::Census;
use crate::error::Result;
use crate::model::Model;
use crate::pca::Pca;
use crate::plan::Budget;
use crate::runtime::{Progress, Stage, release_freed_memory};
use crate::state::{Description, Recipe, State};

/// The peak of turning a state of `state_bytes` into a model.
pub(super) fn bytes_for(pca: &Pca, width: usize, solver: Solver, state_bytes: u64) -> u64 {
    let solving = solver.bytes_for(width, pca.keep.unwrap_or(Keep::Count(width)), pca.runtime.threads());
    Covariance::bytes_for(width) + solving.max(state_bytes)
}

/// The peak of making a rotation, or of solving with one.
pub(super) fn refining_bytes(pca: &Pca, width: usize) -> u64 {
    Rotation::bytes_for(width, pca.runtime.threads()) + Covariance::bytes_for(width)
}

/// The threads and the memory that a solve has.
#[derive(Clone, Copy)]
pub(super) struct Workshop<'a> {
    pub pca: &'a Pca,
    pub pool: &'a ThreadPool,
    pub budget: Budget,
}

impl Workshop<'_> {
    /// Runs one step of solving a matrix of `order` rows for the components of `census`.
    pub fn run<T: Send>(
        &self,
        census: &Census,
        order: usize,
        run: impl FnOnce(&Request<'_>) -> Result<T, SolveError> + Send,
    ) -> Result<T> {
        let runtime = &self.pca.runtime;
        runtime.report(Progress { stage: Stage::Solve, rows: census.margins.rows, fraction: None });
        release_freed_memory();
        let request = Request {
            solver: self.pca.solver,
            keep: census.keep,
            accuracy: census.promise(),
            room_for_svd: self.budget.holds(bytes_for(self.pca, order, Solver::Svd, 0)),
            cancelled: &|| runtime.is_cancelled(),
        };
        let outcome = self.pool.install(|| run(&request))?;
        release_freed_memory();
        runtime.check().map(|()| outcome)
    }
}

/// The central moments of a summary's columns.
pub(super) fn parts(margins: &Margins, correlations: Vec<f64>, rounding: Vec<f64>, samples: f64) -> Parts {
    let (deviations, resolution) = (margins.deviations.clone(), margins.resolution.clone());
    Parts {
        rows: margins.rows,
        samples,
        rank_limit: margins.rows - 1,
        deviations,
        correlations,
        rounding,
        resolution,
    }
}

/// A fit that has a solution, and may still improve it.
pub(super) struct Fitting {
    description: Description,
    census: Census,
    covariance: Covariance,
    spectrum: Spectrum,
}

impl Fitting {
    pub fn new(shop: Workshop<'_>, state: State, input: Option<String>) -> Result<Self> {
        let State { description, moments } = state.without_empty_columns(&shop.pca.columns)?;
        let Summary { margins, correlations, rounding } = moments.summarise(description.recipe.weight_kind());
        let census = Census::new(
            shop.pca,
            &description.recipe,
            margins,
            rounding.iter().copied().fold(0.0, f64::max),
            input,
        )?;
        let mut parts = parts(&census.margins, correlations, rounding, census.samples);
        parts.divide(&census.scale);
        if !shop.pca.center {
            parts.add_outer(&census.scaled_means().map(|mean| mean * census.inflation()).collect::<Vec<_>>());
        }
        let covariance = Covariance::new(parts);
        let spectrum = shop.run(&census, census.scale.len(), |request| solve(&covariance, request))?;
        Ok(Self { description, census, covariance, spectrum })
    }

    pub fn recipe(&self) -> &Recipe {
        &self.description.recipe
    }

    pub fn is_accurate(&self) -> bool {
        self.spectrum.accurate
    }

    /// Whether it found each kept variance, however roughly. What float32 products resolved at all,
    /// float64 products resolve a billion times better.
    pub fn is_resolved(&self) -> bool {
        matches!(self.census.keep, Keep::Count(_))
            && self.spectrum.relative_errors.iter().all(|&error| error < 0.1)
    }

    /// Frees the solution.
    pub fn into_description(self) -> Description {
        self.description
    }

    /// Prepares a second pass over rows that are rotated by the components found.
    pub fn into_refining(self, shop: Workshop<'_>) -> Result<Refining> {
        let Self { description, census, covariance, spectrum } = self;
        drop(spectrum);
        let rotation = shop.run(&census, census.scale.len(), |_| Rotation::new(&covariance))?;
        Ok(Refining { description, census, rotation })
    }

    pub fn into_model(self, pca: &Pca, passes: u32) -> Model {
        let Description { recipe, ignored_columns, .. } = self.description;
        self.census.into_model(pca, (recipe, ignored_columns), self.spectrum, (Method::Covariance, passes))
    }
}

/// A fit that waits for the sums of the rotated rows.
pub(super) struct Refining {
    pub description: Description,
    census: Census,
    rotation: Rotation,
}

impl Refining {
    pub fn mean(&self) -> &[f64] {
        &self.census.margins.mean
    }

    /// The weight of the centred column `from` in the rotated column `to`.
    pub fn entry(&self, from: usize, to: usize) -> f64 {
        // What a constant column holds besides its mean is rounding, which must not come back.
        let is_constant = self.census.margins.deviations[from] == 0.0;
        if is_constant { 0.0 } else { self.rotation.entry(from, to) / self.census.scale[from] }
    }

    pub fn projection(&self) -> Projection {
        let mean = self.mean();
        Projection::new(InstructionSet::best(), mean, &vec![0.0; mean.len()], |from, to| self.entry(from, to))
            .with_missing(self.description.recipe.missing, mean)
    }

    pub fn finish(self, shop: Workshop<'_>, rotated: Moments) -> Result<Model> {
        let Self { description: Description { recipe, ignored_columns, .. }, mut census, rotation } = self;
        let (Summary { margins, correlations, rounding }, width) =
            (rotated.summarise(recipe.weight_kind()), census.scale.len());
        if (margins.rows, width) != (census.margins.rows, margins.mean.len()) {
            return Err(ReadError { file: None, problem: Problem::Changed }.into());
        }
        // The rotated rows' mean is what the first pass missed of the true one.
        for (from, (mean, scale)) in census.margins.mean.iter_mut().zip(&census.scale).enumerate() {
            *mean += scale
                * margins
                    .mean
                    .iter()
                    .enumerate()
                    .map(|(to, rest)| rotation.entry(from, to) * rest)
                    .sum::<f64>();
        }
        let mut parts = parts(&margins, correlations, rounding, census.samples);
        if !shop.pca.center {
            let rotated_mean = |to: usize| {
                census
                    .scaled_means()
                    .enumerate()
                    .map(|(from, mean)| mean * rotation.entry(from, to))
                    .sum::<f64>()
            };
            parts.add_outer(&(0..width).map(|to| rotated_mean(to) * census.inflation()).collect::<Vec<_>>());
        }
        let spectrum = shop.run(&census, width, |request| rotation.solve(parts, request))?;
        Ok(census.into_model(shop.pca, (recipe, ignored_columns), spectrum, (Method::Covariance, 2)))
    }
}
